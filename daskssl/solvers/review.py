"""Judges each node's scores, since a norm over all nodes hides the faint and the weakly tied.

A node *passes* when its residual is small beside its own best score, that score is clear of
underflow, and both the probe and the sum of its scores are right. If every node passed, every score
would be right. But the residual of one that fails is yet to arrive elsewhere, where by the maximum
principle it adds at most that residual over its row's leak. So a node is *settled* when it passes
and its best score is far above that *threat*. Scores are compared as balancing will weigh them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.kernels.rows import row_peaks
from daskssl.runtime.exchange import Sweeper
from daskssl.solvers.problem import Problem, probe_solution

Balance = Callable[[Array], Array]
"""From each class's total score on the unlabeled nodes to the factor that weighs the class."""
_LEAST_LEAK = 1e-3
"""Rows that leak less lose their errors to neighbors, and the probe watches over them."""


@dataclass(frozen=True)
class Review:
    """Under `name`, each block has its x, its relative residuals and which rows are unsettled.

    It shares x there too, with NaN in the unsettled rows.
    """

    name: str
    norms: Array
    threat: float
    settled: int
    """Among the reached nodes."""
    unsettled: int
    unsettled_entries: int


def review(problem: Problem, sweeper: Sweeper, scores: str, balance: Balance, tol: float) -> Review:
    strictness = min(max(1e-7, 10 * tol), 1e-2)
    _, masses = sweeper.sweep("review", partial(_mass, problem, scores, strictness))
    weights = balance(problem.in_labels(np.sum(masses, axis=0)))
    if problem.shifted:  # A column matters as much as the weightiest class that it enters.
        weights = ((problem.basis != 0) * weights[:, None]).max(axis=0)
    weights = weights / problem.gains[: problem.classes]
    task = partial(_test, problem, scores, weights / weights.max(), strictness)
    tested, found = sweeper.sweep("review", task)
    sums, threats = zip(*found, strict=True)
    threat = 0.0 if problem.totals else max(threats)  # Scores with a known sum are never faint.
    judge = partial(_judge, problem, scores, tested, threat / (10 * strictness))
    name, counts = sweeper.sweep("review", judge)
    sweeper.discard(tested)
    return Review(name, problem.norms(sums), threat, *np.sum(counts, axis=0).tolist())


def _plausible(problem: Problem, x: Array, strictness: float, block: int) -> Array:
    """Check each row against what is known of the solution."""
    right, slack = np.ones(len(x), bool), 10 * strictness
    if problem.probed:
        solution = probe_solution(np.arange(*problem.blocks.cuts[block : block + 2]))
        right &= np.abs(x[:, -1] - solution) <= slack
    if problem.totals:
        total = np.einsum("ij,j->i", x[:, : problem.classes], 1 / problem.gains)
        right &= (total >= problem.totals[0] * (1 - slack)) & (
            total <= problem.totals[1] * (1 + slack)
        )
    return right


def _mass(problem: Problem, scores: str, strictness: float, _: str, block: int) -> Array:
    (x,) = problem.blocks.read(scores, block, 1)
    counted = ~problem.members(block).seeded & _plausible(problem, x, strictness, block)
    x = x[:, : problem.classes] if problem.signed else np.maximum(x[:, : problem.classes], 0)
    sums = np.einsum("i,ij->j", problem.scale(block) * counted, x)
    return np.asarray(sums / problem.gains[: problem.classes])


def _test(
    problem: Problem, scores: str, weights: Array, strictness: float, new: str, block: int
) -> tuple[Array, float]:
    """Write each row's relative residual, and its best score if it passes. Return the threat."""
    x, r, sums = problem.residual(scores, block)
    best, error = row_peaks(x, r, weights, float(np.finfo(x.dtype).tiny) * 1e5, problem.signed)
    # The dummy label's score is at most 1, and no other depends on it.
    lagging = (np.abs(r[:, problem.classes : problem.solved]) > strictness * problem.gains[-1]).any(
        1
    )
    del r
    operator = problem.operator(block)
    with np.errstate(all="ignore"):
        noise = np.where(best > 0, error / best, np.inf).astype(np.float32)
    noise[operator.mass == 0] = 0
    fails = ~(noise <= strictness)
    best[fails | lagging | ~_plausible(problem, x, strictness, block)] = 0
    problem.blocks.write(new, block, [noise, best])
    return sums, float(
        (error[fails] / np.maximum(operator.leak[fails], _LEAST_LEAK)).max(initial=0)
    )


def _judge(
    problem: Problem, scores: str, tested: str, floor: float, new: str, block: int
) -> list[int]:
    (x,) = problem.blocks.read(scores, block, 1)
    noise, best = problem.blocks.read(tested, block, 2)
    operator = problem.operator(block)
    settled = (operator.mass > 0) & (best > floor)
    unsettled = (operator.mass > 0) & ~settled
    problem.blocks.write(new, block, [x, noise, unsettled], [without(x, unsettled)])
    return [settled.sum(), unsettled.sum(), np.diff(operator.indptr)[unsettled].sum()]


def without(x: Array, unsettled: Array) -> Array:
    return np.where(unsettled[:, None], x.dtype.type(np.nan), x)
