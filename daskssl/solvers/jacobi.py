"""Jacobi sweeps: every row takes the value that its neighbors' old values call for."""

from functools import partial

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.runtime.exchange import Sweeper
from daskssl.solvers.problem import Problem


class Jacobi:
    """x ← x + (b − K x). `norms` holds each column's residual before the last sweep."""

    def __init__(self, problem: Problem, sweeper: Sweeper) -> None:
        self.problem, self._sweeper = problem, sweeper
        self._scores = ""
        self.norms = np.empty(0)

    def start(self, scores: str, norms: Array) -> None:
        self._scores, self.norms = scores, norms

    def step(self) -> None:
        old = self._scores
        self._scores, sums = self._sweeper.sweep("iterate", partial(_sweep, self.problem, old))
        self._sweeper.discard(old)
        self.norms = self.problem.norms(sums)

    def scores(self) -> str:
        return self._scores

    def close(self) -> None:
        self._sweeper.discard(self._scores)


def _sweep(problem: Problem, old: str, new: str, block: int) -> Array:
    x, r, sums = problem.residual(old, block)
    r += x
    problem.blocks.write(new, block, [r], [r])
    return sums
