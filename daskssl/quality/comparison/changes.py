"""The rows that differ between two results: as stored arrays, and as the table that users get."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.io.chunked_table import ChunkedTable
from daskssl.io.ids import read_ids
from daskssl.io.predictions import STATUSES, dictionary_column
from daskssl.io.source import Source
from daskssl.io.tables.reader import open_table
from daskssl.io.tables.values import decode_dictionaries, plain
from daskssl.labeling.selection.node_types import has_type
from daskssl.quality.comparison.sides import ABSENT, RowStates, Side, StoredStates
from daskssl.store.arrays import StoredArray, group_metadata
from daskssl.store.fs import Location, write_bytes
from daskssl.store.graph import StoredIds
from daskssl.store.manifest import Manifest, describe_arrays, open_arrays
from daskssl.store.result import ResultStore

KINDS = ("changed", "added", "removed")
COLUMNS = (
    "id",
    "change",
    *(f"{side}_{name}" for name in RowStates._fields for side in ("old", "new")),
)
_CHUNK_ROWS = 2**17
_SUREST_FIRST = [("new_confidence", "descending")]
_SUBGROUP = "changes"


@dataclass(frozen=True)
class Changes:
    """The changed and the added rows in the new result's order, and then the removed ones."""

    ids: StoredIds
    old: StoredStates
    new: StoredStates
    report: dict[str, Any]

    @property
    def arrays(self) -> list[StoredArray]:
        return [self.ids.offsets, self.ids.data, *self.old, *self.new]

    def tables(self, only: str | None = None) -> ChunkedTable:
        """Return the table, with the rows of `only` one type of node if that is given."""
        classes = [entry["label"] for entry in self.report["classes"] if entry["label"] is not None]
        read = partial(_read_changes, self.ids, self.old, self.new, classes, only)
        return _chunked(read, self.ids.count, self.ids.offsets.path)

    def most_confident(self, count: int, only: str | None = None) -> pa.Table:
        """Return the `count` rows that changed label with the highest new confidence."""
        best: list[pa.Table] = []
        for table in self.tables(only):
            changed = table.filter(pc.equal(plain(table["change"]), "changed"))
            best = [pa.concat_tables([*best, changed]).sort_by(_SUREST_FIRST)[:count]]
        return decode_dictionaries(best[0])

    def describe(self) -> Manifest:
        """Return the manifest's entry for a copy that `copy_into` makes."""
        states = {array.path.name: array for array in (*self.old, *self.new)}
        sizes = {"rows": self.ids.count, **self.ids.describe(), **describe_arrays(states)}
        return sizes | {"report": self.report}

    def copy_into(self, generation: Location) -> None:
        """Copy the arrays into a subgroup of a result's generation that is being written."""
        subgroup = generation / _SUBGROUP
        subgroup.mkdir(exist_ok=True)
        write_bytes(subgroup / "zarr.json", group_metadata({}))
        for array in self.arrays:
            array.copied_into(subgroup)

    @classmethod
    def open(cls, store: Location, manifest: Manifest) -> Self | None:
        """Open the changes that a job has kept in a result's store, if it has."""
        about = manifest.get("changes")
        if about is None:
            return None
        as_store = about | {"kind": "changes", "data": _SUBGROUP, "nodes": about["rows"]}
        arrays = open_arrays(store / manifest["data"], as_store)
        ids = StoredIds.from_arrays(arrays, about)
        assert ids is not None
        old, new = (
            StoredStates._make(arrays[f"{side}_{name}"] for name in StoredStates._fields)
            for side in ("old", "new")
        )
        return cls(ids, old, new, about["report"])


def all_as_added(result: ResultStore, only: str | None = None) -> ChunkedTable:
    """Return the table of the changes from no result at all to this one."""
    side = Side.of(result)
    read = partial(_read_as_added, side, only)
    return _chunked(read, side.nodes.rows, side.states.label.path)


def is_table_of_changes(path: Location) -> bool:
    """Whether a file has the columns of an export of changes."""
    header = open_table(path, Source(path), lambda _: True).header or []
    return tuple(header) == COLUMNS


def _chunked(read: partial[pa.Table], rows: int, source: Location) -> ChunkedTable:
    """Return a table whose ranges of rows `read` gives. Without rows it has one empty chunk."""
    chunks = max(1, len(range(0, rows, _CHUNK_ROWS)))
    read_chunk = partial(_read_chunk, read, rows)
    return ChunkedTable(read_chunk, chunks, _CHUNK_ROWS, len(COLUMNS), sources=[source])


def _read_chunk(read: partial[pa.Table], rows: int, chunk: int) -> pa.Table:
    return read(chunk * _CHUNK_ROWS, min(rows, (chunk + 1) * _CHUNK_ROWS))


def _read_changes(
    ids: StoredIds,
    old: StoredStates,
    new: StoredStates,
    classes: list[Any],
    only: str | None,
    start: int,
    stop: int,
) -> pa.Table:
    states = old.read(start, stop), new.read(start, stop)
    return _as_table(read_ids(ids, start, stop), *states, classes, only)


def _read_as_added(side: Side, only: str | None, start: int, stop: int) -> pa.Table:
    ids = read_ids(side.nodes.ids, start, stop)
    states = RowStates.absent(stop - start), side.read(start, stop)
    return _as_table(ids, *states, side.classes, only)


def _as_table(
    ids: pa.Array, old: RowStates, new: RowStates, classes: list[Any], only: str | None
) -> pa.Table:
    """Return the `COLUMNS` of some rows, or of those among them that have the type `only`."""
    kinds = np.full(len(ids), KINDS.index("changed"))
    kinds[old.label == ABSENT] = KINDS.index("added")
    kinds[new.label == ABSENT] = KINDS.index("removed")
    columns = [
        ids,
        dictionary_column(kinds, pa.array(KINDS)),
        *(dictionary_column(side.label, pa.array(classes)) for side in (old, new)),
        *(dictionary_column(side.status, pa.array(STATUSES)) for side in (old, new)),
        *(pa.array(side.confidence, from_pandas=True) for side in (old, new)),
    ]
    table = pa.table(columns, names=list(COLUMNS))
    return table.filter(has_type(ids, [only])) if only else table
