"""The sizes that a build works in, and the memory that each of its stages needs.

All figures are in bytes. `rows` is the number of rows in a block, which the plan chooses.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from daskssl.plan.assemble import NEAR_COPY_NODE_BYTES, assembly_stages, order_by_edges_bytes
from daskssl.plan.budget import MB, Plan, Resources, fit
from daskssl.plan.codes import CodeSizes, candidate_lengths, code_bytes

SAMPLES_PER_CLUSTER = 32
"""The tree and k-means are trained on this many rows for each leaf or IVF list."""
EXACT_LIST_FACTOR = 2
"""Exact search considers every pair of IVF lists, so it makes them this many times larger."""
LARGEST_IVF_LIST = 3
"""An IVF list has less than this many times the rows that were aimed for."""
PROBES_PER_ROUND = 128
"""A row makes at most this many probes in one round. They wait on disk."""
PROBES_IN_MEMORY = 16
"""A task holds at most this many probes for each row of its block."""

USUAL_NEIGHBORS = 32
"""A node of an ε-graph is planned to have this many. With more, fewer rows search at once."""
MOST_NEIGHBORS = 4096
"""A node of an ε-graph may have this many."""
MOST_RECONSTRUCTING = 1000
"""This many neighbors may reconstruct a point under LLR weights."""
CANDIDATE_BYTES = 56
"""An entry of a b-matching's candidates takes this while a block of them is merged or repaired."""
CORE_NODE_BYTES = 64
"""A node takes this in the task that repairs a b-matching."""
CORE_EDGE_BYTES = 44
"""An edge takes this in that task."""
EXPANDED_ENTRY_SHARE = 3
"""A task that gives copies their edges writes one in this many of the entries that a task sorts."""
KEPT_GROUP_BYTES = 2**23
"""A search for new rows reads this much of a graph's kept features at a time."""

LIST_ENTRY_BYTES = 16
"""An entry of a neighbor list is a float64 distance and an int64 key."""
_ROW_INDEX_BYTES = 32
"""A row that is being read has this beside it, in row numbers, offsets and masks."""
_FLOAT64_TILE_BYTES = 20 * MB
"""The tiles of a metric that is no product take this, with their temporaries."""


