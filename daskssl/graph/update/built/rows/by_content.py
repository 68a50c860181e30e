"""Finds which of a graph's kept rows are still in an input, by their hashes.

A neighbor list depends on the features alone. So a row that is the same needs no search, whichever
file it is in, and whatever its id or its row number has become. The hashes of both sides meet in
partitions, where the j-th of several equal kept rows is matched to the j-th such row of the input.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskssl.graph.features.hashes import RowHashes, first_equal, hash_rows
from daskssl.graph.features.kept import KeptFeatures
from daskssl.graph.features.packed import PackedRows
from daskssl.graph.features.scan import ChunkRows, ScannedFeatures, count_zero_rows
from daskssl.graph.update.built.rows.changes import NOWHERE, Changes
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import cut_by_capacity, offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle


class _Hashed(NamedTuple):
    """Rows on their way to a partition."""

    places: Array
    """These are the positions of kept rows, or the numbers of the input's rows."""
    hashes: Array


class _Matches(NamedTuple):
    kept_positions: Array
    row_numbers: Array


def hash_kept_rows(
    run: Run, kept: KeptFeatures, before: RowHashes, row_of_kept: ArrayDataset | None = None
) -> tuple[RowHashes, int]:
    """Add the hashes of the kept rows to those `before`, and count the zero vectors among them.

    With `row_of_kept`, only the rows that stay count.
    """
    group_cuts = np.array([0, *(group.offsets[-1] for group in kept.groups())])
    task_rows = min(run.plan.rows, math.ceil(kept.count / run.plan.slots))
    cuts = cut_by_capacity(len(group_cuts) - 1, group_cuts.item, task_rows)
    items = enumerate((group_cuts[a : b + 1] for a, b in pairwise(cuts)), len(before.part_rows))
    task = partial(_hash_groups, kept, row_of_kept, before.dataset)
    rows, zero_rows = zip(*run.map("match", task, items, progress_range=(0.3, 0.6)), strict=True)
    return RowHashes(before.dataset, [*before.part_rows, *rows]), sum(zero_rows)


def _hash_groups(
    kept: KeptFeatures,
    row_of_kept: ArrayDataset | None,
    output: ArrayDataset,
    item: tuple[int, Array],
) -> tuple[int, int]:
    """Write one part of the hashes. `item` is its number, and the cuts of its groups of rows."""
    part, cuts = item
    stays = row_of_kept.read()[cuts[0] : cuts[-1]] != NOWHERE if row_of_kept else None
    hashes = []
    zero_rows = 0
    for start, stop in pairwise(cuts):
        _, x = kept.read_rows(start, stop)
        if stays is not None and not (some := stays[start - cuts[0] : stop - cuts[0]]).all():
            x = x[some]
        hashes.append(hash_rows(x))
        zero_rows += count_zero_rows(x, kept.metric)
    output.write(part, np.concatenate(hashes))
    return sum(map(len, hashes)), zero_rows


def match_rows(
    run: Run, kept: KeptFeatures, scanned: ScannedFeatures, by_id: ArrayDataset | None
) -> Changes:
    """Return how the `scanned` rows differ from the `kept` ones.

    `by_id` has each kept row's new number, if that is known. An equal row elsewhere is then no
    match, since ties between neighbors go by the row numbers.
    """
    scratch = scanned.scratch
    old, _ = hash_kept_rows(run, kept, RowHashes(ArrayDataset(scratch, "kept-hashes"), []))
    old_parts = range(len(old.part_rows))
    partitions = range(math.ceil(max(kept.count, scanned.rows) / run.plan.rows))
    step = partial(run.map, "match", progress_range=(0.6, 1))

    of_kept = Shuffle(Dataset(scratch, "kept-hashed", _Hashed), old_parts, len(partitions))
    of_input = Shuffle(Dataset(scratch, "input-hashed", _Hashed), scanned.chunks, len(partitions))
    step(partial(_scatter_kept, old, of_kept), old_parts)
    step(partial(_scatter_input, scanned, of_input), scanned.chunks)
    matches = Dataset(scratch, "matches", _Matches)
    match = partial(_match_partition, kept, by_id, of_kept, of_input, matches)
    staying = sum(step(match, partitions))
    for shuffle in (of_kept, of_input):
        shuffle.drop()
    old.dataset.drop(old_parts)

    row_of_kept = ArrayDataset(scratch, "row-of-matched")
    is_fresh = ArrayDataset(scratch, "is-fresh")
    write = partial(_write_tables, kept, scanned, matches, row_of_kept, is_fresh)
    ((fresh_by_chunk, renumbered),) = step(write, [partitions])
    matches.drop(partitions)
    fresh = Dataset(scratch, "unmatched", ChunkRows)
    changes = Changes(row_of_kept, staying, kept.count - staying, fresh, fresh_by_chunk, renumbered)
    step(partial(_copy_fresh, scanned, is_fresh, fresh), changes.fresh_chunks)
    is_fresh.drop(scanned.chunks)
    return changes


