"""From a graph and seeds to a result."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daskssl.errors import BudgetError, NotConverged, file_errors
from daskssl.formats.ids import read_ids
from daskssl.graph.handle import Graph, announce
from daskssl.kernels.jit import Array
from daskssl.labeling.balance import class_weights
from daskssl.labeling.decide import Weighing, decide, unlabeled_mass
from daskssl.labeling.job import Job, plan_job
from daskssl.labeling.result import Result
from daskssl.methods.base import Method
from daskssl.methods.gtam import GTAM
from daskssl.methods.poisson import Poisson
from daskssl.plan.budget import format_bytes
from daskssl.runtime.run import Run, running
from daskssl.solvers.grounding import center
from daskssl.solvers.growth import transduce
from daskssl.solvers.prepare import prepare
from daskssl.solvers.solution import Solution
from daskssl.solvers.solve import NeedsFloat64, solve
from daskssl.solvers.sparse import solve_sparsely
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
    top_k: int | None = None,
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
    top_k
        Keep only each node's best `top_k` scores. With over four times as many classes, the sweeps
        themselves are sparse, so that memory and disk do not grow with the classes. The report's
        ``dropped_mass`` is the mean share of a node's scores that is cut off.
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
    limits = {"solver": solver, "tol": tol, "max_iter": max_iter, "iterations": iterations}
    job = plan_job(graph, seeds, method, balance, top_k, memory, **limits)
    stopping = job.stopping
    try:
        result = _run(job, scratch, progress=progress)
    except NeedsFloat64:
        result = _run(job.in_float64(memory), scratch, progress=progress)
    announce(result)
    if not (stopping.fixed or result.report["converged"]):
        remedy = "Raise max_iter or loosen tol"
        if stopping.solver == "jacobi" and not job.sizes.width:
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


def _run(job: Job, scratch: PathLike | None, *, progress: bool) -> Result:
    graph = job.graph
    with file_errors(scratch or graph.path):
        work, kept = WorkFolder(scratch, graph.path), WorkFolder(scratch, graph.path)
    try:
        with running(job.plan, work, progress=progress) as run:
            _require_disk(job, work.path)
            ids = graph._stored.ids and graph._stored.ids.linked_into(kept.path)
            solution, weights, blocks = _solve(run, job)
            relative = len(weights) > 1 and not isinstance(job.method, Poisson)
            outcome, counts = decide(
                run, solution, Weighing(weights, relative), job.top_k, kept.path
            )
    except BaseException:
        kept.remove()
        raise
    report = job.describe() | counts
    report["plan"] |= blocks
    overruled = report["overruled_seed_ids"]
    report["overruled_seed_ids"] = [read_ids(ids, row, row + 1)[0].as_py() for row in overruled]
    report |= {
        "converged": solution.converged,
        "iterations": solution.iterations,
        "residual": solution.residual,
        "seconds": run.seconds,
    }
    return Result(kept, outcome, ids, job.seeds.classes, report)


def _require_disk(job: Job, folder: Path) -> None:
    """The plan's figure is generous, so only a job that is far too large is refused."""
    if (free := shutil.disk_usage(folder).free) < job.plan.disk / 3:
        raise BudgetError(
            f"The scores of {len(job.seeds.classes):,} labels on {job.sizes.n:,} nodes need about "
            f"{format_bytes(job.plan.disk)} of disk, and {folder.parent} has {format_bytes(free)} "
            "free. Pass top_k (--top-k 10) to keep only each node's best, or another scratch."
        )


def _solve(run: Run, job: Job) -> tuple[Solution, Array, dict[str, Any]]:
    """Return the solution, the factors that balance its classes, and what to report of blocks."""
    stored, method, stopping, priors = job.graph._stored, job.method, job.stopping, job.priors
    problem, blocks = prepare(run, stored, job.task, job.sizes, sweeps_only=stopping.fixed)
    if job.sizes.width:
        balance = None if priors is None else partial(class_weights, priors)
        return *solve_sparsely(
            run, problem, stopping, balance, len(job.seeds.classes), job.sizes.width
        ), blocks
    even = np.ones(problem.classes)
    if isinstance(method, GTAM):
        priors = even / len(even) if priors is None else priors
        return transduce(run, problem, stored, method, stopping, priors), even, blocks
    if isinstance(method, Poisson):  # Its scores sum to 0, so the seeds stand in for their mass.
        weights = class_weights(priors, np.bincount(job.seeds.numbers, job.seeds.weights))
        weights /= weights.mean()
        solution = solve(run, problem, stopping, lambda _: weights, stored.entries)
        return center(run, solution, stored), weights, blocks
    solution = solve(run, problem, stopping, partial(class_weights, priors), stored.entries)
    weights = even if priors is None else class_weights(priors, unlabeled_mass(run, solution))
    return solution, weights, blocks
