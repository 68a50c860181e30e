"""A sample of rows with their exact neighbors, which steers and checks approximate search."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.graph.layout import Layout
from daskssl.graph.scan import spread
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import Points, offer_all, positions_of, with_empty_lists
from daskssl.kernels.selection import count_below
from daskssl.kernels.tiles import Tiles, visit_tiles
from daskssl.plan import count_queries
from daskssl.runtime.run import Run

_STANDARD_ERRORS = 2.5
_GROUPS = 8
"""The most tasks that return something as large as the sample."""


class Effort(NamedTuple):
    """Each row probes its nearest `probes` among the `shortlist` cells nearest to its own."""

    probes: int
    shortlist: int


@dataclass(frozen=True)
class Sample:
    """The even rows of the sample set the effort, and the odd ones check the outcome."""

    positions: Array
    """Ascending."""
    radii: Array
    """The squared distance of each row's true k-th neighbor."""
    unpruned: float
    """The share of all rows that the exact search for one of these had to look at."""
    ranks: Array
    """By even row, true neighbor and direction: the cells nearer to one end than the other's."""
    cell_ranks: Array
    """The same, seen from the center of the first end's cell."""

    def effort_for(self, recall: float) -> Effort:
        """Return the least effort that is sure to reach `recall`, given the sampling error."""
        shortlist = int(np.quantile(self.cell_ranks, 1 - (1 - recall) / 8)) + 1
        for listed in (shortlist, int(self.cell_ranks.max()) + 1):
            ranks = np.where(self.cell_ranks < listed, self.ranks, np.inf).min(axis=2)
            for probes in np.unique(ranks[ranks < np.inf]).astype(int).tolist():
                found = (ranks <= probes).mean(axis=1)
                if found.mean() - _STANDARD_ERRORS * found.std() / len(found) ** 0.5 >= recall:
                    return Effort(probes + 1, max(listed, 2 * probes + 2))
        raise AssertionError("the largest rank finds every neighbor")

    def recall(self, distances: Array) -> float:
        """Score the odd rows' lists. A neighbor as near as the true k-th counts: ties are fair."""
        return float((distances <= self.radii[:, None])[1::2].mean())


