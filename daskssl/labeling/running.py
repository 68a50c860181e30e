"""Carries out a planned propagation: the folds if any, the solve, and each row's label."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from daskssl.errors import BudgetError, NotConverged
from daskssl.io.ids import take_ids
from daskssl.io.seeds.read import Seeds
from daskssl.kernels.jit import Array
from daskssl.labeling.balancing import choose_balancing
from daskssl.labeling.blend.scoring import score_by_blend
from daskssl.labeling.deciding.decide import Criteria, Decided, decide
from daskssl.labeling.novelty import novelty_curve
from daskssl.labeling.options import Checks
from daskssl.labeling.planning import PlannedLabeling
from daskssl.labeling.result import Result
from daskssl.labeling.scoring import Scored, Scoring, score_by_propagation
from daskssl.labeling.selection.realignment import realign
from daskssl.labeling.validation.accuracy import held_out_report
from daskssl.labeling.validation.calibration import (
    calibrated,
    classes_without_confidence,
    require_seeds_to_calibrate,
)
from daskssl.labeling.validation.cross_validation import hold_out
from daskssl.labeling.validation.held_out import HeldOut
from daskssl.labeling.validation.held_out_ranking import HeldOutRanking, rank_held_out
from daskssl.labeling.validation.sampling import sampling_warnings
from daskssl.labeling.validation.shift import seed_weights
from daskssl.labeling.validation.suspicion import suspicion
from daskssl.labeling.warnings import fold_warnings, result_warnings
from daskssl.methods.blend import BlendProcedure
from daskssl.methods.common.procedure import Solved
from daskssl.plan.budget import format_bytes
from daskssl.runtime.lifetime import execute_run
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.workdir import WorkArea
from daskssl.store.fs import Location
from daskssl.store.graph import StoredIds
from daskssl.store.result import DecisionRule, ResultStore, SeedResults, StoredRule

_DISK_MARGIN = 4
"""The plan overestimates the disk, so it may exceed the free space by up to this factor."""
_SCORINGS: dict[type, Scoring] = {BlendProcedure: score_by_blend}
"""The procedures whose solution is only the start of their scores."""


def run_labeling(
    labeling: PlannedLabeling,
    checks: Checks,
    work_area: WorkArea,
    *,
    progress: bool,
    keep_until: ExitStack | None = None,
) -> Result:
    """Run a propagation, or resume it, and return a result that lies in working files.

    Those last as long as the result does. With `keep_until`, both they and the work that could
    resume the run last until that stack closes instead.
    """
    if checks.threshold:
        require_seeds_to_calibrate(len(labeling.seeds.rows), labeling.problem.classes)
    inputs, resume_key = labeling.procedure.inputs, labeling.resume_key()
    folder = work_area.acquire(expire=keep_until is not None)

    def body(run: Run) -> ResultStore:
        with run.checking_inputs(inputs.require_unchanged if inputs else None):
            return _label(run, labeling, checks, folder.path)

    try:
        store = execute_run(
            body,
            labeling.plan,
            work_area,
            identity=(resume_key, checks) if resume_key else None,
            shared_paths=[labeling.graph.graph.order.path / "zarr.json"],
            keep_until=keep_until,
            progress=progress,
        )
    except BaseException:
        folder.remove()
        raise
    if keep_until:
        keep_until.callback(folder.remove)
    return Result(replace(store, keep_alive=folder))


def require_converged(labeling: PlannedLabeling, result: Result) -> None:
    """Raise `NotConverged`, with the partial result, if the solve stopped short."""
    problem, report = labeling.problem, result.report
    if problem.stopping.fixed_sweeps or report["converged"]:
        return
    remedy = "Raise max_iter or loosen tol"
    diverged = not report["residual"] <= 1
    if problem.stopping.solver == "jacobi" and not problem.sizes.kept_columns:
        remedy += ", or use solver='cg'"
    elif diverged:
        remedy += ". If the seeds count for little beside the edges, raise mu or lower mu2"
    error = NotConverged(
        f"{type(labeling.method).__name__} on {labeling.graph.path} did not converge: after "
        f"{report['iterations']:,} iterations the residual is {report['residual']:.1e}, above "
        f"tol = {problem.stopping.tol:g}, so the labels may be wrong. {remedy}."
    )
    error.result = result
    raise error


def score(run: Run, labeling: PlannedLabeling, checks: Checks) -> Scored:
    """Find every row's scores, in the way that the labeling's method takes."""
    return _SCORINGS.get(type(labeling.procedure), score_by_propagation)(run, labeling, checks)


def cross_validate(run: Run, labeling: PlannedLabeling, folds: int) -> HeldOut | None:
    """Return only the outcome of the held-out seeds, balanced as the result would be."""
    if not labeling.procedure.solves_for_scores:
        return score(run, labeling, Checks(folds)).held
    held = hold_out(run, labeling, folds)
    if held is None:
        return None
    balancing = choose_balancing(labeling, np.ones(labeling.problem.classes), None, held)
    return balancing.applied_to(held)


def cross_validate_ranking(
    run: Run, labeling: PlannedLabeling, folds: int
) -> HeldOutRanking | None:
    """Return only how high the held-out seeds of a single class rank."""
    if not labeling.procedure.solves_for_scores:
        return score(run, labeling, Checks(folds)).ranking
    return rank_held_out(run, labeling, folds)


def _label(run: Run, labeling: PlannedLabeling, checks: Checks, folder: Location) -> ResultStore:
    """Hold out the seeds, solve, decide, and write the result's arrays into `folder`."""
    if not run.resumed:
        _require_disk(labeling, run.folder)
    graph, seeds = labeling.graph, labeling.seeds
    ids = graph.graph.ids.copied_into(folder) if graph.graph.ids else None
    scored = score(run, realign(run, labeling), checks)
    solved, held, balancing = scored.solved, scored.held, scored.balancing

    relative = len(solved.weights) > 1 and labeling.procedure.scores_are_shares
    rule = DecisionRule(balancing.weights, relative, threshold=checks.threshold)
    accuracy = None
    if held:
        held_out_weights = seed_weights(held, balancing.shares)
        rule = calibrated(rule, held, held_out_weights)
        accuracy = held_out_report(held, held_out_weights)
    criteria = Criteria(
        rule, novelty_curve(scored.seed_closeness, balancing.shares), _companions(seeds)
    )
    decided = decide(run, scored.findings, criteria, labeling.top_k, folder)

    report: dict[str, Any] = _report(run, labeling, solved, decided, ids) | {
        "balancing": balancing.describe(),
        "held_out": accuracy,
        "held_out_ranking": scored.ranking.describe() if scored.ranking else None,
        "calibrated": rule.calibration is not None,
        "classes_without_confidence": classes_without_confidence(rule, seeds.classes),
        "threshold": checks.threshold,
        **scored.report,
    }
    if decided.rows.reached:
        report["labeled_unreached"] = decided.labeled_unreached
    report["warnings"] += scored.warnings + result_warnings(report, graph) + balancing.warnings()
    if checks.folds:
        report["warnings"] += fold_warnings(report)
    if held:
        report["warnings"] += sampling_warnings(graph, seeds.rows)

    judged = (held.guesses, suspicion(held)) if held else ()
    seed_results = SeedResults.write(
        folder,
        seeds.rows,
        seeds.class_numbers,
        *judged,
        weights=seeds.weights,
        checked=seeds.checked,
    )
    linear = StoredRule.write(folder, scored.linear_rule) if scored.linear_rule else None
    return ResultStore(
        replace(decided.rows, linear=linear), seed_results, ids, report, graph.path, graph.manifest
    )


