"""Works out, from rows whose neighbors are known, what recall a number of probes would give.

A pair of neighbors has a *rank* in each direction: the number of IVF lists whose centroids are
nearer to one end than that of the other end's IVF list is. Its *list rank* is the same, seen from
the centroid of the first end's IVF list. The search finds the pair if in either direction the rank
is within the probes and the list rank is within the shortlist.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskssl.graph.features.layout import Layout
from daskssl.graph.features.sampling import median_of
from daskssl.graph.search.index import ProbeCount
from daskssl.graph.search.recall import MOST_SAMPLE_TASKS, TUNING, RecallSample
from daskssl.kernels.jit import Array
from daskssl.kernels.search.selection import count_below
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset

LEAST_PROBES = 6
"""In few dimensions, one probe can give a recall of 0.99. But the pairs that it misses are all
those between IVF lists, so the graph would fall apart. This many tie each list to the next ones."""
_SHORTLIST_LOSSES = (1 / 4, 1 / 8, 1 / 16, 0)
"""The shortlists that are tried use up these shares of the misses that are allowed."""
_TILE_ENTRIES = 2**17
"""Distances to all centroids are computed for as many rows at a time as make this many."""
_LEAST_TILE_ROWS = 8
_FAST_TILE_ROWS = 128
"""With this many rows, a product no longer waits for the centroids to come from memory."""


@dataclass(frozen=True)
class ProbeCurve:
    """The ranks of the sample's pairs, in arrays of rows × neighbors × directions."""

    ranks: Array
    list_ranks: Array

    def missed(self, count: ProbeCount) -> Array:
        """Return the share of each row's neighbors that these probes would miss."""
        return np.asarray((self._found_at_rank(count.shortlist) >= count.probes).mean(axis=1))

    def sufficient(self, misses: float) -> list[ProbeCount]:
        """Return for several shortlists the fewest probes that miss only the share `misses`."""
        nearer_list_ranks = self.list_ranks.min(axis=2)
        counts = []
        for loss in _SHORTLIST_LOSSES:
            shortlist = int(last_needed(nearer_list_ranks, loss * misses)) + 1
            probes = self.fewest_probes(misses, shortlist)
            counts.append(ProbeCount(int(probes), max(shortlist, 2 * int(probes))))
        return counts

    def fewest_probes(self, misses: float, shortlist: int) -> float:
        """Return the fewest probes that miss only the share `misses`, or infinity if none do."""
        return max(LEAST_PROBES, last_needed(self._found_at_rank(shortlist), misses) + 1)

    def _found_at_rank(self, shortlist: int) -> Array:
        ranks = np.where(self.list_ranks < shortlist, self.ranks, np.inf)
        return np.asarray(np.minimum(ranks[..., 0], ranks[..., 1]))


def last_needed(ranks: Array, misses: float) -> float:
    """Return the least value that at most the share `misses` of the `ranks` exceed."""
    last = max(0, ranks.size - 1 - math.floor(misses * ranks.size))
    return float(np.partition(ranks, last, axis=None)[last])


class _Pairs(NamedTuple):
    """Pairs of true neighbors. A row that is an end of several pairs is held only once."""

    x: Array
    ivf_lists: Array
    """The IVF list of each row of `x`."""
    ends: Array
    """Each pair has a row here, with its two rows of `x`."""


class _Ranks(NamedTuple):
    """Each pair has a rank and a list rank in each direction, which is the last axis."""

    ranks: Array
    list_ranks: Array


def measure_curve(
    run: Run, layout: Layout, sample: RecallSample, dtype: DTypeLike, rows: Array | slice = TUNING
) -> ProbeCurve:
    """Rank the pairs of some `rows` of the sample, by products in `dtype`."""
    neighbors = sample.nearest[rows, : sample.k]
    end_positions = np.stack(np.broadcast_arrays(sample.positions[rows, None], neighbors), axis=2)
    positions, ends = np.unique(end_positions, return_inverse=True)
    task = partial(_fetch_rows, layout, positions)
    fetched = run.map("sample", task, layout.blocks, progress_range=(1, 1))
    x, ivf_lists = (np.concatenate(parts) for parts in zip(*fetched, strict=True))
    pairs = Dataset(layout.scratch, "true-pairs", _Pairs)
    pairs.write(0, _Pairs(x, ivf_lists, ends.reshape(-1, 2)))

    shares = np.array_split(np.arange(neighbors.size), min(run.plan.slots, MOST_SAMPLE_TASKS))
    found = run.map(
        "sample", partial(_rank_pairs, layout, pairs, dtype), shares, progress_range=(1, 1)
    )
    ranks = np.concatenate([share.ranks for share in found]).reshape(end_positions.shape)
    list_ranks = np.concatenate([share.list_ranks for share in found]).reshape(end_positions.shape)
    # A row with k copies of itself finds as good neighbors among any of them.
    among_copies = sample.kth_distances[rows] == 0
    ranks[among_copies] = 0
    list_ranks[among_copies] = 0
    pairs.drop()
    return ProbeCurve(ranks, list_ranks)


