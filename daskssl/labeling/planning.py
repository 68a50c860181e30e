"""Checks a propagation's arguments against each other, and plans its memory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from daskssl.errors import UsageError
from daskssl.graph.handle import graph_store
from daskssl.io.seeds.arrays import is_in_order_of_edges
from daskssl.io.seeds.read import Seeds, read_seeds
from daskssl.kernels.solve.topk import Entries
from daskssl.labeling.options import LabelOptions
from daskssl.labeling.priors import check_balance, choose_priors
from daskssl.labeling.validation.ranking_measures import named_as_positive, names_abuse
from daskssl.methods.base import Method, describe_method
from daskssl.methods.blend import Blend
from daskssl.methods.common.procedure import (
    Context,
    Problem,
    Procedure,
    procedure_type,
    require_support,
)
from daskssl.methods.common.warm_start import EarlierScores
from daskssl.methods.grf import GRF
from daskssl.methods.lgc import LGC
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.solve import plan_solve, with_factor
from daskssl.plan.solve_sizes import SolveSizes
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.solvers.fallback import TooHard, cost_of_fallback
from daskssl.store.fs import stable_digest
from daskssl.store.graph import GraphStore
from daskssl.store.result import ResultStore

T = TypeVar("T")

_LEAST_KEPT_COLUMNS = 8
"""Top-k sweeps keep twice the classes that were asked for, and at least this many."""


@dataclass(frozen=True)
class PlannedLabeling:
    """A propagation that has passed every check, and has not started."""

    graph: GraphStore
    seeds: Seeds
    procedure: Procedure[Any]
    options: LabelOptions
    problem: Problem
    resources: Resources
    plan: Plan

    @property
    def method(self) -> Method:
        method: Method = self.procedure.method
        return method

    @property
    def top_k(self) -> int | None:
        """The number of scores that each row of the result keeps, or None for all."""
        top_k = self.options.top_k
        return None if top_k is None else min(top_k, self.problem.classes)

    @property
    def warnings(self) -> list[str]:
        return [*self.seeds.warnings, *self.procedure.warnings]

    def describe(self) -> dict[str, Any]:
        """Return the report of a dry run, which is also how a result's report begins."""
        problem = self.problem
        return {
            "nodes": problem.sizes.n,
            "classes": self.seeds.classes,
            "method": describe_method(self.method),
            "priors": None if problem.priors is None else problem.priors.tolist(),
            "top_k": self.top_k,
            "solver": problem.stopping.solver,
            "tol": problem.stopping.tol,
            **self.seeds.report,
            "warnings": self.warnings,
            "plan": self.plan.summary(),
        }

    def identity(self) -> str:
        """Return a name for all that decides the scores, but for the method's input files.

        Jobs store it to know what is up to date, so what goes into it must never change its form.
        """
        problem, stopping = self.problem, self.problem.stopping
        arrays = [*problem.seeds, *self.procedure.defining_arrays()]
        if problem.priors is not None:
            arrays.append(problem.priors)
        if self.seeds.checked is not None:  # The result keeps these, though no score changes.
            arrays.append(self.seeds.checked)
        contents = hashlib.sha256()
        for array in arrays:
            contents.update(np.ascontiguousarray(array).data)
        stopping_text = (
            f"Stopping(solver={stopping.solver!r}, tol={stopping.tol!r}, "
            f"max_iter={stopping.max_iter}, fixed={stopping.fixed_sweeps}, "
            f"itemsize={stopping.itemsize})"
        )
        settings = self.seeds.classes, describe_method(self.method), stopping_text, self.top_k
        balance = repr(self.options.balance)
        return stable_digest(self.graph.generation, contents.hexdigest(), settings, balance)

    def resume_key(self) -> object:
        """Return what a run that resumes must have in common with the last, or None if none can.

        None can if the method has arrays in memory, or code from outside this package.
        """
        inputs, earlier = self.procedure.inputs, self.problem.earlier
        if inputs is None or not type(self.method).__module__.startswith("daskssl."):
            return None
        return self.identity(), inputs.stamp, earlier.scores.path if earlier else None

    def with_problem(self, problem: Problem) -> "PlannedLabeling":
        """Return the labeling of another problem on the same graph, with its own plan."""
        return replace(self, problem=problem, plan=plan_solve(self.resources, problem.sizes))

    def usable_scores(self, earlier: ResultStore) -> EarlierScores | None:
        """Return the scores of an earlier result that this labeling can set out from, if any.

        Only a plain solve can do so, from all the scores of the same method.
        """
        problem = self.problem
        plain = not (problem.sizes.kept_columns or problem.stopping.fixed_sweeps)
        same_method = earlier.report["method"] == describe_method(self.method)
        has_all_scores = earlier.rows.classes is None
        can_start_warm = self.procedure.independent_classes and self.procedure.solves_for_scores
        if not (plain and same_method and has_all_scores and can_start_warm):
            return None
        known = {label: column for column, label in enumerate(earlier.classes)}
        columns = np.array([known.get(label, -1) for label in self.seeds.classes])
        return EarlierScores(earlier.rows.scores, columns, earlier.rows.dummy)

    def attempt(self, run: Run, work: Callable[[Problem], T], stage: str = "") -> T:
        """Return ``work(problem)`` under this labeling's plan, or another if it proves hard.

        With a `stage`, all its time and progress are reported under that name.
        """
        problem = self.problem
        run.start_part(self.plan, stage)
        factored = with_factor(self.resources, problem.sizes)
        stopping = replace(problem.stopping, fallback_cost=run.remember(cost_of_fallback(factored)))
        try:
            return work(replace(problem, stopping=stopping))
        except TooHard as failure:
            stopping = stopping.hardened(failure.iterations)
        sizes = run.remember(factored or replace(problem.sizes, itemsize=stopping.itemsize))
        run.start_part(plan_solve(self.resources, sizes), stage)
        return work(replace(problem, stopping=stopping, sizes=sizes))


