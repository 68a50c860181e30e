"""What a solve leaves, read block by block."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.solvers.options import Stopping
from daskssl.solvers.problem import Problem


class Scores(NamedTuple):
    values: Array
    noise: Array
    """How far each row may be off, as a share of its best."""
    dummy: Array | None
    decided: Array | None
    """The class that the method itself gives each row, or -1 to leave that to the scores."""
    classes: Array | None = None
    """Those of the values, or -1, if each row has only some."""
    cut: Array | None = None
    """The share of each such row that its last sweep left out."""
    kin: tuple[Array, Array] | None = None
    """Each class's group of tied labels, and the rows in which differences within a group are
    exact, though their common part may be off."""


@dataclass(frozen=True)
class Solution:
    problem: Problem
    stopping: Stopping
    iterations: int
    residual: float
    """The largest relative residual of a column."""
    review: str
    islands: str | None
    residuals: list[list[float]]
    """Some iterations' numbers, and the residual after each."""

    @property
    def converged(self) -> bool:
        return self.residual <= self.stopping.tol

    def read(self, block: int) -> Scores:
        problem, blocks = self.problem, self.problem.blocks
        x, noise, unsettled = blocks.read(self.review, block, 3)
        x = x[:, : problem.solved].astype(np.float64)
        if self.stopping.fixed:  # The sweeps are the method, so only underflow is an error.
            noise = np.where(np.isinf(noise), np.inf, 0)
        else:
            noise = np.where(unsettled & self.converged, np.inf, noise)
        if self.islands:
            ((positions, exact),) = blocks.vectors.gather([self.islands], block, 2)
            x[positions - blocks.cuts[block]], noise[positions - blocks.cuts[block]] = exact, 0
        x /= problem.gains
        x *= problem.scale(block)[:, None]
        x = problem.in_labels(x)
        if problem.shifted or not problem.signed:
            np.maximum(x, 0, out=x)
        kin = None
        if problem.shifts is not None and problem.shifts.any():
            # A column whose shift dominates the diagonal converges long before the others.
            dominant = problem.operator(block).mass < problem.shifts[problem.shifts > 0].min()
            kin = (problem.basis != 0).argmax(axis=1), dominant & np.isfinite(noise)
        dummy = x[:, -1] if problem.dummy else None
        return Scores(x[:, : problem.classes], noise, dummy, None, kin=kin)


def thinned(residuals: list[float]) -> list[list[float]]:
    kept = np.unique(np.linspace(0, len(residuals) - 1, min(len(residuals), 100)).astype(int))
    return [[i + 1, float(f"{residuals[i]:.3g}")] for i in kept.tolist()]
