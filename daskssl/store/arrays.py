"""Zarr arrays that are checksummed, and in which a missing chunk is an error.

Zarr's defaults read a lost chunk as zeros, skip writing chunks of zeros, and accept a flipped
bit. Arrays here store every chunk, uncompressed and with a CRC-32C: that reads about three times
as fast as the default codec.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.storage import LocalStore

from daskssl.errors import DataError
from daskssl.kernels.jit import Array

CHUNK_BYTES = 2**22


def create_group(path: Path, attributes: dict[str, Any] | None = None) -> None:
    """Write a group's metadata in one atomic step, over any that was there."""
    metadata = zarr.core.group.GroupMetadata(attributes=attributes or {}, zarr_format=3)
    store = zarr.storage.StorePath(LocalStore(path))
    zarr.Group(zarr.AsyncGroup(metadata, store)).update_attributes({})


@dataclass(frozen=True)
class StoredArray:
    """An array chunked by rows. It holds no open file, so tasks can carry it anywhere."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    @classmethod
    def create(
        cls, path: Path, shape: tuple[int, ...], dtype: Any, most_rows: int = 2**31
    ) -> "StoredArray":
        dtype = np.dtype(dtype)
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        rows = max(1, min(shape[0], most_rows, CHUNK_BYTES // row_bytes))
        zarr.create_array(
            LocalStore(path),
            shape=shape,
            dtype=dtype,
            chunks=(rows, *shape[1:]),
            serializer=BytesCodec(endian="little"),
            compressors=[Crc32cCodec()],
            zarr_format=3,
        )
        return cls(path, shape, dtype, rows)

    @classmethod
    def open(cls, path: Path, shape: tuple[int, ...], dtype: Any) -> "StoredArray":
        """Open an array that must have the given shape and type."""
        found = _open(path, read_only=True)
        if found.shape != shape or found.dtype != dtype:
            raise _damaged(path, f"it holds {found.shape} {found.dtype}, not {shape} {dtype}")
        return cls(path, shape, np.dtype(dtype), found.chunks[0])

    @property
    def chunk_count(self) -> int:
        return math.ceil(self.shape[0] / self.chunk_rows)

    def chunk_range(self, chunk: int) -> tuple[int, int]:
        return chunk * self.chunk_rows, min(self.shape[0], (chunk + 1) * self.chunk_rows)

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Read rows a chunk at a time, so that Zarr's copies stay small."""
        start, stop = int(start), int(self.shape[0] if stop is None else stop)
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)

        array = _open(self.path, read_only=True)
        for chunk in range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows)):
            first, last = self.chunk_range(chunk)
            first, last = max(first, start), min(last, stop)
            file = self.path.joinpath("c", str(chunk), *"0" * (len(self.shape) - 1))
            try:
                out[first - start : last - start] = array[first:last]
            except (ValueError, TypeError) as error:
                raise _damaged(file, "the chunk does not match its checksum") from error
            if not file.is_file():  # Chunks never come back, so it was there for the read too.
                raise _damaged(file, "the chunk is missing")
        return out

    def write(self, start: int, values: Array) -> None:
        """Write whole chunks. Two writers must never share one."""
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != self.shape[0]):
            raise AssertionError(f"rows {start}:{stop} of {self.path} are not whole chunks")
        array = _open(self.path, read_only=False).with_config({"write_empty_chunks": True})
        for first in range(start, stop, self.chunk_rows):
            last = min(stop, first + self.chunk_rows)
            array[first:last] = values[first - start : last - start]


def _open(path: Path, *, read_only: bool) -> "zarr.Array[Any]":
    if not (path / "zarr.json").is_file():
        raise DataError(
            f"{path} is missing: the store is damaged, was replaced after it was opened, or is not "
            "visible from this worker. Open it again, restore it from a copy, or build it again."
        )
    try:
        store = LocalStore(path, read_only=read_only)
        return zarr.open_array(store, mode="r" if read_only else "r+", zarr_format=3)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, "its metadata cannot be read") from error


def _damaged(place: Path, cause: str) -> DataError:
    return DataError(f"{place} is damaged: {cause}. Restore it from a copy, or build it again.")
