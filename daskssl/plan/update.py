"""The memory that updating a graph from features needs, besides that of a build."""

from dataclasses import dataclass
from functools import partial

from daskssl.plan.budget import MB, TASK_OVERHEAD, Plan, Resources
from daskssl.plan.build import (
    KEPT_GROUP_BYTES,
    LIST_ENTRY_BYTES,
    EdgeSizes,
    FeatureSizes,
    SearchKind,
    SearchSizes,
    count_ivf_lists,
    plan_build,
    stage_bytes,
)
from daskssl.plan.codes import code_bytes

OUTBOX_ENTRIES = 2**17
"""A search sends the neighbors that it has found for other rows once it has this many."""
JOINED_PAIRS = 2**17
"""A join measures this many pairs at a time."""
PIVOTS_PER_NEIGHBOR = 2
"""A searcher that joins lists this many times k rows."""

_TABLE_NODE_BYTES = 36
"""The tasks that map old rows to new ones run alone, and take this for each node."""
_SORTED_HASH_BYTES = 128
"""A row's hash takes this while equal ones are matched."""
_OUTBOX_BYTES = 64 * OUTBOX_ENTRIES
_TILE_BYTES = 8 * MB
_LEAST_BATCH_ROWS = 256


@dataclass(frozen=True)
class OldSizes:
    """The size of the graph that is updated."""

    nodes: int
    ivf_lists: int


def plan_update(
    resources: Resources,
    features: FeatureSizes,
    search: SearchSizes,
    edges: EdgeSizes,
    old: OldSizes,
) -> Plan:
    """Plan an update that leaves at most the rows of `features`. It has room for a rebuild too."""
    tables = _TABLE_NODE_BYTES * max(features.n, old.nodes) + TASK_OVERHEAD
    stages = partial(_stage_bytes, features, search, edges, old)
    return plan_build(resources, features, search, edges, stages=stages, largest=tables)


def _stage_bytes(
    features: FeatureSizes, search: SearchSizes, edges: EdgeSizes, old: OldSizes, rows: int
) -> dict[str, int]:
    """Return what one task of each stage needs."""
    stages = stage_bytes(features, search, edges, rows)
    row = features.row_bytes
    centroids = old.ivf_lists * _centroid_bytes(features.width, row)
    if search.kind is SearchKind.APPROXIMATE:  # Removals may have left many short IVF lists.
        surplus = max(0, old.ivf_lists - count_ivf_lists(features.n, search.k))
        for stage in stages.keys() & {"sample", "search", "join", "measure"}:
            stages[stage] += 2 * surplus * _centroid_bytes(features.width, row)

    kept_group_and_its_conversions = 3 * KEPT_GROUP_BYTES + features.longest_row_bytes
    row_of_each_kept = 4 * old.nodes
    hashes_of_both_sides = 2 * rows * _SORTED_HASH_BYTES
    chunk_in_parts_joined_and_sorted = 3 * rows * (row + 16) + 3 * features.longest_row_bytes
    stages["match"] = max(
        kept_group_and_its_conversions + max(centroids, row_of_each_kept + rows * 32),
        hashes_of_both_sides + row_of_each_kept,
        KEPT_GROUP_BYTES + chunk_in_parts_joined_and_sorted,
    )
    stages["order"] = max(stages.get("order", 0), centroids + rows * (row + 16))
    key_of_each_kept = 8 * old.nodes
    lists_read_and_translated = 3 * rows * LIST_ENTRY_BYTES * search.k
    stages["carry"] = key_of_each_kept + lists_read_and_translated
    return stages


def _centroid_bytes(width: int, row_bytes: int) -> int:
    """Return what a centroid takes while rows rank it: itself, packed, and its part of a tile."""
    return row_bytes + 4 * width + 256


@dataclass(frozen=True)
class BatchSizes:
    """What a task of an update's search holds."""

    n: int
    width: int
    """This is 0 for sparse rows."""
    row_bytes: int
    k: int
    group_rows: int
    group_lists: int
    """A group has at most this many IVF lists."""
    centroids: int
    probes: int
    """This is 0 under exact search."""
    joins: bool


def count_batch_rows(plan: Plan, sizes: BatchSizes) -> int:
    """Return for how many searchers one task has room."""
    row, codes = sizes.row_bytes, code_bytes(sizes.width)
    list_bytes = LIST_ENTRY_BYTES * sizes.k
    group_with_codes_and_lists = sizes.group_rows * (row + codes + 2 * list_bytes)
    room = plan.task - TASK_OVERHEAD - _TILE_BYTES - _OUTBOX_BYTES - group_with_codes_and_lists
    pivots = PIVOTS_PER_NEIGHBOR * sizes.k if sizes.joins else sizes.k
    searcher = row + codes + 32 + LIST_ENTRY_BYTES * pivots

    # The phases follow each other. Each has what it holds once, and for every searcher.
    searchers_of_a_block = plan.rows * (row + 2 * list_bytes)
    phases = [(searchers_of_a_block, searcher), (0, 4 * list_bytes)]
    if sizes.probes:
        centroids_read_and_ranked = sizes.centroids * _centroid_bytes(sizes.width, row)
        phases.append((centroids_read_and_ranked, codes + 12 * sizes.probes))
    else:
        float64_copy_and_reach = 8 * sizes.width + 32 * sizes.group_lists
        phases.append((0, float64_copy_and_reach))
    if sizes.joins:
        tables_block_lists_and_pairs = 5 * sizes.n + plan.rows * list_bytes + 64 * JOINED_PAIRS
        pivots_and_their_lists = pivots * (24 + 16 * sizes.k)
        phases.append((tables_block_lists_and_pairs, pivots_and_their_lists))
    fitting = min((room - once) // (searcher + each) for once, each in phases)
    return max(_LEAST_BATCH_ROWS, fitting)
