"""The description of a feature matrix that every format gives, and the chunks that tasks read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskssl.errors import DataError
from daskssl.io.source import Source
from daskssl.io.tables.dialect import DialectReport
from daskssl.io.tables.rejects import Rejects, write_rejects

SPARSE_ENTRY_BYTES = 12
"""An entry of a sparse row is a float64 value and an int32 column."""

_SPARSE_ROW_OVERHEAD = 4
"""A sparse row counts as this many entries longer than the mean, for its offset and rounding."""


class NoRows(DataError):
    """Files of features have columns but no rows, as a day without any leaves them."""


@dataclass(frozen=True)
class FeatureChunk:
    """Consecutive rows of features, which are read on demand."""

    number: int
    """Chunks are numbered from 0, in the order of their rows."""
    start: int
    """This is the row number of its first row."""
    read: Callable[[], Any]
    """This returns the rows, as a NumPy array or a SciPy CSR array."""
    ids: Any = None
    """If the rows have ids, this is a function that returns them as Arrow text."""


class TableRejects(NamedTuple):
    """The bad rows that were left out of a table, and the `Source` that says where to list them."""

    source: Source
    rejects: Rejects


class Part(NamedTuple):
    """One of several files or objects whose rows follow on each other."""

    name: str
    first_row: int


@dataclass(frozen=True)
class Features:
    """A matrix with one row a node, described without reading its values."""

    name: str
    """Messages call it this."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Callable[[int], Iterable[Any]]
    """This cuts it into chunks of about a given number of rows.

    Each is a `FeatureChunk`, or a Dask `Delayed` that computes to one.
    """
    read_bytes: int = 0
    """Reading one chunk takes this much memory besides the chunk itself."""
    held_bytes: int = 0
    """This description itself holds so much memory, such as a converted copy of the matrix."""
    in_driver: bool = False
    """The data are in the driver's memory, so the chunks must be read there."""
    streams: Callable[[int], list[Any]] | None = None
    """If reading cannot start at just any row, tasks use this in place of `chunks`.

    It shares out chunks of at most a given number of rows, and returns for each task a function
    that yields its chunks one after another, or a Dask `Delayed` that computes to such a function.
    """
    entries: int | None = None
    """Sparse features have at most this many stored entries. It is None for dense ones."""
    longest_row: int = 0
    """No sparse row has more entries than this."""
    id_kind: str | None = None
    """The rows' ids are ``"text"`` or ``"integer"``. It is None if they have none."""
    ids_from_index: bool = False
    """The ids are an index that nobody has named or chosen, so they may merely count the rows."""
    rejects: TableRejects | None = None
    """Only a table can have bad rows."""
    warnings: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """These are the features' names: those of a table's columns, or of AnnData's variables."""
    dialect: DialectReport = field(default_factory=list)
    """This says how text files were read. It is empty for all other inputs."""
    parts: tuple[Part, ...] = ()
    """The rows come from these, if there are several."""

    def name_of_row(self, row: int) -> str:
        """Return what messages call the file or the object that a row comes from."""
        names = (part.name for part in reversed(self.parts) if part.first_row <= row)
        return next(names, self.name)

    @property
    def sparse(self) -> bool:
        """Whether the chunks are CSR arrays."""
        return self.entries is not None

    @property
    def working_dtype(self) -> np.dtype[Any]:
        """The type to compute in: float32 for dense values that it holds exactly, else float64."""
        if not self.sparse and np.can_cast(self.dtype, np.float32):
            return np.dtype(np.float32)
        return np.dtype(np.float64)

    @property
    def row_bytes(self) -> int:
        """The most bytes that a chunk holds for each row asked for, besides its longest row."""
        if self.entries is None:
            return self.shape[1] * self.working_dtype.itemsize
        return sparse_row_bytes(self.shape[0], self.entries)

    def write_rejects(self, *, overwrite: bool) -> list[str]:
        """List any bad rows in the file that the user named, and return the warning about them."""
        if self.rejects is None:
            return []
        return write_rejects(self.rejects.source, [self.rejects.rejects], overwrite=overwrite)


def sparse_row_bytes(rows: int, entries: int) -> int:
    """Return `Features.row_bytes` for a sparse matrix of this size."""
    # Sparse chunks are cut by rows plus entries, so one may have twice its share of entries.
    return 2 * SPARSE_ENTRY_BYTES * (entries // rows + _SPARSE_ROW_OVERHEAD)


def single_stream(chunks: Callable[[int], Iterable[FeatureChunk]], chunk_rows: int) -> list[Any]:
    """Return the `Features.streams` of a source that one task must read from start to end."""
    return [partial(chunks, chunk_rows)]


def dense_chunks(
    read: Callable[[int, int], Any], shape: tuple[int, ...], chunk_rows: int
) -> list[FeatureChunk]:
    """Cut a dense matrix into chunks. ``read(start, stop)`` must allow a stop beyond the end."""
    return [
        FeatureChunk(number, start, partial(read, start, start + chunk_rows))
        for number, start in enumerate(range(0, shape[0], chunk_rows))
    ]
