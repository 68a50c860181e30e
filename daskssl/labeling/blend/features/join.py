"""Matches the ids of a caller's table to the graph's nodes, which must each have one row there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from daskssl.errors import DataError
from daskssl.io.ids import as_text, take_ids
from daskssl.labeling.selection.id_join import IdJoin, Matches, NodeList
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset
from daskssl.store.graph import StoredGraph

_CHUNK_IDS = 2**18
_SHOWN = 5


class _Mismatch(NamedTuple):
    """How many ids have one kind of fault, and the first few of them."""

    count: int  # type: ignore[assignment]
    examples: list[str]


class _Mismatches(NamedTuple):
    missing: _Mismatch
    unknown: _Mismatch
    repeated: _Mismatch


@dataclass(frozen=True)
class Join:
    """Tasks `send` the ids of the table's chunks, and then the driver calls `finish`."""

    id_join: IdJoin

    @classmethod
    def open(cls, run: Run, graph: StoredGraph) -> Self:
        nodes = NodeList(graph.ids, graph.nodes)
        return cls(IdJoin.open(run, nodes, sought=nodes))

    def send(self, chunk: int, ids: pa.Array) -> None:
        self.id_join.send(chunk, ids)

    def finish(self, run: Run, chunks: Sequence[int], name: str, out: ArrayDataset) -> None:
        """Write each chunk's row numbers to `out`, or refuse the table that is called `name`."""
        matches = self.id_join.finish(run, chunks, _CHUNK_IDS)
        (mismatches,) = run.map("join", partial(self._write_rows, matches, chunks), [out])
        matches.drop()
        if any(mismatch.count for mismatch in mismatches):
            raise _refusal(name, self.id_join.nodes.rows, mismatches)

    def _write_rows(
        self, matches: Matches, chunks: Sequence[int], out: ArrayDataset
    ) -> _Mismatches:
        """Turn each chunk's codes into row numbers, and note which nodes are named how often."""
        ids, n = self.id_join.nodes
        encoding, row_by_code = matches.encoding, matches.row_by_code.read()
        times_named = np.zeros(n, np.uint8)  # It stops at 2.
        unknown: list[str] = []
        for chunk in chunks:
            rows = row_by_code[encoding.codes.fields(chunk).values]
            out.write(chunk, rows)
            known, counts = np.unique(rows[rows < n], return_counts=True)
            times_named[known] = np.minimum(times_named[known] + counts, 2)
            unknown += encoding.read_new_names(chunk)[: _SHOWN - len(unknown)].to_pylist()

        def nodes_named(times: int) -> _Mismatch:
            rows = np.flatnonzero(times_named == times)
            return _Mismatch(len(rows), as_text(take_ids(ids, rows[:_SHOWN])).to_pylist())

        return _Mismatches(nodes_named(0), _Mismatch(encoding.count - n, unknown), nodes_named(2))


def _refusal(name: str, nodes: int, mismatches: _Mismatches) -> DataError:
    """Say how a table's ids differ from the graph's, and what to do."""
    faults = "Nodes without a row", "Ids that are no node", "Nodes with several rows"
    found = [
        f"{fault}: {mismatch.count:,}, such as {mismatch.examples}."
        for fault, mismatch in zip(faults, mismatches, strict=True)
        if mismatch.count
    ]
    remedy = "Give exactly one row for each node. A row without an id has its number for one."
    if mismatches.unknown.count and mismatches.missing.count:
        remedy += " If the ids are other numbers, as when they count from 1, add a column named id."
    elif mismatches.unknown.count:
        remedy += " To label nodes that have no edge, import the graph with nodes (--nodes)."
    return DataError(
        f"{name} does not match the graph's {nodes:,} nodes. {' '.join(found)} {remedy}"
    )