def _scatter(shuffle: Shuffle[_Hashed], source: int, rows: _Hashed) -> None:
    shuffle.scatter(source, (rows.hashes[:, 0] % shuffle.targets).astype(np.int64), rows)


def _scatter_kept(hashed: RowHashes, shuffle: Shuffle[_Hashed], part: int) -> None:
    start, stop = offsets_of(hashed.part_rows)[part : part + 2]
    positions = np.arange(start, stop, dtype=np.int32)
    _scatter(shuffle, part, _Hashed(positions, hashed.dataset.read(part)))


def _scatter_input(scanned: ScannedFeatures, shuffle: Shuffle[_Hashed], chunk: int) -> None:
    row_numbers = scanned.datasets.rows.fields(chunk).row_numbers
    _scatter(shuffle, chunk, _Hashed(row_numbers, scanned.datasets.hashes.read(chunk)))


def _match_partition(
    kept: KeptFeatures,
    by_id: ArrayDataset | None,
    of_kept: Shuffle[_Hashed],
    of_input: Shuffle[_Hashed],
    output: Dataset[_Matches],
    partition: int,
) -> int:
    """Write the pairs of equal rows in one partition, and return their number."""
    old = of_kept.gather_all(partition)
    new = of_input.gather_all(partition)  # The row numbers ascend.
    kinds = first_equal(np.concatenate([old.hashes, new.hashes]))
    old_kinds, new_kinds = np.split(kinds, [len(old.places)])
    # Equal kept rows are matched in the order of their old numbers, which decided their ties.
    old_numbers = np.zeros(len(old_kinds), np.int32)
    repeated = np.flatnonzero(np.bincount(old_kinds)[old_kinds] > 1)
    old_numbers[repeated] = kept.arrays["feature_rows"].take(old.places[repeated])
    _, old_ends, new_ends = np.intersect1d(
        _number_occurrences(old_kinds, old_numbers),
        _number_occurrences(new_kinds, new.places),
        assume_unique=True,
        return_indices=True,
    )
    if by_id:
        is_same_row = by_id.read()[old.places[old_ends]] == new.places[new_ends]
        old_ends, new_ends = old_ends[is_same_row], new_ends[is_same_row]
    output.write(partition, _Matches(old.places[old_ends], new.places[new_ends]))
    return len(old_ends)


def _number_occurrences(kinds: Array, row_numbers: Array) -> Array:
    """Return for each row a key made of its kind, and of how many of that kind come before it."""
    order = np.argsort(kinds << 32 | row_numbers)
    ordered = kinds[order]
    keys = np.empty(len(kinds), np.int64)
    keys[order] = ordered << 32 | np.arange(len(kinds)) - ordered.searchsorted(ordered)
    return keys


def _write_tables(
    kept: KeptFeatures,
    scanned: ScannedFeatures,
    matches: Dataset[_Matches],
    row_output: ArrayDataset,
    fresh_output: ArrayDataset,
    partitions: range,
) -> tuple[list[int], int]:
    """Write the row of each kept one, and which rows of each chunk are fresh.

    Returns the number of those in each chunk, and that of the other rows whose number has changed.
    """
    row_of_kept = np.full(kept.count, NOWHERE, np.int32)
    numbers_by_chunk = [scanned.datasets.rows.fields(c).row_numbers for c in scanned.chunks]
    is_fresh = np.ones(max(numbers.max(initial=0) for numbers in numbers_by_chunk) + 1, bool)
    for kept_positions, row_numbers in matches.read_each(partitions):
        row_of_kept[kept_positions] = row_numbers
        is_fresh[row_numbers] = False
    row_output.broadcast(row_of_kept)
    counts = []
    for chunk, numbers in enumerate(numbers_by_chunk):
        mask = is_fresh[numbers]
        fresh_output.write(chunk, mask)
        counts.append(int(mask.sum()))
    is_renumbered = (row_of_kept != NOWHERE) & (row_of_kept != kept.arrays["feature_rows"].read())
    return counts, int(is_renumbered.sum())


def _copy_fresh(
    scanned: ScannedFeatures, is_fresh: ArrayDataset, output: Dataset[ChunkRows], chunk: int
) -> None:
    rows = scanned.datasets.rows.read(chunk)
    fresh = np.flatnonzero(is_fresh.read(chunk))
    x = rows.matrix(scanned.metric.width)[fresh]
    output.write(chunk, ChunkRows(rows.row_numbers[fresh], *PackedRows.of(x)))
