"""Iterates until every class has converged and as many nodes as possible have settled."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.plan import LARGEST_ISLAND
from daskssl.runtime.run import Run
from daskssl.solvers.cg import ConjugateGradients
from daskssl.solvers.exchange import Sweeper
from daskssl.solvers.islands import finish_islands
from daskssl.solvers.jacobi import Jacobi
from daskssl.solvers.options import Stopping
from daskssl.solvers.problem import Problem
from daskssl.solvers.review import Balance, Review, review

_FEW = 0.02
_PATIENCE = 3
"""Stretches that settle only a few nodes, before the rest are given up."""


@dataclass(frozen=True)
class Solution:
    problem: Problem
    stopping: Stopping
    iterations: int
    residual: float
    """The largest relative residual of a class."""
    scores: str
    review: str
    islands: str | None

    @property
    def converged(self) -> bool:
        return self.residual <= self.stopping.tol

    def read(self, block: int) -> tuple[Array, Array]:
        """Return a block's scores, and how far each row may be off, as a share of its best."""
        problem, blocks = self.problem, self.problem.blocks
        x = blocks.read(self.scores, block, 1)[0][:, : problem.classes].astype(np.float64)
        noise, unsettled = blocks.read(self.review, block, 2)
        if self.stopping.fixed:  # The sweeps are the method, so only underflow is an error.
            noise = np.where(np.isinf(noise), np.inf, 0)
        else:
            noise = np.where(unsettled & self.converged, np.inf, noise)
        if self.islands:
            ((positions, exact),) = blocks.vectors.gather([self.islands], block, 2)
            x[positions - blocks.cuts[block]], noise[positions - blocks.cuts[block]] = exact, 0
        np.maximum(x, 0, out=x)
        x /= problem.gains
        x *= problem.scale(block)[:, None]
        return x, noise


class _Course:
    """A solver under way."""

    def __init__(self, run: Run, problem: Problem, stopping: Stopping, balance: Balance) -> None:
        self.problem, self.stopping, self.balance = problem, stopping, balance
        self.sweeper = sweeper = Sweeper(run, problem.blocks)
        self.iterations = 0
        scores, _ = sweeper.sweep("prepare", partial(_begin, problem, "fixed"))
        _, sums = sweeper.sweep("prepare", partial(_measure, problem, scores))
        self.reference = np.sqrt(np.sum(sums, axis=0)[0])
        if stopping.fixed:
            sweeper.discard(scores)
            scores, _ = sweeper.sweep("prepare", partial(_begin, problem, "seeds"))
        self.solver = (Jacobi if stopping.solver == "jacobi" else ConjugateGradients)(
            problem, sweeper
        )
        self.solver.start(scores, self.reference)

    def relative(self, norms: Array) -> float:
        """A class whose seeds touch no free node has nothing to solve, and is left out."""
        active = self.reference[: self.problem.classes] > 0
        ratios = norms[: len(active)][active] / self.reference[: len(active)][active]
        return float(ratios.max(initial=0))

    def iterate(self, goal: float, least: int, most: int) -> None:
        """Iterate until the residual is at most `goal`, within bounds on the total count."""
        stopping = self.stopping
        while self.iterations < min(most, stopping.max_iter):
            if self.iterations >= least and not self.relative(self.solver.norms) > goal:
                return
            self.solver.step()
            self.iterations += 1
            residual = self.relative(self.solver.norms)
            done = math.log(max(residual, stopping.tol)) / math.log(stopping.tol)
            self.sweeper.run.bars.show(
                "iterate",
                self.iterations / stopping.max_iter if stopping.fixed else max(0, done),
                f"iteration {self.iterations}, residual {residual:.1e}",
            )

    def review(self) -> tuple[Review, float]:
        """Measure the residual afresh, since the solver's own figure drifts with rounding."""
        scores = self.solver.scores()
        found = review(self.problem, self.sweeper, scores, self.balance, self.stopping.tol)
        recurrence = self.solver.norms if self.stopping.solver == "cg" else 0
        return found, self.relative(np.maximum(found.norms, recurrence))


def solve(run: Run, problem: Problem, stopping: Stopping, balance: Balance) -> Solution:
    """Reach the tolerance, then go on in stretches for as long as that settles more nodes."""
    course = _Course(run, problem, stopping, balance)
    solver, tol, limit = course.solver, stopping.tol, stopping.max_iter
    course.iterate(tol, limit if stopping.fixed else 0, limit)
    fewest, stalls, islands = math.inf, 0, None
    while True:
        found, residual = course.review()
        done, believed = course.iterations, course.relative(solver.norms)
        last = done >= limit or math.isnan(residual)
        if residual <= tol and not stopping.fixed:
            gain, fewest = fewest - found.unsettled, min(fewest, found.unsettled)
            stalls = 0 if gain > _FEW * min(found.settled, found.unsettled) else stalls + 1
            last = last or stalls == _PATIENCE or not found.unsettled
            if last or found.unsettled <= max(LARGEST_ISLAND, _FEW * found.settled):
                scores = solver.scores()
                islands = finish_islands(
                    problem, course.sweeper, scores, found, all_or_none=not last
                )
        if last or islands:
            break
        course.sweeper.discard(found.name)
        if believed <= tol < residual or stalls == _PATIENCE - 1:
            solver.start(solver.scores(), found.norms)  # Rounding has led the recurrence astray.
        if residual > tol:
            course.iterate(tol, done + 1, limit)
        else:
            course.iterate(believed / 4, done + max(3, done // 8), done + max(50, done))

    scores = solver.scores()
    solver.close()
    course.sweeper.clear()
    return Solution(problem, stopping, done, residual, scores, found.name, islands)


def _begin(problem: Problem, which: str, new: str, block: int) -> None:
    x = problem.known(block, which)
    problem.blocks.write(new, block, [x], [x])


def _measure(problem: Problem, scores: str, _: str, block: int) -> Array:
    return problem.residual(scores, block)[2]
