"""Solves a planned job by whichever solver its method and its classes call for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.labeling.balance import class_weights
from daskssl.labeling.decide import unlabeled_mass
from daskssl.labeling.job import Job
from daskssl.methods.gtam import GTAM
from daskssl.methods.poisson import Poisson
from daskssl.runtime.run import Run
from daskssl.solvers.grounding import center
from daskssl.solvers.growth import transduce
from daskssl.solvers.prepare import prepare
from daskssl.solvers.solution import Solution
from daskssl.solvers.solve import NeedsFloat64, solve
from daskssl.solvers.sparse import solve_sparsely
from daskssl.solvers.warm import warmed

T = TypeVar("T")


@dataclass(frozen=True)
class Solved:
    solution: Solution
    weights: Array
    """The factors that balance the classes."""
    mass: Array | None
    """From which they follow, if other priors would leave the scores as they are."""
    blocks: dict[str, Any]
    """What to report of them."""


def in_either_width(run: Run, job: Job, stage: str, attempt: Callable[[Job], T]) -> T:
    """Return ``attempt(job)``, in float64 if need be. `stage` is as in `Run.start_part`."""
    try:
        run.start_part(job.plan, stage)
        return attempt(job)
    except NeedsFloat64:
        run.start_part((job := job.in_float64()).plan, stage)
        return attempt(job)


def solve_job(run: Run, job: Job) -> Solved:
    stored, method, stopping, priors = job.graph._stored, job.method, job.stopping, job.priors
    problem, blocks = prepare(run, stored, job.task, job.sizes, sweeps_only=stopping.fixed)
    if job.sizes.width:
        balance = None if priors is None else partial(class_weights, priors)
        count, width = len(job.seeds.classes), job.sizes.width
        return Solved(*solve_sparsely(run, problem, stopping, balance, count, width), None, blocks)
    if isinstance(method, GTAM):
        even = np.ones(problem.classes)
        priors = even / len(even) if priors is None else priors
        return Solved(transduce(run, problem, stored, method, stopping, priors), even, None, blocks)
    if isinstance(method, Poisson):  # Its scores sum to 0, so the seeds stand in for their mass.
        mass = np.bincount(job.seeds.numbers, job.seeds.weights)
        weights = class_weights(priors, mass)
        weights /= weights.mean()
        solution = solve(run, problem, stopping, lambda _: weights, stored.entries)
        return Solved(center(run, solution, stored), weights, mass, blocks)
    problem = warmed(run, stored, problem, job.start) if job.start else problem
    solution = solve(run, problem, stopping, partial(class_weights, priors), stored.entries)
    mass = unlabeled_mass(run, solution)
    return Solved(solution, class_weights(priors, mass), mass, blocks)
