"""Features from tables: Parquet, CSV and TSV files, and DataFrames.

The values are one column of lists, or else all the columns of numbers. The rows must be counted
before the work can be planned, so a task first surveys each file. That parses text, which is thus
read twice, but needs only the footer of a Parquet file.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from daskssl.errors import DataError
from daskssl.io.features.source import Features, NoRows, Part, TableRejects
from daskssl.io.features.tables import vectors
from daskssl.io.features.tables.columns import Columns, choose_columns, is_header
from daskssl.io.features.tables.rows import FirstTable, RowReader
from daskssl.io.features.tables.streams import Opener, Sections, TableStreams
from daskssl.io.features.tables.totals import TotalsCheck
from daskssl.io.features.tables.word2vec import open_word_vectors
from daskssl.io.ids import kind_of_ids
from daskssl.io.source import Source
from daskssl.io.tables.dialect import DialectReport, merge_dialects
from daskssl.io.tables.frames import is_frame, open_frame
from daskssl.io.tables.reader import find_files, name_of, open_table
from daskssl.io.tables.rejects import Rejects, collect_rejects, start_rejects
from daskssl.io.tables.table import Table
from daskssl.runtime.executors.spread import survey
from daskssl.store.fs import Location

T = TypeVar("T")

MOST_FEATURES = 100_000

_PARSING_BYTES = 60 * 10**6
"""Arrow's buffers, and the copies of a table's chunk while it is converted, take this much."""

_SMALL_TABLE_VALUES = 2**20
"""Reading this many values once more, to look for a row of totals, takes no noticeable time."""

_INDEX_NAMES = r"|__index_level_\d+__|Unnamed: 0(\.\d+)?|index|level_0"
"""An index without a name has one of these once it is saved."""

_MOST_FILE_WARNINGS = 5
"""A fault that all files share is not reported for each of them."""


@dataclass(frozen=True)
class _Tables:
    """The files of a source, or the parts of a DataFrame."""

    name: str
    first: Table
    """This is the first file that has rows, or else the whole DataFrame."""
    openers: Sequence[Opener | Delayed]
    paths: Sequence[Location] = ()
    known_rows: Sequence[int] | None = None
    """Each has this many rows, if that is known without opening it."""

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.openers[0], Delayed)

    @property
    def read_bytes(self) -> int:
        return _PARSING_BYTES + self.first.read_bytes

    def map(
        self, task: Callable[[Opener], T], openers: Sequence[Opener | Delayed], budget: int
    ) -> list[T]:
        """Return ``task(opener)`` for some of the openers. A single file is read right here."""
        if len(openers) == 1 and not isinstance(openers[0], Delayed):
            return [task(openers[0])]
        paths = self.paths[:1]
        return survey(task, openers, budget=budget, task_bytes=self.read_bytes, shared_paths=paths)


class _Survey(NamedTuple):
    """What is found out about one table before the plan is made."""

    cuts: Sequence[int]
    """These are as in `Sections`."""
    rejects: Rejects
    warnings: list[str]
    dialect: DialectReport


def from_tables(source: Source, budget: int, *, overwrite: bool = False) -> Features:
    """Describe the features in a DataFrame, or in the tables that a path leads to."""
    source.refuse(["unlabeled", "types", "scale"], "features")
    tables = _find_tables(source)
    name, first = tables.name, tables.first
    start_rejects(source, overwrite=overwrite)
    columns = choose_columns(first, source)
    width = _count_features(tables, columns, budget)
    value_types = [_value_dtype(first.head.columns[column].type) for column in columns.values]
    dtype = np.result_type(np.float32, *value_types)
    reader = RowReader(FirstTable(first.name, first.header, first.width), columns, width, dtype)

    surveys = _survey_tables(tables, reader, source.max_bad_rows, budget)
    rejects = collect_rejects(source, [found.rejects for found in surveys])
    warnings = [warning for found in surveys for warning in found.warnings]
    sections = list(map(Sections, tables.openers, [found.cuts for found in surveys]))
    streams = TableStreams(name, reader, source.max_bad_rows, sections)

    id_kind = None if columns.id is None else kind_of_ids(first.head.columns[columns.id], name)
    feature_names = []
    if first.header and not columns.are_lists:
        feature_names = [first.header[column] for column in columns.values]
    return Features(
        name,
        (streams.rows, width),
        dtype,
        streams.in_order,
        streams=streams.for_tasks,
        read_bytes=tables.read_bytes,
        in_driver=is_frame(source.path) and not tables.is_lazy,
        id_kind=id_kind,
        ids_from_index=source.id is None and _is_unnamed_index(first, columns.id),
        rejects=TableRejects(source, rejects),
        warnings=(*columns.warnings, *warnings[:_MOST_FILE_WARNINGS]),
        columns=tuple(feature_names),
        dialect=merge_dialects([found.dialect for found in surveys]),
        parts=tuple(map(Part, map(str, tables.paths), streams.table_starts.tolist())),
    )


def _is_unnamed_index(table: Table, column: int | None) -> bool:
    """Whether a column is an index that pandas or R has saved, and has no name of its own."""
    if column is None or column not in table.index:
        return False
    return re.fullmatch(_INDEX_NAMES, table.names[column]) is not None


def _find_tables(source: Source) -> _Tables:
    """List a source's tables, and open the first that has rows."""
    if is_frame(source.path):
        frame = open_frame(source.path, "The table of features")
        if not frame.lazy_parts:
            return _Tables(frame.name, frame, [lambda: frame])
        openers, rows = zip(*frame.lazy_parts, strict=True)
        return _Tables(frame.name, frame, openers, known_rows=rows)
    paths = find_files(source.path, "features")
    name = name_of(paths, source.path)
    files = [partial(_open_file, path, source) for path in paths]
    all_have_columns = True
    for open_file in files:
        table = open_file()
        if table.head.size:
            return _Tables(name, table, files, paths)
        all_have_columns &= bool(table.header)
    error = NoRows if all_have_columns else DataError
    raise error(f"{name} is empty. Give a table with one row a line.")


