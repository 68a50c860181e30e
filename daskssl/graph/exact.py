"""Exact search: every pair of blocks meets once, and the meeting serves both.

Each block first searches itself. The pairs then run in waves; a pair's task starts from the lists
so far and writes only what improves them, and a merge ends the wave. So scratch stays
proportional to the rows, and later waves rule out more.
"""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from daskssl.graph.order import Layout
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import (
    Points,
    Tiles,
    compare,
    compare_tiles,
    enclose,
    offer_all,
    positions_of,
)
from daskssl.runtime.run import Run

_PAIRS_A_WAVE = 4
"""For each block."""


def search_exactly(run: Run, layout: Layout, k: int) -> str:
    """Return the name of the finished lists."""
    count = layout.block_count
    blocks, lists = range(count), "exact0"
    pairs = [
        (a, (a + gap) % count)
        for gap in range(1, count // 2 + 1)
        for a in range(gap if 2 * gap == count else count)
    ]
    run.map("search", partial(_within, layout, k, lists), blocks)
    size = _PAIRS_A_WAVE * count
    for first in range(0, len(pairs), size):
        wave, merged = pairs[first : first + size], f"exact{first + 1}"
        part = (first / len(pairs), (first + len(wave)) / len(pairs))
        run.map("pairs", partial(_between, layout, k, lists), wave, part=part)
        met = [(block, [pair for pair in wave if block in pair]) for block in blocks]
        run.map("merge", partial(_merge, layout, lists, merged), met)
        layout.scratch.drop(f"met-{a}-{b}" for a, b in wave)
        layout.drop(lists)
        lists = merged
    return lists


def _near_pairs(a: Points, tiles_a: Tiles, b: Points, tiles_b: Tiles) -> Array:
    """Return the pairs of tiles whose balls come near enough to matter, nearest first."""
    reach_a, reach_b = (
        np.sqrt(np.maximum.reduceat(points.distances[:, -1], tiles.offsets[:-1]))
        for points, tiles in ((a, tiles_a), (b, tiles_b))
    )
    apart = cdist(tiles_a.centers, tiles_b.centers)
    reach = np.add.outer(tiles_a.radii, tiles_b.radii) + np.maximum.outer(reach_a, reach_b)
    near = apart <= reach * (1 + 1e-9)
    return np.ascontiguousarray(np.argwhere(near)[np.argsort(apart[near])])


def _within(layout: Layout, k: int, lists: str, block: int) -> None:
    points = layout.read_block(block, k)
    tiles = enclose(points.x, layout.tile_offsets(block))
    for tile, center in enumerate(tiles.centers):
        own = np.arange(*tiles.offsets[tile : tile + 2])
        targets = layout.read_tile(layout.blocks[block] + tile)
        compare(points, own, targets, np.arange(len(own)), center, layout.scale)
    pairs = _near_pairs(points, tiles, points, tiles)
    compare_tiles(points, tiles, points, tiles, pairs[pairs[:, 0] < pairs[:, 1]], layout.scale)
    layout.write_lists(lists, block, points)


def _between(layout: Layout, k: int, lists: str, pair: tuple[int, int]) -> None:
    a, b = (layout.read_block(block, k, lists) for block in pair)
    tiles_a = enclose(a.x, layout.tile_offsets(pair[0]))
    tiles_b = enclose(b.x, layout.tile_offsets(pair[1]))
    compare_tiles(a, tiles_a, b, tiles_b, _near_pairs(a, tiles_a, b, tiles_b), layout.scale)
    gains = (part for points, other in ((a, b), (b, a)) for part in _gains(points, other))
    layout.scratch.put(f"met-{pair[0]}-{pair[1]}", gains)


def _gains(points: Points, other: Points) -> list[Array]:
    """Return the rows, distances and keys of the entries that came from the other block."""
    first, last = positions_of(other.keys[[0, -1]])
    positions = positions_of(points.neighbors)
    new = (first <= positions) & (positions <= last)
    return [np.nonzero(new)[0].astype(np.int32), points.distances[new], points.neighbors[new]]


def _merge(layout: Layout, old: str, new: str, item: tuple[int, list[tuple[int, int]]]) -> None:
    block, pairs = item
    distances, neighbors = (part.copy() for part in layout.read_lists(old, block))
    for a, b in pairs:
        offer_all(distances, neighbors, *layout.scratch.get(f"met-{a}-{b}", 3, 3 * (block == b)))
    layout.scratch.put(f"{new}-{block}", [distances, neighbors])
