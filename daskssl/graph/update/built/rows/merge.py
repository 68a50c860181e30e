"""Puts the kept rows that stay and the fresh ones in row order, as a scan would have left them."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.graph.features.hashes import hash_rows
from daskssl.graph.features.kept import KeptFeatures
from daskssl.graph.features.packed import PackedRows
from daskssl.graph.features.scan import (
    ChunkRows,
    Nodes,
    ScanDatasets,
    ScannedFeatures,
    count_zero_rows,
)
from daskssl.graph.metrics.base import Matrix
from daskssl.graph.update.built.rows.by_id import Edit
from daskssl.graph.update.built.rows.changes import NOWHERE, read_kept_positions
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import cut_by_capacity, cut_by_rows, offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle
from daskssl.store.graph import GraphStore


class _Staying(NamedTuple):
    """Rows that one task fetches from the store. Copies repeat their original's position."""

    kept_positions: Array
    row_numbers: Array


@dataclass(frozen=True)
class _Merger:
    """What the tasks of the shuffle need."""

    nodes: Nodes
    chunk_cuts: Array
    shuffle: Shuffle[ChunkRows]

    def send(self, source: str, row_numbers: Array, x: Matrix) -> None:
        """Send rows to the chunks that their numbers lie in."""
        order = np.argsort(row_numbers)
        shares = np.split(order, row_numbers[order].searchsorted(self.chunk_cuts[1:-1]))
        self.shuffle.send(source, (ChunkRows(row_numbers[s], *PackedRows.of(x[s])) for s in shares))


def merge_rows(
    run: Run, store: GraphStore, kept: KeptFeatures, edit: Edit, nodes: Nodes, sample_rows: int
) -> ScannedFeatures:
    """Return all the rows after an `edit`, with a sample of `sample_rows`."""
    changes = edit.changes
    scratch = changes.fresh.scratch
    step = partial(run.map, "match", progress_range=(0.3, 0.3))
    staying = Dataset(scratch, "staying", _Staying)
    output = ScanDatasets.create(scratch, "merged")
    divide = partial(_divide_rows, store, kept, edit, staying, output.left_out)
    ((parts, chunk_cuts),) = step(divide, [run.plan.rows])

    sources = [f"kept-{part}" for part in range(parts)]
    sources += [f"fresh-{chunk}" for chunk in changes.fresh_chunks]
    shuffle = Shuffle(Dataset(scratch, "merging", ChunkRows), sources, len(chunk_cuts) - 1)
    merger = _Merger(nodes, chunk_cuts, shuffle)
    step(partial(_send_kept, merger, kept, staying), range(parts))
    step(partial(_send_fresh, merger, changes.fresh), changes.fresh_chunks)
    staying.drop(range(parts))
    changes.fresh.drop(changes.fresh_chunks)
    counts = step(partial(_gather_chunk, merger, sample_rows, output), range(shuffle.targets))
    shuffle.drop()

    chunk_rows = [rows for rows, _ in counts]
    return ScannedFeatures(
        datasets=output,
        chunk_rows=chunk_rows,
        left_out_rows=(np.diff(chunk_cuts) - chunk_rows).tolist(),
        zero_rows=edit.left_out_rows + sum(zero_rows for _, zero_rows in counts),
        metric=nodes.metric,
        dtype=nodes.dtype,
        fingerprint=nodes.fingerprint,
        ids=nodes.ids,
    )


def _divide_rows(
    store: GraphStore,
    kept: KeptFeatures,
    edit: Edit,
    staying_output: Dataset[_Staying],
    left_out_output: ArrayDataset,
    block_rows: int,
) -> tuple[int, Array]:
    """Share out the rows that stay among tasks. Return their number, and the cuts of the chunks."""
    row_numbers = edit.row_of_old.read()
    positions = read_kept_positions(store)
    stays = (row_numbers != NOWHERE) & (positions != NOWHERE)
    row_numbers, positions = row_numbers[stays], positions[stays]
    order = np.argsort(positions)
    row_numbers, positions = row_numbers[order], positions[order]
    del order

    if kept.sparse:
        lengths = np.zeros(edit.rows, np.int32)
        lengths[row_numbers] = np.diff(kept.arrays["feature_ends"].read(), prepend=0)[positions]
        for chunk in edit.changes.fresh_chunks:
            fresh = edit.changes.fresh.fields(chunk)
            lengths[fresh.row_numbers] = np.diff(fresh.indptr)
        block_entries = max(1, int(lengths.mean() * block_rows))
        part_cuts = _cut_sparse_rows(lengths[row_numbers], block_entries, block_rows)
        chunk_cuts = _cut_sparse_rows(lengths, block_entries, block_rows)
    else:
        part_cuts = cut_by_rows(len(positions), block_rows)
        chunk_cuts = cut_by_rows(edit.rows, block_rows)
    for part, (start, stop) in enumerate(pairwise(part_cuts)):
        staying_output.write(part, _Staying(positions[start:stop], row_numbers[start:stop]))
    left_out = edit.left_out.read()
    for chunk, numbers in enumerate(np.split(left_out, left_out.searchsorted(chunk_cuts[1:-1]))):
        left_out_output.write(chunk, numbers)
    return len(part_cuts) - 1, chunk_cuts


def _cut_sparse_rows(lengths: Array, block_entries: int, block_rows: int) -> Array:
    return cut_by_capacity(len(lengths), offsets_of(lengths).item, block_entries, block_rows)


def _send_kept(merger: _Merger, kept: KeptFeatures, staying: Dataset[_Staying], part: int) -> None:
    positions, row_numbers = staying.read(part)
    merger.send(f"kept-{part}", row_numbers, kept.take(positions))


def _send_fresh(merger: _Merger, fresh: Dataset[ChunkRows], chunk: int) -> None:
    rows = fresh.read(chunk)
    merger.send(f"fresh-{chunk}", rows.row_numbers, rows.matrix(merger.nodes.metric.width))


def _gather_chunk(
    merger: _Merger, sample_rows: int, output: ScanDatasets, chunk: int
) -> tuple[int, int]:
    """Write one chunk in row order. Return how many rows it has, and how many of them are zero."""
    metric = merger.nodes.metric
    received = list(merger.shuffle.gather(chunk))
    row_numbers = np.concatenate([rows.row_numbers for rows in received])
    parts = [rows.matrix(metric.width) for rows in received]
    x = scipy.sparse.vstack(parts, format="csr") if metric.sparse else np.concatenate(parts)
    del received, parts
    order = np.argsort(row_numbers)
    row_numbers, x = row_numbers[order], x[order]
    output.rows.write(chunk, ChunkRows(row_numbers, *PackedRows.of(x)))
    output.hashes.write(chunk, hash_rows(x))
    if sample_rows:
        output.write_sample(chunk, row_numbers, x, sample_rows, merger.nodes.rows)
    return len(row_numbers), count_zero_rows(x, metric)
