"""Tells which of some rows of a stored graph are copies of each other.

Cross-validation keeps such seeds in one fold, since a held-out seed with a copy among the others is
easier to label than an unlabeled row is.
"""

import numpy as np

from daskssl.graph.features.hashes import first_equal, hash_rows
from daskssl.graph.features.kept import KeptFeatures, keeps_features
from daskssl.graph.search.stored import open_index
from daskssl.kernels.jit import Array
from daskssl.store.arrays import StoredArray
from daskssl.store.graph import GraphStore, StoredGraph

COPY_CUTS = "copy_cuts"
"""The key of the stored array that cuts the stored positions into copy groups, if there is one."""

_WIDEST_SIGMA = 10
"""Past this many typical distances, a Gaussian gives near rows a weight that rounds to 1 too."""


def copy_groups(store: GraphStore, row_numbers: Array) -> Array:
    """Return a number for each of the given rows, which only its copies share.

    The numbers count from 0 without gaps, in the order of the groups' lowest given rows. So rows
    that ascend and have no copies get 0, 1, 2 and so on. It takes the first of these that applies:

    1. The copy groups that the build recorded.
    2. The edges of length 0, if every row with a copy is sure to have one.
    3. The kept features.
    4. The edges of length 0, which may then miss some copies.

    If nothing is known, as in an imported graph, each row is a group of its own. The memory that it
    takes is a few chunks of the store, and some tens of bytes for each given row.
    """
    distinct_rows, inverse = np.unique(row_numbers, return_inverse=True)
    keys = _group_keys(store, distinct_rows)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    _, numbers = np.unique(firsts[groups], return_inverse=True)
    return np.asarray(numbers[inverse])


def find_kept_rows(store: GraphStore, row_numbers: Array) -> Array:
    """Return where each row's features lie among the kept ones, or -1 if they are not kept.

    A copy that the build set aside has its original's features.
    """
    return store.arrays["feature_rows"].find(originals_of(store, row_numbers))


def originals_of(store: GraphStore, row_numbers: Array) -> Array:
    """Return each row's own number or, for a copy that the build set aside, its original's."""
    if COPY_CUTS not in store.arrays:
        return row_numbers
    cuts, order = store.arrays[COPY_CUTS], store.graph.order
    return order.take(cuts.take(_runs_holding(cuts, order.find(row_numbers)) - 1))


def originals_at(store: GraphStore, start: int, stop: int) -> Array:
    """Return what `originals_of` does for the rows at some consecutive positions."""
    order = store.graph.order
    if COPY_CUTS not in store.arrays:
        return order.read(start, stop)
    cuts = store.arrays[COPY_CUTS]
    return order.take(cuts.take(_runs_holding(cuts, np.arange(start, stop)) - 1))


def _group_keys(store: GraphStore, row_numbers: Array) -> Array:
    """Return any integers that are equal for the copies among the distinct `row_numbers`."""
    if COPY_CUTS in store.arrays:
        return _runs_holding(store.arrays[COPY_CUTS], store.graph.order.find(row_numbers))
    shows_lengths = _weights_show_lengths(store)
    if keeps_features(store) and not (shows_lengths and _keeps_all_nearest(store)):
        return _by_features(open_index(store).features, row_numbers)
    return _by_edges(store.graph, row_numbers) if shows_lengths else row_numbers


def _weights_show_lengths(store: GraphStore) -> bool:
    """Return whether an edge of length 0 can be told from others by its Gaussian weight."""
    sigma = store.manifest["report"].get("sigma")
    if sigma is None:
        return False
    typical_distance = store.manifest.get("radius", 0)  # The earliest stores lack it.
    return bool(typical_distance == 0 or sigma <= _WIDEST_SIGMA * typical_distance)


def _keeps_all_nearest(store: GraphStore) -> bool:
    """Return whether every row has an edge to its nearest neighbor, and so to its original."""
    edges = store.manifest["settings"]["edges"]
    return bool(edges["kind"] != "BMatching" and edges.get("symmetrize") != "min")


def _runs_holding(cuts: StoredArray, positions: Array) -> Array:
    """Return how many of the stored `cuts` lie at or before each position."""
    counts = np.zeros(len(positions), np.int64)
    for chunk in range(cuts.chunk_count):
        counts += cuts.read_chunk(chunk).searchsorted(positions, side="right")
    return counts


def _by_features(features: KeptFeatures, row_numbers: Array) -> Array:
    """Return for each given row the first given row with the same kept features."""
    positions = features.arrays["feature_rows"].find(row_numbers)
    kept = np.flatnonzero(positions >= 0)  # A zero vector has no cosine, so it is not kept.
    kept = kept[np.argsort(positions[kept])]
    positions = positions[kept]
    hashes = np.empty((len(kept), 2), np.uint64)
    for group in features.groups():
        first, last = positions.searchsorted(group.offsets[[0, -1]])
        if first < last:
            x = features.read_points(group, features.dtype).x
            hashes[first:last] = hash_rows(x[positions[first:last] - group.offsets[0]])
    keys = row_numbers.copy()
    keys[kept] = row_numbers[kept[first_equal(hashes)]]
    return keys


def _by_edges(graph: StoredGraph, row_numbers: Array) -> Array:
    """Return for each given row the lowest row number among it and its neighbors at distance 0.

    Ties go to the lower row number, so under kNN that is its original. Such an edge weighs 1, or a
    half if only one end wanted it and the two directions were averaged.
    """
    positions = graph.order.find(row_numbers)
    by_position = np.argsort(positions)
    bounds = graph.indptr.take(np.concatenate([positions, positions + 1])).reshape(2, -1)
    starts, stops = bounds[:, by_position]
    lowest = row_numbers.copy()
    for chunk in range(graph.weights.chunk_count):
        chunk_start, chunk_stop = graph.weights.chunk_range(chunk)
        if starts.searchsorted(chunk_stop) <= stops.searchsorted(chunk_start, side="right"):
            continue  # None of the rows has an entry here.
        edge_weights = graph.weights.read_chunk(chunk)
        entries = chunk_start + np.flatnonzero((edge_weights == 1) | (edge_weights == 0.5))
        owners = starts.searchsorted(entries, side="right") - 1
        wanted = (owners >= 0) & (entries < stops[owners])
        neighbors = graph.order.take(graph.indices.take(entries[wanted]))
        np.minimum.at(lowest, by_position[owners[wanted]], neighbors)
    return lowest
