"""From a graph and seeds to a result."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskssl.errors import NotConverged, UsageError, file_errors
from daskssl.formats.seeds import Seeds, read_seeds
from daskssl.graph.handle import Graph, announce, open_graph
from daskssl.kernels.jit import Array
from daskssl.labeling.balance import choose_priors, class_weights
from daskssl.labeling.decide import decide
from daskssl.labeling.result import Result
from daskssl.methods.base import Method
from daskssl.methods.grf import GRF
from daskssl.methods.lgc import LGC
from daskssl.plan import Plan, SolveSizes, plan_solve
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import running
from daskssl.solvers.options import Stopping, choose_stopping
from daskssl.solvers.prepare import prepare
from daskssl.solvers.solve import NeedsFloat64, solve
from daskssl.store.paths import PathLike, WorkFolder


def propagate(
    graph: Graph | PathLike,
    seeds: Any,
    method: Method | None = None,
    *,
    balance: str | Mapping[Any, float] = "auto",
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    iterations: int | None = None,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Spread the seeds' labels over the graph.

    Parameters
    ----------
    graph
        A `Graph`, or the path of one.
    seeds
        A mapping from id to label; a table of id, label and optional weight, or the path of one;
        or an integer array with one entry a node and -1 for unlabeled.
    method
        `GRF` by default. With seeds of a single class the default is `LGC`, since GRF would score
        every node 1.
    balance
        ``"auto"``, ``"none"``, ``"uniform"``, or a mapping from each label to its prior.
    solver
        ``"cg"`` for conjugate gradients, which ``"auto"`` picks, or ``"jacobi"``.
    tol, max_iter
        The relative residual that every class must reach (1e-5), and the most iterations (10,000).
        A `tol` below the default doubles the precision of the scores, and their memory.
    iterations
        Make exactly this many Jacobi sweeps from the seeds instead.
    memory, scratch, progress
        As in `build_graph`. Working files lie beside the graph by default.

    Raises
    ------
    NotConverged
        If `max_iter` comes first. Its ``result`` holds the partial result.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> propagate(graph, {0: "near", 4: "far"}).to_pandas()["label"].tolist()
    ['near', 'near', 'near', 'far', 'far']
    """
    stopping = choose_stopping(solver, tol, max_iter, iterations)
    job = plan_job(graph, seeds, method, balance, stopping, memory)
    try:
        result = _run(job, scratch, progress=progress)
    except NeedsFloat64:
        sizes, stopping = replace(job.sizes, itemsize=8), replace(stopping, itemsize=8)
        plan = plan_solve(find_resources(memory), sizes)
        result = _run(
            replace(job, stopping=stopping, sizes=sizes, plan=plan), scratch, progress=progress
        )
    announce(result)
    if not (stopping.fixed or result.report["converged"]):
        remedy = "Raise max_iter or loosen tol"
        if stopping.solver == "jacobi":
            remedy += ", or use solver='cg'"
        elif not result.report["residual"] <= 1:
            remedy += ". If the seeds count for little beside the edges, raise mu or lower mu2"
        error = NotConverged(
            f"{type(job.method).__name__} on {job.graph.path} did not converge: after "
            f"{result.report['iterations']:,} iterations the residual is "
            f"{result.report['residual']:.1e}, above tol = {stopping.tol:g}, so the labels may be "
            f"wrong. {remedy}."
        )
        error.result = result
        raise error
    return result


@dataclass(frozen=True)
class Job:
    """A propagation that has passed every check, and has not started."""

    graph: Graph
    seeds: Seeds
    method: Method
    priors: Array | None
    stopping: Stopping
    sizes: SolveSizes
    plan: Plan
    warnings: list[str]

    def describe(self) -> dict[str, Any]:
        classes = self.seeds.classes
        return {
            "nodes": self.sizes.n,
            "classes": classes,
            "method": {"kind": type(self.method).__name__, **asdict(self.method)},  # type: ignore[call-overload]
            "priors": None if self.priors is None else self.priors.tolist(),
            "solver": self.stopping.solver,
            "tol": self.stopping.tol,
            **self.seeds.report,
            "warnings": list(self.warnings),
            "plan": self.plan.summary(),
        }


def plan_job(
    graph: object, seeds: Any, method: object, balance: object, stopping: Stopping, memory: object
) -> Job:
    if isinstance(graph, str | os.PathLike):
        graph = open_graph(graph)
    if not isinstance(graph, Graph):
        raise UsageError(
            f"graph is a {type(graph).__name__}. Give what build_graph, import_graph or open_graph "
            "returned, or its path."
        )
    if method is not None and not isinstance(method, Method):
        raise UsageError(f"method is {method!r}. Give a method such as daskssl.GRF() or MAD().")
    stored, resources = graph._stored, find_resources(memory)
    found = read_seeds(seeds, stored.nodes, resources.budget)
    warnings, classes = list(found.warnings), len(found.classes)
    if classes == 1 and isinstance(method, GRF):
        warnings.append(
            "With seeds of a single class, GRF gives every reached node the same score. "
            "Use LGC or MAD to rank the nodes."
        )
    priors = choose_priors(
        balance, found.classes, np.bincount(found.numbers), several_labels=found.several_labels
    )
    sizes = SolveSizes(
        n=stored.nodes,
        entries=stored.entries,
        hub=graph._manifest["report"]["most_neighbors"],
        cells=graph._manifest["cells"],
        columns=classes + 1,
        seeds=len(found.rows),
        itemsize=stopping.itemsize,
    )
    method = method or (GRF() if classes > 1 else LGC())
    plan = plan_solve(resources, sizes)
    return Job(graph, found, method, priors, stopping, sizes, plan, warnings)


def _run(job: Job, scratch: PathLike | None, *, progress: bool) -> Result:
    graph, seeds = job.graph, job.seeds
    with file_errors(scratch or graph.path):
        work, kept = WorkFolder(scratch, graph.path), WorkFolder(scratch, graph.path)
    try:
        with running(job.plan, work, progress=progress) as run:
            columns = [seeds.rows, seeds.numbers, seeds.weights]
            problem, blocks = prepare(run, graph._stored, job.method, columns, job.sizes)
            solution = solve(
                run, problem, job.stopping, partial(class_weights, job.priors), job.sizes.entries
            )
            outcome, counts, wins = decide(run, solution, job.priors, kept.path)
    except BaseException:
        kept.remove()
        raise
    report = job.describe() | counts
    report["plan"] |= blocks
    report |= {
        "converged": solution.converged,
        "iterations": solution.iterations,
        "residual": solution.residual,
        "predicted_by_class": wins.tolist(),
        "seconds": run.seconds,
    }
    return Result(kept, outcome, seeds.classes, report)
