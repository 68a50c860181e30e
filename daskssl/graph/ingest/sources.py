"""Presents several lists of edges, each with its own types and scale, as one source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from typing import Any

from daskssl.errors import DataError, UsageError
from daskssl.io.edges.open import open_edges
from daskssl.io.edges.source import LARGEST_WEIGHT, EdgeChunk, EdgeReader, EdgeSource, ReadLog
from daskssl.io.source import Source, as_source
from daskssl.io.tables.frames import is_frame
from daskssl.io.tables.rejects import Rejects, collect_rejects, start_rejects


def list_sources(edges: object) -> list[Source]:
    """Return the sources that ``import_graph`` was given. A list of bare paths is only one."""
    items = edges if isinstance(edges, list | tuple) else []
    if any(isinstance(item, Source) or is_frame(item) for item in items):
        return [as_source(item) for item in items]
    return [as_source(edges)]


def edge_inputs(edges: object, nodes: object) -> list[tuple[str, object]]:
    """Return what an import reads, each with its role, as `Inputs` takes them."""
    return [*(("edges", source) for source in list_sources(edges)), ("nodes", nodes)]


@dataclass(frozen=True)
class EdgeSources:
    """The sources of an import, opened."""

    given: list[Source]
    reader_counts: list[int]
    """Each of them has so many of the readers of `joined`, in order."""
    joined: EdgeSource

    @classmethod
    def open(cls, edges: object, budget: int, *, overwrite: bool) -> "EdgeSources":
        """Describe and check each source. `overwrite` applies to the files of rejected rows."""
        given = list_sources(edges)
        opened = []
        for source in given:
            start_rejects(source, overwrite=overwrite)
            found = open_edges(replace(source, scale=Source.scale), budget)
            readers = [
                partial(_read, reader, found.name, source.scale, source.max_bad_rows)
                for reader in found.readers
            ]
            opened.append(replace(found, readers=list(readers)))
        joined = opened[0] if len(opened) == 1 else _join(given, opened)
        return cls(given, [len(found.readers) for found in opened], joined)

    @property
    def types(self) -> list[str]:
        """The types that the sources name, in order. One source keeps both of its own."""
        named = [name for source in self.given for name in source.types or ()]
        return named if len(self.given) == 1 else list(dict.fromkeys(named))

    @property
    def type_pairs(self) -> list[list[str]]:
        """The distinct types of the sources' two columns, with an empty list for having none."""
        return [list(pair) for pair in dict.fromkeys(source.types or () for source in self.given)]

    @property
    def types_of_all_nodes(self) -> list[str] | None:
        """The same, if every node has one of them."""
        return self.types if all(source.types for source in self.given) else None

    def describe(self, rejected: list[tuple[Source, Rejects]]) -> dict[str, Any]:
        """Return the optional keys of the manifest's ``source``. `check_logs` gives `rejected`."""
        described: dict[str, Any] = {}
        if self.types:
            described["types"] = self.types
            described["type_pairs"] = self.type_pairs
            if not self.types_of_all_nodes:
                described["untyped_nodes"] = True
        if bad_rows := sum(len(rejects.rows) for _, rejects in rejected):
            described["bad_rows"] = bad_rows
        return described

    def only(self, wanted: Sequence[bool]) -> "EdgeSources":
        """Return the same sources with only the `wanted` ones of all their readers."""
        remaining = iter(wanted)
        counts = [sum(islice(remaining, count)) for count in self.reader_counts]
        readers = list(compress(self.joined.readers, wanted))
        text_bytes = self.joined.text_bytes * len(readers) // len(wanted)
        joined = replace(self.joined, readers=readers, text_bytes=text_bytes)
        return EdgeSources(self.given, counts, joined)

    def check_logs(self, logs: Sequence[ReadLog]) -> list[tuple[Source, Rejects]]:
        """Check what the readers met, and return the bad rows for each file that is to list some.

        Sources that name the same file share the first one's allowance.
        """
        by_file: dict[str, tuple[Source, list[Rejects]]] = {}
        remaining = iter(logs)
        for source, count in zip(self.given, self.reader_counts, strict=True):
            own = list(islice(remaining, count))
            _require_weights_in_all_or_none(own)
            _, parts = by_file.setdefault(str(source.rejects), (source, []))
            parts += [log.rejects for log in own]
        return [(source, collect_rejects(source, parts)) for source, parts in by_file.values()]


def _read(
    reader: EdgeReader, name: str, scale: float, max_bad_rows: int, log: ReadLog
) -> Iterator[EdgeChunk]:
    """Run a reader under its source's allowance of bad rows, and multiply its weights."""
    log.rejects.most = max_bad_rows
    for chunk in reader(log):
        if scale == 1:
            yield chunk
            continue
        weights = chunk.weights.astype(float) * scale
        if weights.max(initial=0) > LARGEST_WEIGHT:
            raise DataError(
                f"With the scale {scale:g}, {name} has a weight above {LARGEST_WEIGHT:g}. Give a "
                "smaller scale."
            )
        yield chunk._replace(weights=weights)


def _join(given: list[Source], opened: list[EdgeSource]) -> EdgeSource:
    """Return one source with the readers of all. They must be lists, which name their nodes."""
    for found in opened:
        if found.nodes is not None:
            raise UsageError(
                f"{found.name} is a matrix, and only lists of edges can be imported together. "
                "Give it as a table of two nodes and a weight, or add the matrices up first."
            )
    warnings = [warning for found in opened for warning in found.warnings]
    untyped = [found.name for source, found in zip(given, opened, strict=True) if not source.types]
    if 0 < len(untyped) < len(given):
        warnings.append(
            f"{untyped[0]} has no types and other lists of edges do, so its node 17 is not their "
            "user:17. Unless its ids begin with their types already, give it types too."
        )
    return EdgeSource(
        " with ".join(dict.fromkeys(found.name for found in opened)),
        [reader for found in opened for reader in found.readers],
        text_bytes=sum(found.text_bytes for found in opened),
        read_bytes=max(found.read_bytes for found in opened),
        in_driver=any(found.in_driver for found in opened),
        warnings=tuple(warnings),
        files=[file for found in opened for file in found.files],
    )


def _require_weights_in_all_or_none(logs: list[ReadLog]) -> None:
    """Refuse a source in which some files have weights and others have none."""
    example_files = {weighted: file for log in logs for weighted, file in log.weighted.items()}
    if True in example_files and False in example_files:
        raise DataError(
            f"{example_files[True]} has weights and {example_files[False]} has none. Make the "
            "files alike, or leave the weights out with --select 0,1."
        )