def _companions(seeds: Seeds) -> Array | None:
    """Number the groups of classes that seeds have together, or return None if there are none."""
    same_seed = np.flatnonzero(np.diff(seeds.rows) == 0)
    if not len(same_seed):
        return None
    pairs = seeds.class_numbers[same_seed], seeds.class_numbers[same_seed + 1]
    shape = len(seeds.classes), len(seeds.classes)
    together = scipy.sparse.coo_array((np.ones(len(same_seed)), pairs), shape)
    return np.asarray(connected_components(together, directed=False)[1])


def _report(
    run: Run, labeling: PlannedLabeling, solved: Solved, decided: Decided, ids: StoredIds | None
) -> dict[str, Any]:
    """Return what the report says of the settings, the solve and the labels."""
    assembly, convergence = solved.scores.assembly, solved.convergence
    settings = labeling.describe()
    return settings | {
        "plan": settings["plan"] | assembly.system.workspace.summary(),
        "counts": decided.counts,
        "undecided_by_cause": decided.undecided_by_cause,
        "predicted_by_class": decided.predicted_by_class,
        "overruled_seeds": decided.overruled_seeds,
        "overruled_seed_ids": take_ids(ids, decided.overruled_rows).to_pylist(),
        "dropped_mass": decided.dropped_mass,
        "converged": convergence.converged,
        "iterations": convergence.iterations,
        "residual": convergence.residual,
        "residuals": convergence.history,
        "warm_start": convergence.warm,
        **run.costs(),
        "seeded_components": assembly.seeded.component_count,
    }


def _require_disk(labeling: PlannedLabeling, folder: Location) -> None:
    """Refuse a solve that is far too large for the local disk under `folder`."""
    if not isinstance(folder, Path):
        return
    free, needed = shutil.disk_usage(folder).free, labeling.plan.disk
    if free < needed / _DISK_MARGIN:
        problem = labeling.problem
        raise BudgetError(
            f"The scores of {problem.classes:,} labels on {problem.sizes.n:,} nodes need about "
            f"{format_bytes(needed)} of disk, and {folder.parent} has {format_bytes(free)} "
            "free. Pass top_k (--top-k 10) to keep only each node's best, or another scratch."
        )
