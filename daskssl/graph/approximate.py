"""Approximate search: each row looks in its nearest few cells.

A task keeps one block's lists in memory and visits each cell that any of its rows wants, so all
the rows that want a cell share one product and only those cells are read. Of seven rules tried for
choosing cells by their distances, a fixed number a row reached a given recall with the least work.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from daskssl.graph.order import Layout
from daskssl.kernels import bits
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import NOBODY, Points, compare, positions_of
from daskssl.runtime.run import Run

_SHORTLIST = 16
"""A row's cells are sought among this many times as many, those nearest to its own cell."""


def probe(
    run: Run, layout: Layout, k: int, done: int, probes: int, watched: Array
) -> tuple[str, Array]:
    """Extend the search from `done` cells a row to `probes`.

    Returns the name of the lists, and the distances in those of the `watched` positions.
    """
    task = partial(_probe, layout, k, done, probes, watched)
    distances = run.map("search", task, range(layout.block_count))
    layout.drop(f"probed{done}")
    return f"probed{probes}", np.concatenate(distances)


def _probe(layout: Layout, k: int, done: int, probes: int, watched: Array, block: int) -> Array:
    points = layout.read_block(block, k, f"probed{done}" if done else None)
    centroids = layout.centroids().astype(np.float64)
    start, offsets = layout.starts[block], layout.tile_offsets(block)
    homes = layout.cell_of(start + offsets[:-1])
    around = _Surroundings(centroids, layout.scale)
    wanted = bits.empty_sets(len(centroids), len(points.x))
    for home, (first, last) in zip(homes, pairwise(offsets), strict=True):
        x = points.x[first:last]
        around.mark(wanted, x, home, first, probes, present=True)
        if done:
            around.mark(wanted, x, home, first, done, present=False)
        else:
            _visit(layout, points, np.arange(first, last), home, centroids[home])
    for cell in np.flatnonzero(wanted.any(axis=1)).tolist():
        _visit(layout, points, bits.members(wanted[cell]), cell, centroids[cell])

    short = np.flatnonzero(points.neighbors[:, -1] == NOBODY)
    if len(short):  # Their cells held fewer than k rows between them.
        points.distances[short], points.neighbors[short] = np.inf, NOBODY
        for cell, centroid in enumerate(centroids):
            _visit(layout, points, short, cell, centroid)
    layout.write_lists(f"probed{probes}", block, points)
    return np.asarray(points.distances[np.isin(positions_of(points.keys), watched)])


def _visit(layout: Layout, points: Points, picks: Array, cell: int, centroid: Array) -> None:
    first, last = layout.tiles.searchsorted(layout.cells[cell : cell + 2])
    for tile in range(first, last):
        targets = layout.read_tile(tile)
        if tile > first:  # Rows ascend within a cell, so k copies of a row end its search.
            open_ = points.distances[picks, -1] > 0
            picks = picks[open_ | (points.neighbors[picks, -1] > targets.keys[0])]
            if not len(picks):
                return
        compare(points, picks, targets, np.arange(len(targets.x)), centroid, layout.scale)


class _Surroundings:
    """Finds the cells nearest to the rows of one cell."""

    def __init__(self, centroids: Array, scale: float) -> None:
        self._origin, self._scale = centroids.mean(axis=0), scale
        self._centroids = (centroids - self._origin) * scale
        self._norms = np.einsum("ij,ij->i", self._centroids, self._centroids)

    def mark(
        self, wanted: Array, x: Array, home: int, first: int, probes: int, *, present: bool
    ) -> None:
        """Mark each row's ``probes - 1`` nearest cells other than `home`."""
        center = self._centroids[home]
        apart = self._norms - 2 * (self._centroids @ center)
        apart[home] = np.inf
        count = min(_SHORTLIST * probes, len(apart) - 1)
        if probes == 1 or count == 0:
            return
        cells = np.argpartition(apart, count - 1)[:count]
        offsets = (self._centroids[cells] - center).astype(np.float32)
        halves, kth = np.einsum("ij,ij->i", offsets, offsets) / 2, min(probes - 1, count) - 1
        step = max(1, 2**18 // count)
        for top in range(0, len(x), step):
            rows = ((x[top : top + step] - self._origin) * self._scale - center).astype(np.float32)
            distances = halves - rows @ offsets.T
            chosen = distances <= np.partition(distances, kth, axis=1)[:, kth, None]
            bits.mark(wanted, chosen, cells, first + top, present)
