"""Makes a side of a comparison from a table of predictions, which the driver reads in chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError
from daskssl.io.ids import as_text, kind_of_ids
from daskssl.io.predictions import STATUSES
from daskssl.io.source import Source
from daskssl.io.tables.frames import is_frame, open_frame
from daskssl.io.tables.reader import find_files, open_table
from daskssl.io.tables.rejects import Rejects
from daskssl.io.tables.table import Table
from daskssl.io.tables.values import is_blank, plain
from daskssl.kernels.jit import Array
from daskssl.labeling.selection.id_join import NodeList, find_repeated_id, plan_row_map
from daskssl.plan.budget import Resources
from daskssl.quality.comparison.parts import Part, RowParts
from daskssl.quality.comparison.sides import RowStates, Side
from daskssl.runtime.run import Run
from daskssl.store.fs import Location
from daskssl.store.result import NO_LABEL

_COLUMNS = ("id", "label", "status", "confidence")
"""The first two are required, and the others are used if they are there."""


def read_side(run: Run, resources: Resources, source: Source, role: str, folder: Location) -> Side:
    """Copy the table that was given as `role` into arrays in `folder`. Its ids must be distinct."""
    written = RowParts.open(run.scratch(role, 0), role)
    parts: list[Part] = []
    class_numbers: dict[Any, int] = {}
    id_kinds = set()
    for table in _open_tables(source, role):
        for columns in _read_chunks(table):
            id_kinds.add(kind_of_ids(columns["id"], table.name))
            states = _read_states(table, columns, class_numbers)
            parts.append(written.write(str(len(parts)), as_text(columns["id"]), states))
    if not parts:
        raise DataError(f"{table.name} has no rows. Give a table of predictions.")

    id_kind = "integer" if id_kinds == {"integer"} else "text"
    ids = written.store_ids(run, parts, id_kind, folder)
    nodes = NodeList(ids, ids.count)
    stored = written.store_states(run, parts, role, folder)
    run.start_part(plan_row_map(resources, nodes, NodeList(None, 0)))
    repeated = find_repeated_id(run, nodes)
    if repeated is not None:
        raise DataError(
            f"The {role} predictions have several rows for the id {repeated!r:.100}. Give one row "
            "for each, as `label` writes them without --per-label."
        )
    return Side(nodes, stored, list(class_numbers), from_text=table.is_text)


def _open_tables(source: Source, role: str) -> Iterator[Table]:
    """Open a DataFrame, or each file. Every table that daskssl writes has a header."""
    if is_frame(source.path):
        yield open_frame(source.path, f"The table of {role} predictions")
    else:
        for path in find_files(source.path, role):
            yield open_table(path, source, lambda _: True)


def _read_chunks(table: Table) -> Iterator[dict[str, pa.Array]]:
    """Yield those of the `_COLUMNS` that a table has, by name, for each chunk that has rows."""
    names = table.plain_names
    if "id" not in names or "label" not in names:
        raise DataError(
            f"{table.describe_columns()}, and only labels can be compared. Give a saved result, "
            "or predictions with columns named id and label."
        )
    present = [name for name in _COLUMNS if name in names]
    for rows in table.read([names.index(name) for name in present], Rejects()):
        rows = rows._replace(columns=[plain(column) for column in rows.columns])
        table.reject_blank_ids(rows, 0, Rejects())
        if rows.size:
            yield dict(zip(present, rows.columns, strict=True))


def _read_states(
    table: Table, columns: dict[str, pa.Array], class_numbers: dict[Any, int]
) -> RowStates:
    """Return the states of a chunk's rows, and give any new classes the next `class_numbers`."""
    states = RowStates.absent(len(columns["id"]))
    states.label[:] = _number_labels(table, columns["label"], class_numbers)
    if "status" in columns:
        known = pc.index_in(columns["status"].cast(pa.string()), pa.array(STATUSES))
        states.status[:] = known.fill_null(-1).to_numpy()
    if "confidence" in columns:
        states.confidence[:] = table.numbers(columns["confidence"])
    return states


def _number_labels(table: Table, labels: pa.Array, class_numbers: dict[Any, int]) -> Array:
    """Return the class number of each label, and `NO_LABEL` for a blank one."""
    if pa.types.is_nested(labels.type):
        raise DataError(f"{table.name} has labels of type {labels.type}. Give text or integers.")
    numbers = np.full(len(labels), NO_LABEL)
    labeled = ~is_blank(labels)
    if labeled.any():
        encoded = labels.filter(labeled).dictionary_encode()
        own_numbers = [
            class_numbers.setdefault(_as_class(label), len(class_numbers))
            for label in encoded.dictionary.to_pylist()
        ]
        numbers[labeled] = np.take(own_numbers, encoded.indices.to_numpy())
    return numbers


def _as_class(label: object) -> object:
    """Return a label that is fit for JSON. pandas makes floats of integers beside missing ones."""
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, int | float | str) else str(label)
