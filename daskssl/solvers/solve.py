"""Iterates until every class has converged and as many nodes as possible have settled."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.runtime.exchange import Sweeper
from daskssl.runtime.run import Run
from daskssl.solvers.cg import ConjugateGradients
from daskssl.solvers.islands import finish_islands
from daskssl.solvers.jacobi import Jacobi
from daskssl.solvers.options import Stopping
from daskssl.solvers.problem import Problem
from daskssl.solvers.review import Balance, Review, review
from daskssl.solvers.solution import Solution, thinned

_FEW = 0.02
_PATIENCE = 3
"""Stretches that settle only a few nodes, before the rest are given up."""
_ASTRAY = 30
"""A residual that grows this much shows a system too near singular for float32."""


class NeedsFloat64(Exception):
    """The solve should start again with wider vectors."""


class _Stage(NamedTuple):
    review: Review
    residual: float


class Course:
    """A solver under way."""

    def __init__(self, run: Run, problem: Problem, stopping: Stopping, balance: Balance) -> None:
        self.problem, self.stopping, self.balance = problem, stopping, balance
        self.sweeper = sweeper = Sweeper(run, problem.blocks)
        self.iterations, self.residuals, self.gave_up = 0, list[float](), False
        scores, _ = sweeper.sweep("prepare", partial(_begin, problem, "fixed"))
        _, sums = sweeper.sweep("prepare", partial(_measure, problem, scores))
        self.reference = np.sqrt(np.sum(sums, axis=0)[0])
        if stopping.fixed:
            sweeper.discard(scores)
            scores, _ = sweeper.sweep("prepare", partial(_begin, problem, "seeds"))
        norms = self.reference
        if problem.warm:
            sweeper.discard(scores)
            scores, (_, sums) = "warm", sweeper.sweep("prepare", partial(_measure, problem, "warm"))
            norms = problem.norms(sums)
        self.solver = (Jacobi if stopping.solver == "jacobi" else ConjugateGradients)(
            problem, sweeper
        )
        self.solver.start(scores, norms)

    def pose(self, problem: Problem) -> None:
        """Go on from the scores so far, towards another right-hand side."""
        scores = self.solver.scores()
        self.problem = self.solver.problem = problem
        _, sums = self.sweeper.sweep("prepare", partial(_measure_rhs, problem))
        self.reference = np.sqrt(np.sum(sums, axis=0))
        self.solver.start(scores, self.reference)

    def close(self) -> None:
        self.solver.close()
        self.sweeper.clear()

    def relative(self, norms: Array) -> float:
        """A class whose seeds touch no free node has nothing to solve, and is left out."""
        active = self.reference[: self.problem.solved] > 0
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
            self.residuals.append(residual)
            if residual > _ASTRAY and stopping.itemsize == 4 and stopping.solver == "cg":
                raise NeedsFloat64
            show_progress(self.sweeper.run, stopping, self.iterations, residual)

    def review(self) -> "_Stage":
        """Measure the residual afresh, since the solver's own figure drifts with rounding."""
        scores = self.solver.scores()
        found = review(self.problem, self.sweeper, scores, self.balance, self.stopping.tol)
        recurrence = self.solver.norms if self.stopping.solver == "cg" else 0
        return _Stage(found, self.relative(np.maximum(found.norms, recurrence)))

    def converge(self) -> _Stage:
        """Start afresh for as long as rounding has made the solver stop short of the tolerance."""
        tol, limit = self.stopping.tol, self.stopping.max_iter
        while (stage := self.review()).residual > tol and self.iterations < limit:
            self.sweeper.discard(stage.review.name)
            self.solver.start(self.solver.scores(), stage.review.norms)
            self.iterate(tol, self.iterations + 1, limit)
        return stage

    def settle(self, best: _Stage, entries: int) -> tuple[_Stage, str | None]:
        """Return the best converged stage, and the key of its islands."""
        stalls, fresh = 0, True
        while best.review.unsettled:
            done, found = self.iterations, best.review
            self.gave_up = last = stalls == _PATIENCE or done >= self.stopping.max_iter
            # Scores that fade soon settle by iterating. The weak ties that a probe finds do not.
            few = found.unsettled <= max(1024, found.settled * (1 if self.problem.probed else _FEW))
            if last or (few and fresh):
                islands = finish_islands(
                    self.problem, self.sweeper, found, done * entries, last=last
                )
                if islands or last:
                    return best, islands
            goal = self.relative(self.solver.norms) / 4
            self.iterate(goal, done + max(3, done // 8), done + max(50, done // 2))
            stage = self.review()
            gain = found.unsettled - stage.review.unsettled
            calmer = stage.review.threat < found.threat / 2
            fresh = (gain > 0 or calmer) and stage.residual <= self.stopping.tol
            headway = calmer or gain > _FEW * min(found.settled, found.unsettled)
            stalls = 0 if fresh and headway else stalls + 1
            self.sweeper.discard((found if fresh else stage.review).name)
            best = stage if fresh else best
            if stalls == _PATIENCE - 1:
                self.solver.start(self.solver.scores(), stage.review.norms)
        return best, None


def show_progress(run: Run, stopping: Stopping, iterations: int, residual: float) -> None:
    done = max(0, math.log(max(residual, stopping.tol)) / math.log(stopping.tol))
    done = iterations / stopping.max_iter if stopping.fixed else done
    run.show("iterate", done, f"iteration {iterations}, residual {residual:.1e}")


def solve(
    run: Run, problem: Problem, stopping: Stopping, balance: Balance, entries: int
) -> Solution:
    """Reach the tolerance, then go on in stretches for as long as that settles more nodes."""
    course = Course(run, problem, stopping, balance)
    course.iterate(stopping.tol, stopping.max_iter if stopping.fixed else 0, stopping.max_iter)
    stage, islands = course.converge(), None
    if stage.residual <= stopping.tol and not stopping.fixed:
        stage, islands = course.settle(stage, entries)
    course.close()
    if problem.warm and (course.gave_up or stage.residual > stopping.tol):
        # What rounding leaves of a large earlier score can drown a faint new one.
        course.sweeper.discard(stage.review.name)
        course.sweeper.clear()
        return solve(run, replace(problem, warm=False), stopping, balance, entries)
    ending = stage.residual, stage.review.name, islands, thinned(course.residuals)
    return Solution(problem, stopping, course.iterations, *ending)


def _begin(problem: Problem, which: str, new: str, block: int) -> None:
    x = problem.known(block, problem.starts + which)
    problem.blocks.write(new, block, [x], [x])


def _measure(problem: Problem, scores: str, _: str, block: int) -> Array:
    return problem.residual(scores, block)[2]


def _measure_rhs(problem: Problem, _: str, block: int) -> Array:
    b = problem.known(block, problem.rhs)
    return np.asarray(np.einsum("i,ij,ij->j", problem.operator(block).mass, b, b, dtype=float))
