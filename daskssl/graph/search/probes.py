"""Works out which rows probe which IVF lists.

Ranking every centroid for every row would cost more than the search. So each IVF list has a
*shortlist* of the IVF lists nearest to its own centroid, and its rows choose only among those.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.graph.features.layout import BlockMap, Layout
from daskssl.graph.features.sampling import median_of
from daskssl.kernels.jit import Array
from daskssl.kernels.search.balls import Balls, Visits, rank_ivf_lists
from daskssl.kernels.search.codes.encoding import encode
from daskssl.kernels.search.codes.ranking import choose_lists, rank_by_codes, rows_by_value
from daskssl.kernels.search.euclidean import rank_nearest
from daskssl.plan.build import PROBES_IN_MEMORY
from daskssl.runtime.partition import cut_by_rows

_MOST_SHORTLISTS = 128
_MOST_SHORTLIST_ENTRIES = 2**18
"""Shortlists are made for a few IVF lists at a time, within these two bounds."""


class Probes(NamedTuple):
    """IVF list c is probed by the rows ``rows[offsets[c]:offsets[c + 1]]`` of a set of points."""

    offsets: Array
    rows: Array

    def visits(self, ivf_lists: range) -> Visits:
        """Return the probes of some consecutive IVF lists, which are numbered from 0 there."""
        offsets = self.offsets[ivf_lists.start : ivf_lists.stop + 1]
        return Visits(offsets - offsets[0], self.rows[offsets[0] : offsets[-1]].astype(np.int64))

    def without(self, ivf_lists: range) -> "Probes":
        """Return the probes that remain once the given `ivf_lists` have been probed.

        Every IVF list keeps its number. The given ones are merely left with no rows.
        """
        start = self.offsets[ivf_lists.start]
        stop = self.offsets[ivf_lists.stop]
        removed_before = np.clip(self.offsets, start, stop) - start
        return Probes(self.offsets - removed_before, np.delete(self.rows, slice(start, stop)))

    def probed_groups(self, block_map: BlockMap) -> list[int]:
        """Return the groups in which any IVF list is probed."""
        counts = np.diff(self.offsets[block_map.group_first_lists])
        groups: list[int] = np.flatnonzero(counts).tolist()
        return groups


def count_batches(ranks: range) -> int:
    """Return in how many batches a block's rows take turns, so that their probes fit in memory."""
    return math.ceil(len(ranks) / PROBES_IN_MEMORY)


def choose_probes(
    layout: Layout, block: int, x: Array, ivf_lists: Balls, ranks: range, shortlist: int
) -> Iterator[Probes]:
    """Yield, for one batch of rows after another, the probes of the IVF lists at these `ranks`.

    `x` holds some or all of a block's rows, and `ivf_lists` says which of them are in each of the
    block's IVF lists. Rank 0 is the nearest to a row, among the `shortlist` nearest to its own.
    """
    centroids = layout.read_centroids()
    first_list = layout.ivf_lists_of(block).start
    batches = count_batches(ranks)
    batch_cuts = [batch * len(ivf_lists.radii) // batches for batch in range(batches + 1)]
    for first, last in pairwise(batch_cuts):
        first_row = ivf_lists.offsets[first]
        chosen = _rank_lists_for_rows(
            x[first_row:],
            _some_balls(ivf_lists, first, last, first_row),
            first_list + first,
            centroids,
            ranks,
            shortlist,
            layout.metric.scale,
        )
        # Transposing the matrix of rows × IVF lists sorts the probes by IVF list, in linear time.
        indptr = np.arange(0, chosen.size + 1, len(ranks), dtype=np.int32)
        by_row = scipy.sparse.csr_array(
            (np.ones(chosen.size, bool), chosen.ravel(), indptr), (len(chosen), len(centroids) + 1)
        )
        by_list = by_row.tocsc()
        offsets = by_list.indptr[:-1].astype(np.int64)  # The last column stands for none.
        yield Probes(offsets, by_list.indices[: offsets[-1]] + np.int32(first_row))


def _some_balls(balls: Balls, first: int, last: int, first_row: int = 0) -> Balls:
    """Return the balls ``first:last``, with their points counted from `first_row`."""
    offsets = balls.offsets[first : last + 1] - first_row
    return Balls(offsets, balls.centers[first:last], balls.radii[first:last])


def _rank_lists_for_rows(
    x: Array,
    own_ivf_lists: Balls,
    first_list: int,
    centroids: Array,
    ranks: range,
    shortlist: int,
    scale: float,
) -> Array:
    """Return for each row in `own_ivf_lists` the IVF lists that have the given `ranks` for it.

    Their own IVF lists are numbered from `first_list`. ``len(centroids)`` stands for none.
    """
    chosen = np.full((own_ivf_lists.offsets[-1], len(ranks)), len(centroids), np.int32)
    all_lists = np.arange(len(centroids))
    at_once = max(1, min(_MOST_SHORTLISTS, _MOST_SHORTLIST_ENTRIES // shortlist))
    for first, last in pairwise(cut_by_rows(len(own_ivf_lists.radii), at_once).tolist()):
        some = _some_balls(own_ivf_lists, first, last)
        own_centroids = centroids[first_list + first : first_list + last]
        shortlists = np.zeros((last - first, shortlist), np.int32)
        rank_nearest(own_centroids, centroids, all_lists, some.centers[0], scale, 0, shortlists)
        rank_ivf_lists(
            x, some, first_list + first, centroids, shortlists, scale, ranks.start, chosen
        )
    return chosen


@dataclass(frozen=True)
class Ranker:
    """Chooses the IVF lists of some rows, such as new ones, that do not make up a block."""

    scale: float
    by_codes: bool = False
    """Whether it compares codes, which is quicker, rather than float32."""

    def nearest_lists(self, x: Array, centroids: Array, count: int) -> Array:
        """Return each row's `count` nearest lists in no order. ``len(centroids)`` is for none."""
        chosen = np.full((len(x), count), len(centroids), np.int32)
        all_lists = np.arange(len(centroids))
        center = median_of(centroids)
        if self.by_codes:
            rows, lists = encode(x, center, self.scale), encode(centroids, center, self.scale)
            rank_by_codes(rows, 0, lists, all_lists, 0, chosen)
        else:
            rank_nearest(x, centroids, all_lists, center, self.scale, 0, chosen)
        return chosen

    def choose_probes(self, x: Array, centroids: Array, count: int) -> Probes:
        """Have each row probe its `count` nearest IVF lists."""
        return Probes(*rows_by_value(self.nearest_lists(x, centroids, count), len(centroids)))

    def choose_among_shortlists(
        self, x: Array, own_lists: Array, centroids: Array, count: int, shortlist: int
    ) -> Probes:
        """Do so by codes, among the `shortlist` nearest to each of the ascending `own_lists`.

        A row's own IVF list is probed too.
        """
        center = median_of(centroids)
        rows, lists = encode(x, center, self.scale), encode(centroids, center, self.scale)
        offsets = own_lists.searchsorted(np.arange(own_lists[0], own_lists[-1] + 2))
        chosen = np.empty((len(x), count), np.int32)
        choose_lists(rows, offsets, int(own_lists[0]), lists, shortlist, 0, chosen)
        with_own = np.column_stack([chosen, own_lists.astype(np.int32)])
        return Probes(*rows_by_value(with_own, len(centroids)))
