"""The description of a set of edges that every format gives, and the chunks that tasks read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from daskssl.io.tables.dialect import DialectReport, merge_dialects
from daskssl.io.tables.rejects import Rejects
from daskssl.io.tables.table import Table
from daskssl.kernels.jit import Array
from daskssl.store.fs import Location

LARGEST_WEIGHT = 1e30
"""Weights are stored as float32, in which sums of them must stay finite."""

WEIGHT_ADVICE = (
    f"Weights are similarities, neither negative nor NaN and at most {LARGEST_WEIGHT:g}: "
    "remove that edge or rescale the weights"
)


class EdgeChunk(NamedTuple):
    """Some edges. Their ends are ids in Arrow, as text or int64, or else int32 row numbers."""

    sources: pa.Array | Array
    targets: pa.Array | Array
    weights: Array


@dataclass
class ReadLog:
    """What one reader has met so far. It is plain data, so the reading task can return it."""

    rejects: Rejects
    warnings: list[str] = field(default_factory=list)
    id_kinds: set[str] = field(default_factory=set)
    """The columns of nodes were of these kinds, each ``"text"`` or ``"integer"``."""
    weighted: dict[bool, str] = field(default_factory=dict)
    """This names a file that has weights under True, and one that has none under False."""
    dialect: DialectReport = field(default_factory=list)
    """This says how text files were read. It is empty for all other inputs."""
    two_kinds: str | None = None
    """This warning is due if some node stands in both columns."""
    stray_header: str | None = None
    """This warning is due if the first edge stands alone, and few others do."""
    listed: list[tuple[str, int]] = field(default_factory=list)
    """This has the name of each file of a list of nodes, and its number of rows."""

    def name_of_row(self, row: int) -> str:
        """Return what messages call the file that a row of a list of nodes is from."""
        for name, rows in self.listed:
            row -= rows
            if row < 0:
                return name
        return "The list of nodes"

    def note_dialect(self, table: Table) -> None:
        """Note how a table was read, and its warnings, once it has been read to its end."""
        self.warnings += table.warnings
        self.dialect = merge_dialects([self.dialect, table.dialect_report()])


EdgeReader = Callable[[ReadLog], Iterator[EdgeChunk]]
"""Yields the edges of one file or matrix, and notes in the log what it meets."""

IdReader = Callable[[ReadLog], Iterator[pa.Array]]
"""Yields the ids of nodes as Arrow text, a chunk at a time."""


@dataclass(frozen=True)
class EdgeSource:
    """A list or a matrix of edges, described without reading them."""

    name: str
    """Messages call it this."""
    readers: list[EdgeReader]
    """There is one for each file, so that tasks can read them in parallel."""
    nodes: int | None = None
    """A matrix has this many rows. It is None for a list of edges, which names its nodes."""
    entries: int | None = None
    """A matrix has at most this many stored entries."""
    text_bytes: int = 0
    """The names in a list of edges take about this many bytes."""
    read_bytes: int = 0
    """A reader takes this much memory besides the chunk that it yields."""
    in_driver: bool = False
    """The data are in the driver's memory, so the readers must run there."""
    ids: IdReader | None = None
    """This yields the ids that the input itself gives to the rows of its matrix, if it does."""
    warnings: tuple[str, ...] = ()
    """These point out what was doubtful before anything was read."""
    files: list[Location] = field(default_factory=list)
    """For tables in files, this has the file of each reader. Other inputs add nothing to it."""


def is_bad_weight(weights: Array) -> Array:
    """Flag the weights that are negative, NaN or too large."""
    return ~((weights >= 0) & (weights <= LARGEST_WEIGHT))
