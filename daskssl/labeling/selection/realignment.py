"""Lets a solve start from a result on an earlier graph, whose rows are matched with its own by id.

Planning only notes that graph's nodes. The join is then the first part of the run.
"""

from dataclasses import dataclass, replace

from daskssl.errors import BudgetError, UsageError
from daskssl.labeling.planning import PlannedLabeling
from daskssl.labeling.selection.id_join import NodeList, map_rows, plan_row_map
from daskssl.methods.common.warm_start import EarlierScores
from daskssl.plan.budget import Plan
from daskssl.runtime.run import Run
from daskssl.store.result import ResultStore


@dataclass(frozen=True, kw_only=True)
class _Unaligned(EarlierScores):
    """Scores of another graph, whose rows `realign` has yet to find."""

    nodes: NodeList
    plan: Plan
    """The plan of the join."""


def starting_from(labeling: PlannedLabeling, earlier: ResultStore) -> PlannedLabeling:
    """Return the labeling that sets out from a result on this graph, or from before its update.

    It starts afresh if the scores do not suit its method, or if the join exceeds the budget.
    """
    graph = labeling.graph
    if not (earlier.is_result_on(graph) or "update" in graph.manifest["report"]):
        raise UsageError(
            f"start is a result on another graph than the one now at {graph.path}. Leave it out."
        )
    usable = labeling.usable_scores(earlier)
    if usable is None or earlier.is_result_on(labeling.graph):
        return _with_earlier(labeling, usable)
    nodes = NodeList(earlier.ids, earlier.report["nodes"])
    try:
        plan = plan_row_map(labeling.resources, nodes, _nodes_of(labeling))
    except BudgetError:
        return labeling
    unaligned = _Unaligned(usable.scores, usable.columns, usable.dummy, nodes=nodes, plan=plan)
    return _with_earlier(labeling, unaligned)


def realign(run: Run, labeling: PlannedLabeling) -> PlannedLabeling:
    """Find the rows of any earlier scores that are from another graph, and return the labeling.

    It starts afresh if the two graphs have no node in common.
    """
    earlier = labeling.problem.earlier
    if not isinstance(earlier, _Unaligned):
        return labeling
    run.start_part(earlier.plan, "join")
    row_map = map_rows(run, earlier.nodes, _nodes_of(labeling))
    run.start_part(labeling.plan)
    aligned = EarlierScores(earlier.scores, earlier.columns, earlier.dummy, row_map.read)
    return _with_earlier(labeling, aligned if row_map.common else None)


def _nodes_of(labeling: PlannedLabeling) -> NodeList:
    graph = labeling.graph.graph
    return NodeList(graph.ids, graph.nodes)


def _with_earlier(labeling: PlannedLabeling, earlier: EarlierScores | None) -> PlannedLabeling:
    return replace(labeling, problem=replace(labeling.problem, earlier=earlier))
