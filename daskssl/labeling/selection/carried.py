"""Reads the user's own columns, such as a ticket's text, that are to go into a result's tables."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError, UsageError
from daskssl.exports import imported
from daskssl.io.ids import (
    ID_NAMES,
    LIKE_AN_ID,
    as_text,
    find_rows,
    is_named_after,
    read_ids,
    with_type,
)
from daskssl.io.source import Source, as_source
from daskssl.io.tables.frames import is_frame, open_frame
from daskssl.io.tables.reader import find_files, open_table
from daskssl.io.tables.rejects import Rejects
from daskssl.io.tables.table import Table, plain_name
from daskssl.io.tables.values import plain, to_numbers
from daskssl.kernels.jit import Array
from daskssl.labeling.selection.node_types import has_type
from daskssl.plan.budget import require_room
from daskssl.store.fs import is_path
from daskssl.store.graph import StoredIds

_SUFFIX = "_carried"
_RESERVED = (*ID_NAMES, "label", "weight", "weights", "checked")
"""A list of suggestions is given back as seeds, whose reader looks for these names."""
_SHOWN_IDS = 3
_ROW_BYTES = 64
"""A row takes this much to be looked up and sorted, besides its values."""
_LISTED_COPIES = 4
"""The columns of a short list are held as pieces, joined, put in order, and in a DataFrame."""


@dataclass(frozen=True)
class Carried:
    """A table of the user's with a row for some of a graph's nodes.

    Its chunks have the ids as text in their first column, and then the columns to carry.
    """

    source: Source
    ids: StoredIds | None
    nodes: int
    only: str | None
    """Ids that have neither this type nor one of the `types` get it, unless the source has one."""
    types: Sequence[str]
    role: str
    """The table was given as this argument."""

    @classmethod
    def open(
        cls,
        given: object,
        ids: StoredIds | None,
        nodes: int,
        only: str | None,
        types: Sequence[str] = (),
        role: str = "carry",
    ) -> "Carried":
        """Check the options and the columns, of which only the first rows are read."""
        source, pandas = as_source(given), imported("pandas")
        if pandas and isinstance(source.path, pandas.Series):
            name = "value" if source.path.name is None else str(source.path.name)
            source = replace(source, path=source.path.to_frame(name))
        source.refuse(["unlabeled", "max_bad_rows"], f"the table of {role}=")
        source.single_type(f"the table of {role}=")
        carried = cls(source, ids, nodes, only, types, role)
        carried._choose_columns(next(carried._tables()))
        return carried

    @property
    def name(self) -> str:
        return next(self._tables()).name

    @property
    def decimal(self) -> str:
        """The decimal mark of any numbers that are text."""
        dialect = next(self._tables()).dialect
        return dialect.decimal if dialect else "."

    def _tables(self) -> Iterator[Table]:
        """Open each file. It must have a header, since the columns need names."""
        given = self.source.path
        if is_frame(given):
            yield open_frame(given, f"The table of {self.role}=")
        elif is_path(given) or isinstance(given, list | tuple):
            for path in find_files(given, self.role):
                yield open_table(path, self.source, lambda _: True, allow_single_column=True)
        else:
            raise UsageError(f"{self.role} is a {type(given).__name__}. Give a table, or its path.")

    def _choose_columns(self, table: Table) -> tuple[int | None, list[int]]:
        """Return the column of the ids, or None if rows go by number, and the columns to carry."""
        if not table.header:
            raise UsageError(f"{table.name} has no header, so its columns have no names. Add one.")
        named = [column for column, name in enumerate(table.plain_names) if name in ID_NAMES]
        if self.source.id is False:
            id_column = None
        elif self.source.id is not None:
            id_column = table.find(self.source.id)
        elif named or self.ids:
            id_column = named[0] if named else self._guess_id_column(table)
        else:
            id_column = None
        if self.source.select:
            return id_column, [table.find(column) for column in self.source.select]
        left_out = (id_column, *table.index)
        columns = [c for c in range(table.width) if c not in left_out and not table.is_padding(c)]
        if not columns:
            raise DataError(
                f"{table.describe_columns()}, and the ids are one. Add a column named id."
            )
        return id_column, columns

    def _guess_id_column(self, table: Table) -> int:
        """Return the column that is named after the ids' type, or an index, or else the first."""
        node_type = self.source.types[0] if self.source.types else self.only
        of_type = [c for c, name in enumerate(table.names) if is_named_after(name, node_type)]
        own = [column for column in range(table.width) if column not in table.index]
        index = [column for column in table.index if len(own) == 1 or _holds_ids(table, column)]
        if of_type or index:
            return [*of_type, *index][0]
        first = own[0]
        like_ids = [column for column in own if re.search(LIKE_AN_ID, table.names[column])]
        # Text that is no id matches no node, which is an error. Numbers may match by accident.
        are_numbers = np.isfinite(to_numbers(table.head.columns[first])).any()
        if like_ids and first not in like_ids and are_numbers:
            raise DataError(
                f"{table.describe_columns()}, and it is not clear whether {table.names[first]!r} "
                f"or {table.names[like_ids[0]]!r} holds the ids. Name that column id, or in "
                "Python give its name as Source(…, id=…)."
            )
        return first

    def chunks(self) -> Iterator[pa.Table]:
        """Yield all rows, a chunk at a time."""
        count, by_number = 0, False
        for table in self._tables():
            id_column, columns = self._choose_columns(table)
            by_number = id_column is None
            wanted = list(dict.fromkeys(columns if id_column is None else [id_column, *columns]))
            names = ["", *(table.names[column] for column in columns)]
            for rows in table.read(wanted, Rejects()):
                values = [plain(rows.columns[wanted.index(column)]) for column in columns]
                if not by_number:
                    ids = self._typed(as_text(rows.columns[0]))
                elif count + rows.size <= self.nodes:
                    ids = as_text(read_ids(self.ids, count, count + rows.size))
                else:  # They are only counted, for the error below.
                    ids = pa.nulls(rows.size, pa.string())
                count += rows.size
                yield pa.table([ids, *values], names=_distinct(names))
        if by_number and count != self.nodes:
            raise DataError(
                f"{self.name} has {count:,} rows and no ids, and the graph has {self.nodes:,} "
                "nodes. Give one row for each node, in the graph's order, or a column named id."
            )

    def groups(self, group_bytes: int) -> Iterator[pa.Table]:
        """Yield the chunks joined into tables, each as soon as it has reached `group_bytes`."""
        group, size = [], 0
        for chunk in self.chunks():
            group.append(chunk)
            size += chunk.nbytes + _ROW_BYTES * len(chunk)
            if size >= group_bytes:
                table, group, size = self.concatenate(group).combine_chunks(), [], 0
                yield table
        if group:
            yield self.concatenate(group).combine_chunks()

    def _typed(self, ids: pa.Array) -> pa.Array:
        if self.source.types:
            return with_type(ids, self.source.types[0])
        if self.only:
            return pc.if_else(
                has_type(ids, [self.only, *self.types]), ids, with_type(ids, self.only)
            )
        return ids

    def find_rows(self, ids: pa.ChunkedArray) -> Array:
        """Return the row number of each id, or -1 for one that is no node."""
        if self.ids:
            return find_rows(self.ids, ids)
        numbers = to_numbers(plain(ids))
        is_row = (numbers >= 0) & (numbers < self.nodes) & (numbers == np.floor(numbers))
        return np.where(is_row, numbers, -1).astype(np.int64)

    def concatenate(self, tables: Iterable[pa.Table]) -> pa.Table:
        """Join chunks, of which some may have had only gaps in a column."""
        try:
            return pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"The parts of {self.name} differ in their types ({error}). Make them alike."
            ) from error

    def repeated(self, node: object) -> DataError:
        """Return the error for a node that has several rows."""
        return DataError(f"{self.name} has several rows for the id {node!r}. Keep one for each.")

    def unmatched(self, examples: list[str]) -> DataError:
        """Return the error for a table none of whose ids is a node."""
        first_ids = read_ids(self.ids, 0, min(_SHOWN_IDS, self.nodes)).to_pylist()
        return DataError(
            f"No id of {self.name} is in the graph: compare {examples[:_SHOWN_IDS]} with the "
            f"graph's {first_ids}. Name the column of ids id, and give their type if the graph has "
            "types (--only). In Python, Source(…, id=False) matches the rows in order."
        )

    def add_to(self, listed: pa.Table, budget: int) -> pa.Table:
        """Return a short table with the columns of its ``id``s. The user's table streams past."""
        wanted = as_text(listed["id"])
        found, size, first = [], 0, None
        for chunk in self.chunks():
            first = chunk if first is None else first
            # Hashing the chunk's ids, and not the list's, keeps each step's cost to the chunk's.
            places = pc.unique(pc.index_in(wanted, chunk.column(0).combine_chunks()).drop_null())
            hits = chunk.column(0).take(places).combine_chunks()
            found.append(chunk.filter(pc.is_in(chunk.column(0), hits)))
            size += found[-1].nbytes
            purpose = f"carry the columns of {len(listed):,} rows"
            require_room(budget, _LISTED_COPIES * size, purpose, "list fewer")
        if first is None:
            raise DataError(f"{self.name} is empty. Give a row for each node.")
        joined = self.concatenate(found)
        ids = joined.column(0).combine_chunks()
        if not len(joined) and len(listed) and not self._names_any_node():
            raise self.unmatched(first.column(0)[:_SHOWN_IDS].to_pylist())
        counts = pc.value_counts(ids)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        if len(repeated):
            raise self.repeated(repeated[0].as_py())
        return append_columns(listed, joined.remove_column(0).take(pc.index_in(wanted, ids)))

    def _names_any_node(self) -> bool:
        return any((self.find_rows(chunk.column(0)) >= 0).any() for chunk in self.chunks())


def _holds_ids(table: Table, index_column: int) -> bool:
    """Whether the saved index of a DataFrame has a name, or more than numbers."""
    has_name = not (table.is_text or table.names[index_column].startswith("__"))
    return has_name or bool(np.isnan(to_numbers(table.head.columns[index_column])).any())


def append_columns(table: pa.Table, carried: pa.Table) -> pa.Table:
    """Put the user's columns after a table's own. A name that is taken gets a suffix."""
    taken = [*_RESERVED, *table.column_names]
    names = _distinct(carried.column_names, taken)
    return pa.table([*table.columns, *carried.columns], names=[*table.column_names, *names])


def _distinct(names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """Return names that differ from each other and from the `taken` ones, in their plain form."""
    seen, distinct = set(taken), []
    for given in names:
        name = given
        while plain_name(name) in seen:
            name += _SUFFIX
        seen.add(plain_name(name))
        distinct.append(name)
    return distinct
