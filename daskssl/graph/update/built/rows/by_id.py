"""Numbers the rows of a graph anew, after some were added, replaced and removed by id.

The rows that stay keep their order, a replaced row keeps its place, and new rows come last. So ties
between neighbors, which go to the lower row number, fall as they would in a fresh build.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.graph.assemble.write import NodeIds
from daskssl.graph.features.scan import ChunkRows, ScannedFeatures
from daskssl.graph.update.built.rows.changes import NOWHERE, Changes, read_kept_positions
from daskssl.graph.update.built.rows.ids import Lookup, carry_ids, look_up, next_id_of
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.scratch.space import Scratch
from daskssl.store.graph import GraphStore


@dataclass(frozen=True)
class Edit:
    """The rows of the graph after the additions and removals."""

    changes: Changes
    rows: int
    new_rows: int
    replaced_rows: int
    row_of_old: ArrayDataset
    """This table has each old row's new number, or `NOWHERE` if it is removed or replaced."""
    left_out: ArrayDataset
    """This has the ascending numbers of the rows that the metric cannot place."""
    left_out_rows: int
    ids: NodeIds | None
    next_id: int | None
    """This is set if the graph has stored ids, and numbers the rows that come without one."""


class _Tables(NamedTuple):
    row_of_old: ArrayDataset
    row_of_kept: ArrayDataset
    left_out: ArrayDataset


def edit_rows(
    run: Run,
    scratch: Scratch,
    store: GraphStore,
    added: ScannedFeatures | None,
    removed_rows: Array,
    doubted: str | None,
) -> Edit:
    """Take the ascending `removed_rows` out of a graph's rows, and put the `added` ones in.

    `doubted` is the name of the added input, if its ids may merely count its rows.
    """
    removed = ArrayDataset(scratch, "removed-rows")
    removed.broadcast(removed_rows)
    lookup = look_up(run, store, added, removed, doubted)
    new_rows = sum(lookup.new_by_chunk)
    first_new_rows = store.graph.nodes - len(removed_rows) + offsets_of(lookup.new_by_chunk)

    fresh = Dataset(scratch, "fresh", ChunkRows)
    fresh_left_out = ArrayDataset(scratch, "fresh-left-out")
    if added:
        task = partial(_renumber_chunk, added, lookup, removed, fresh, fresh_left_out)
        run.map("match", task, enumerate(first_new_rows[:-1].tolist()), progress_range=(0.2, 0.2))
        added.datasets.rows.drop(added.chunks)
    tables = _Tables._make(ArrayDataset(scratch, name) for name in _Tables._fields)
    write = partial(_write_tables, store, lookup, removed, fresh_left_out)
    ((staying, left_out_rows),) = run.map("match", write, [tables], progress_range=(0.2, 0.2))

    ids = None
    if store.graph.ids or len(removed_rows) or (new_rows and added and added.ids):
        ids = carry_ids(run, store, removed, lookup)
    next_id = next_id_of(store)
    goes_on_numbering = next_id is not None and ids is not None
    gone = store.arrays["feature_rows"].shape[0] - staying
    return Edit(
        changes=Changes(
            tables.row_of_kept, staying, gone, fresh, added.chunk_rows if added else []
        ),
        rows=int(first_new_rows[-1]),
        new_rows=new_rows,
        replaced_rows=added.all_rows - new_rows if added else 0,
        row_of_old=tables.row_of_old,
        left_out=tables.left_out,
        left_out_rows=left_out_rows,
        ids=ids,
        next_id=max(next_id or 0, lookup.largest + 1) if goes_on_numbering else None,
    )


def _renumber_chunk(
    added: ScannedFeatures,
    lookup: Lookup,
    removed: ArrayDataset,
    rows_output: Dataset[ChunkRows],
    left_out_output: ArrayDataset,
    item: tuple[int, int],
) -> None:
    """Write a chunk of added rows under their numbers in the graph.

    `item` is the chunk, and the number of its first row that replaces none.
    """
    chunk, first_new_row = item
    old_rows = lookup.old_rows.read(chunk)
    is_new = old_rows < 0
    numbers = (old_rows - removed.read().searchsorted(old_rows)).astype(np.int32)
    numbers[is_new] = first_new_row + np.arange(is_new.sum())
    start = sum(added.chunk_rows[:chunk]) + sum(added.left_out_rows[:chunk])
    rows = added.datasets.rows.read(chunk)
    rows_output.write(chunk, rows._replace(row_numbers=numbers[rows.row_numbers - start]))
    left_out_output.write(chunk, numbers[added.datasets.left_out.read(chunk) - start])


def _write_tables(
    store: GraphStore,
    lookup: Lookup,
    removed: ArrayDataset,
    fresh_left_out: ArrayDataset,
    output: _Tables,
) -> tuple[int, int]:
    """Write the tables, and return how many kept rows stay and how many rows are left out."""
    chunks = range(len(lookup.new_by_chunk))
    stays = np.ones(store.graph.nodes, bool)
    stays[removed.read()] = False
    row_of_old = np.cumsum(stays, dtype=np.int32) - np.int32(1)
    for old_rows in lookup.old_rows.read_each(chunks):
        stays[old_rows[old_rows >= 0]] = False
    row_of_old[~stays] = NOWHERE
    output.row_of_old.write(0, row_of_old)

    row_of_kept = row_of_old[store.arrays["feature_rows"].read()]
    output.row_of_kept.broadcast(row_of_kept)
    still_left_out = row_of_old[stays & (read_kept_positions(store) == NOWHERE)]
    left_out = np.sort(np.concatenate([still_left_out, *fresh_left_out.read_each(chunks)]))
    output.left_out.write(0, left_out)
    return int(np.count_nonzero(row_of_kept != NOWHERE)), len(left_out)
