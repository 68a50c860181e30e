"""Draws the rows among which the list is chosen: an even sample, without any copies."""

from typing import NamedTuple

import numpy as np

from daskssl.graph.copies.groups import copy_groups, find_kept_rows
from daskssl.graph.features.kept import keeps_features
from daskssl.graph.features.sampling import stratified_sample
from daskssl.kernels.jit import Array
from daskssl.quality.suggestions.levels import TAKEN_LEVEL
from daskssl.runtime.partition import offsets_of
from daskssl.store.graph import GraphStore, StoredGraph

SAMPLED_ROW_BYTES = 120
"""A row takes this much while its copies are sought."""

_GROWTH = 4
"""A sample with too few distinct rows is drawn again, so many times as large."""
_SAMPLE_SEED = 0


class Candidates(NamedTuple):
    """Distinct rows that may be listed, in the locality order."""

    row_numbers: Array
    represented_rows: Array
    """Each stands for so many of the graph's rows, with those for which its copies stand."""
    levels: Array

    def take(self, indices: Array) -> "Candidates":
        """Return some of the candidates."""
        return Candidates(*(column[indices] for column in self))


def draw_candidates(
    store: GraphStore, levels: Array, labeled_rows: Array, *, size: int, needed: int, most: int
) -> Candidates:
    """Sample `size` of the rows that are not taken, and drop the copies, also of `labeled_rows`.

    While fewer than `needed` remain, the sample grows, up to `most` rows.
    """
    graph = store.graph
    chunks = range(graph.order.chunk_count)
    free_before = offsets_of([len(_free_rows(graph, levels, chunk)) for chunk in chunks])
    free = int(free_before[-1])
    if not free:
        return Candidates(np.empty(0, np.int32), np.empty(0), np.empty(0, np.uint8))
    while True:
        ranks = stratified_sample(size, free, _SAMPLE_SEED)
        by_chunk = np.split(ranks, ranks.searchsorted(free_before[1:-1]))
        sample = np.concatenate(
            [_free_rows(graph, levels, c)[by_chunk[c] - free_before[c]] for c in chunks]
        )
        firsts, copies = first_copies(store, sample, labeled_rows)
        if len(firsts) >= needed or size >= min(free, most):
            row_numbers = sample[firsts]
            return Candidates(row_numbers, copies * (free / len(sample)), levels[row_numbers])
        size = min(_GROWTH * size, most)


def _free_rows(graph: StoredGraph, levels: Array, chunk: int) -> Array:
    """Return the row numbers in a chunk of the locality order that are not taken."""
    row_numbers = graph.order.read_chunk(chunk)
    return np.asarray(row_numbers[levels[row_numbers] != TAKEN_LEVEL])


def first_copies(store: GraphStore, row_numbers: Array, labeled_rows: Array) -> tuple[Array, Array]:
    """Return the index of the first of each group of copies among some rows, and the group's size.

    The indices ascend. A group is left out if it has one of the `labeled_rows`.
    """
    if not len(row_numbers):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    all_rows = np.concatenate([labeled_rows, row_numbers])
    groups = copy_groups(store, all_rows)
    if keeps_features(store):  # Only zero vectors, which have no cosine, are not kept.
        groups[find_kept_rows(store, all_rows) < 0] = -1
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    unlabeled = np.flatnonzero(firsts >= len(labeled_rows))
    in_order = unlabeled[np.argsort(firsts[unlabeled])]
    return firsts[in_order] - len(labeled_rows), sizes[in_order]
