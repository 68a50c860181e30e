"""A local join for an update's searchers: the neighbors of their neighbors, as in NN-descent.

Among embeddings the last few misses lie in IVF lists that rank very low, so probes alone find them
dearly. The old graph leads to them in one step. The rows in a searcher's list are its *pivots*, and
it is compared with every row that lists one of those or is listed by one.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from daskssl.graph.features.layout import Layout
from daskssl.graph.update.built.neighbors.carry import Carried
from daskssl.kernels.jit import Array
from daskssl.kernels.search.neighbors import NOBODY, Points, make_keys, positions_of
from daskssl.plan.update import JOINED_PAIRS
from daskssl.runtime.partition import cut_by_capacity, offsets_of


class Join:
    """Tells which rows a batch of searchers is to meet, a group at a time."""

    def __init__(self, layout: Layout, carried: Carried, batch: Points) -> None:
        self._layout = layout
        self._carried = carried
        searchers, slots = np.nonzero(batch.neighbors != NOBODY)
        pivots = positions_of(batch.neighbors[searchers, slots])
        # Pivot p has the searchers from `_offsets[p]` up to `_offsets[p + 1]`.
        self._searchers = searchers[np.argsort(pivots)].astype(np.int32)
        self._offsets = np.zeros(layout.rows + 1, np.int32)
        np.add.at(self._offsets, pivots + 1, np.int32(1))
        np.cumsum(self._offsets, out=self._offsets)
        self._is_pivot = np.zeros(layout.rows + 1, bool)  # The last is for empty slots, at -1.
        self._is_pivot[pivots] = True
        self._listed_by_pivots = np.concatenate([self._listed_in(b) for b in layout.blocks])
        self._listed_by_pivots.sort()

    def _read_neighbors(self, block: int) -> Array:
        return positions_of(self._carried.lists.fields(block).neighbors)

    def _listed_in(self, block: int) -> Array:
        """Return the neighbors of a block's pivots, each packed with its pivot into one integer."""
        start, stop = self._layout.bounds(block)
        rows = np.flatnonzero(self._is_pivot[start:stop])
        neighbors = self._read_neighbors(block)[rows]
        return np.asarray(make_keys(neighbors, start + rows[:, None])[neighbors >= 0])

    def pairs_by_group(self) -> Iterator[tuple[int, Iterator[tuple[Array, Array]]]]:
        """Yield each group that is to be met, with batches of pairs: searchers, and its rows."""
        layout = self._layout
        for block in layout.blocks:
            neighbors = self._read_neighbors(block)
            bounds = pairwise(layout.group_cuts_within(block))
            for group, (first, last) in zip(layout.groups_of(block), bounds, strict=True):
                rows, pivots = self._links_of(group, neighbors[first:last])
                if len(rows):
                    yield group, self._pairs(rows, pivots)

    def _links_of(self, group: int, neighbors: Array) -> tuple[Array, Array]:
        """Return a group's rows that are linked to pivots, and those pivots. The rows ascend."""
        start, stop = self._layout.group_bounds(group)
        rows, slots = np.nonzero(self._is_pivot[neighbors])
        listing = make_keys(start + rows, neighbors[rows, slots])
        first, last = self._listed_by_pivots.searchsorted([start << 32, stop << 32])
        links = _distinct(np.concatenate([listing, self._listed_by_pivots[first:last]]))
        return (links >> 32) - start, positions_of(links)

    def _pairs(self, rows: Array, pivots: Array) -> Iterator[tuple[Array, Array]]:
        """Pair each row with all the searchers of its pivot, in batches of a bounded size."""
        firsts = self._offsets[pivots]
        counts = self._offsets[pivots + 1] - firsts
        before = offsets_of(counts)
        for start, stop in pairwise(cut_by_capacity(len(rows), before.item, JOINED_PAIRS)):
            some = slice(start, stop)
            shifts = np.repeat(firsts[some] - before[some], counts[some])
            searchers = self._searchers[np.arange(before[start], before[stop]) + shifts]
            pairs = _distinct(make_keys(searchers, np.repeat(rows[some], counts[some])))
            yield pairs >> 32, pairs & 0xFFFFFFFF


def _distinct(values: Array) -> Array:
    """Sort non-negative integers in place, and return them without repeats."""
    values.sort()
    return np.asarray(values[np.diff(values, prepend=-1) != 0])
