"""Says where an update may differ from importing all the edges at once.

A store holds the symmetric matrix, and has lost three things that an import would use: the
direction of each edge, the one-way edges that ``symmetrize="min"`` dropped, and the pruned edges.

The direction matters only to a new edge that repeats a stored one, and not if the same operation
merges both repeats and directions (sum with mean, max with max). Nor does it where types fix it,
as from users to devices. Pruning twice equals pruning once as long as no pruned edge gains weight
and no edge goes, since an edge that is not among a node's heaviest cannot become so.
"""

from dataclasses import dataclass
from typing import Any

from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.update.imported.merge import MergeCounts

_DIRECTION_FREE = {("mean", "sum"), ("max", "max")}
_REMEDY = "For exactly the graph of all the edges, import them again together."


def is_direction_fixed(type_pairs: list[list[str]]) -> bool:
    """Whether the types of the lists of edges let no two nodes have an edge in each direction."""
    return bool(type_pairs) and all(pair and pair[::-1] not in type_pairs for pair in type_pairs)


@dataclass(frozen=True)
class Doubt:
    """One way in which an updated graph may differ from a fresh import."""

    edges: int
    """It concerns this many of the edges that the update added or removed."""
    cause: str
    outcome: str
    """This says what the update did with them."""

    @property
    def warning(self) -> str:
        return f"{self.cause} {self.outcome} {_REMEDY}"


def find_doubts(
    rules: ImportRules,
    merged: MergeCounts,
    *,
    old_report: dict[str, Any],
    new_one_way_edges: int,
    direction_is_fixed: bool,
) -> list[Doubt]:
    """Return every way in which the outcome of a merge may differ from a fresh import."""
    repeats_are_exact = direction_is_fixed or (rules.symmetrize, rules.repeats) in _DIRECTION_FREE
    doubts = []
    if not repeats_are_exact:
        doubts.append(_doubt_repeats(rules, merged.repeated))
    if rules.symmetrize == "min":
        may_complete = merged.between_old_nodes if old_report["one_way_edges"] else 0
        doubts += _doubt_one_way_edges(new_one_way_edges, max(0, may_complete - merged.repeated))
    if old_report.get("pruned_edges"):
        # A repeat of a pruned edge does no harm if only the heavier of the two counts.
        keeps_heavier = rules.repeats == "max" and repeats_are_exact
        unseen_repeats = 0 if keeps_heavier else merged.between_old_nodes - merged.repeated
        doubts += _doubt_pruned_edges(unseen_repeats, merged.removed)
    return [doubt for doubt in doubts if doubt.edges]


def _doubt_repeats(rules: ImportRules, count: int) -> Doubt:
    outcome = "the larger weight was kept" if rules.repeats == "max" else "the weights were added"
    return Doubt(
        count,
        f"{count:,} new edges join nodes that already had an edge, whose direction the graph does "
        "not keep.",
        f"They were taken to repeat it in the same direction, so {outcome}.",
    )


def _doubt_one_way_edges(dropped: int, between_old_nodes: int) -> list[Doubt]:
    return [
        Doubt(
            dropped,
            f"{dropped:,} new edges come in one direction only, and under symmetrize='min' the "
            "graph does not keep whether earlier edges had the other.",
            "They were dropped.",
        ),
        Doubt(
            between_old_nodes,
            f"{between_old_nodes:,} new edges join old nodes, and may repeat one-way edges that "
            "symmetrize='min' dropped earlier.",
            "The weights of those are gone, and did not count.",
        ),
    ]


def _doubt_pruned_edges(between_old_nodes: int, removed: int) -> list[Doubt]:
    return [
        Doubt(
            between_old_nodes,
            f"{between_old_nodes:,} new edges join old nodes, and may repeat edges that were "
            "pruned.",
            "The weights of those are gone, and did not count.",
        ),
        Doubt(
            removed,
            f"{removed:,} edges went with the removed nodes, and the edges that were pruned "
            "earlier are gone.",
            "So none of those took their places.",
        ),
    ]