def draw_sample(run: Run, layout: Layout, k: int) -> Sample:
    positions = spread(count_queries(layout.rows, k), layout.rows, seed=2)
    groups = np.array_split(layout.blocks, min(len(layout.blocks), 2 * run.plan.slots, _GROUPS))
    started = run.map("sample", partial(_start, layout, k, positions), layout.blocks, part=(0, 0.2))
    queries = Points(*(np.concatenate(part) for part in zip(*started, strict=True)))
    layout.scratch.put("queries", queries)
    looked_at = 0
    for rows, distances, keys, count in run.map(
        "sample", partial(_search, layout), groups, part=(0.2, 0.7)
    ):
        offer_all(queries.distances, queries.neighbors, rows, distances, keys)
        looked_at += count

    ends = np.stack(
        np.broadcast_arrays(positions[::2, None], positions_of(queries.neighbors[::2])), 2
    )
    wanted, pairs = np.unique(ends, return_inverse=True)
    fetched = run.map("sample", partial(_fetch, layout, wanted), layout.blocks, part=(0.7, 0.8))
    x, cells = (np.concatenate(part) for part in zip(*fetched, strict=True))
    layout.scratch.put("ends", [x, cells, pairs.reshape(-1, 2)])
    shares = np.array_split(np.arange(ends.size // 2), len(groups))
    found = np.concatenate(run.map("sample", partial(_rank, layout), shares, part=(0.8, 1)), axis=1)
    # A row with k copies of itself finds as good a list among any of them.
    ranks, cell_ranks = found.reshape(2, *ends.shape) * (queries.distances[::2, -1, None, None] > 0)
    unpruned = looked_at / (len(positions) * layout.rows)
    return Sample(positions, queries.distances[:, -1], unpruned, ranks, cell_ranks)


def _local(layout: Layout, page: int, positions: Array) -> Array:
    first, last = positions.searchsorted(layout.starts[page : page + 2])
    return np.asarray(positions[first:last] - layout.starts[page])


def _look(queries: Points, points: Points, tiles: Tiles, scale: float) -> int:
    """Compare the queries with each cell whose ball comes near enough, and count the pairs."""
    origin = tiles.centers[0]
    apart = np.sqrt(np.maximum(_at_least(queries.x - origin, tiles.centers - origin), 0))
    near = np.add.outer(tiles.radii, np.sqrt(queries.distances[:, -1])) * (1 + 1e-9) >= apart.T
    visitors = near.sum(axis=1)
    rows = np.flatnonzero(near) % max(1, len(queries.x))
    visit_tiles(queries, np.concatenate([[0], visitors.cumsum()]), rows, points, tiles, scale)
    return int(visitors @ np.diff(tiles.offsets))


def _at_least(a: Array, b: Array) -> Array:
    """Return squared distances in float64, lowered by more than their rounding."""
    norms_a, norms_b = (np.einsum("ij,ij->i", v, v) * (1 - 1e-10) for v in (a, b))
    out = (-2 * a) @ b.T
    out += norms_a[:, None]
    out += norms_b
    return np.asarray(out)


def _start(layout: Layout, k: int, positions: Array, block: int) -> Points:
    """Fetch the block's share of the sample. Its own page gives each row a first radius."""
    found = []
    for page in layout.pages(block):
        (points, tiles), rows = layout.read_page(page), _local(layout, page, positions)
        found.append(with_empty_lists(points.x[rows], points.keys[rows], k))
        _look(found[-1], points, tiles, layout.scale)
    return Points(*(np.concatenate(part) for part in zip(*found, strict=True)))


def _search(layout: Layout, blocks: Array) -> tuple[Array, Array, Array, int]:
    x, keys, distances, neighbors = layout.scratch.get("queries", 4)
    queries = Points(x, keys, distances.copy(), neighbors.copy())
    pages = (page for block in blocks for page in layout.pages(block))
    count = sum(_look(queries, *layout.read_page(page), layout.scale) for page in pages)
    new = queries.neighbors != neighbors
    rows = np.nonzero(new)[0].astype(np.int32)
    return rows, queries.distances[new], queries.neighbors[new], count


def _fetch(layout: Layout, positions: Array, block: int) -> tuple[Array, Array]:
    """Return the rows at the block's `positions`, and their cells."""
    x, cells = [], []
    for page in layout.pages(block):
        (points, tiles), rows = layout.read_page(page), _local(layout, page, positions)
        x.append(points.x[rows])
        cells.append(layout.first_cells[page] + tiles.offsets.searchsorted(rows, side="right") - 1)
    return np.concatenate(x), np.concatenate(cells)


def _rank(layout: Layout, share: Array) -> Array:
    """Return `Sample.ranks` and `Sample.cell_ranks` for some pairs of a row and its neighbor."""
    x, cells, pairs = layout.scratch.get("ends", 3)
    here, there = pairs[share].ravel(), cells[pairs[share, ::-1].ravel()]
    centroids, ranks = layout.centroids(), np.zeros((2, len(here)), np.int32)
    apart = np.flatnonzero(cells[here] != there)
    for out, points, viewers in ((ranks[0], x, here), (ranks[1], centroids, cells[here])):
        out[apart] = _count_nearer(points, viewers[apart], centroids, there[apart], layout.scale)
    return ranks


def _count_nearer(
    points: Array, viewers: Array, centroids: Array, cells: Array, scale: float
) -> Array:
    """Count, for each of ``points[viewers]``, the centroids nearer than that of its `cells`."""
    origin = centroids.mean(axis=0, dtype=np.float64)
    targets = (centroids - origin) * scale
    halves = np.einsum("ij,ij->i", targets, targets) / 2
    distinct, which = np.unique(viewers, return_inverse=True)
    counts, step = np.zeros(len(viewers), np.int32), max(8, 2**17 // len(centroids))
    for top in range(0, len(distinct), step):
        distances = ((points[distinct[top : top + step]] - origin) * -scale) @ targets.T
        distances += halves
        asked = np.flatnonzero((top <= which) & (which < top + step))
        counts[asked] = count_below(distances, which[asked] - top, cells[asked])
    return counts
