"""The tasks of a comparison. None holds more than a chunk of either result.

Once the ids are joined, one shuffle brings each old row to the new chunk that has it::

    old chunks ── rows that remain ──▶ new chunks ──▶ changed and added rows
        └──▶ removed rows
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from daskssl.errors import DataError
from daskssl.io.ids import read_ids
from daskssl.kernels.jit import Array
from daskssl.labeling.selection.id_join import NO_ROW, RowMap, map_rows
from daskssl.quality.comparison.changes import Changes
from daskssl.quality.comparison.counts import Transitions, summarize
from daskssl.quality.comparison.parts import Part, RowParts
from daskssl.quality.comparison.sides import RowStates, Side, joint_classes, warn_of_sides
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset
from daskssl.runtime.shuffle import Shuffle
from daskssl.store.fs import Location

_SHOWN_IDS = 3
Bounds = tuple[int, int]


class _OldRows(NamedTuple):
    """The `RowStates` of old rows, on their way to the new rows of the same ids."""

    new_rows: Array
    label: Array
    status: Array
    confidence: Array


@dataclass(frozen=True)
class _Found:
    """What the tasks leave. Each writes one part of both."""

    differing: RowParts
    transitions: Dataset[Transitions]

    def write(self, name: str, ids: pa.Array, old: RowStates, new: RowStates) -> Part:
        """Count some rows, and keep those whose label differs."""
        self.transitions.write(name, Transitions.of(old.label, new.label))
        differs = old.label != new.label
        return self.differing.write(
            name, ids.filter(differs), old.select(differs), new.select(differs)
        )


def find_changes(run: Run, old: Side, new: Side, folder: Location) -> Changes:
    """Compare two results, and write the rows that differ into `folder`."""
    old, new = old.with_decimals_like(new), new.with_decimals_like(old)
    classes = joint_classes(old, new)
    old, new = old.numbered_by(classes), new.numbered_by(classes)
    row_map = map_rows(run, old.nodes, new.nodes)
    if not row_map.common:
        raise _no_common_id(old, new)

    scratch, chunk_rows = run.scratch("changes", 0), run.plan.rows
    found = _Found(RowParts.open(scratch, "old", "new"), Dataset(scratch, "counts", Transitions))
    old_chunks, new_chunks = old.nodes.chunk_bounds(chunk_rows), new.nodes.chunk_bounds(chunk_rows)
    shuffle = Shuffle(Dataset(scratch, "sent", _OldRows), range(len(old_chunks)), len(new_chunks))
    step = run.steps("compare", [4, 4, 1])
    removed = step(partial(_send_chunk, old, row_map, shuffle, found), enumerate(old_chunks))
    changed = step(partial(_compare_chunk, new, shuffle, found), enumerate(new_chunks))
    shuffle.drop()
    parts = [*changed, *removed]
    (report,) = step(partial(_count, found, classes), [parts])

    id_kind = "integer" if old.id_kind == new.id_kind == "integer" else "text"
    ids = found.differing.store_ids(run, parts, id_kind, folder)
    old_states = found.differing.store_states(run, parts, "old", folder)
    new_states = found.differing.store_states(run, parts, "new", folder)
    costs = run.costs()
    report["warnings"] = warn_of_sides(old, new)
    report |= {"seconds": costs["seconds"], "peak_bytes": costs["peak_bytes"]}
    return Changes(ids, old_states, new_states, report)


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
) -> Part:
    """Send the rows of an old chunk to the new chunks that have them, and keep the removed ones."""
    number, bounds = chunk
    states, new_rows = old.read(*bounds), row_map.read(*bounds)
    remaining = new_rows != NO_ROW
    sent = _OldRows(new_rows[remaining], *states.select(remaining))
    out.scatter(number, sent.new_rows // row_map.part_rows, sent)
    ids = old.nodes.read(*bounds).filter(~remaining)
    return found.write(f"old-{number}", ids, states.select(~remaining), RowStates.absent(len(ids)))


def _compare_chunk(
    new: Side, shuffle: Shuffle[_OldRows], found: _Found, chunk: tuple[int, Bounds]
) -> Part:
    """Put the old states beside those of a new chunk, and keep the changed and the added rows."""
    number, (start, stop) = chunk
    new_rows, *received = shuffle.gather_all(number)
    old_states = RowStates.absent(stop - start)
    for field, values in zip(old_states, received, strict=True):
        field[new_rows - start] = values
    ids, new_states = new.nodes.read(start, stop), new.read(start, stop)
    return found.write(f"new-{number}", ids, old_states, new_states)


def _count(found: _Found, classes: list[Any], parts: Sequence[Part]) -> dict[str, Any]:
    tables = (found.transitions.read(part.name) for part in parts)
    return summarize(Transitions.sum(tables), classes)