def ivf_list_rows(n: int, k: int) -> int:
    """Return how many of `n` rows an IVF list should hold, in a search for `k` neighbors.

    Small ones mean few comparisons. But all pairs of centroids are compared too, so their number
    stays near 16 √n.
    """
    return max(100, 3 * k, math.isqrt(n) // 16)


def count_leaves(n: int, rows: int) -> int:
    """Return how many leaves the tree that orders `n` rows should have.

    There are about √n / 5, or more if three would not fit in a block, but none under 1,000 rows.
    """
    return max(1, min(max(math.isqrt(n) // 5, 3 * n // rows), n // 1000))


def count_tree_sample(n: int, rows: int) -> int:
    """Return the size of the sample on which the tree that orders `n` rows is trained."""
    return count_leaves(n, rows) * SAMPLES_PER_CLUSTER


def group_rows(n: int, rows: int) -> int:
    """Return the most rows of a group: three times the mean leaf's. A larger leaf is cut up.

    So blocks of 15 √n rows or more change neither the leaves nor the groups, nor thereby the graph.
    """
    return min(rows, 3 * n // count_leaves(n, rows))


def count_recall_rows(n: int, k: int) -> int:
    """Return the size of the sample whose exact neighbors tune and check approximate search."""
    wanted = min(max(1024, n // 1000), 2048)
    affordable = max(128, 2**15 // k)  # The rows of all their neighbors are held at once.
    return min(n, wanted, affordable)


@dataclass(frozen=True)
class FeatureSizes:
    """The size of the features, and what reading them takes."""

    n: int
    width: int
    row_bytes: int
    """The size of a row. A sparse one counts twice the mean, the most that a block may have."""
    read_bytes: int = 0
    """The source holds this during one read."""
    held_bytes: int = 0
    """The source holds this throughout."""
    longest_row_bytes: int = 0
    """The size of the longest sparse row, or 0 for dense rows."""
    has_ids: bool = False


class SearchKind(enum.Enum):
    """How the rows are laid out and searched."""

    IN_PLACE = enum.auto()
    """They stay in the given order, as sparse rows and precomputed distances do."""
    EXACT = enum.auto()
    """They are sorted into IVF lists, and searched exactly."""
    APPROXIMATE = enum.auto()
    """They are sorted into IVF lists, and a sample decides how many of those a row probes."""


@dataclass(frozen=True)
class SearchSizes:
    """What the search holds."""

    kind: SearchKind
    k: int
    """A neighbor list has this length."""
    by_products: bool = True
    """Whether a float32 product filters the pairs. If not, distances come in float64 tiles."""


@dataclass(frozen=True)
class EdgeSizes:
    """What the rules for edges and weights add. The defaults are for plain kNN edges."""

    within_radius: bool = False
    """Whether it is an ε-graph, whose neighbor lists vary in length."""
    b: int = 0
    """The degree of a b-matching, or 0 for other edges."""
    llr: bool = False
    """Whether the weights need the features of each row's neighbors."""


def plan_build(
    resources: Resources,
    features: FeatureSizes,
    search: SearchSizes,
    edges: EdgeSizes,
    *,
    stages: Callable[[int], dict[str, int]] | None = None,
    largest: int = 0,
) -> Plan:
    """Plan a graph from features. An update gives its own `stages`, and its `largest` task."""
    n = features.n
    repair_bytes = _repair_bytes(n, search.k, edges.b) if edges.b else 0
    reorder_bytes = order_by_edges_bytes(n) if search.kind is SearchKind.IN_PLACE else 0
    seconds_by_products = 1e-7 * n * (features.row_bytes // 4 + 100)
    return fit(
        resources,
        f"build a graph of {n:,} rows with {features.width:,} features and lists of {search.k} "
        "neighbors",
        n=n,
        # Two blocks a thread even out the load. Blocks end with whole groups, so they get leeway.
        wanted=lambda slots: max(4096, math.ceil(1.1 * n / (2 * slots))),
        driver=partial(_driver_bytes, features, search),
        stages=stages or partial(stage_bytes, features, search, edges),
        disk=_disk_bytes(features, search, edges),
        seconds=seconds_by_products if search.by_products else seconds_by_products * 10,
        largest=max(repair_bytes, reorder_bytes, largest),
    )


def stage_bytes(
    features: FeatureSizes, search: SearchSizes, edges: EdgeSizes, rows: int
) -> dict[str, int]:
    """Return what one task of each stage needs."""
    n = features.n
    list_bytes = LIST_ENTRY_BYTES * search.k
    longest_list = min(n, MOST_NEIGHBORS if edges.within_radius else search.k)
    entries = max(rows * search.k, longest_list)
    if search.kind is SearchKind.IN_PLACE:
        stages = _in_place_stages(features, search, rows)
    else:
        stages = _ivf_stages(features, search, rows)
    if features.has_ids:
        ids_and_hashes = rows * 256
        stages["read"] += ids_and_hashes
    duals = 8 * n
    if edges.within_radius:
        listed_edges = 24 * entries
        stages["search"] += duals + listed_edges

    lists_of_two_blocks = 2 * rows * list_bytes
    stages["reorder"] = NEAR_COPY_NODE_BYTES * n + lists_of_two_blocks
    stored_positions = 4 * n
    edges_and_their_shuffle = 80 * entries
    stages["weigh"] = stored_positions + edges_and_their_shuffle
    if edges.llr:
        stages["weigh"] += _llr_bytes(features, search, rows, longest_list)
    if not (edges.b or edges.within_radius):
        stages["copies"] = _copies_bytes(features, rows, entries)

    if edges.b:
        found_lists_and_node_state = rows * (list_bytes + 64)
        stages["rescan"] = stages["search"] + duals + found_lists_and_node_state
        # Neighbor lists made symmetric are up to twice as long, and rescans add a little.
        candidates = rows * (5 * search.k // 2) * CANDIDATE_BYTES
        halo_bit_set_and_ranks = n // 4
        node_state = rows * 256
        stages["candidates"] = halo_bit_set_and_ranks + candidates + node_state
    # A block gets its own edges and those that lead to it, which may be twice as many.
    return stages | assembly_stages(n, 3 * entries)


def _ivf_stages(features: FeatureSizes, search: SearchSizes, rows: int) -> dict[str, int]:
    """Return what a task needs in the stages that read, order and search dense rows."""
    n = features.n
    width = features.width
    row = features.row_bytes
    list_bytes = LIST_ENTRY_BYTES * search.k
    group = group_rows(n, rows)
    approximate = search.kind is SearchKind.APPROXIMATE
    centroids = count_ivf_lists(n, search.k) if approximate else 0
    recall_rows = count_recall_rows(n, search.k) if approximate else 0
    tiles = tile_bytes(features, search)
    codes = code_bytes(width) if search.by_products else 0

    chunk_read_converted_and_prepared = rows * (3 * row + _ROW_INDEX_BYTES)

    # A leaf's sampled rows are held twice and a little more, beside a few float64 normals.
    tree_sample_and_normals = count_leaves(n, rows) * (70 * row + 32 * width)
    shuffled_rows_and_positions = rows * (2 * row + 96)
    group_in_kmeans = group * (2 * row + 64)

    centroids_and_float64_copy = centroids * (row + 8 * width)
    group_and_its_distances_to_sample = group * (2 * row + codes + recall_rows // 2)
    sampling = max(centroids_and_float64_copy, group_and_its_distances_to_sample)

    centroids_packed_and_ranked = centroids * (row + 4 * width + 256)
    center_share = 8 * width // 50  # There is at most one float64 center for every 50 rows.
    block_with_keys_and_lists = rows * (row + 16 + list_bytes + center_share)
    improvements = rows * 2 * list_bytes
    second_block_being_joined = block_with_keys_and_lists + rows * max(row, 2 * codes)
    probes = rows * 24 * PROBES_IN_MEMORY
    probed_group_with_lists = group * (2 * row + 2 * list_bytes + 64)
    other_side = max(second_block_being_joined, probes + probed_group_with_lists)
    searching = centroids_packed_and_ranked + tiles + block_with_keys_and_lists
    searching += improvements + other_side
    stages = {
        "read": features.read_bytes + chunk_read_converted_and_prepared,
        "order": tree_sample_and_normals + shuffled_rows_and_positions + group_in_kmeans,
        "sample": tiles + _recall_sample_bytes(features, search) + sampling,
        "search": searching,
    }
    if approximate and search.by_products:
        length = max(candidate_lengths(search.k))
        sizes = CodeSizes(n, width, row, search.k, length, centroids, group)
        # Tasks on codes fill whatever room the search has.
        room = max(searching, sizes.least_room(rows))
        stages |= dict.fromkeys(("search", "join", "measure"), room)
    return stages


def tile_bytes(features: FeatureSizes, search: SearchSizes) -> int:
    """Return what it takes to compare dense rows with one IVF list."""
    n = features.n
    largest_list = min(n, LARGEST_IVF_LIST * EXACT_LIST_FACTOR * ivf_list_rows(n, search.k))
    tile_rows = 192
    packed_operands = 4 * (features.width + 2) * (largest_list + tile_rows)
    product_and_limits = 3 * MB
    if search.by_products:
        return packed_operands + product_and_limits
    float64_operands = 256 * 8 * features.width
    return packed_operands + product_and_limits + _FLOAT64_TILE_BYTES + float64_operands


def _in_place_stages(features: FeatureSizes, search: SearchSizes, rows: int) -> dict[str, int]:
    """Return what a task needs to read and search sparse rows or precomputed distances."""
    block = rows * (features.row_bytes + _ROW_INDEX_BYTES) + features.longest_row_bytes
    block_read_and_its_conversions = 4 * block
    tile_operands = min(block, 2048 * features.longest_row_bytes + 256 * features.row_bytes)
    operands_by_row_and_by_column = 3 * tile_operands
    column_offsets = 16 * features.width
    tiles = _FLOAT64_TILE_BYTES + column_offsets + operands_by_row_and_by_column
    lists_and_improvements = 5 * rows * LIST_ENTRY_BYTES * search.k
    return {
        "read": features.read_bytes + block_read_and_its_conversions,
        "search": tiles + 2 * block + lists_and_improvements,
    }


def _copies_bytes(features: FeatureSizes, rows: int, entries: int) -> int:
    """Return what a task needs to set the copies of rows aside, or to give them their edges."""
    chunk_and_its_distinct_rows = 2 * (rows * features.row_bytes + features.longest_row_bytes)
    hashes_and_their_sort = rows * 128
    groups_cuts_and_order = 12 * features.n
    copy_cuts = 4 * features.n
    block_of_distinct_rows = 3 * entries * 8
    expanded_entries_and_their_sort = 3 * entries // EXPANDED_ENTRY_SHARE * 56
    return max(
        chunk_and_its_distinct_rows + hashes_and_their_sort,
        groups_cuts_and_order + rows * 16,
        copy_cuts + block_of_distinct_rows + expanded_entries_and_their_sort,
    )


def _llr_bytes(features: FeatureSizes, search: SearchSizes, rows: int, longest_list: int) -> int:
    """Return what LLR weights add to a task that weighs edges."""
    points = min(longest_list, MOST_RECONSTRUCTING) + 1
    gram_matrix_and_factors = 32 * points * points
    if features.longest_row_bytes:
        differences = points * 3 * features.longest_row_bytes
    else:
        differences = points * (2 * features.row_bytes + 8 * features.width)
    one_row_expanded = 12 * features.width
    gathered_rows = 3 * rows * features.row_bytes
    row_lengths = 4 * features.n if search.kind is SearchKind.IN_PLACE else 0
    return gram_matrix_and_factors + differences + one_row_expanded + gathered_rows + row_lengths


def _recall_sample_bytes(features: FeatureSizes, search: SearchSizes) -> int:
    """Return the size of the sample that tunes approximate search, at its larger phase."""
    if search.kind is not SearchKind.APPROXIMATE:
        return 0
    row = features.row_bytes
    query_with_float64_copy = 2 * row + 8 * features.width
    # The longer lists on which codes are tested add about 3 MB, which a task's overhead covers.
    lists_and_improvements = 4 * LIST_ENTRY_BYTES * search.k
    # Only half of the sample has its neighbors' rows fetched and ranked.
    fetched_neighbors_and_ranks = (search.k + 1) * (row + 64) // 2
    each = max(query_with_float64_copy + lists_and_improvements, fetched_neighbors_and_ranks)
    return each * count_recall_rows(features.n, search.k)


def count_ivf_lists(n: int, k: int) -> int:
    """Bound the number of IVF lists, of which splitting large ones adds up to a quarter."""
    return 5 * n // (4 * ivf_list_rows(n, k)) + 1


def _driver_bytes(features: FeatureSizes, search: SearchSizes, rows: int) -> int:
    """Return what the driver holds throughout."""
    n = features.n
    sample_in_parts_and_joined = 2 * _recall_sample_bytes(features, search)
    list_sizes_and_cuts = 48 * count_ivf_lists(n, search.k)
    counts_by_leaf_and_chunk = 16 * count_leaves(n, rows) * math.ceil(n / rows)
    tables = list_sizes_and_cuts + counts_by_leaf_and_chunk
    return features.held_bytes + sample_in_parts_and_joined + tables


def _repair_bytes(n: int, k: int, b: int) -> int:
    """Return what the task needs that repairs a b-matching. It runs alone.

    It works on a core of a few candidate edges a node, or on all of them in a small graph. If the
    core does not suffice, it holds the whole matching.
    """
    core = n * (CORE_NODE_BYTES + b // 3 * CORE_EDGE_BYTES)
    whole_matching = n * (13 * b + 56)
    all_candidates_if_few = min(n * (CORE_NODE_BYTES + k * CORE_EDGE_BYTES), 32 * MB)
    block_being_read = 32 * MB
    return max(core, whole_matching, all_candidates_if_few) + block_being_read


def _disk_bytes(features: FeatureSizes, search: SearchSizes, edges: EdgeSizes) -> int:
    """Return the most that the working files take, which is while ordering or while weighing."""
    row = features.row_bytes
    row_scanned_and_shuffled = 2 * row + _ROW_INDEX_BYTES
    row_and_its_codes_or_copies = 5 * row if edges.llr else row + row // 4
    generations_of_lists = 12 if edges.b else 6
    lists_and_edges = generations_of_lists * LIST_ENTRY_BYTES * search.k
    each = max(row_scanned_and_shuffled, row_and_its_codes_or_copies + lists_and_edges)
    return features.n * (each + _ROW_INDEX_BYTES)
