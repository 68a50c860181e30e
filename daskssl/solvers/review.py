"""Judges each node's scores, since a norm over all nodes hides the faint and the weakly tied.

A node is *settled* when its own residual is small beside its own best score, that score is clear
of underflow, and both the probe and the sum of its scores are right. Scores are compared as
balancing will weigh them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.kernels.rows import relative_residuals
from daskssl.solvers.exchange import Sweeper
from daskssl.solvers.problem import Problem, probe_solution

Balance = Callable[[Array], Array]
"""From each class's total score on the unlabeled nodes to the factor that weighs the class."""


@dataclass(frozen=True)
class Review:
    """Under `name`, each block has its x, its relative residuals and which rows are unsettled.

    It shares x there too, with NaN in the unsettled rows.
    """

    name: str
    norms: Array
    settled: int
    """Among the reached nodes."""
    unsettled: int
    unsettled_entries: int


def review(problem: Problem, sweeper: Sweeper, scores: str, balance: Balance, tol: float) -> Review:
    strictness = min(max(1e-4, 10 * tol), 1e-2)
    _, masses = sweeper.sweep("review", partial(_mass, problem, scores, strictness))
    weights = balance(np.sum(masses, axis=0)) / problem.gains
    task = partial(_judge, problem, scores, weights / weights.max(), strictness)
    name, found = sweeper.sweep("review", task)
    sums, counts = zip(*found, strict=True)
    return Review(name, problem.norms(sums), *np.sum(counts, axis=0).tolist())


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
    positive = np.maximum(x[:, : problem.classes], 0)
    return np.asarray(
        np.einsum("i,ij->j", problem.scale(block) * counted, positive) / problem.gains
    )


def _judge(
    problem: Problem, scores: str, weights: Array, strictness: float, new: str, block: int
) -> tuple[Array, list[int]]:
    x, r, sums = problem.residual(scores, block)
    noise = np.empty(len(x), np.float32)
    relative_residuals(x, r, weights, float(np.finfo(x.dtype).tiny) * 1e5, noise)
    del r
    operator = problem.operator(block)
    good = (noise <= strictness) & _plausible(problem, x, strictness, block)
    free = operator.mass > 0
    unsettled = free & ~good
    noise[~free] = 0
    problem.blocks.write(new, block, [x, noise, unsettled], [without(x, unsettled)])
    entries = np.diff(operator.indptr)[unsettled].sum()
    return sums, [(free & good).sum(), unsettled.sum(), entries]


def without(x: Array, unsettled: Array) -> Array:
    return np.where(unsettled[:, None], x.dtype.type(np.nan), x)
