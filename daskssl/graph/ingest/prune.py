"""Keeps each node's heaviest edges, as Junto's ``top_k_neighbors`` does.

Junto is then left with a directed graph. Here an edge stays if either of its ends keeps it.
"""

from functools import partial

import numpy as np

from daskssl.graph.assemble.row_blocks import CsrRows, RowBlock, RowBlocks, map_hubs_alone
from daskssl.graph.ingest.packed_edges import PackedEdges
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.waves import cut_into_waves, each_wave


def prune_edges(
    run: Run, matrix: RowBlocks, k: int, row_numbers: ArrayDataset | None = None
) -> RowBlocks:
    """Return the edges that are among the `k` heaviest of either end, and free `matrix`.

    Ties go to the lower row number. Unless the matrix is in the user's order, give the table of
    the `row_numbers` of its rows.
    """
    kept = PackedEdges.create(run, matrix.scratch, matrix.cuts, len(matrix.blocks), "pruned")
    scatter = partial(_scatter_heaviest, matrix.dataset, k, row_numbers, kept)
    sent = []
    for wave in each_wave(run, cut_into_waves(list(enumerate(matrix.blocks)), run.plan.slots)):
        sent += map_hubs_alone(run, "prune", scatter, wave, [block.entries for _, block in wave])
        matrix.dataset.drop(block.start for _, block in wave)
    return kept.symmetrize(run, np.sum(sent, axis=0), "max")


def _scatter_heaviest(
    dataset: Dataset[CsrRows],
    k: int,
    row_numbers: ArrayDataset | None,
    shuffle: PackedEdges,
    numbered_block: tuple[int, RowBlock],
) -> Array:
    """Scatter the `k` heaviest entries of each row of a block.

    Returns the number of entries that each block gets.
    """
    source, block = numbered_block
    indptr, columns, weights = dataset.read(block.start)
    row_lengths = np.diff(indptr)
    rows = np.repeat(np.arange(block.start, block.stop, dtype=np.int32), row_lengths)
    tie_breakers = [] if row_numbers is None else [row_numbers.read().take(columns)]
    heaviest_first = np.lexsort((*tie_breakers, -weights, rows))  # Each row keeps its range.
    del tie_breakers

    # The first few entries of each range are kept: number them all, and skip what is dropped.
    kept_lengths = np.minimum(row_lengths, k)
    dropped_before = offsets_of(row_lengths - kept_lengths)[:-1]
    kept = heaviest_first[np.arange(kept_lengths.sum()) + np.repeat(dropped_before, kept_lengths)]
    del heaviest_first
    return shuffle.scatter(source, rows[kept], columns[kept], weights[kept])
