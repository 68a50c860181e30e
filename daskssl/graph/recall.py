"""A sample of rows with their exact neighbors, which steers and checks approximate search."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from daskssl.graph.order import Layout
from daskssl.graph.scan import spread
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import compare, offer_all, positions_of, with_empty_lists
from daskssl.plan import count_queries
from daskssl.runtime.run import Run

_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Sample:
    positions: Array
    """Ascending."""
    radii: Array
    """The squared distance of each row's true k-th neighbor."""
    ranks: Array
    """For each true neighbor, how many cells are nearer to the row than the neighbor's is."""
    coverage: Array
    """Entry p is the mean share of all rows that lie in a row's p + 1 nearest cells."""

    def probes_for(self, recall: float, rows: slice) -> int:
        """Return the fewest cells with which `rows` of the sample are sure to reach `recall`."""
        ranks = self.ranks[rows]
        for probes in np.unique(ranks) + 1:
            found = (ranks < probes).mean(axis=1)
            if found.mean() - _STANDARD_ERRORS * found.std() / len(found) ** 0.5 >= recall:
                break
        return int(probes)

    def recalls(self, distances: Array) -> Array:
        """Score each row's list. A neighbor as near as the true k-th counts, so ties are fair."""
        return np.asarray((distances <= self.radii[:, None]).mean(axis=1))


def draw_sample(run: Run, layout: Layout, k: int) -> Sample:
    n = int(layout.cells[-1])
    positions = spread(count_queries(n, k), n, seed=2)
    blocks = np.arange(layout.block_count)
    fetched = run.map("sample", partial(_fetch, layout, positions), blocks)
    keys, x = (np.concatenate(part) for part in zip(*fetched, strict=True))
    layout.scratch.put("queries", [x, keys])
    groups = np.array_split(blocks, min(len(blocks), run.plan.slots, 4))
    (distances, neighbors), *others = run.map("sample", partial(_search, layout, k), groups)
    rows = np.repeat(np.arange(len(x), dtype=np.int32), k)
    for found, found_keys in others:
        offer_all(distances, neighbors, rows, found.ravel(), found_keys.ravel())
    layout.scratch.put("answers", [layout.cell_of(positions_of(neighbors))])
    shares = np.array_split(np.arange(len(x)), len(groups))
    ranks, covered = zip(*run.map("sample", partial(_rank, layout), shares), strict=True)
    coverage = np.sum(covered, axis=0) / (len(x) * n)
    return Sample(positions, distances[:, -1], np.concatenate(ranks), coverage)


def _fetch(layout: Layout, positions: Array, block: int) -> tuple[Array, Array]:
    points = layout.read_block(block, 0)
    chosen = np.isin(positions_of(points.keys), positions)
    return points.keys[chosen], points.x[chosen]


def _search(layout: Layout, k: int, blocks: Array) -> tuple[Array, Array]:
    x, keys = layout.scratch.get("queries", 2)
    queries, every = with_empty_lists(x, keys, k), np.arange(len(x))
    for tile in range(layout.blocks[blocks[0]], layout.blocks[blocks[-1] + 1]):
        targets = layout.read_tile(tile)
        center = targets.x.mean(axis=0, dtype=np.float64)
        compare(queries, every, targets, np.arange(len(targets.x)), center, layout.scale)
    return queries.distances, queries.neighbors


def _rank(layout: Layout, share: Array) -> tuple[Array, Array]:
    (x,), (answers,) = layout.scratch.get("queries", 1), layout.scratch.get("answers", 1)
    centroids, sizes = layout.centroids().astype(np.float64), np.diff(layout.cells)
    ranks, covered = [], np.zeros(len(sizes))
    for strip in np.array_split(share, len(share) // 32 + 1):
        nearest = np.argsort(cdist(x[strip], centroids, "sqeuclidean"), axis=1)
        rank = np.empty_like(nearest)
        np.put_along_axis(rank, nearest, np.arange(len(sizes)), axis=1)
        ranks.append(np.take_along_axis(rank, answers[strip], axis=1))
        covered += sizes[nearest].sum(axis=0).cumsum()
    return np.concatenate(ranks), covered
