"""Finds each row's original, and sets the copies aside for the search.

A row's *original* is the row with the lowest row number that equals it, which may be itself. Every
other row is a *copy*. Equal rows may lie in any chunks, so they meet by two shuffles::

    each chunk       finds the copies within it, and sends the hashes of the other rows
        ▼            to the partitions that they pick;
    each partition   finds the first row with each hash, and tells the chunks;
        ▼
    each chunk       writes every row's original, and keeps the rows that are their own.

A chunk sends a hash only once, so a row with millions of copies overloads no partition.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.graph.features.hashes import first_equal
from daskssl.graph.features.packed import PackedRows
from daskssl.graph.features.sampling import stratified_sample
from daskssl.graph.features.scan import ChunkRows, ScanDatasets, ScannedFeatures
from daskssl.kernels.jit import Array
from daskssl.plan.build import count_tree_sample
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle


@dataclass(frozen=True)
class Originals:
    """The row number of every row's original, in a part for each chunk."""

    dataset: ArrayDataset
    chunk_cuts: Array
    """The cuts of the chunks, in row numbers."""
    copies: int
    """The number of rows whose original is another."""


class _HashedRows(NamedTuple):
    """The first rows of their kind in a chunk, on their way to a partition."""

    row_numbers: Array
    hashes: Array


class _Repeats(NamedTuple):
    """The hashed rows that equal a row of an earlier chunk, on their way back to their chunks."""

    row_numbers: Array
    originals: Array


def set_copies_aside(
    run: Run, scanned: ScannedFeatures
) -> tuple[ScannedFeatures, Originals | None]:
    """Return the distinct rows in place of `scanned`, whose rows are freed, and all the originals.

    If all rows are equal, they have no graph of distinct rows. They are then returned as they are.
    """
    scratch = scanned.scratch
    chunks = scanned.chunks
    chunk_cuts = offsets_of(np.add(scanned.chunk_rows, scanned.left_out_rows))
    partitions = range(math.ceil(scanned.rows / run.plan.rows))
    step = run.steps("copies", [1, 1, 2, 1])

    hashed = Shuffle(Dataset(scratch, "hashed", _HashedRows), chunks, len(partitions))
    repeats = Shuffle(Dataset(scratch, "repeats", _Repeats), partitions, len(chunks))
    step(partial(_scatter_hashes, scanned, hashed), chunks)
    step(partial(_find_repeats, hashed, chunk_cuts, repeats), partitions)
    hashed.drop()

    originals = ArrayDataset(scratch, "originals")
    datasets = scanned.datasets._replace(
        rows=Dataset(scratch, "distinct", ChunkRows),
        samples=ArrayDataset(scratch, "distinct-sample"),
        hashes=ArrayDataset(scratch, "distinct-hashes"),
    )
    task = partial(_keep_originals, scanned, repeats, chunk_cuts, originals, datasets)
    distinct = replace(scanned, datasets=datasets, chunk_rows=step(task, chunks))
    repeats.drop()
    if distinct.rows == 1:
        return scanned, None

    scanned.datasets.rows.drop(chunks)
    scanned.datasets.hashes.drop(chunks)
    if not scanned.metric.sparse:
        scanned.datasets.samples.drop(chunks)
        step(partial(_sample_chunk, distinct, run.plan.rows), chunks)
    return distinct, Originals(originals, chunk_cuts, scanned.rows - distinct.rows)


def _scatter_hashes(scanned: ScannedFeatures, hashed: Shuffle[_HashedRows], chunk: int) -> None:
    """Send the hash of each row that is the first of its kind in a chunk to its partition."""
    hashes = scanned.datasets.hashes.read(chunk)
    is_first = first_equal(hashes) == np.arange(len(hashes))
    rows = _HashedRows(scanned.datasets.rows.fields(chunk).row_numbers[is_first], hashes[is_first])
    hashed.scatter(chunk, (rows.hashes[:, 0] % hashed.targets).astype(np.int64), rows)


def _find_repeats(
    hashed: Shuffle[_HashedRows], chunk_cuts: Array, repeats: Shuffle[_Repeats], partition: int
) -> None:
    """Find the copies among a partition's rows, and send each one's original to the copy's chunk.

    The original is the first row with the same hash.
    """
    row_numbers, hashes = hashed.gather_all(partition)  # The row numbers ascend.
    originals = row_numbers[first_equal(hashes)]
    is_copy = originals != row_numbers
    found = _Repeats(row_numbers[is_copy], originals[is_copy])
    repeats.scatter(partition, chunk_cuts.searchsorted(found.row_numbers, side="right") - 1, found)


def _keep_originals(
    scanned: ScannedFeatures,
    repeats: Shuffle[_Repeats],
    chunk_cuts: Array,
    originals_output: ArrayDataset,
    output: ScanDatasets,
    chunk: int,
) -> int:
    """Write the originals of a chunk's rows, and keep and count the rows that are no copies.

    A row that takes no part in the search is its own original.
    """
    start, stop = chunk_cuts[chunk : chunk + 2]
    rows = scanned.datasets.rows.read(chunk)
    repeated = repeats.gather_all(chunk)
    originals = np.arange(start, stop, dtype=np.int32)
    originals[repeated.row_numbers - start] = repeated.originals
    places = rows.row_numbers - start
    hashes = scanned.datasets.hashes.read(chunk)
    originals[places] = originals[places[first_equal(hashes)]]
    originals_output.write(chunk, originals)

    kept = np.flatnonzero(originals[places] == rows.row_numbers)
    x = rows.matrix(scanned.metric.width)[kept]
    output.rows.write(chunk, ChunkRows(rows.row_numbers[kept], *PackedRows.of(x)))
    output.hashes.write(chunk, hashes[kept])
    return len(kept)


def _sample_chunk(distinct: ScannedFeatures, block_rows: int, chunk: int) -> None:
    """Write a chunk's share of the sample of distinct rows from which their order is learned."""
    sample = stratified_sample(count_tree_sample(distinct.rows, block_rows), distinct.rows, seed=0)
    x = distinct.datasets.rows.fields(chunk).values
    places = sample - sum(distinct.chunk_rows[:chunk])
    distinct.datasets.samples.write(chunk, x[places[(places >= 0) & (places < len(x))]])
