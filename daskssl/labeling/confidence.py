"""How sure a prediction is, and how good the predictions are, as held-out seeds tell it."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, expit

from daskssl.kernels.jit import Array
from daskssl.kernels.rows import best_two

LEAST_SEEDS = 50
"""Calibration needs so many held-out seeds."""
Calibration = tuple[float, float]


def certainty(weighted: Array, cut: Array | None = None) -> tuple[Array, Array]:
    """Return the best score's share of a row's positive scores, and its lead over the second."""
    positive = np.maximum(weighted, 0) if weighted.min(initial=0) < 0 else weighted
    _, best, second, total = best_two(np.ascontiguousarray(positive), np.ones(weighted.shape[1]))
    total = np.where(total > 0, total, np.nan) / (1 if cut is None else 1 - cut)
    return best / total, (best - second) / total


def _lead(share: Array, margin: Array) -> Array:
    """Return the root of the logarithm of the best score over the second.

    Harmonic scores differ by a thousandth and fading ones a thousandfold, and this suits both.
    """
    return np.asarray(np.sqrt(-np.log(np.clip(1 - margin / share, 1e-12, 1))))


def confidence(calibration: Calibration | None, share: Array, margin: Array) -> Array:
    if calibration is None:
        return share
    return np.asarray(expit(calibration[0] + calibration[1] * _lead(share, margin)))


def calibrate(share: Array, margin: Array, right: Array) -> Calibration | None:
    """Fit the chance of being right to the lead, by Platt's logistic regression."""
    from scipy.optimize import minimize

    known = np.isfinite(share)
    lead, right = _lead(share[known], margin[known]), right[known]
    if len(right) < LEAST_SEEDS:
        return None
    target = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    x = np.column_stack([np.ones(len(lead)), lead / (unit := max(float(lead.std()), 1e-3))])

    def loss(w: Array) -> tuple[float, Array]:
        z = x @ w
        return float(np.logaddexp(0, z).sum() - target @ z), x.T @ (expit(z) - target)

    offset, slope = minimize(loss, np.zeros(2), jac=True, bounds=[(None, None), (0, None)]).x
    return float(offset), float(slope / unit)


def estimate(right: Array, folds: int) -> dict[str, Any]:
    """Return the accuracy, and a 95% interval by Clopper and Pearson's rule.

    The folds share most of their seeds, so their errors go together. The interval therefore counts
    only the share of the seeds that each fold learns from.
    """
    accuracy, count = float(right.mean()), len(right) * max(1, folds - 1) / folds
    hits, misses = accuracy * count, (1 - accuracy) * count
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0
    return {"folds": folds, "seeds": len(right), "accuracy": accuracy, "interval": [low, high]}
