"""Lays dense rows out in the stored graph's own IVF lists.

A fresh row joins the list whose centroid is nearest. The kept rows stay in their order, so a block
reads one stretch of the store and nothing else is shuffled. The centroids become the means of their
lists again, and a list that has grown too long is divided by k-means.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskssl.graph.features.kept import DenseRowWriter, KeptFeatures, keep_features
from daskssl.graph.features.kmeans import split_large
from daskssl.graph.features.layout import IvfDatasets, cut_into_blocks
from daskssl.graph.features.order import PlacedRows, make_layout, sort_into_lists
from daskssl.graph.features.scan import Nodes
from daskssl.graph.search.probes import Ranker
from daskssl.graph.stages import LaidOut
from daskssl.graph.update.built.rows.changes import NOWHERE, Changes
from daskssl.kernels.jit import Array
from daskssl.kernels.shuffle import place_rows
from daskssl.plan.build import LARGEST_IVF_LIST, count_leaves, group_rows
from daskssl.runtime.partition import cut_by_capacity, cut_by_rows, offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle
from daskssl.store.manifest import Draft

_LEAST_SLICE_ROWS = 1000
"""Fewer rows than this are not worth reading the centroids for."""


class _Staying(NamedTuple):
    """The kept rows that go into one block."""

    kept_positions: Array
    positions: Array
    row_numbers: Array


class _Slice(NamedTuple):
    """The rows ``start:stop`` of a chunk of fresh rows."""

    chunk: int
    start: int
    stop: int

    @property
    def part(self) -> str:
        return f"{self.chunk}-{self.start}"


@dataclass(frozen=True)
class _Splicer:
    """What the tasks for the blocks need."""

    kept: KeptFeatures
    nodes: Nodes
    list_rows: int
    staying: Dataset[_Staying]
    fresh: Shuffle[PlacedRows]
    writer: DenseRowWriter
    output: IvfDatasets


def splice_rows(
    run: Run,
    draft: Draft,
    kept: KeptFeatures,
    ranker: Ranker,
    changes: Changes,
    nodes: Nodes,
    list_rows: int,
) -> LaidOut:
    """Lay out and store the rows after the `changes`. A divided list gives some of `list_rows`."""
    scratch = changes.fresh.scratch
    step = run.steps("order", [2, 1, 0, 7])
    slices = _cut_slices(changes, run.plan.slots)
    chosen = ArrayDataset(scratch, "chosen-lists")
    step(partial(_choose_lists, kept, ranker, changes, chosen), slices)

    staying = Dataset(scratch, "staying-rows", _Staying)
    positions = ArrayDataset(scratch, "fresh-positions")
    place = partial(_place_rows, kept, changes, slices, chosen, staying, positions)
    (sizes_by_block,) = step(place, [run.plan.rows])
    block_starts = offsets_of([sum(map(np.sum, block)) for block in sizes_by_block])
    blocks = range(len(sizes_by_block))
    fresh = Shuffle(Dataset(scratch, "placed", PlacedRows), changes.fresh_chunks, len(blocks))
    step(partial(_scatter_fresh, changes, positions, block_starts, fresh), changes.fresh_chunks)

    writer = DenseRowWriter.create(draft, scratch, nodes)
    splicer = _Splicer(kept, nodes, list_rows, staying, fresh, writer, IvfDatasets.create(scratch))
    items = zip(blocks, block_starts.tolist(), sizes_by_block, strict=False)
    sizes_by_block = step(partial(_splice_block, splicer), items)
    fresh.drop()
    staying.drop(blocks)
    layout, list_cuts = make_layout(nodes.metric, splicer.output, sizes_by_block)
    return LaidOut(layout, list_cuts, keep_features(run, draft, layout, writer))


def _cut_slices(changes: Changes, slots: int) -> list[_Slice]:
    """Cut the fresh rows into slices, so that even a single chunk keeps all `slots` busy."""
    slices = []
    for chunk in changes.fresh_chunks:
        rows = changes.fresh_by_chunk[chunk]
        slice_rows = max(_LEAST_SLICE_ROWS, math.ceil(rows / slots))
        slices += [
            _Slice(chunk, *bounds) for bounds in pairwise(cut_by_rows(rows, slice_rows).tolist())
        ]
    return slices


def _choose_lists(
    kept: KeptFeatures, ranker: Ranker, changes: Changes, output: ArrayDataset, rows: _Slice
) -> None:
    """Write the nearest IVF list of some fresh rows."""
    x = changes.fresh.fields(rows.chunk).values[rows.start : rows.stop]
    output.write(rows.part, ranker.nearest_lists(x, kept.read_centroids(), 1)[:, 0])


def _place_rows(
    kept: KeptFeatures,
    changes: Changes,
    slices: list[_Slice],
    chosen: ArrayDataset,
    staying_output: Dataset[_Staying],
    fresh_output: ArrayDataset,
    block_rows: int,
) -> list[list[Array]]:
    """Give every row a position. Within a list, the fresh rows follow those that stay.

    Returns the sizes of the lists, by block and by group.
    """
    row_of_kept = changes.row_of_kept.read()
    kept_positions = np.flatnonzero(row_of_kept != NOWHERE).astype(np.int32)
    staying_ends = kept_positions.searchsorted(kept.arrays["feature_cell_ends"].read())
    staying_sizes = np.diff(staying_ends, prepend=0)
    lists = np.concatenate([np.empty(0, np.int32), *chosen.read_each(s.part for s in slices)])
    fresh_sizes = np.bincount(lists, minlength=len(staying_sizes))

    fresh_positions = np.empty(len(lists), np.int64)
    in_order = np.arange(len(lists)) + np.repeat(staying_ends, fresh_sizes)
    fresh_positions[np.argsort(lists, kind="stable")] = in_order
    by_chunk = np.split(fresh_positions, np.cumsum(changes.fresh_by_chunk)[:-1])
    for chunk in changes.fresh_chunks:
        fresh_output.write(chunk, by_chunk[chunk])

    sizes_by_block = _cut_lists(staying_sizes + fresh_sizes, block_rows)
    positions = np.repeat(offsets_of(fresh_sizes)[:-1].astype(np.int32), staying_sizes)
    positions += np.arange(len(positions), dtype=np.int32)
    block_starts = offsets_of([sum(map(np.sum, block)) for block in sizes_by_block])
    for block, (first, last) in enumerate(pairwise(positions.searchsorted(block_starts))):
        some = kept_positions[first:last]
        staying_output.write(block, _Staying(some, positions[first:last], row_of_kept[some]))
    return sizes_by_block


def _cut_lists(sizes: Array, block_rows: int) -> list[list[Array]]:
    """Gather lists of these `sizes` into groups and blocks that are as large as a build's."""
    n = int(sizes.sum())
    most_rows = group_rows(n, block_rows)
    sizes = split_large(sizes[sizes > 0], most_rows).astype(np.int32)
    list_starts = offsets_of(sizes)
    usual_rows = min(most_rows, n // count_leaves(n, block_rows))
    group_first_lists = cut_by_capacity(len(sizes), list_starts.item, usual_rows)
    groups = np.split(sizes, group_first_lists[1:-1])
    block_first_groups = cut_into_blocks(list_starts[group_first_lists], block_rows)
    return [groups[first:last] for first, last in pairwise(block_first_groups)]


def _scatter_fresh(
    changes: Changes,
    placed: ArrayDataset,
    block_starts: Array,
    shuffle: Shuffle[PlacedRows],
    chunk: int,
) -> None:
    rows = changes.fresh.read(chunk)
    positions = placed.read(chunk)
    owners = block_starts.searchsorted(positions, side="right") - 1
    shuffle.scatter(chunk, owners, PlacedRows(positions, rows.row_numbers, rows.values))


def _splice_block(splicer: _Splicer, item: tuple[int, int, list[Array]]) -> list[Array]:
    """Gather and write a block's rows, and return the final sizes of each group's lists.

    `item` is the block, its first position, and those sizes so far.
    """
    block, start, list_sizes = item
    group_cuts = offsets_of([sizes.sum() for sizes in list_sizes])
    row_numbers = np.empty(group_cuts[-1], np.int32)
    x = np.empty((len(row_numbers), splicer.kept.width), splicer.nodes.dtype)
    for received in splicer.fresh.gather(block):
        row_numbers[received.positions - start] = received.row_numbers
        place_rows(received.x, received.positions - start, x)

    staying = splicer.staying.read(block)
    places = staying.positions.astype(np.int64) - start
    row_numbers[places] = staying.row_numbers
    features = splicer.kept.arrays["features"]
    chunks, within_chunk = np.divmod(staying.kept_positions, features.chunk_rows)
    for chunk in np.unique(chunks).tolist():
        rows = slice(*chunks.searchsorted([chunk, chunk + 1]))
        place_rows(features.read_chunk(chunk).take(within_chunk[rows], axis=0), places[rows], x)

    final_sizes = [
        _divide_long_lists(splicer, x[first:last], row_numbers[first:last], sizes)
        for (first, last), sizes in zip(pairwise(group_cuts), list_sizes, strict=True)
    ]
    splicer.writer.write_block(block, start, x)
    splicer.output.write_block(block, start, row_numbers, x, final_sizes)
    return final_sizes


def _divide_long_lists(splicer: _Splicer, x: Array, row_numbers: Array, sizes: Array) -> Array:
    """Sort in place each list of a group that is longer than a build allows. Returns all sizes."""
    cuts = offsets_of(sizes)
    parts = np.split(sizes, len(sizes))
    for long in np.flatnonzero(sizes >= LARGEST_IVF_LIST * splicer.list_rows):
        rows = slice(cuts[long], cuts[long + 1])
        metric = splicer.nodes.metric
        parts[long] = sort_into_lists(x[rows], row_numbers[rows], splicer.list_rows, metric)
    return np.concatenate(parts)
