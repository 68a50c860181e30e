"""Names the nodes of an updated graph: the ids that stay, and after them those that are new.

An update reads its edges as a list between named nodes, whatever form they came in. A graph
without ids has its row numbers as names, and goes on without ids if those still hold afterwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError, UsageError
from daskssl.graph.assemble.write import NodeIds
from daskssl.graph.ingest.dictionary import Encoding
from daskssl.graph.ingest.integer_ids import as_integers
from daskssl.graph.ingest.sources import EdgeSources
from daskssl.io.edges.source import EdgeChunk, EdgeReader, EdgeSource, IdReader, ReadLog
from daskssl.io.ids import as_text, read_ids, stream_ids
from daskssl.io.source import TYPE_MARK
from daskssl.io.tables.values import matches
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import cut_by_rows, offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Part
from daskssl.store.graph import GraphStore, StoredGraph

_CHUNK_BYTES = 2**22
_NUMBER_BYTES = 10
"""A row number takes at most this as text."""
_HELD_NAME_BYTES = 100
"""The name of a matrix's row is reckoned to take this while all of them are joined and held."""
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


def as_edge_list(store: GraphStore, source: EdgeSource) -> EdgeSource:
    """Return a source whose edges name their nodes. Its `text_bytes` allow for the stored ids."""
    graph = store.graph
    stored_bytes = graph.ids.data.shape[0] if graph.ids else _NUMBER_BYTES * graph.nodes
    text_bytes = stored_bytes + source.text_bytes
    if source.nodes is None:
        return replace(source, text_bytes=text_bytes)
    if source.ids is None and not _are_ids_row_numbers_of_matrix(store):
        raise UsageError(
            f"{source.name} has only row numbers, but the graph's nodes have ids, such as "
            f"{read_ids(graph.ids, 0, 1)[0].as_py()!r}. Give the new edges as a table of two ids "
            "and perhaps a weight. Features can only be added to a graph that was built from them."
        )
    return replace(
        source,
        readers=[partial(_read_named, reader, source.ids) for reader in source.readers],
        nodes=None,
        text_bytes=text_bytes + _NUMBER_BYTES * source.nodes,
        read_bytes=source.read_bytes + (_HELD_NAME_BYTES * source.nodes if source.ids else 0),
    )


def _are_ids_row_numbers_of_matrix(store: GraphStore) -> bool:
    """Whether row i of a matrix can only mean the node whose id is i."""
    source = store.manifest["source"]
    ids = store.graph.ids
    if ids is None or (source["kind"] == "matrix" and not source.get("listed_nodes")):
        return True
    start = 0
    for texts in stream_ids(ids, _chunk_rows(store.graph)):
        if not _count_from(start, as_integers(texts)):
            return False
        start += len(texts)
    return True


def _count_from(start: int, numbers: Array | None) -> bool:
    """Whether some ids are the consecutive integers from `start` on."""
    return numbers is not None and np.array_equal(numbers, np.arange(start, start + len(numbers)))


def _read_named(
    reader: EdgeReader, read_names: IdReader | None, log: ReadLog
) -> Iterator[EdgeChunk]:
    """Yield the entries of a matrix with the names of their rows, or else the numbers, as ids."""
    names = pa.concat_arrays([as_text(ids) for ids in read_names(log)]) if read_names else None
    for sources, targets, weights in reader(log):
        ends = [pa.array(rows, pa.int64()) for rows in (sources, targets)]
        if names is not None:
            ends = [names.take(rows) for rows in ends]
        yield EdgeChunk(ends[0], ends[1], weights)


