"""The tasks of a comparison. None holds more than a chunk of either result.

Once the ids are joined, one shuffle brings each old row to the new chunk that has it::

    old chunks ── rows that remain ──▶ new chunks ──▶ changed and added rows
        └──▶ removed rows
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from daskssl.errors import DataError
from daskssl.graph.assemble.segments import Segment, write_arrays
from daskssl.io.ids import read_ids, to_names
from daskssl.kernels.ingest.names import Names
from daskssl.kernels.jit import Array
from daskssl.labeling.selection.id_join import NO_ROW, RowMap, map_rows
from daskssl.quality.comparison.changes import Changes
from daskssl.quality.comparison.counts import Transitions, summarize
from daskssl.quality.comparison.sides import RowStates, Side
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.scratch.space import Scratch
from daskssl.runtime.shuffle import Shuffle
from daskssl.store.arrays import StoredArray
from daskssl.store.fs import Location
from daskssl.store.graph import StoredIds

_SHOWN_IDS = 3
Bounds = tuple[int, int]


class _OldRows(NamedTuple):
    """The `RowStates` of old rows, on their way to the new rows of the same ids."""

    new_rows: Array
    label: Array
    status: Array
    confidence: Array


class _Part(NamedTuple):
    """What the driver knows of the differing rows that one task has found."""

    name: str
    rows: int
    id_bytes: int


@dataclass(frozen=True)
class _Found:
    """What the tasks leave. Each writes one part of every dataset."""

    ids: Dataset[Names]
    old: Dataset[RowStates]
    new: Dataset[RowStates]
    transitions: Dataset[Transitions]

    @classmethod
    def open(cls, scratch: Scratch) -> "_Found":
        return cls(
            Dataset(scratch, "ids", Names),
            Dataset(scratch, "old", RowStates),
            Dataset(scratch, "new", RowStates),
            Dataset(scratch, "transitions", Transitions),
        )

    def write(
        self, name: str, side: Side, bounds: Bounds, rows: Array, old: RowStates, new: RowStates
    ) -> _Part:
        """Count some `rows` of a chunk of one side, and keep those whose label differs."""
        self.transitions.write(name, Transitions.of(old.label, new.label))
        differing = old.label != new.label
        offsets, data = to_names(side.nodes.read(*bounds).take(rows[differing]))
        self.ids.write(name, Names(offsets.astype(np.int64), data))
        self.old.write(name, old.select(differing))
        self.new.write(name, new.select(differing))
        return _Part(name, len(offsets) - 1, len(data))


def find_changes(run: Run, old: Side, new: Side, classes: list[Any], folder: Location) -> Changes:
    """Compare two results, and write the rows that differ into `folder`.

    The report of the changes has only their counts.
    """
    row_map = map_rows(run, old.nodes, new.nodes)
    if not row_map.common:
        raise _no_common_id(old, new)

    scratch, chunk_rows = run.scratch("changes", 0), run.plan.rows
    found = _Found.open(scratch)
    old_chunks, new_chunks = old.nodes.chunk_bounds(chunk_rows), new.nodes.chunk_bounds(chunk_rows)
    shuffle = Shuffle(Dataset(scratch, "sent", _OldRows), range(len(old_chunks)), len(new_chunks))
    step = run.steps("compare", [4, 4, 1])
    removed = step(partial(_send_chunk, old, row_map, shuffle, found), enumerate(old_chunks))
    changed = step(partial(_compare_chunk, new, shuffle, found), enumerate(new_chunks))
    shuffle.drop()
    parts = [*changed, *removed]
    (report,) = step(partial(_count, found, classes), [parts])

    id_kind = "integer" if old.id_kind == new.id_kind == "integer" else "text"
    ids, states = _store(run, found, parts, id_kind, folder)
    return Changes(ids, states, report)


def _no_common_id(old: Side, new: Side) -> DataError:
    old_ids, new_ids = (
        read_ids(side.nodes.ids, 0, min(_SHOWN_IDS, side.nodes.rows)).to_pylist()
        for side in (old, new)
    )
    return DataError(
        f"The two results have no id in common: the old one begins with {old_ids!r:.200}, and the "
        f"new one with {new_ids!r:.200}. Give results on the same rows, and build both graphs with "
        "the same column of ids (--id-column) and the same types."
    )


def _send_chunk(
    old: Side, row_map: RowMap, out: Shuffle[_OldRows], found: _Found, chunk: tuple[int, Bounds]
) -> _Part:
    """Send the rows of an old chunk to the new chunks that have them, and keep the removed ones."""
    number, bounds = chunk
    states, new_rows = old.read(*bounds), row_map.read(*bounds)
    remaining = new_rows != NO_ROW
    sent = _OldRows(new_rows[remaining], *states.select(remaining))
    out.scatter(number, sent.new_rows // row_map.part_rows, sent)
    removed = np.flatnonzero(~remaining)
    absent = RowStates.absent(len(removed))
    return found.write(f"old-{number}", old, bounds, removed, states.select(removed), absent)


def _compare_chunk(
    new: Side, shuffle: Shuffle[_OldRows], found: _Found, chunk: tuple[int, Bounds]
) -> _Part:
    """Put the old states beside those of a new chunk, and keep the changed and the added rows."""
    number, (start, stop) = chunk
    new_rows, *received = shuffle.gather_all(number)
    old_states = RowStates.absent(stop - start)
    for field, values in zip(old_states, received, strict=True):
        field[new_rows - start] = values
    rows = np.arange(stop - start)
    return found.write(f"new-{number}", new, (start, stop), rows, old_states, new.read(start, stop))


def _count(found: _Found, classes: list[Any], parts: Sequence[_Part]) -> dict[str, Any]:
    tables = (found.transitions.read(part.name) for part in parts)
    return summarize(Transitions.sum(tables), classes)


def _store(
    run: Run, found: _Found, parts: Sequence[_Part], id_kind: str, folder: Location
) -> tuple[StoredIds, dict[str, StoredArray]]:
    """Join the parts into the arrays of `Changes`."""
    scratch = found.ids.scratch
    zero = ArrayDataset(scratch, "zero")
    zero.write(0, np.zeros(1, np.int64))
    offsets, data = [Segment(zero.ref(), 1)], []
    id_bytes = 0
    for part in parts:
        own_offsets = found.ids.ref(part.name, lambda names: names.offsets)
        offsets.append(Segment(own_offsets, part.rows, shift=id_bytes, skip=1))
        data.append(Segment(found.ids.ref(part.name, lambda names: names.data), part.id_bytes))
        id_bytes += part.id_bytes

    rows = sum(part.rows for part in parts)
    ids = StoredIds(
        StoredArray.create(folder / "id_offsets", (rows + 1,), np.int64),
        StoredArray.create(folder / "id_bytes", (id_bytes,), np.uint8),
        id_kind,
    )
    contents = [(ids.offsets, offsets), (ids.data, data)]
    states = {}
    for side, dataset in (("old", found.old), ("new", found.new)):
        for field, example in RowStates.absent(0)._asdict().items():
            name = f"{side}_{field}"
            states[name] = StoredArray.create(folder / name, (rows,), example.dtype)
            refs = (dataset.ref(part.name, attrgetter(field)) for part in parts)
            segments = [Segment(ref, part.rows) for ref, part in zip(refs, parts, strict=True)]
            contents.append((states[name], segments))
    write_arrays(run, scratch, contents, "write")
    return ids, states
