"""Moves dense rows into a locality order, in which near rows have near positions.

The order has two levels. The first is a tree of hyperplanes, trained on a sample. Each of its
leaves becomes a group, or several if it is large, and one shuffle brings the rows there. The second
level is k-means within each group once it has arrived, which so costs no pass of its own.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskssl.graph.features.kmeans import divide_into_lists, split_large
from daskssl.graph.features.layout import IvfDatasets, IvfLayout, cut_into_blocks
from daskssl.graph.features.scan import ScannedFeatures
from daskssl.graph.metrics.base import Metric
from daskssl.kernels.jit import Array
from daskssl.kernels.search.bisection import Tree, find_leaves, grow_tree
from daskssl.kernels.shuffle import place_rows
from daskssl.plan.build import count_leaves, group_rows
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle

OnBlock = Callable[[int, int, Array], None]
"""Takes a block's number, its first position, and its rows in their final order."""


class PlacedRows(NamedTuple):
    """Rows on their way to a block, with their positions before k-means sorts each group."""

    positions: Array
    row_numbers: Array
    x: Array


def order_rows(
    run: Run, scanned: ScannedFeatures, list_rows: int, on_block: OnBlock | None = None
) -> tuple[IvfLayout, Array]:
    """Sort the scanned rows into IVF lists of about `list_rows`, and free them where they were.

    Returns the layout, and the cuts of all the IVF lists in positions.
    """
    scratch = scanned.scratch
    chunks = scanned.chunks
    step = run.steps("order", [1, 3, 1, 5])  # These are the steps' shares of the progress bar.

    tree = Dataset(scratch, "tree", Tree)
    leaves = ArrayDataset(scratch, "leaves")
    step(partial(_train_tree, scanned, tree), [count_leaves(scanned.rows, run.plan.rows)])
    counts = np.array(step(partial(_assign_leaves, scanned, tree, leaves), chunks), np.int32)

    leaf_sizes = counts.sum(axis=0, dtype=np.int64)
    group_sizes = split_large(leaf_sizes[leaf_sizes > 0], group_rows(scanned.rows, run.plan.rows))
    group_starts = offsets_of(group_sizes)
    block_first_groups = cut_into_blocks(group_starts, run.plan.rows)
    block_starts = group_starts[block_first_groups]

    # Within a leaf the chunks follow each other. Chunk c's rows of leaf l start at [c, l].
    first_positions = np.cumsum(counts, axis=0, dtype=np.int32) - counts
    first_positions += offsets_of(leaf_sizes)[:-1].astype(np.int32)
    shuffle = Shuffle(Dataset(scratch, "placed", PlacedRows), chunks, len(block_starts) - 1)
    step(
        partial(_scatter_chunk, scanned, leaves, shuffle, block_starts), enumerate(first_positions)
    )
    scanned.datasets.samples.drop(chunks)
    scanned.datasets.rows.drop(chunks)
    leaves.drop(chunks)

    datasets = IvfDatasets.create(scratch)
    starts_by_block = (group_starts[a : b + 1] for a, b in pairwise(block_first_groups))
    task = partial(_cluster_block, scanned, shuffle, list_rows, datasets, on_block)
    sizes_by_block = step(task, enumerate(starts_by_block))
    shuffle.drop()
    return make_layout(scanned.metric, datasets, sizes_by_block)


def make_layout(
    metric: Metric, datasets: IvfDatasets, sizes_by_block: list[list[Array]]
) -> tuple[IvfLayout, Array]:
    """Return a layout and the cuts of its IVF lists, given their sizes by block and by group."""
    sizes_by_group = [sizes for block in sizes_by_block for sizes in block]
    layout = IvfLayout(
        scratch=datasets.groups.scratch,
        metric=metric,
        group_starts=offsets_of([sizes.sum() for sizes in sizes_by_group]),
        group_first_lists=offsets_of([len(sizes) for sizes in sizes_by_group]),
        block_first_groups=offsets_of([len(block) for block in sizes_by_block]),
        datasets=datasets,
    )
    return layout, offsets_of(np.concatenate(sizes_by_group))


def _train_tree(scanned: ScannedFeatures, output: Dataset[Tree], leaf_count: int) -> None:
    """Grow the tree on the sample that the scan drew."""
    sample = np.concatenate([scanned.datasets.samples.read(chunk) for chunk in scanned.chunks])
    output.write(0, grow_tree(sample, leaf_count, scanned.metric.scale))


def _assign_leaves(
    scanned: ScannedFeatures, trained: Dataset[Tree], output: ArrayDataset, chunk: int
) -> Array:
    """Write the leaf of each row of a chunk, and return how many rows each leaf gets."""
    tree = trained.read()
    leaves = find_leaves(tree, scanned.datasets.rows.fields(chunk).values)
    output.write(chunk, leaves)
    return np.bincount(leaves, minlength=len(tree.offsets) + 1).astype(np.int32)


def _scatter_chunk(
    scanned: ScannedFeatures,
    assigned: ArrayDataset,
    shuffle: Shuffle[PlacedRows],
    block_starts: Array,
    item: tuple[int, Array],
) -> None:
    """Give each row of a chunk a position within its leaf, and send it to the block that has it.

    `item` is the chunk, and for each leaf the position at which this chunk's rows start there.
    """
    chunk, first_positions = item
    rows = scanned.datasets.rows.read(chunk)
    leaves = assigned.read(chunk)
    counts = np.bincount(leaves, minlength=len(first_positions))
    by_leaf = np.argsort(leaves.astype(np.uint16), kind="stable")  # This is a radix sort.
    shifts = first_positions - offsets_of(counts)[:-1]
    positions = np.empty(len(leaves), np.int64)
    positions[by_leaf] = np.arange(len(leaves)) + np.repeat(shifts, counts)
    owners = block_starts.searchsorted(positions, side="right") - 1
    shuffle.scatter(chunk, owners, PlacedRows(positions, rows.row_numbers, rows.values))


def _cluster_block(
    scanned: ScannedFeatures,
    shuffle: Shuffle[PlacedRows],
    list_rows: int,
    output: IvfDatasets,
    on_block: OnBlock | None,
    item: tuple[int, Array],
) -> list[Array]:
    """Gather a block's rows, and divide each of its groups into IVF lists of about `list_rows`.

    `item` is the block, and the cuts of its groups. Returns each group's IVF lists' sizes.
    """
    block, group_starts = item
    block_start = group_starts[0]
    row_numbers = np.empty(group_starts[-1] - block_start, np.int32)
    x = np.empty((len(row_numbers), scanned.metric.width), scanned.dtype)
    for received in shuffle.gather(block):
        row_numbers[received.positions - block_start] = received.row_numbers
        place_rows(received.x, received.positions - block_start, x)

    list_sizes = []
    for start, stop in pairwise(group_starts - block_start):
        rows = slice(start, stop)
        list_sizes.append(sort_into_lists(x[rows], row_numbers[rows], list_rows, scanned.metric))
    if on_block:
        on_block(block, int(block_start), x)
    output.write_block(block, int(block_start), row_numbers, x, list_sizes)
    return list_sizes


def sort_into_lists(x: Array, row_numbers: Array, list_rows: int, metric: Metric) -> Array:
    """Sort rows and their numbers in place into IVF lists, and return the sizes of those."""
    order, sizes = divide_into_lists(x, list_rows, metric.scale)
    row_numbers[:] = row_numbers[order]
    x[:] = x.take(order, axis=0)
    return sizes.astype(np.int32)