def _chunk_rows(graph: StoredGraph) -> int:
    """Return how many of a graph's ids are read at a time."""
    id_bytes = graph.ids.data.shape[0] // graph.nodes if graph.ids else 0
    return max(1, _CHUNK_BYTES // (id_bytes + _NUMBER_BYTES))


def list_nodes(
    graph: StoredGraph, removed: Array, source: EdgeSource, log: ReadLog
) -> Iterator[pa.Array]:
    """Yield the ids that stay, in order, and then any that the `source` lists itself.

    Of a matrix without names those are the rows beyond the graph's. So a node that was removed
    comes back only if the matrix gives it an edge.
    """
    is_numbered = source.nodes is not None and source.ids is None
    next_number = 0
    chunk_rows = _chunk_rows(graph)
    for start, stop in pairwise(cut_by_rows(graph.nodes, chunk_rows).tolist()):
        ids = read_ids(graph.ids, start, stop)
        if is_numbered:
            next_number = max(next_number, pc.max(ids.cast(pa.int64())).as_py() + 1)
        first, last = removed.searchsorted([start, stop])
        stays = np.ones(stop - start, bool)
        stays[removed[first:last] - start] = False
        if stays.any():
            yield ids.filter(stays)
    if source.ids:
        yield from source.ids(log)
    elif source.nodes:
        for start in range(next_number, source.nodes, chunk_rows):
            yield pa.array(np.arange(start, min(source.nodes, start + chunk_rows)))


def refuse_types_for_untyped(store: GraphStore, sources: EdgeSources) -> None:
    """Refuse edges with types for a graph whose ids have none, since they could share no node."""
    if not sources.types or store.manifest["source"].get("types"):
        return
    example = read_ids(store.graph.ids, 0, 1)[0].as_py()
    if TYPE_MARK not in str(example):
        raise UsageError(
            f"{sources.joined.name} has the types {sources.types}, but the graph's ids, such as "
            f"{example!r}, have none, so no new edge could reach them. Leave out the types, or "
            "import all the edges again with them."
        )


class _Oddities(NamedTuple):
    """What the new ids of one chunk are like."""

    not_integer: str | None
    untyped: str | None
    are_row_numbers: bool


@dataclass(frozen=True)
class NewNodes:
    """What the ids that are new to a graph are like. Get this from `inspect`."""

    not_integer: str | None
    """This is one that is no integer, if there is any."""
    untyped: str | None
    """This is one without any of the types that were asked about, if there is any."""
    are_row_numbers: bool
    """Each of them is the number of its own row."""

    @classmethod
    def inspect(
        cls, run: Run, encoding: Encoding, survivors: int, types: Sequence[str]
    ) -> "NewNodes":
        """Look at the names of an `encoding` that come after those of the `survivors`."""
        starts = offsets_of([chunk.new_names for chunk in encoding.chunks]).tolist()
        parts = [
            (chunk.part, start)
            for chunk, start in zip(encoding.chunks, starts, strict=False)
            if chunk.new_names and start + chunk.new_names > survivors
        ]
        task = partial(_inspect_chunk, encoding, survivors, types)
        found = run.map("names", task, parts, progress_range=(1, 1))
        return cls(
            not_integer=next((chunk.not_integer for chunk in found if chunk.not_integer), None),
            untyped=next((chunk.untyped for chunk in found if chunk.untyped), None),
            are_row_numbers=all(chunk.are_row_numbers for chunk in found),
        )

    def require_kind_of(self, store: GraphStore, source_name: str) -> None:
        """Refuse new ids that are unlike the graph's, and so are probably a mistake."""
        if self.not_integer and id_kind(store.graph) == "integer":
            raise DataError(
                f"{source_name} has the node {self.not_integer!r:.80}, but the graph's ids are "
                "integers. Give integers, and --header if that is a column's name; or import all "
                "the edges again, which makes every id text."
            )
        if self.untyped:
            types = list(dict.fromkeys(store.manifest["source"]["types"]))
            pair = (types[0], types[-1])
            raise DataError(
                f"{source_name} has the node {self.untyped!r:.80}, but the graph's ids begin with "
                f"one of the types {types}. Give the types of the two columns, as in "
                f"Source(edges, types={pair}) (--types {','.join(pair)}), or write each id with "
                "its type."
            )


def _inspect_chunk(
    encoding: Encoding, survivors: int, types: Sequence[str], chunk: tuple[Part, int]
) -> _Oddities:
    """Look at the names that first come in a chunk, whose first has the given row number."""
    part, start = chunk
    names = encoding.read_new_names(part)[max(0, survivors - start) :]
    numbers = as_integers(names)
    not_integer = None
    if numbers is None:
        not_integer = names[int(matches(names, _INTEGER).argmin())].as_py()
    untyped = None
    if types:
        is_typed = reduce(pc.or_, (pc.starts_with(names, name + TYPE_MARK) for name in types))
        index = pc.index(is_typed, False).as_py()
        untyped = names[index].as_py() if index >= 0 else None
    return _Oddities(not_integer, untyped, _count_from(max(start, survivors), numbers))


def id_kind(graph: StoredGraph) -> str:
    """Return the kind of a graph's ids. Row numbers are integers."""
    return graph.ids.kind if graph.ids else "integer"


def updated_ids(
    graph: StoredGraph, removed: Array, encoding: Encoding, new_nodes: NewNodes
) -> NodeIds | None:
    """Return the ids to store, or None if each node's id is still the number of its row."""
    shifts_rows = len(removed) and removed[0] < graph.nodes - len(removed)
    if graph.ids is None and not shifts_rows and new_nodes.are_row_numbers:
        return None
    return encoding.node_ids(id_kind(graph))