def _fetch_rows(layout: Layout, positions: Array, block: int) -> tuple[Array, Array]:
    """Return a block's rows among the ascending `positions`, and their IVF lists."""
    x = []
    ivf_lists = []
    for group in layout.groups_of(block):
        points, balls = layout.read_group(group)
        rows = layout.rows_in_group(group, positions)
        x.append(points.x[rows])
        within_group = balls.offsets.searchsorted(rows, side="right") - 1
        ivf_lists.append(layout.group_first_lists[group] + within_group)
    return np.concatenate(x), np.concatenate(ivf_lists)


def _rank_pairs(layout: Layout, dataset: Dataset[_Pairs], dtype: DTypeLike, share: Array) -> _Ranks:
    """Rank the pairs whose numbers are in `share`. A pair within one IVF list has the ranks 0."""
    pairs = dataset.read()
    centroids = layout.read_centroids()
    scale = layout.metric.scale
    # Each pair comes twice from here on, once from each end.
    own_rows = pairs.ends[share].ravel()
    own_lists = pairs.ivf_lists[own_rows]
    other_lists = pairs.ivf_lists[pairs.ends[share, ::-1].ravel()]
    apart = np.flatnonzero(own_lists != other_lists)
    targets = other_lists[apart]
    ranks = np.zeros(len(own_rows), np.int32)
    ranks[apart] = _count_nearer(pairs.x, own_rows[apart], centroids, targets, scale, dtype)
    list_ranks = np.zeros(len(own_rows), np.int32)
    list_ranks[apart] = _count_nearer(centroids, own_lists[apart], centroids, targets, scale, dtype)
    return _Ranks(ranks.reshape(-1, 2), list_ranks.reshape(-1, 2))


def _count_nearer(
    x: Array, rows: Array, centroids: Array, targets: Array, scale: float, dtype: DTypeLike
) -> Array:
    """Count for each i the centroids that are nearer to ``x[rows[i]]`` than ``targets[i]`` is."""
    origin = median_of(centroids)
    centered = _centered(centroids, origin, scale, dtype)
    half_norms = np.einsum("ij,ij->i", centered, centered) / 2
    distinct_rows, which_row = np.unique(rows, return_inverse=True)
    counts = np.zeros(len(rows), np.int32)
    # The plan has room for the centroids in float64, so in float32 a tile can have as many again.
    spare_rows = min(x.shape[1], _FAST_TILE_ROWS) if centered.dtype == np.float32 else 0
    tile_rows = max(_LEAST_TILE_ROWS, spare_rows, _TILE_ENTRIES // len(centroids))
    for first in range(0, len(distinct_rows), tile_rows):
        # |c|²/2 − x·c orders the centroids c as their distances from x do.
        some = x[distinct_rows[first : first + tile_rows]]
        tile = _centered(some, origin, -scale, dtype) @ centered.T
        tile += half_norms
        in_tile = np.flatnonzero((first <= which_row) & (which_row < first + tile_rows))
        counts[in_tile] = count_below(tile, which_row[in_tile] - first, targets[in_tile])
        del tile
    return counts


def _centered(x: Array, origin: Array, scale: float, dtype: DTypeLike) -> Array:
    """Return ``(x - origin) * scale`` in `dtype`, with only a tile in float64 on the way."""
    out = np.empty(x.shape, dtype)
    rows = max(1, _TILE_ENTRIES // x.shape[1])
    for first in range(0, len(x), rows):
        out[first : first + rows] = (x[first : first + rows] - origin) * scale
    return out
