"""Joins the stored rows of a graph with the rows of its new edges, a block at a time.

Both matrices are symmetric and have their rows at the same wide positions, so no task needs another
one's rows. The removed nodes are left out on the way.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.graph.assemble.row_blocks import (
    CsrRows,
    RowBlock,
    RowBlocks,
    map_hubs_alone,
    write_row_block,
)
from daskssl.graph.update.imported.positions import REMOVED
from daskssl.kernels.jit import Array
from daskssl.plan.assemble import HUB_ENTRY_BYTES
from daskssl.plan.budget import TASK_OVERHEAD, require_room
from daskssl.runtime.partition import cut_by_capacity
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.store.graph import StoredGraph

_GREATEST_WEIGHT = 1e38
"""Sums are capped here, as in an import."""


class MergeCounts(NamedTuple):
    """What the merge met. All of these count edges, and not entries."""

    added: int
    """So many new edges join nodes that had none between them."""
    repeated: int
    """So many join nodes that had one."""
    between_old_nodes: int
    """So many of either kind have no new node at an end."""
    at_old_nodes: int
    """So many have an old node at one end at least."""
    removed: int
    """So many stored edges went with their nodes."""


class _Rows(NamedTuple):
    """The wide positions ``start:stop`` that one task joins, which lie in one block of new rows."""

    block: RowBlock
    start: int
    stop: int
    entries: int
    """They have this many stored and new entries together."""


class _Joined(NamedTuple):
    """One task's share of the merge. Its counts are of entries."""

    block: RowBlock | None
    """This is None if all the rows were removed."""
    kept: int
    repeated: int
    from_old_rows: int
    between_old_nodes: int


def merge_rows(
    run: Run, graph: StoredGraph, new: RowBlocks, final_by_wide: ArrayDataset | None, repeats: str
) -> tuple[RowBlocks, MergeCounts]:
    """Return the stored graph with the `new` rows and without the removed nodes, and free both.

    An edge that is in both gets the larger weight if `repeats` is ``"max"``, and else their sum.
    """
    split = partial(_split_block, graph, new, run.plan.entries)
    splits = run.map("merge", split, new.blocks, progress_range=(0, 0))
    work = [rows for parts in splits for rows in parts]
    entries = [rows.entries for rows in work]
    _require_room_for_hub(run, new.nodes, max(entries))
    output = Dataset(new.scratch, "merged-rows", CsrRows)
    merger = _Merger(graph, new.dataset, new.nodes, final_by_wide, repeats, output)
    joined = map_hubs_alone(run, "merge", merger.join, work, entries)
    new.drop()
    if final_by_wide is not None:
        final_by_wide.drop()

    repeated = sum(part.repeated for part in joined) // 2
    between_old_nodes = sum(part.between_old_nodes for part in joined) // 2
    counts = MergeCounts(
        added=new.entries // 2 - repeated,
        repeated=repeated,
        between_old_nodes=between_old_nodes,
        at_old_nodes=sum(part.from_old_rows for part in joined) - between_old_nodes,
        removed=(graph.entries - sum(part.kept for part in joined)) // 2,
    )
    return RowBlocks(output, [part.block for part in joined if part.block]), counts


def _split_block(graph: StoredGraph, new: RowBlocks, capacity: int, block: RowBlock) -> list[_Rows]:
    """Cut a block of new rows into parts with at most `capacity` entries in all, or one row."""
    stored_indptr = _stored_indptr(graph, block.start, block.stop)
    entries_before = (stored_indptr + new.dataset.fields(block.start).indptr).item
    parts = []
    for start, stop in pairwise(cut_by_capacity(block.rows, entries_before, capacity).tolist()):
        entries = entries_before(stop) - entries_before(start)
        parts.append(_Rows(block, block.start + start, block.start + stop, entries))
    return parts


def _stored_indptr(graph: StoredGraph, start: int, stop: int) -> Array:
    """Return the store's offsets for some wide positions. New nodes have no entries there."""
    indptr = graph.indptr.read(min(start, graph.nodes), min(stop, graph.nodes) + 1)
    return np.pad(indptr, (0, stop - start + 1 - len(indptr)), "edge")


def _require_room_for_hub(run: Run, nodes: int, entries: int) -> None:
    """Refuse a row with so many `entries` that it does not fit even while no other task runs."""
    if entries > run.plan.entries:
        needed = run.plan.driver + TASK_OVERHEAD + 4 * nodes + entries * HUB_ENTRY_BYTES
        purpose = f"update a node that has {entries:,} edges"
        require_room(run.plan.budget, needed, purpose, "import the edges again without that hub")


@dataclass(frozen=True)
class _Merger:
    """The task of this stage, with what it reads and where it writes."""

    graph: StoredGraph
    new: Dataset[CsrRows]
    wide_nodes: int
    final_by_wide: ArrayDataset | None
    repeats: str
    output: Dataset[CsrRows]

    def join(self, rows: _Rows) -> _Joined:
        """Join some stored rows with the new ones, and write them at their final positions."""
        stored = self._read_stored(rows)
        new = self._read_new(rows)
        old_rows = min(max(self.graph.nodes, rows.start), rows.stop) - rows.start
        from_old_rows = int(new.indptr[old_rows])
        between_old_nodes = int(np.count_nonzero(new.indices[:from_old_rows] < self.graph.nodes))

        start = rows.start
        if self.final_by_wide is not None:
            final = self.final_by_wide.read()
            own_final = final[rows.start : rows.stop]
            stays = own_final != REMOVED
            if not stays.any():
                return _Joined(None, 0, 0, 0, 0)
            start = int(own_final[stays.argmax()])
            stored = _close_gaps(stored, stays, final)
            new = _close_gaps(new, stays, final)

        merged = stored
        if new.nnz:
            merged = stored.maximum(new) if self.repeats == "max" else stored + new
            np.minimum(merged.data, _GREATEST_WEIGHT, out=merged.data)
        kept = stored.nnz
        repeated = kept + new.nnz - merged.nnz
        del stored, new
        block = write_row_block(self.output, start, merged)
        return _Joined(block, kept, repeated, from_old_rows, between_old_nodes)

    def _read_stored(self, rows: _Rows) -> scipy.sparse.csr_array:
        indptr = _stored_indptr(self.graph, rows.start, rows.stop)
        first, end = indptr[0], indptr[-1]
        columns = self.graph.indices.read(first, end)
        return self._as_matrix(indptr, columns, self.graph.weights.read(first, end))

    def _read_new(self, rows: _Rows) -> scipy.sparse.csr_array:
        indptr, columns, weights = self.new.read(rows.block.start)
        indptr = indptr[rows.start - rows.block.start : rows.stop - rows.block.start + 1]
        own = slice(indptr[0], indptr[-1])
        return self._as_matrix(indptr, columns[own].copy(), weights[own].copy())

    def _as_matrix(self, indptr: Array, columns: Array, weights: Array) -> scipy.sparse.csr_array:
        """Wrap some rows. With offsets in int64, SciPy would widen the columns to match."""
        offsets = (indptr - indptr[0]).astype(np.int32)
        shape = (len(indptr) - 1, self.wide_nodes)
        return scipy.sparse.csr_array((weights, columns, offsets), shape)


def _close_gaps(rows: scipy.sparse.csr_array, stays: Array, final: Array) -> scipy.sparse.csr_array:
    """Return the rows that stay, with `final` positions as columns. This changes the given rows."""
    rows.indices = final[rows.indices]
    rows.data[rows.indices == REMOVED] = 0
    rows.eliminate_zeros()
    return rows[stays]