def plan_labeling(
    graph: object, seeds: Any, method: object, options: LabelOptions, memory: object
) -> PlannedLabeling:
    """Open the graph, read the seeds, check the method against them, and plan the solve.

    The arguments are as users give them to `propagate`. `graph` may also be a `GraphStore`, and
    `seeds` ones that were read before.
    """
    store = graph if isinstance(graph, GraphStore) else graph_store(graph)
    if method is not None and not isinstance(method, Method):
        raise UsageError(f"method is {method!r}. Give a method such as daskssl.GRF() or MAD().")
    stored, resources = store.graph, find_resources(memory)
    if not isinstance(seeds, Seeds):
        seeds = read_seeds(
            seeds,
            stored.nodes,
            resources.budget,
            stored.ids,
            conflicts=options.conflicts,
            in_order_of_edges=is_in_order_of_edges(store.manifest),
        )
    classes = len(seeds.classes)
    if method is None:
        method = _default_method(store, seeds)
    require_support(method, classes, fixed_sweeps=options.stopping().fixed_sweeps)
    priors = choose_priors(options.balance, seeds)
    context = Context(store, seeds.classes, resources.budget)
    procedure = procedure_type(method)(method, context)

    can_sweep_top_k = procedure.independent_classes and procedure.solves_for_scores
    width = _top_k_width(options.top_k, classes) if can_sweep_top_k else 0
    stopping = options.stopping(top_k_sweeps=width > 0)
    if procedure.signed:
        stopping = stopping.in_float64()
    primary_columns = 1 if width else classes  # Top-k sweeps solve one dense column, for balancing.
    other_columns = 2 if procedure.has_dummy else 1  # The last has the manufactured solution.
    sizes = SolveSizes(
        n=stored.nodes,
        entries=stored.entries,
        hub=store.manifest["report"]["most_neighbors"],
        coarse_aggregates=store.manifest["cells"],
        columns=primary_columns + other_columns,
        seeds=procedure.rhs_entries(len(seeds.rows), classes),
        itemsize=stopping.itemsize,
        kept_columns=width,
        method_bytes=procedure.task_bytes(classes) + procedure.input_bytes,
        method_stage=procedure.own_stage(len(seeds.rows), classes),
    )
    entries = Entries(seeds.rows, seeds.class_numbers, seeds.weights)
    problem = Problem(stored, entries, classes, priors, stopping, sizes)
    plan = plan_solve(resources, sizes)
    return PlannedLabeling(store, seeds, procedure, options, problem, resources, plan)


def _default_method(store: GraphStore, seeds: Seeds) -> Method:
    """Return GRF, unless the task is to rank the rows, which it does badly."""
    if len(seeds.classes) == 1:  # GRF would give every node the same score.
        return LGC()
    # It would also give the top score to all of a component whose seeds are all bad.
    source = store.manifest["source"]
    is_flagged = source["kind"] == "edges" and _flags_rare_class(seeds)
    if "types" in source and (names_abuse(seeds.classes) or is_flagged):
        return Blend()
    return GRF()


def _flags_rare_class(seeds: Seeds) -> bool:
    """Whether a class such as 1 or true has at most half as many seeds as the only other."""
    sought = named_as_positive(seeds.classes)
    if len(seeds.classes) != 2 or sought is None:
        return False
    counts = np.bincount(seeds.class_numbers)
    return bool(2 * counts[sought] <= counts[1 - sought])


def check_without_seeds(method: Method | None, options: LabelOptions) -> None:
    """Refuse what `plan_labeling` would refuse for any seeds, before a job builds its graph."""
    if method is not None:
        require_support(method, classes=2, fixed_sweeps=options.stopping().fixed_sweeps)
    check_balance(options.balance)


def _top_k_width(top_k: int | None, classes: int) -> int:
    """Return the classes that each row keeps while it is swept, or 0 for a dense solve."""
    if top_k is None:
        return 0
    width = max(2 * top_k, _LEAST_KEPT_COLUMNS)
    dense_is_cheaper = classes <= 2 * width
    return 0 if dense_is_cheaper else width
