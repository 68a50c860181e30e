"""Finds the row numbers of any number of ids, with no task holding all the ids of either side.

The nodes' ids and the sought ones go through one dictionary of names, the nodes' first. So a name's
number there is its row number, and a number past the last row shows an id that is no node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from daskssl.graph.ingest.dictionary import Dictionary, Encoding
from daskssl.io.ids import as_text, read_ids
from daskssl.kernels.jit import Array
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.join import plan_join
from daskssl.runtime.partition import cut_by_rows
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Part
from daskssl.store.graph import StoredIds

NO_ROW = -1
_ENTRY_BYTES = 24
"""An id counts as so much longer when the dictionary is planned, since short ones fill it too."""


class NodeList(NamedTuple):
    """The nodes of a graph or a result, in the user's order."""

    ids: StoredIds | None
    """Without them, each node has its row number for an id."""
    rows: int

    @property
    def text_bytes(self) -> int:
        """The length of all the ids as text."""
        return self.ids.data.shape[0] if self.ids else self.rows * len(str(self.rows))

    def read(self, start: int, stop: int) -> pa.Array:
        """Return the ids of consecutive rows as text, so that 17 and "17" are the same."""
        return as_text(read_ids(self.ids, start, stop))

    def chunk_bounds(self, chunk_rows: int) -> list[tuple[int, int]]:
        """Return the first row of each chunk of that size, and the row after its last."""
        return list(pairwise(cut_by_rows(self.rows, chunk_rows).tolist()))


@dataclass(frozen=True)
class Matches:
    """What an `IdJoin` has found."""

    encoding: Encoding
    row_by_code: ArrayDataset

    def rows_of(self, chunk: Part) -> Array:
        """Return the row number of each id of a chunk. An unknown id's lies past the last row."""
        return np.asarray(self.row_by_code.read()[self.encoding.codes.fields(chunk).values])

    def drop(self) -> None:
        """Free the working files."""
        self.encoding.drop_codes()
        self.encoding.new_names.drop(chunk.part for chunk in self.encoding.chunks)
        self.row_by_code.drop()


@dataclass(frozen=True)
class IdJoin:
    """Tasks `send` the sought ids in numbered chunks, and then the driver calls `finish`."""

    nodes: NodeList
    dictionary: Dictionary

    @classmethod
    def open(cls, run: Run, nodes: NodeList, sought: NodeList) -> Self:
        """Prepare to look among the `nodes` for about as many and as long ids as `sought` has."""
        size = sum(side.text_bytes + _ENTRY_BYTES * side.rows for side in (nodes, sought))
        return cls(nodes, Dictionary.planned(run.scratch("join", 0), run.plan, size))

    def send(self, chunk: int, ids: pa.Array) -> None:
        self.dictionary.scatter(chunk, as_text(ids))

    def finish(self, run: Run, chunks: Sequence[int], chunk_rows: int) -> Matches:
        """Match the `chunks` that were sent with the nodes, of which a task reads `chunk_rows`."""
        node_parts = run.map("join", self._send_node_ids, self.nodes.chunk_bounds(chunk_rows))
        encoding = self.dictionary.encode(run, [*node_parts, *chunks])
        row_by_code = encoding.broadcast_row_numbers(run)
        assert row_by_code is not None  # Only integers are their own codes.
        return Matches(encoding, row_by_code)

    def _send_node_ids(self, bounds: tuple[int, int]) -> str:
        part = _node_part(bounds[0])
        self.dictionary.scatter(part, self.nodes.read(*bounds))
        return part


@dataclass(frozen=True)
class RowMap:
    """The new row number of each old node, or `NO_ROW`. It lasts to the end of its run."""

    parts: ArrayDataset
    part_rows: int
    common: int
    """The number of nodes that are both old and new."""

    def read(self, start: int, stop: int) -> Array:
        """Return the new row numbers of consecutive old rows."""
        first, last = start // self.part_rows, (stop - 1) // self.part_rows
        rows = np.concatenate(list(self.parts.read_each(range(first, last + 1))))
        skipped = first * self.part_rows
        return rows[start - skipped : stop - skipped]


def plan_row_map(resources: Resources, old: NodeList, new: NodeList) -> Plan:
    """Return the plan under which `map_rows` runs, or raise a `BudgetError`."""
    id_bytes = old.text_bytes + new.text_bytes
    return plan_join(resources, rows=old.rows, other_rows=new.rows, id_bytes=id_bytes)


def map_rows(run: Run, old: NodeList, new: NodeList) -> RowMap:
    """Find each of the `old` nodes among the `new` ones, in chunks of the plan's rows."""
    chunk_rows = run.plan.rows
    chunks = list(enumerate(old.chunk_bounds(chunk_rows)))
    matches = None
    if old.ids or new.ids:
        join = IdJoin.open(run, new, old)
        run.map("join", partial(_send_old_ids, join, old), chunks)
        matches = join.finish(run, range(len(chunks)), chunk_rows)
    parts = ArrayDataset(run.shelf("row-map"), "rows")
    found = run.map("join", partial(_write_new_rows, matches, new.rows, parts), chunks)
    if matches:
        matches.drop()
    return RowMap(parts, chunk_rows, sum(found))


def find_repeated_id(run: Run, nodes: NodeList) -> str | None:
    """Return an id that several of the `nodes` have, if there is any. No join allows for that."""
    matches = IdJoin.open(run, nodes, NodeList(None, 0)).finish(run, [], run.plan.rows)
    repeated = None
    if matches.encoding.count < nodes.rows:
        (repeated,) = run.map("join", partial(_first_repeat, nodes, matches), [run.plan.rows])
    matches.drop()
    return repeated


def _first_repeat(nodes: NodeList, matches: Matches, chunk_rows: int) -> str:
    """Return the first id that has come before. Up to that one, each id's number is its row."""
    for start, stop in nodes.chunk_bounds(chunk_rows):
        repeats = np.flatnonzero(matches.rows_of(_node_part(start)) != np.arange(start, stop))
        if len(repeats):
            return str(nodes.read(start, stop)[repeats[0]].as_py())
    raise AssertionError("there are fewer distinct ids than nodes")


def _node_part(first_row: int) -> str:
    return f"nodes-{first_row}"


def _send_old_ids(join: IdJoin, old: NodeList, chunk: tuple[int, tuple[int, int]]) -> None:
    number, bounds = chunk
    join.send(number, old.read(*bounds))


def _write_new_rows(
    matches: Matches | None, new_count: int, out: ArrayDataset, chunk: tuple[int, tuple[int, int]]
) -> int:
    """Write a part of a `RowMap`, and return how many of its nodes were found.

    Without `matches`, both sides have row numbers for ids.
    """
    number, bounds = chunk
    rows = matches.rows_of(number) if matches else np.arange(*bounds, dtype=np.int32)
    found = rows < new_count
    out.write(number, np.where(found, rows, NO_ROW))
    return int(found.sum())
