"""Features from tables: Parquet, CSV and TSV files, and pandas, Arrow and Dask tables.

The values are one column of lists, or else all the columns of numbers. One task reads them in
order. Text is read twice, since its rows must be counted before the work can be planned.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError, UsageError
from daskssl.formats.cells import is_number, is_text, matches, plain, to_numbers
from daskssl.formats.frames import open_frame
from daskssl.formats.ids import ID_NAMES, as_text, is_blank, kind_of_ids
from daskssl.formats.rejects import start_rejects
from daskssl.formats.slabs import Features, Slab
from daskssl.formats.source import Source
from daskssl.formats.tables import Rejects, Table, find_files, open_table, plain_name
from daskssl.formats.text import Rows
from daskssl.kernels.jit import Array

MOST_FEATURES = 100_000
_READING = 60 * 10**6
_TARGETS = ("label", "labels", "class", "target", "cluster")


@dataclass(frozen=True)
class _Columns:
    id: int | None
    values: list[int]
    listed: bool
    left_out: list[str]


def from_tables(source: Source, *, overwrite: bool = False) -> Features:
    source.refuse(["unlabeled"], "features")
    if frame := open_frame(source.path, "The table of features"):
        tables: Callable[[], Iterable[Table]] = partial(list, [frame])
    else:
        paths = find_files(source.path, "features")
        tables = partial(map, partial(open_table, source=source, is_header=_is_header), paths)
    first, rejects = next(iter(tables())), start_rejects(source, overwrite=overwrite)
    name = str(first.path if frame or len(paths) == 1 else source.path)
    columns = _choose_columns(first, source)
    width = _find_width(tables, columns, name)
    kinds = [_value_type(first.head.columns[i].type) for i in columns.values]
    dtype = np.result_type(np.float32, *kinds)
    batches = partial(_batches, tables, first.names, columns, width, dtype)
    if first.text or source.max_bad_rows:
        rows = sum(len(x) for _, x in batches(rejects))
    else:
        rows = sum(table.count for table in tables())
    warning = (
        f"{name} has columns that are not numbers, which were left out: {columns.left_out!r:.200}."
    )
    return Features(
        name,
        (rows, width),
        dtype,
        lambda size: _slabs(name, batches(Rejects(source.max_bad_rows)), rows, size),
        reading=_READING + first.reading,
        in_driver=frame is not None,
        in_order=True,
        ids=None if columns.id is None else kind_of_ids(first.head.columns[columns.id], name),
        rejects=(source, rejects),
        warnings=(*first.warnings, *[warning] * bool(columns.left_out)),
    )


def _is_list(kind: Any) -> bool:
    kinds = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(is_kind(kind) for is_kind in kinds)


def _value_type(kind: Any) -> Any:
    kind = kind.value_type if _is_list(kind) else kind
    return kind.to_pandas_dtype() if pa.types.is_primitive(kind) else np.float64


def _numeric(texts: Any) -> Array:
    """By value, whether it looks like a number, with either decimal sign."""
    return matches(texts, r"^[+-]?([\d.,]*\d[\d.,]*([eE][+-]?\d+)?|(?i)nan|inf|infinity)$")


def _is_header(head: Rows) -> bool:
    """A word above a column of numbers, or the 0, 1, 2 that pandas writes for unnamed columns."""
    top = [column[0].as_py() for column in head.columns]
    if (
        top[-(len(top) - 1) :] in ([*map(str, range(s, s + len(top) - 1))] for s in (0, 1))
        and len(top) > 2
    ):
        return True
    words = (
        ~_numeric(pa.array(top)) & (np.array(top) != "") & ~matches(pa.array(top), r"^\[|^N/?A$")
    )
    below = [_numeric(c[1:20]).all() or matches(c[1:20], r"^\[").all() for c in head.columns]
    return bool((words & below)[1:].any() or (words.all() and len(head.lines) == 1))


def _choose_columns(table: Table, source: Source) -> _Columns:
    head, names = table.head.columns, table.names or [""] * table.width
    in_text = [table.text is not None and len(c) > 0 for c in head]
    lists = [
        i
        for i, c in enumerate(head)
        if _is_list(c.type) or (in_text[i] and matches(c[:20], r"^\[").mean() > 0.5)
    ]
    numbers = [
        i
        for i, c in enumerate(head)
        if (_numeric(c[:50]).mean() >= 0.5 if in_text[i] else is_number(c) or c.type == pa.bool_())
    ]
    empty = [i for i, c in enumerate(head) if in_text[i] and not names[i] and is_blank(c).all()]
    chosen = [table.find(column) for column in source.select] if source.select else None
    words = [i for i in range(table.width) if i not in {*lists, *numbers, *empty}]
    if source.id is None:
        id_ = _guess_id(
            table,
            [i for i in range(table.width) if i not in {*lists, *empty, *(chosen or ())}],
            words,
        )
    else:
        id_ = None if source.id is False else table.find(source.id)
    values = chosen or lists or [i for i in numbers if i != id_]
    if not values or (len(values) > 1 and set(values) & set(lists)) or set(values) & set(words):
        raise DataError(
            f"{table.path} has the columns {table.names or table.width!r:.200}, and it is not "
            "clear which hold the features. Name one column of lists, or columns of numbers, with "
            "select (--select)."
        )
    for i in values if not chosen else ():
        if plain_name(names[i]) in _TARGETS:
            raise UsageError(
                f"{table.path} has a column {names[i]!r} among its numbers. If it holds labels, it "
                "must not be a feature: name the features with select (--select)."
            )
    left_out = [] if chosen or lists else [names[i] or str(i) for i in words if i != id_]
    return _Columns(id_, values, values[0] in lists, left_out)


def _guess_id(table: Table, others: list[int], words: list[int]) -> int | None:
    """By its name, or as the only text. A first column that may or may not be one is an error."""
    names, head = [plain_name(name) for name in table.names or ()], table.head.columns
    unnamed = "|^$" * (table.text is not None)
    for pattern in (
        "^(" + "|".join(ID_NAMES) + ")$",
        "_id$|^(key|name|uid|uuid)$",
        f"^(__index_level_0__|index|unnamed:_0)${unnamed}",
    ):
        if len(found := [i for i in others if names and re.search(pattern, names[i])]) == 1:
            return found[0]
        if found:
            break
    texts = [i for i in others if i in words and not (names and names[i] in _TARGETS)]
    if len(texts) == 1 and not found:
        return texts[0]
    first = head[0] if 0 in others and not texts else pa.array([], pa.int8())
    counts = (
        len(first) > 2
        and len(pc.unique(first)) == len(first)
        and matches(first.cast(pa.string()), r"^\d+$").all()
    )
    whole = (
        counts
        and len(first) < 20
        and all(
            matches(c.cast(pa.string()), r"^-?\d+$").all()
            for c in head[:20]
            if not _is_list(c.type)
        )
    )
    if found or texts or (counts and not whole):
        choices = [table.names[i] if table.names else i for i in found or texts or [0]]
        raise UsageError(
            f"It is not clear which column of {table.path} holds the ids, if any: "
            f"{choices!r:.200}. Name it with id (--id-column), or pass id=False (--id-column none) "
            "to number the rows."
        )
    return None


def _as_lists(column: Any) -> Any:
    if not is_text(column):
        return column
    return pc.split_pattern_regex(pc.ascii_trim(column, "[] "), r"\s*,\s*|\s+")


def _find_width(tables: Callable[[], Iterable[Table]], columns: _Columns, name: str) -> int:
    """Of lists, the commonest length among the first rows."""
    width = len(columns.values)
    if columns.listed:
        parts = (
            rows.columns[0] for t in tables() for rows in t.read(columns.values, Rejects(2**20))
        )
        lengths = next(
            (pc.list_value_length(_as_lists(p)) for p in parts if p.null_count < len(p)), None
        )
        if lengths is None:
            raise DataError(f"{name} has no row with features. Check that it was written whole.")
        width = pc.mode(lengths)[0]["mode"].as_py()
    if width > MOST_FEATURES:
        raise DataError(
            f"{name} has {width:,} features a row, and a table may have {MOST_FEATURES:,}. Give so "
            "wide a matrix as a .npy, Zarr or sparse .npz file."
        )
    return width


def _batches(
    tables: Callable[[], Iterable[Table]],
    names: list[str] | None,
    columns: _Columns,
    width: int,
    dtype: Any,
    rejects: Rejects,
) -> Iterator[tuple[Any, Array]]:
    for table in tables():
        picks = columns.values + ([] if columns.id is None else [columns.id])
        if names and table.names:
            if missing := [names[i] for i in picks if names[i] not in table.names]:
                raise DataError(f"{table.path} lacks the column {missing[0]!r} of the other files.")
            picks = picks if names == table.names else [table.names.index(names[i]) for i in picks]
        for rows in table.read(picks, rejects):
            yield _convert(table, rows, columns, width, dtype, rejects)


def _convert(
    table: Table, rows: Rows, columns: _Columns, width: int, dtype: Any, rejects: Rejects
) -> tuple[Any, Array]:
    def row_with_id(row: int) -> str:
        return (
            "the row"
            if columns.id is None
            else f"the row with id {rows.columns[-1][row].as_py()!r}"
        )

    if columns.id is not None:
        rows = table.sift(
            rows, is_blank(rows.columns[-1]), lambda _: "the row has no id. Give it one", rejects
        )
    if columns.listed:
        lengths = pc.list_value_length(_as_lists(rows.columns[0])).fill_null(0).to_numpy()
        cause = "{} has {} features where the others have {}. Mend or remove it".format
        rows = table.sift(
            rows, lengths != width, lambda i: cause(row_with_id(i), lengths[i], width), rejects
        )
        values = plain(_as_lists(rows.columns[0]).flatten())
        exact = pa.types.is_floating(values.type)
        x = (values.to_numpy(zero_copy_only=False) if exact else to_numbers(values)).reshape(
            -1, width
        )
    else:
        x = np.empty((len(rows.lines), width), dtype, order="F")
        for i, column in enumerate(rows.columns[:width]):
            x[:, i] = table.numbers(column)
    if not np.can_cast(x.dtype, dtype) and columns.listed and exact:
        raise DataError(
            f"{table.path} has {x.dtype} features, and the first file {dtype}. Make them alike."
        )
    finite = np.isfinite(x)

    def not_finite(row: int) -> str:
        place = int(finite[row].argmin())
        cell = x[row, place].item() if columns.listed else rows.columns[place][row].as_py()
        advice = "Fill in or remove such values" + "; for decimal commas, pass --decimal" * (
            "," in str(cell)
        )
        return f"{row_with_id(row)} has {cell!r} as feature {place} (counted from 0). {advice}"

    good = np.asarray(finite.all(axis=1))
    rows = table.sift(rows, ~good, not_finite, rejects)
    return None if columns.id is None else as_text(rows.columns[-1]), x[good].astype(
        dtype, copy=False
    )


def _slabs(name: str, batches: Iterator[tuple[Any, Array]], rows: int, size: int) -> Iterator[Slab]:
    done, x, ids = 0, np.empty(0), list[Any]()
    for some_ids, some in batches:
        while len(some):
            start, filled = done - done % size, done % size
            if done >= rows:
                done = -1
                break
            if not filled:
                x, ids = np.empty((min(size, rows - start), some.shape[1]), some.dtype), []
            count = min(len(some), len(x) - filled)
            x[filled : filled + count], some, done = some[:count], some[count:], done + count
            if some_ids is not None:
                ids, some_ids = [*ids, some_ids[:count]], some_ids[count:]
            if filled + count == len(x):
                names = partial(pa.concat_arrays, ids) if ids else None
                yield Slab(start // size, start, partial(np.asarray, x), names)
        if done < 0:
            break
    if done != rows:
        raise DataError(f"{name} changed while it was read. Run again once it is written whole.")
