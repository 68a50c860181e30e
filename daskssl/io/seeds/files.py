"""Seeds from tables and from columns of AnnData, which are read a chunk at a time.

Only labeled rows are kept, and only while they fit in the memory budget. The rest is still counted,
so that a refusal can name a budget that suffices.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskssl.errors import DataError
from daskssl.io.elements.select import Selection
from daskssl.io.ids import as_text
from daskssl.io.seeds import reviews
from daskssl.io.seeds.columns import choose_columns, warn_of_guesses
from daskssl.io.seeds.content import Content
from daskssl.io.seeds.reviews import Marks
from daskssl.io.seeds.single_column import find_single_column, open_seed_table
from daskssl.io.seeds.table import SeedTable, explain_weight, find_unlabeled, is_bad_weight
from daskssl.io.source import Source
from daskssl.io.tables.dialect import DialectReport, merge_dialects
from daskssl.io.tables.frames import is_frame, open_frame
from daskssl.io.tables.guessing.sniff import sniff_file
from daskssl.io.tables.reader import binary_format_of, find_files, name_of, open_table
from daskssl.io.tables.rejects import Rejects, start_rejects, write_rejects
from daskssl.io.tables.table import Rows, Table
from daskssl.io.tables.values import is_blank, plain
from daskssl.kernels.jit import Array
from daskssl.plan.budget import TASK_OVERHEAD, require_room
from daskssl.store.fs import Location, is_path

_COLUMN_CHUNK_ROWS = 2**18
_MOST_WARNINGS = 20
"""A folder of many files could otherwise fill the report with one warning for each."""

_COLUMN_COPIES = 4
"""The ids and labels count this many times, since they are joined, filtered and hashed."""
_ROW_BYTES = {"seeds": 140, "gold": 250, "values": 280}
"""A row takes this much besides: its weight, row number and class, and their sorted copies. A gold
row also has its share of the join with the predictions, and a value becomes three seeds."""


class _Chunk(NamedTuple):
    """The seeds among some rows."""

    ids: pa.Array
    labels: pa.Array
    weights: Array
    marks: Marks
    is_own_list: bool = False


class _Collector:
    """Gathers the chunks of one input, and refuses it at the end if it outgrew the budget."""

    def __init__(self, name: str, role: str, budget: int) -> None:
        self._name = name
        self._row_bytes = _ROW_BYTES[role]
        self._budget = budget
        self._chunks: list[_Chunk] = []
        self._rows = 0
        self._memory = 0

    def add(self, chunk: _Chunk) -> None:
        """Count what a chunk will take on its way to being matched, and keep it if that may fit."""
        self._rows += len(chunk.ids)
        self._memory += _COLUMN_COPIES * (chunk.ids.nbytes + chunk.labels.nbytes)
        self._memory += self._row_bytes * len(chunk.ids)
        if chunk.is_own_list:
            earlier = [each.labels for each in self._chunks]
            chunk = chunk._replace(labels=reviews.respell(chunk.labels, earlier))
        self._chunks.append(chunk)
        if self._memory > max(self._budget, TASK_OVERHEAD):  # `join` is sure to refuse.
            self._chunks.clear()

    def join(self) -> _Chunk:
        """Concatenate all the chunks."""
        purpose = f"read the {self._rows:,} labeled rows of {self._name}"
        require_room(self._budget, self._memory, purpose, "give fewer")
        if not self._chunks:
            return _Chunk(pa.array([]), pa.array([]), np.empty(0), Marks.none(0))
        # A chunk without rows has no say in the types.
        chunks = [chunk for chunk in self._chunks if len(chunk.ids)] or self._chunks[:1]
        ids, labels, weights, marks, are_own_lists = zip(*chunks, strict=True)
        if any(are_own_lists) and len({part.type for part in ids}) > 1:
            ids = tuple(map(as_text, ids))
        try:
            return _Chunk(
                pa.concat_arrays(ids),
                pa.concat_arrays(labels),
                np.concatenate(weights),
                Marks.join(marks),
            )
        except pa.ArrowInvalid as error:
            raise DataError(
                f"The files of {self._name} differ in their types ({error}). Make them alike."
            ) from error


def from_tables(
    source: Source, role: str, budget: int, content: Content, *, ids_are_numbers: bool
) -> SeedTable:
    """Read the labeled rows of a DataFrame, or of the tables that a path leads to.

    If `ids_are_numbers`, a first row of text whose id is a word is a header.
    """
    if source.id is not None and source.select:
        if len(source.select) > 1:
            source.refuse(["id"], f"{role} whose ids are named in select")
        source = replace(source, select=(source.id, *source.select))
    rejects = start_rejects(source)
    tables: Iterable[Table]
    if is_frame(source.path):
        name = role
        tables = [open_frame(source.path, role)]
    else:
        paths = find_files(source.path, role)
        name = name_of(paths, source.path)
        header_test = partial(content.is_header, ids_are_numbers=ids_are_numbers)
        open_file = open_seed_table if content.may_be_single_column else open_table
        shards = [path for path in paths if len(paths) == 1 or not _is_empty(path, source)]
        tables = (open_file(path, source, header_test) for path in shards)

    collector = _Collector(name, role, budget)
    warnings: list[str] = []
    dialect: DialectReport = []
    given_rows = 0
    single_columns: dict[str | None, str] = {}  # A file for each name, or for None if it has more.
    are_own_lists = []
    for number, table in enumerate(tables):
        single = find_single_column(table, source) if content.may_be_single_column else None
        single_columns[None if single is None else table.names[single]] = table.name
        columns = choose_columns(table, source, content.noun) if single is None else [single]
        layout = _lay_out(table, source, role, columns, is_single=single is not None)
        are_own_lists.append(layout.is_own_list)
        for chunk, rows_read in _read_chunks(table, layout, content, rejects, given_rows):
            collector.add(chunk._replace(marks=chunk.marks.after(number)))
            given_rows += rows_read
        warnings += dict.fromkeys(table.warnings)
        if single is None:
            warnings += warn_of_guesses(table, source, content.noun)
        del warnings[_MOST_WARNINGS:]
        dialect = merge_dialects([dialect, table.dialect_report()])
    if None in single_columns and len(single_columns) > 1:
        wide = single_columns.pop(None)
        raise DataError(
            f"{single_columns.popitem()[1]} has a single column, and {wide} has several. Make the "
            "files alike."
        )
    seeds = collector.join()
    warnings += write_rejects(source, [rejects])
    single_column = next(iter(single_columns), None)
    return SeedTable(
        name,
        seeds.ids,
        seeds.labels,
        seeds.weights,
        given_rows,
        tuple(warnings),
        dialect=dialect,
        single_column=single_column,
        has_named_ids=source.id is not None,
        marks=seeds.marks,
        is_own_list=bool(are_own_lists) and all(are_own_lists),
    )


class _Layout(NamedTuple):
    """What the columns of one table are for."""

    columns: list[int]
    """These are the id, the label and any weight, or else a single column."""
    ticks: int | None = None
    is_own_list: bool = False
    is_review: bool = False
    """Whether all its rows correct earlier ones, and not only those that are ticked."""


def _lay_out(
    table: Table, source: Source, role: str, columns: list[int], *, is_single: bool
) -> _Layout:
    """Find out whether a table of seeds is a review. Any doubt goes to its warnings."""
    if role != "seeds" or is_single:
        return _Layout(columns)
    names = table.plain_names
    if not source.select and table.header:
        table.warnings.extend(reviews.warn_of_guess(table.name, names[columns[1]]))
    ticks = reviews.find_ticks(names, columns)
    is_own_list = reviews.is_own_list(names) and names[columns[1]] == "label"
    # daskssl 0.1.0 read folders and globs too, and kept all the labels of its own lists there.
    is_released_form = ticks is None and is_path(source.path)
    return _Layout(columns, ticks, is_own_list, is_review=is_own_list and not is_released_form)


def _read_chunks(
    table: Table, layout: _Layout, content: Content, rejects: Rejects, rows_before: int
) -> Iterator[tuple[_Chunk, int]]:
    """Yield the seeds in each chunk of a table, and the number of its rows that are not bad."""
    ticks = [] if layout.ticks is None else [layout.ticks]
    seed_count = 0
    for rows in table.read([*layout.columns, *ticks], rejects):
        if len(layout.columns) == 1:  # Its values stand for labels, and its rows' numbers for ids.
            numbers = pa.array(np.arange(rows_before, rows_before + rows.size))
            rows = Rows([numbers, *rows.columns], rows.lines)
        bad_before = len(rejects.rows)
        chunk = _as_chunk(table, layout, content.filled_rows(table, rows, rejects), rejects)
        good_rows = rows.size - (len(rejects.rows) - bad_before)
        rows_before += good_rows
        seed_count += len(chunk.ids)
        yield chunk, good_rows
    if layout.is_own_list and not seed_count:
        table.warnings.append(reviews.warn_of_blank_list(table.name))


def _is_empty(path: Location, source: Source) -> bool:
    """Whether a shard has nothing in it, as Spark and Dask write for a partition without rows."""
    binary_format = binary_format_of(path)
    if binary_format:
        return not binary_format.load()(path).row_count
    return sniff_file(path, source.encoding).is_blank()


def _as_chunk(table: Table, layout: _Layout, rows: Rows, rejects: Rejects) -> _Chunk:
    """Convert rows of an id, a label, any weight and any tick, rejecting those of a bad weight."""
    weights = np.ones(rows.size)
    weighted = len(layout.columns) == 3
    if weighted:
        given_weights = rows.columns[2]
        weights = table.numbers(given_weights)
        bad = is_bad_weight(weights)
        rows = table.reject(rows, bad, partial(explain_weight, given_weights), rejects)
        weights = weights[~bad]
    ticks = None if layout.ticks is None else rows.columns[-1]
    marks, warnings = reviews.mark_rows(
        table.name, rows.size, ticks, is_review=layout.is_review, weighted=weighted
    )
    table.warnings.extend(warnings)
    return _Chunk(rows.columns[0], rows.columns[1], weights, marks, layout.is_own_list)


def from_element(
    selection: Selection, role: str, unlabeled: Sequence[Any], budget: int
) -> SeedTable:
    """Read the labeled rows of an AnnData column, or of a Zarr array with an entry for each node.

    The `unlabeled` values are dropped at once, since in an atlas they may be most of the rows.
    """
    column, obs, _ = selection
    length = column.length()
    collector = _Collector(str(column), role, budget)
    met = np.zeros(len(unlabeled), bool)
    for start in range(0, max(length, 1), _COLUMN_CHUNK_ROWS):  # No rows make one empty chunk.
        stop = min(length, start + _COLUMN_CHUNK_ROWS)
        chunk_labels = plain(column.read_column(start, stop))
        equal = find_unlabeled(chunk_labels, unlabeled)
        met |= equal.any(axis=1)
        labeled = ~(is_blank(chunk_labels) | equal.any(axis=0))
        if obs:
            chunk_ids = obs.index().read_column(start, stop)
        else:
            chunk_ids = pa.array(np.arange(start, stop))
        ids, labels = chunk_ids.filter(labeled), chunk_labels.filter(labeled)
        collector.add(_Chunk(ids, labels, np.ones(len(ids)), Marks.none(len(ids))))
    seeds = collector.join()
    return SeedTable(
        str(column),
        seeds.ids,
        seeds.labels,
        seeds.weights,
        given_rows=length,
        by_row_number=obs is None,
        already_unlabeled=met,
    )
