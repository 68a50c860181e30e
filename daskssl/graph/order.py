"""Moves the rows into the locality order: by cell, and within a cell by row number.

A tile is a cell, or an equal part of a large one, and a block is a run of tiles. Block b leaves
``points-b`` (keys and rows, tile by tile) and ``order-b`` (the user's row numbers).
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from daskssl.graph.cells import nearest_cells
from daskssl.graph.scan import Spool
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import Points, make_keys, with_empty_lists
from daskssl.plan import tile_rows
from daskssl.runtime.run import Run
from daskssl.store.scratch import Scratch


@dataclass(frozen=True)
class Layout:
    """Where the ordered rows are."""

    scratch: Scratch
    scale: float
    cells: Array
    """Offsets, in positions."""
    tiles: Array
    """Offsets, in positions."""
    blocks: Array
    """Offsets, in tiles."""

    @property
    def block_count(self) -> int:
        return len(self.blocks) - 1

    @property
    def starts(self) -> Array:
        """The blocks' offsets, in positions."""
        return np.asarray(self.tiles[self.blocks])

    def tile_offsets(self, block: int) -> Array:
        """The offsets of a block's tiles within it."""
        offsets = self.tiles[self.blocks[block] : self.blocks[block + 1] + 1]
        return np.asarray(offsets - offsets[0])

    def cell_of(self, positions: Array) -> Array:
        return np.asarray(np.searchsorted(self.cells, positions, side="right") - 1)

    def centroids(self) -> Array:
        return self.scratch.get("centroids", 1)[0]

    def read_tile(self, tile: int) -> Points:
        """Return a tile's points, without lists."""
        block = int(self.blocks.searchsorted(tile, side="right")) - 1
        keys, x = self.scratch.get(f"points-{block}", 2, 2 * int(tile - self.blocks[block]))
        return with_empty_lists(x, keys, 0)

    def read_block(self, block: int, k: int, lists: str | None = None) -> Points:
        """Return a block's points, with a copy of the stored `lists` or else with empty ones."""
        tiles = int(self.blocks[block + 1] - self.blocks[block])
        parts = self.scratch.get(f"points-{block}", 2 * tiles)
        x, keys = np.concatenate(parts[1::2]), np.concatenate(parts[::2])
        del parts
        if lists is None:
            return with_empty_lists(x, keys, k)
        return Points(x, keys, *(part.copy() for part in self.read_lists(lists, block)))

    def read_lists(self, name: str, block: int) -> list[Array]:
        """Return squared distances and keys."""
        return self.scratch.get(f"{name}-{block}", 2)

    def write_lists(self, name: str, block: int, points: Points) -> None:
        self.scratch.put(f"{name}-{block}", [points.distances, points.neighbors])

    def drop(self, name: str) -> None:
        self.scratch.drop(f"{name}-{block}" for block in range(self.block_count))


def order_rows(run: Run, scratch: Scratch, spool: Spool, centroids: Array) -> Layout:
    slabs = range(spool.slabs)
    scratch.put("trained", [centroids])
    counts = np.array(run.map("assign", partial(_assign, scratch, spool.scale), slabs), np.int32)
    sizes = counts.sum(axis=0, dtype=np.int64)
    scratch.put("centroids", [centroids[sizes > 0]])
    cells = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
    tiles = _cut_tiles(cells, min(run.plan.rows, tile_rows(centroids.shape[1])))
    layout = Layout(scratch, spool.scale, cells, tiles, _cut_blocks(tiles, run.plan.rows))

    firsts = np.cumsum(counts, axis=0, dtype=np.int32) - counts
    firsts += (np.cumsum(sizes) - sizes).astype(np.int32)
    run.map("deal", partial(_deal, layout), enumerate(firsts))
    scratch.drop(f"{name}-{slab}" for name in ("spool", "cell") for slab in slabs)
    run.map("order", partial(_collect, layout, spool.slabs), range(layout.block_count))
    scratch.drop(f"dealt-{slab}" for slab in slabs)
    return layout


def _cut_tiles(cells: Array, most: int) -> Array:
    sizes = np.diff(cells)
    parts = -(-sizes // most)
    cell = np.repeat(np.arange(len(sizes)), parts)
    part = np.arange(len(cell)) - np.repeat(np.cumsum(parts) - parts, parts)
    return np.append(cells[cell] + sizes[cell] * part // parts[cell], cells[-1])


def _cut_blocks(tiles: Array, most: int) -> Array:
    cuts = [0]
    while cuts[-1] < len(tiles) - 1:
        cuts.append(int(tiles.searchsorted(tiles[cuts[-1]] + most, side="right")) - 1)
    return np.array(cuts)


def _assign(scratch: Scratch, scale: float, slab: int) -> Array:
    (centroids,) = scratch.get("trained", 1)
    cells = nearest_cells(scratch.get(f"spool-{slab}", 2)[1], centroids, scale)
    scratch.put(f"cell-{slab}", [cells])
    return np.bincount(cells, minlength=len(centroids)).astype(np.int32)


def _deal(layout: Layout, item: tuple[int, Array]) -> None:
    """Send each row to its block. `firsts` is where this slab's rows start in each cell."""
    slab, firsts = item
    rows, x = layout.scratch.get(f"spool-{slab}", 2)
    (cells,) = layout.scratch.get(f"cell-{slab}", 1)
    by_cell, counts = np.argsort(cells, kind="stable"), np.bincount(cells, minlength=len(firsts))
    positions = np.empty(len(rows), np.int64)
    positions[by_cell] = np.arange(len(rows)) + np.repeat(firsts - counts.cumsum() + counts, counts)
    blocks = np.searchsorted(layout.starts, positions, side="right") - 1
    layout.scratch.scatter(f"dealt-{slab}", blocks, layout.block_count, positions, rows, x)


def _collect(layout: Layout, slabs: int, block: int) -> None:
    start, stop = layout.starts[block : block + 2]
    like = layout.centroids()
    rows, x = np.empty(stop - start, np.int32), np.empty((stop - start, like.shape[1]), like.dtype)
    keys = (f"dealt-{slab}" for slab in range(slabs))
    for positions, dealt_rows, dealt_x in layout.scratch.gather(keys, block, 3):
        rows[positions - start], x[positions - start] = dealt_rows, dealt_x
    columns = make_keys(rows, np.arange(start, stop)), x
    tiles = pairwise(layout.tile_offsets(block))
    layout.scratch.put(f"points-{block}", (part[a:b] for a, b in tiles for part in columns))
    layout.scratch.put(f"order-{block}", [rows])
