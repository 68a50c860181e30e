"""Lists of edges, with two nodes and perhaps a weight in each row, and lists of nodes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError, UsageError
from daskssl.io.edges.columns import choose_columns, is_header, warn_of_guesses
from daskssl.io.edges.networkx import with_weights_for_attributes
from daskssl.io.edges.source import WEIGHT_ADVICE, EdgeChunk, EdgeSource, ReadLog, is_bad_weight
from daskssl.io.edges.suspicions import judge_first_row, suspect_two_kinds, warn_of_distances
from daskssl.io.edges.trailing import without_trailing_separators
from daskssl.io.ids import ID_NAMES, LIKE_AN_ID, as_text, is_named_after, kind_of_ids, with_type
from daskssl.io.source import TYPE_MARK, Source
from daskssl.io.tables.frames import is_frame, open_frame
from daskssl.io.tables.reader import find_files, name_of, open_table
from daskssl.io.tables.table import HeaderTest, Rows, Table, plain_name
from daskssl.io.tables.values import is_blank, matches
from daskssl.kernels.jit import Array
from daskssl.store.fs import Location

_NAME_BYTES_PER_EDGE = 40
"""The two names in a row of a DataFrame are reckoned to take this much."""

_PLAIN_TEXT = (".txt", ".tsv", ".csv", ".edges")
_COMPRESSION_RATIO = 5
"""A file with any other suffix is reckoned to hold this many times its size in names."""
_SHORT_ROW_BYTES = 16
"""To reckon what types add to a file's names, its rows are taken to be this short."""


