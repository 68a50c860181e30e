"""Seeds from what is in memory: mappings, lists of pairs, arrays, and DataFrames."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskssl.errors import DataError
from daskssl.exports import imported
from daskssl.io.features.arrays import require_array_like
from daskssl.io.ids import ID_NAMES
from daskssl.io.seeds import reviews
from daskssl.io.seeds.columns import choose_by_name, refuse_indicators, role_names
from daskssl.io.seeds.content import Content
from daskssl.io.seeds.files import from_tables
from daskssl.io.seeds.table import SeedTable, explain_weight, is_bad_weight
from daskssl.io.source import Source
from daskssl.io.tables.frames import index_counts_rows, is_frame
from daskssl.io.tables.table import plain_name
from daskssl.io.tables.values import is_blank, plain, to_numbers

_CHUNK_ENTRIES = 2**22
_HEAD_ROWS = 200


def from_memory(given: Any, name: str, content: Content) -> SeedTable:
    """Convert seeds in any form but a path."""
    pandas, noun = imported("pandas"), content.noun
    if isinstance(given, Mapping):
        return _from_rows(name, _pairs_of(given), noun)
    if pandas and isinstance(given, pandas.DataFrame):
        return _from_pandas(name, given, noun)
    if pandas and isinstance(given, pandas.Series):
        table = _from_columns(name, [given.index, given], noun)
        return replace(table, index_counts_rows=index_counts_rows(given))
    if is_frame(given):
        return from_tables(Source(given), name, sys.maxsize, content, ids_are_numbers=False)
    if isinstance(given, list | tuple) and all(isinstance(row, list | tuple) for row in given):
        return _from_rows(name, given, noun)
    given = as_numpy(given)
    if not hasattr(given, "dtype"):
        require_array_like(given, name)
        # NumPy would spell a NaN or a -1 among words as a word.
        has_words = isinstance(given, list | tuple) and any(isinstance(v, str) for v in given)
        given = np.asarray(given, object if has_words else None)
    return from_array(name, given, content)


def as_numpy(given: Any) -> Any:
    """Return a column without an index, as Arrow and Polars have them, as a NumPy array.

    Anything else comes back as it is.
    """
    pandas = imported("pandas")
    if pandas and isinstance(given, pandas.Series):
        return given
    if pandas and isinstance(given, pandas.Index | pandas.api.extensions.ExtensionArray):
        column = plain(pa.array(given, from_pandas=True))
    elif isinstance(given, pa.Array):
        column = plain(given)
    elif hasattr(type(given), "__arrow_c_stream__") and not is_frame(given):
        column = plain(pa.chunked_array(given))
    else:
        return given
    if pa.types.is_integer(column.type):
        return np.ma.array(column.fill_null(0).to_numpy(), mask=is_blank(column))
    return column.to_numpy(zero_copy_only=False)


def _pairs_of(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Return a pair for each id and each of its labels, which are one value or a collection."""
    pairs = []
    for node, value in mapping.items():
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)  # Which of them is the last must not vary by run.
        labels = value if isinstance(value, list | tuple) else [value]
        pairs += [(node, label) for label in labels]
    return pairs


def _from_rows(name: str, rows: Sequence[Sequence[Any]], noun: str) -> SeedTable:
    """Convert rows that are all (id, label) or all (id, label, weight)."""
    if not rows:
        return _from_columns(name, [[], []], noun)
    if {len(row) for row in rows} not in ({2}, {3}):
        raise DataError(
            f"{name} has uneven rows. Make all (id, {noun}) or all (id, {noun}, weight)."
        )
    return _from_columns(name, [list(column) for column in zip(*rows, strict=True)], noun)


def _from_pandas(name: str, frame: Any, noun: str) -> SeedTable:
    """Convert a DataFrame. Without a column named id, the index may hold the ids."""
    head = frame.iloc[:_HEAD_ROWS].astype(str)
    refuse_indicators(name, list(frame.columns), [pa.array(cells) for _, cells in head.items()])
    names = [plain_name(column) for column in frame.columns]
    if not set(names) & set(ID_NAMES):
        if len(names) == 1 or frame.index.name is not None:
            frame = frame.rename_axis("id").reset_index()
        elif noun in names and not index_counts_rows(frame):
            raise DataError(
                f"{name} has no column named id, and it is not clear whether its index or a column "
                "holds the ids. Name that column id, or call rename_axis('id')."
            )
    columns = choose_by_name(name, list(frame.columns), noun)
    table = _from_columns(name, [frame.iloc[:, column] for column in columns], noun)
    return _with_marks(table, frame, columns) if name == "seeds" else table


def _with_marks(table: SeedTable, frame: Any, columns: list[int]) -> SeedTable:
    """Add what a DataFrame says of its seeds as a review. `table` has the `columns` of it."""
    names = [plain_name(column) for column in frame.columns]
    is_own_list = reviews.is_own_list(names)
    column = reviews.find_ticks(names, columns)
    ticks = None
    if column is not None:
        labeled = ~is_blank(_to_arrow(table.name, "label", frame.iloc[:, columns[1]]))
        cells = frame.iloc[labeled, column].astype("string")  # People mix True, 1 and "x".
        ticks = plain(pa.array(cells, pa.string(), from_pandas=True))
    marks, warnings = reviews.mark_rows(
        table.name, len(table.ids), ticks, is_review=is_own_list, weighted=len(columns) == 3
    )
    warnings += reviews.warn_of_guess(table.name, names[columns[1]])
    if is_own_list and not len(table.ids):
        warnings.append(reviews.warn_of_blank_list("A DataFrame among the seeds"))
    return replace(table, marks=marks, is_own_list=is_own_list, warnings=tuple(warnings))


def from_array(name: str, array: Any, content: Content) -> SeedTable:
    """Convert an array with a place for each node. A mask also means that a node has no entry.

    The array is sliced a chunk at a time, so it may also be one that is read on demand.
    """
    content.check_array(name, array)
    (length,) = array.shape
    rows = []
    labels = []
    for start in range(0, max(1, length), _CHUNK_ENTRIES):  # An empty array has one empty chunk.
        values = array[start : start + _CHUNK_ENTRIES]
        chunk = np.ma.asarray(values.astype(object) if values.dtype.kind in "UST" else values)
        labeled = np.flatnonzero(content.is_filled(chunk))
        rows.append(start + labeled)
        labels.append(chunk.data[labeled].astype(chunk.dtype.newbyteorder("=")))
    table = _from_columns(name, [np.concatenate(rows), np.concatenate(labels)], content.noun)
    return replace(table, given_rows=length, by_row_number=True)


def _from_columns(name: str, columns: Sequence[Any], noun: str) -> SeedTable:
    """Convert sequences of ids, labels and perhaps weights, and drop the rows without a label."""
    ids, labels, *given_weights = (
        _to_arrow(name, role, column)
        for role, column in zip(role_names(noun), columns, strict=False)
    )
    weights = to_numbers(given_weights[0]) if given_weights else np.ones(len(ids))
    labeled = ~is_blank(labels)
    bad = is_bad_weight(weights) & labeled
    if bad.any():
        row = int(bad.argmax())
        raise DataError(f"{name}, entry {row}: {explain_weight(given_weights[0], row)}.")
    return SeedTable(name, ids.filter(labeled), labels.filter(labeled), weights[labeled], len(ids))


def _to_arrow(name: str, role: str, column: Any) -> pa.Array:
    """Convert one sequence, in which NaN and None are missing values."""
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"{name} has {role}s of mixed or unusable types ({error}). Make them all text, or "
            "all numbers."
        ) from error
    return plain(array)