def _open_file(path: Location, source: Source) -> Table:
    """Open one file of features, which may be in word2vec's text format."""
    return open_word_vectors(path, source) or open_table(path, source, is_header, allow_empty=True)


def _survey_tables(
    tables: _Tables, reader: RowReader, max_bad_rows: int, budget: int
) -> list[_Survey]:
    """Count the good rows of each table, and gather what there is to say about it."""
    first = tables.first
    is_small = first.row_count * reader.width <= _SMALL_TABLE_VALUES
    parse = first.is_text or max_bad_rows > 0 or (len(tables.openers) == 1 and is_small)
    if tables.known_rows and not parse:
        return [_Survey((0, rows), Rejects(), [], []) for rows in tables.known_rows]
    task = partial(_survey_table, reader, max_bad_rows, parse=parse)
    return tables.map(task, tables.openers, budget)


def _survey_table(reader: RowReader, max_bad_rows: int, opener: Opener, *, parse: bool) -> _Survey:
    """Survey one table. Unless it is text or is to be parsed, its own count of rows serves."""
    table, rejects = opener(), Rejects(max_bad_rows)
    if not (parse or table.is_text):
        return _Survey(table.cuts, rejects, table.warnings, table.dialect_report())
    totals = TotalsCheck(table)
    for converted in reader.read(table, rejects):
        totals.add(*converted)
    # Where rows were left out, the table's own cuts no longer say where its good rows lie.
    cuts = table.cuts if totals.rows == table.row_count else (0, totals.rows)
    return _Survey(cuts, rejects, totals.warnings() + table.warnings, table.dialect_report())


def _value_dtype(data_type: pa.DataType) -> Any:
    """Return the NumPy type of a column's numbers. Those in text are float64."""
    data_type = vectors.value_type(data_type)
    return data_type.to_pandas_dtype() if pa.types.is_primitive(data_type) else np.float64


def _count_features(tables: _Tables, columns: Columns, budget: int) -> int:
    """Return the number of features in a row, and refuse too many."""
    width = len(columns.values)
    if columns.are_lists:
        measure = partial(_commonest_length, columns.values[0])
        lengths = (tables.map(measure, [opener], budget)[0] for opener in tables.openers)
        first_length = next((length for length in lengths if length is not None), None)
        if first_length is None:
            raise DataError(
                f"{tables.name} has no row with features. Check that it was written whole."
            )
        width = first_length
    if width > MOST_FEATURES:
        raise DataError(
            f"{tables.name} has {width:,} features a row, and a table may have {MOST_FEATURES:,}. "
            "Give so wide a matrix as a .npy, Zarr or sparse .npz file."
        )
    return width


def _commonest_length(column: int, opener: Opener) -> int | None:
    """Return the commonest length of a column's lists in a table's first chunk that has any."""
    table = opener()
    if not table.width:
        return None
    ignored = Rejects(most=2**20)  # Bad rows are met again, and judged, in the real read.
    for rows in table.read([column], ignored):
        (lists,) = rows.columns
        if lists.null_count < len(lists):
            lengths, counts = np.unique(vectors.lengths(lists.drop_null()), return_counts=True)
            return int(lengths[counts.argmax()])
    return None
