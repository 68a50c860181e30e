"""Approximate search: each row probes its nearest few cells, and each probe serves both sides.

Two rows meet if either probes the other's cell, which needs half the probes of a one-sided search
for the same recall. All rows of a block that probe one cell share one product. A round has three
steps: blocks search themselves; each reads the pages of others that it probes, with only the
radii of their lists, and sends back what improves them; and a merge takes that in.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse

from daskssl.graph.exact import search_own_cells
from daskssl.graph.layout import Layout
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import NOBODY, Points, compare, offer_all, positions_of, rank_nearest
from daskssl.kernels.tiles import Tiles, choose_cells, visit_tiles
from daskssl.plan import PROBES_A_ROUND, PROBES_HELD
from daskssl.runtime.run import Run


@dataclass(frozen=True)
class _Round:
    """The probes of ranks `first` to `last`, which turn the lists `old` into the lists `new`."""

    layout: Layout
    k: int
    first: int
    last: int
    shortlist: int
    old: str | None
    new: str

    @property
    def strips(self) -> int:
        """A block's rows take turns in this many strips, so that their probes fit in memory."""
        return -(-(self.last - self.first) // PROBES_HELD)


def probe(
    run: Run, layout: Layout, k: int, probes: int, shortlist: int, lists: str | None, watched: Array
) -> tuple[str, Array]:
    """Improve `lists`. Returns their new name, and the distances at the `watched` positions."""
    for first in range(0, probes, PROBES_A_ROUND):
        last, new = min(probes, first + PROBES_A_ROUND), f"probed{probes}to{first}"
        round_ = _Round(layout, k, first, last, min(shortlist, layout.cells), lists, new)
        begin, inside, outside, end = (
            first + (last - first) * np.array([0, 0.7, 0.97, 1])
        ) / probes
        run.map("search", partial(_inside, round_), layout.blocks, part=(begin, inside))
        layout.drop(f"{lists}")
        run.map("search", partial(_outside, round_), layout.blocks, part=(inside, outside))
        layout.drop(
            f"{new}-inside", f"{new}-radii", *(f"{new}-probes{s}" for s in range(round_.strips))
        )
        found = run.map(
            "search", partial(_merge, round_, watched), layout.blocks, part=(outside, end)
        )
        layout.drop(f"{new}-outside", f"{new}-gains")
        lists = new
    return new, np.concatenate(found)


def _choose(
    round_: _Round, centroids: Array, cells: range, x: Array, tiles: Tiles, out: Array
) -> None:
    """Write the cells that rows probe. `tiles` are the given `cells`, as runs of `x` and `out`."""
    scale, every = round_.layout.scale, np.arange(len(centroids))
    shortlists = np.zeros((len(cells), round_.shortlist), np.int32)
    own = centroids[cells.start : cells.stop]
    rank_nearest(own, centroids, every, tiles.centers[0], scale, 0, shortlists)
    choose_cells(x, tiles, cells.start, centroids, shortlists, scale, round_.first, out)


def _probes(
    round_: _Round, block: int, points: Points, tiles: Tiles
) -> Iterator[tuple[Array, Array]]:
    """Yield, strip by strip, offsets by cell into a list of the block's rows that probe it."""
    layout, width, centroids = round_.layout, round_.last - round_.first, round_.layout.centroids()
    base, count = layout.first_cells[layout.pages(block).start], len(tiles.radii)
    step = max(1, min(128, 2**18 // round_.shortlist))
    for begin, end in pairwise(np.arange(round_.strips + 1) * count // round_.strips):
        top, bottom = tiles.offsets[[begin, end]]
        chosen = np.full((bottom - top, width), layout.cells, np.int32)  # That cell is none.
        for a, b in pairwise([*range(begin, end, step), end]):
            some = Tiles(tiles.offsets[a : b + 1] - top, tiles.centers[a:b], tiles.radii[a:b])
            _choose(round_, centroids, range(base + a, base + b), points.x[top:], some, chosen)
        ends = np.arange(0, chosen.size + 1, width, dtype=np.int32)
        by_row = np.ones(chosen.size, bool), chosen.ravel(), ends
        by_cell = scipy.sparse.csr_array(by_row, (len(chosen), layout.cells + 1)).tocsc()
        starts = by_cell.indptr[:-1].astype(np.int64)
        yield starts, by_cell.indices[: starts[-1]] + np.int32(top)


def _visit(
    layout: Layout,
    points: Points,
    starts: Array,
    rows: Array,
    page: int,
    targets: Points,
    tiles: Tiles,
) -> None:
    """`targets` begin with the first cell of `page`."""
    starts = starts[layout.first_cells[page] :][: len(tiles.radii) + 1]
    visitors = rows[starts[0] : starts[-1]].astype(np.int64)
    visit_tiles(points, starts - starts[0], visitors, targets, tiles, layout.scale)


def _inside(round_: _Round, block: int) -> None:
    layout, new, pages = round_.layout, round_.new, round_.layout.pages(block)
    points, tiles = layout.read_block(block, round_.k, round_.old)
    if round_.old is None:
        search_own_cells(points, tiles, layout.scale)
    for strip, (starts, rows) in enumerate(_probes(round_, block, points, tiles)):
        _visit(layout, points, starts, rows, pages.start, points, tiles)
        first, last = starts[layout.first_cells[[pages.start, pages.stop]]]
        left = starts - (np.clip(starts, first, last) - first), np.delete(rows, slice(first, last))
        layout.scratch.put(f"{new}-probes{strip}-{block}", left)
    layout.write_lists(f"{new}-inside", block, points.distances, points.neighbors)
    cuts = layout.starts[pages][1:] - layout.starts[pages.start]
    radii = (np.split(lists[:, -1], cuts) for lists in (points.distances, points.neighbors))
    layout.scratch.put(
        f"{new}-radii-{block}", (v for pair in zip(*radii, strict=True) for v in pair)
    )


def _outside(round_: _Round, block: int) -> None:
    layout, new = round_.layout, round_.new
    points, _ = layout.read_block(block, round_.k, f"{new}-inside")
    gains = [(np.empty(0, np.int32), np.empty(0), np.empty(0, np.int64))]
    for strip in range(round_.strips):
        starts, rows = layout.scratch.get(f"{new}-probes{strip}-{block}", 2)
        for page in np.flatnonzero(np.diff(starts[layout.first_cells])).tolist():
            (x, keys, _, _), tiles = layout.read_page(page)
            owner = layout.block_of(page)
            worst = layout.scratch.get(
                f"{new}-radii-{owner}", 2, 2 * (page - layout.pages(owner).start)
            )
            targets = Points(x, keys, *(np.repeat(v, round_.k).reshape(len(x), -1) for v in worst))
            _visit(layout, points, starts, rows, page, targets, tiles)
            better = np.flatnonzero(targets.neighbors[:, 0] != worst[1])
            row, slot = np.nonzero(targets.neighbors[better] != worst[1][better, None])
            found = better[row], slot
            gains.append(
                (positions_of(keys[found[0]]), targets.distances[found], targets.neighbors[found])
            )
    layout.write_lists(f"{new}-outside", block, points.distances, points.neighbors)
    columns = [np.concatenate(column) for column in zip(*gains, strict=True)]
    owners = layout.block_starts.searchsorted(columns[0], side="right") - 1
    layout.scratch.scatter(f"{new}-gains-{block}", owners, len(layout.blocks), *columns)


def _merge(round_: _Round, watched: Array, block: int) -> Array:
    layout, new = round_.layout, round_.new
    start, stop = layout.block_starts[block : block + 2]
    distances, neighbors = (part.copy() for part in layout.read_lists(f"{new}-outside", block))
    keys = (f"{new}-gains-{source}" for source in layout.blocks)
    for positions, found, found_keys in layout.scratch.gather(keys, block, 3):
        offer_all(distances, neighbors, positions - np.int32(start), found, found_keys)
    if (neighbors[:, -1] == NOBODY).any():
        x, own_keys, _, _ = layout.read_block(block, 0)[0]
        _fill(layout, Points(x, own_keys, distances, neighbors), block)
    layout.write_lists(new, block, distances, neighbors)
    return np.asarray(distances[watched[(start <= watched) & (watched < stop)] - start])


def _fill(layout: Layout, points: Points, block: int) -> None:
    """Complete the lists whose cells held too few rows, from the pages nearest in the order."""
    for home in layout.pages(block):
        first, last = layout.starts[home : home + 2] - layout.block_starts[block]
        for page in np.argsort(np.abs(np.arange(len(layout.starts) - 1) - home)).tolist():
            short = first + np.flatnonzero(points.neighbors[first:last, -1] == NOBODY)
            if not len(short):
                break
            targets, tiles = layout.read_page(page)
            every = np.arange(len(targets.x))
            compare(points, short, targets, every, tiles.centers[0], layout.scale)