def open_edge_list(source: Source) -> EdgeSource:
    """Describe a DataFrame of edges, or the files that a path leads to, with a reader for each."""
    source.refuse(["id", "unlabeled"], "a list of edges")
    if is_frame(source.path):
        return from_table(open_frame(source.path, "The table of edges"), source)
    paths = find_files(source.path, "edges")
    allow_empty = len(paths) > 1
    first = _open_file(paths[0], source, allow_empty=allow_empty)
    if first.width:
        choose_columns(first, source)  # Unclear columns are refused before any work starts.
    text_bytes = sum(map(_text_bytes, paths))
    return EdgeSource(
        name_of(paths, source.path),
        [partial(_read_file, path, source, allow_empty=allow_empty) for path in paths],
        text_bytes=text_bytes + _type_bytes(source) * (text_bytes // _SHORT_ROW_BYTES),
        read_bytes=first.read_bytes,
        files=paths,
    )


def is_weighted(path: Location, source: Source) -> bool | None:
    """Whether one of a source's files has weights, going by its start, or None if it is empty."""
    table = _open_file(path, source, allow_empty=True)
    return len(choose_columns(table, source)) == 3 if table.width else None


def from_table(table: Table, source: Source) -> EdgeSource:
    """Describe a table of edges that the caller holds."""
    return EdgeSource(
        table.name,
        [partial(_read_edges, table, source)],
        text_bytes=(_NAME_BYTES_PER_EDGE + _type_bytes(source)) * table.row_count,
        read_bytes=table.read_bytes,
        in_driver=True,
    )


def _type_bytes(source: Source) -> int:
    """Return what the types add to the two names of an edge, and refuse a lone type."""
    if source.types and len(source.types) != 2:
        raise UsageError(
            f"types is {source.types}. Give a type for each of the two columns of nodes, such as "
            "('user', 'device') (--types user,device). They may be the same."
        )
    return sum(len(node_type + TYPE_MARK) for node_type in source.types or ())


def _open_file(path: Location, source: Source, *, allow_empty: bool) -> Table:
    return open_table(
        path, source, is_header, allow_empty=allow_empty, adapt=with_weights_for_attributes
    )


def _text_bytes(path: Location) -> int:
    """Estimate how many bytes of names a file holds."""
    size = path.stat().st_size
    return size if path.suffix.lower() in _PLAIN_TEXT else _COMPRESSION_RATIO * size


def _read_file(
    path: Location, source: Source, log: ReadLog, *, allow_empty: bool
) -> Iterator[EdgeChunk]:
    """Open one file, within the task that reads it, and yield its edges."""
    table = _open_file(path, source, allow_empty=allow_empty)
    if table.width:
        yield from _read_edges(table, source, log)


def _read_edges(table: Table, source: Source, log: ReadLog) -> Iterator[EdgeChunk]:
    """Yield the edges of one table, with their ends as text or as int64."""
    columns = choose_columns(table, source)
    log.warnings += warn_of_guesses(table, source, columns)
    ends = columns[:2]
    log.id_kinds |= {kind_of_ids(table.head.columns[end], table.name) for end in ends}
    if source.types:
        log.id_kinds.add("text")
        _refuse_swapped_types(table, ends, source.types)
    log.two_kinds = suspect_two_kinds(table, source, ends)
    header_warnings, log.stray_header = judge_first_row(table, source, ends)
    log.warnings += header_warnings
    has_weights = len(columns) == 3
    if has_weights:
        log.warnings += warn_of_distances(table.name, table.names[columns[2]])
    source_type, target_type = source.types or (None, None)
    convert_ends = as_text if source.types else _as_ids
    log.weighted[has_weights] = table.name
    for rows in table.read(columns, log.rejects):
        blank = is_blank(rows.columns[0]) | is_blank(rows.columns[1])
        rows = table.reject(
            rows, blank, lambda _: "the edge lacks a node. Give it two", log.rejects
        )
        sources, targets, weights = to_edges(table, rows, convert_ends, log)
        yield EdgeChunk(with_type(sources, source_type), with_type(targets, target_type), weights)
    log.note_dialect(table)


def _refuse_swapped_types(table: Table, ends: list[int], types: Sequence[str]) -> None:
    """Refuse two types of which each is the one that the other's column is named after."""
    first, second = (table.names[end] for end in ends)
    if (
        types[0] != types[1]
        and is_named_after(first, types[1])
        and is_named_after(second, types[0])
    ):
        raise UsageError(
            f"{table.name} has its nodes in the columns {first!r} and {second!r}, but their types "
            f"are given as {types[0]!r} and {types[1]!r}. Give the types in the order of the "
            f"columns (--types {types[1]},{types[0]})."
        )


def _as_ids(column: pa.Array) -> pa.Array:
    """Return a column of ids as int64 if that holds its type, and otherwise as text."""
    is_integer = pa.types.is_integer(column.type) and column.type != pa.uint64()
    return column.cast(pa.int64()) if is_integer else as_text(column)


def to_edges(
    table: Table, rows: Rows, convert_ends: Callable[[pa.Array], pa.Array | Array], log: ReadLog
) -> EdgeChunk:
    """Make edges of rows of two ends and perhaps a weight, rejecting those with a bad weight."""
    has_weights = len(rows.columns) == 3
    weights = table.numbers(rows.columns[2]) if has_weights else np.ones(rows.size)
    bad = is_bad_weight(weights)
    good = table.reject(rows, bad, partial(_explain_weight, rows), log.rejects)
    return EdgeChunk(convert_ends(good.columns[0]), convert_ends(good.columns[1]), weights[~bad])


def _explain_weight(rows: Rows, row: int) -> str:
    """Say what is wrong with a row's weight, and name the option that may mend it."""
    cell = rows.columns[2][row].as_py()
    cause = f"the weight is {cell!r}. {WEIGHT_ADVICE}"
    if "," in str(cell):
        cause += "; for decimal commas, pass --decimal"
    return cause


def read_node_list(
    source: Source, log: ReadLog, edge_types: Sequence[str] | None = None, *, removing: bool = False
) -> Iterator[pa.Array]:
    """Yield, as text, the ids in a list of nodes. Each must have one of any `edge_types`.

    A list for `removing` nodes may be empty, and its column of ids is never guessed.
    """
    source.refuse(["unlabeled", "max_bad_rows"], "a list of nodes")
    is_header = (
        _is_header_of_removal if removing else partial(_is_header_of_nodes, edge_types or ())
    )
    tables: Iterable[Table]
    if is_frame(source.path):
        tables = [open_frame(source.path, "The table of nodes")]
    else:
        paths = find_files(source.path, "remove" if removing else "nodes")
        tables = (_open_node_list(path, source, is_header, allow_empty=removing) for path in paths)
    for table in tables:
        if table.head.size or not removing:
            column = _column_of_ids(table, source, may_guess=not removing)
            if removing:
                log.warnings += _warn_of_guessed_header(table, source, column)
            yield from _read_nodes(table, column, source, log, edge_types)


def _open_node_list(
    path: Location, source: Source, is_header: HeaderTest, *, allow_empty: bool
) -> Table:
    """Open one file of a list of nodes. A user who names its separator overrules trailing ones."""
    adapt = None if source.separator else without_trailing_separators
    return open_table(
        path, source, is_header, allow_single_column=True, allow_empty=allow_empty, adapt=adapt
    )


def _is_header_of_nodes(types: Sequence[str], rows: Rows) -> bool:
    """Whether the first row has a name for ids, or a word above at least two numbers."""
    is_number = matches(rows.columns[0], r"^\d+$")
    word_above_numbers = rows.size > 2 and not is_number[0] and is_number[1:].all()
    names = (*ID_NAMES, "name", *_column_names_of(types))
    return rows.starts_with_any(names) or bool(word_above_numbers)


def _is_header_of_removal(rows: Rows) -> bool:
    """As `_is_header_of_nodes`, but a name such as ``doc_id`` counts, unless ids below end so."""
    for column in rows.columns:
        is_like_an_id = matches(column, LIKE_AN_ID)
        if is_like_an_id[0] and not is_like_an_id[1:].any():
            return True
    return _is_header_of_nodes((), rows)


def _column_names_of(types: Sequence[str]) -> dict[str, str]:
    """Return the type that each name of a column shows, as ``user`` and ``user_id`` do."""
    return {plain_name(name) + suffix: name for name in types for suffix in ("", "_id")}


def _column_of_ids(table: Table, source: Source, *, may_guess: bool) -> int:
    """Return the column that the user chose, or else the one named like ids, or else the first."""
    chosen = table.find_all(source.select)[0] if source.select else source.id
    if chosen is not None:
        return table.find(chosen)
    named = [i for i, name in enumerate(table.plain_names) if name in ID_NAMES]
    if named or may_guess:
        return named[0] if named else 0
    filled = [i for i in range(table.width) if not table.is_padding(i)]
    candidates = [i for i in filled if re.search(LIKE_AN_ID, table.names[i])]
    candidates = candidates or [i for i in filled if i not in (*table.index, *table.partitions)]
    if len(candidates or filled) > 1:
        raise DataError(
            f"{table.describe_columns()}, and it is unclear which holds the ids. Give one id a "
            "row, name their column 'id', or choose it with Source(…, id=column)."
        )
    column = (candidates or filled or [0])[0]
    if table.head.columns[column].type == pa.bool_():
        raise DataError(f"{table.name} holds booleans. Give the ids that they select.")
    return column


def _warn_of_guessed_header(table: Table, source: Source, column: int) -> list[str]:
    """Point out a word that was taken for a header only because numbers stand below it."""
    is_stated = source.header is not None or source.select or source.id is not None
    if is_stated or not (table.is_text and table.header):
        return []
    name = table.names[column]
    if table.plain_names[column] in ID_NAMES or re.search(LIKE_AN_ID, name):
        return []
    return [
        f"{table.place_of_first_line()}: {name!r:.80} was read as a header. If it is an id, put a "
        "line with the word 'id' above it."
    ]


def _read_nodes(
    table: Table, column: int, source: Source, log: ReadLog, edge_types: Sequence[str] | None
) -> Iterator[pa.Array]:
    """Yield the ids in one column of a table."""
    log.id_kinds.add(kind_of_ids(table.head.columns[column], table.name))
    node_type = source.single_type("a list of nodes")
    if node_type:
        log.id_kinds.add("text")
    named_type = _column_names_of(edge_types or ()).get(table.plain_names[column])
    count = 0
    for rows in table.read([column], log.rejects):
        rows = table.reject_blank_ids(rows, 0, log.rejects)
        ids = with_type(as_text(rows.columns[0]), node_type)
        if named_type:
            ids = pc.if_else(_has_one_of(ids, edge_types or ()), ids, with_type(ids, named_type))
        if edge_types:
            _require_types(table, rows, ids, edge_types)
        yield ids
        count += len(ids)
    log.listed.append((table.name, count))
    log.note_dialect(table)


def _has_one_of(ids: pa.Array, types: Sequence[str]) -> pa.Array:
    """Flag the ids that begin with one of the types."""
    return reduce(pc.or_, (pc.starts_with(ids, node_type + TYPE_MARK) for node_type in types))


def _require_types(table: Table, rows: Rows, ids: pa.Array, types: Sequence[str]) -> None:
    """Refuse a listed node that is of none of the edges' types, since no edge could name it."""
    row = pc.index(_has_one_of(ids, types), False).as_py()
    if row >= 0:
        raise DataError(
            f"{table.place(rows.lines[row])}: the id {ids[row].as_py()!r} has none of the types "
            f"{types}. Write each id with its type, as in '{types[0]}{TYPE_MARK}17', or name the "
            f"one type of the whole list: Source(nodes, types={types[0]!r})."
        )
