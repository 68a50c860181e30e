"""Zarr arrays that are checksummed, and in which a missing chunk is an error.

Zarr's defaults read a lost chunk as zeros, skip writing chunks of zeros, accept a flipped bit, and
run whichever codecs a store names. So Zarr writes the metadata here, and the chunks, which are
plain bytes and a CRC-32C, are read and written directly by the thread that needs them.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BytesCodec, Crc32cCodec

from daskssl.errors import DataError
from daskssl.kernels.jit import Array
from daskssl.store.fs import Location, copy_file, publishing, read_ahead, start_sync, write_bytes

CHUNK_BYTES = 2**22
"""The size that a chunk stays within, unless one row is larger."""
_CHECKSUM_BYTES = 4
_CHUNKS_PER_COPY = 32
_CHUNKS_AT_ONCE = 3
"""A task's overhead has room for so many requests to an object store."""


def group_metadata(attributes: dict[str, Any]) -> bytes:
    """Return the contents of the ``zarr.json`` of a group with the given attributes."""
    files: dict[str, Any] = {}
    zarr.create_group(zarr.storage.MemoryStore(files), attributes=attributes, zarr_format=3)
    return bytes(files["zarr.json"].to_bytes())


@lru_cache  # Zarr takes a millisecond for each, and a result has many arrays of one shape.
def _array_metadata(shape: tuple[int, ...], dtype: np.dtype[Any], chunk_rows: int) -> bytes:
    """Return the contents of the ``zarr.json`` of an array."""
    files: dict[str, Any] = {}
    zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *shape[1:]),
        filters=None,
        serializer=BytesCodec(endian="little"),
        compressors=[Crc32cCodec()],
        zarr_format=3,
    )
    return bytes(files["zarr.json"].to_bytes())


def bytes_of(array: Array) -> Array:
    """Return a contiguous array's bytes as a vector, without a copy."""
    return array.reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class StoredArray:
    """An array chunked by rows. It holds no open file, so tasks can carry it anywhere."""

    path: Location
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    @classmethod
    def create(
        cls, path: Location, shape: tuple[int, ...], dtype: DTypeLike, most_rows: int = 2**31
    ) -> "StoredArray":
        """Write the metadata of a new array, whose chunks have at most `most_rows` rows."""
        dtype = np.dtype(dtype)
        shape = tuple(map(int, shape))
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        chunk_rows = max(1, min(shape[0], most_rows, CHUNK_BYTES // row_bytes))
        metadata = _array_metadata(shape, dtype, chunk_rows)
        path.mkdir(parents=True, exist_ok=True)
        write_bytes(path / "zarr.json", metadata)
        return cls(path, shape, dtype, chunk_rows)

    @classmethod
    def open(cls, path: Location, shape: tuple[int, ...], dtype: DTypeLike) -> "StoredArray":
        """Open an array that must have the given shape and type, and the codecs of `create`."""
        dtype = np.dtype(dtype)
        try:
            contents = (path / "zarr.json").read_bytes()
        except FileNotFoundError:
            raise _missing(path) from None
        try:
            metadata = json.loads(contents)
            chunk_rows, *row_shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
            codecs = [codec["name"] for codec in metadata["codecs"]]
            endian = metadata["codecs"][0].get("configuration", {}).get("endian", "little")
            found = (
                tuple(metadata["shape"]),
                metadata["data_type"],
                tuple(row_shape),
                codecs,
                endian,
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _damaged(path, "its metadata cannot be read") from error
        expected = shape, dtype.name, shape[1:], ["bytes", "crc32c"], "little"
        if found != expected or not (isinstance(chunk_rows, int) and chunk_rows > 0):
            raise _damaged(path, f"its metadata says {found}, not {expected}")
        return cls(path, shape, dtype, chunk_rows)

    @property
    def chunk_count(self) -> int:
        return math.ceil(self.shape[0] / self.chunk_rows)

    def chunk_range(self, chunk: int) -> tuple[int, int]:
        """Return a chunk's first row, and the row after its last."""
        return chunk * self.chunk_rows, min(self.shape[0], (chunk + 1) * self.chunk_rows)

    def _chunk_file(self, chunk: int) -> Location:
        """Return a chunk's file, which Zarr names by its index along every axis."""
        return self.path / (f"c/{chunk}" + "/0" * (len(self.shape) - 1))

    def read_chunk(self, chunk: int) -> Array:
        """Return a chunk's rows, which cannot be changed, or raise a `DataError`."""
        file = self._chunk_file(chunk)
        try:
            data = np.frombuffer(file.read_bytes(), np.uint8)
        except FileNotFoundError:
            if not (self.path / "zarr.json").exists():
                raise _missing(self.path) from None
            raise _damaged(file, "the chunk is missing") from None
        size = self.chunk_rows * math.prod(self.shape[1:]) * self.dtype.itemsize
        if len(data) != size + _CHECKSUM_BYTES or data[size:].tobytes() != _checksum(data[:size]):
            raise _damaged(file, "the chunk does not match its checksum")
        rows = data[:size].view(self.dtype.newbyteorder("<")).reshape(-1, *self.shape[1:])
        start, stop = self.chunk_range(chunk)
        return rows[: stop - start]  # Zarr pads the last chunk.

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Return the rows from `start` up to `stop`, by default all."""
        start = int(start)
        stop = int(self.shape[0] if stop is None else stop)
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        chunks = range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows))
        read = read_ahead(self.path, self.read_chunk, chunks, _CHUNKS_AT_ONCE)
        for chunk in chunks:
            chunk_start, chunk_stop = self.chunk_range(chunk)
            first = max(chunk_start, start)
            last = min(chunk_stop, stop)
            within_chunk = slice(first - chunk_start, last - chunk_start)
            out[first - start : last - start] = next(read)[within_chunk]
        return out

    def read_again(self, start: int, stop: int, checksum: int) -> Array:
        """Return entries of a vector that were read before, given the `checksum_of` them.

        Only their own bytes are read, and not the rest of their first and last chunks.
        """
        out = np.empty(stop - start, self.dtype.newbyteorder("<"))
        with suppress(FileNotFoundError):
            for chunk in range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows)):
                chunk_start, chunk_stop = self.chunk_range(chunk)
                first, last = max(chunk_start, start), min(chunk_stop, stop)
                file: Any
                with self._chunk_file(chunk).open("rb", buffering=0) as file:
                    file.seek((first - chunk_start) * out.itemsize)
                    file.readinto(out[first - start : last - start].data)
            if checksum_of(out) == checksum:
                return out
        out = self.read(start, stop)  # This names the chunk that is missing or damaged.
        if checksum_of(out) != checksum:
            raise _damaged(self.path, "it has changed while it was in use")
        return out

    def take(self, rows: Array) -> Array:
        """Return the given rows, reading each chunk that has any of them once."""
        if np.all(rows[:-1] <= rows[1:]):
            return self._take_ascending(rows)
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows)
        chunks, firsts = np.unique(rows[order] // self.chunk_rows, return_index=True)
        # Without any rows there is no chunk, but still one empty group.
        for chunk, group in zip(chunks.tolist(), np.split(order, firsts[1:]), strict=False):
            out[group] = self.read_chunk(chunk)[rows[group] % self.chunk_rows]
        return out

    def _take_ascending(self, rows: Array) -> Array:
        """Do the same without sorting or scattering."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        cuts = rows.searchsorted(np.arange(self.chunk_count + 1) * self.chunk_rows)
        for chunk in np.flatnonzero(np.diff(cuts)).tolist():
            some = slice(cuts[chunk], cuts[chunk + 1])
            within_chunk = rows[some] - chunk * self.chunk_rows
            # The mode spares NumPy a buffer. No row is out of range.
            self.read_chunk(chunk).take(within_chunk, axis=0, out=out[some], mode="clip")
        return out

    def find(self, values: Array) -> Array:
        """Return the index of each value in this vector of distinct ones, or -1 if it is absent.

        It reads the whole vector, one chunk at a time.
        """
        distinct, inverse = np.unique(values, return_inverse=True)
        indices = np.full(len(distinct), -1)
        for chunk in range(self.chunk_count):
            stored = self.read_chunk(chunk)
            hits = np.flatnonzero(np.isin(stored, distinct))
            indices[distinct.searchsorted(stored[hits])] = chunk * self.chunk_rows + hits
        return np.asarray(indices[inverse])

    def write(self, start: int, values: Array) -> None:
        """Write rows from `start` on. They must be whole chunks, so that each has one writer."""
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != self.shape[0]):
            raise AssertionError(f"rows {start}:{stop} of {self.path} are not whole chunks")
        for first in range(0, len(values), self.chunk_rows):
            rows = values[first : first + self.chunk_rows]
            padded = np.ascontiguousarray(rows, self.dtype.newbyteorder("<"))
            if len(rows) < self.chunk_rows:
                padded = np.zeros((self.chunk_rows, *self.shape[1:]), padded.dtype)
                padded[: len(rows)] = rows
            with publishing(self._prepare_chunk_file((start + first) // self.chunk_rows)) as file:
                file.write(bytes_of(padded).data)
                file.write(_checksum(bytes_of(padded)))

    def start_sync(self, start: int, stop: int) -> None:
        """Have the disk start on the chunks that were written for the rows ``start:stop``."""
        for chunk in range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows)):
            start_sync(self._chunk_file(chunk))

    def _prepare_chunk_file(self, chunk: int) -> Location:
        """Make the folders for a chunk's file, and return the file.

        The array's own folder is not made, so a late write cannot bring back a removed array.
        """
        file = self._chunk_file(chunk)
        for folder in (self.path / "c", file.parent):
            folder.mkdir(exist_ok=True)
        return file

    def copied_into(
        self, folder: Location, later: "list[ChunkCopy] | None" = None
    ) -> "StoredArray":
        """Copy the array into a folder, under the same name, and return the copy.

        With a list for `later`, the chunks are not copied yet. That work is added to the list.
        """
        copy = replace(self, path=folder / self.path.name)
        copy.path.mkdir(exist_ok=True)
        copy_file(self.path / "zarr.json", copy.path / "zarr.json")
        chunks = range(self.chunk_count)
        if later is None:
            ChunkCopy(self, copy, chunks).carry_out()
        else:
            starts = chunks[::_CHUNKS_PER_COPY]
            later += [ChunkCopy(self, copy, chunks[i : i + _CHUNKS_PER_COPY]) for i in starts]
        return copy


@dataclass(frozen=True)
class ChunkCopy:
    """The work of copying some chunks of an array, which any process may do, even twice."""

    source: StoredArray
    target: StoredArray
    chunks: range

    def carry_out(self) -> None:
        for chunk in self.chunks:
            try:
                copy_file(self.source._chunk_file(chunk), self.target._prepare_chunk_file(chunk))
            except FileNotFoundError:
                # If the source is what is missing, this says so better.
                self.source.read_chunk(chunk)
                raise
            start_sync(self.target._chunk_file(chunk))


def checksum_of(array: Array) -> int:
    """Return the CRC-32C of a contiguous array's bytes."""
    return int(google_crc32c.value(bytes_of(array)))


def _checksum(data: Array) -> bytes:
    """Return what Zarr's ``crc32c`` codec appends to a chunk."""
    return checksum_of(data).to_bytes(_CHECKSUM_BYTES, "little")


def _missing(path: Location) -> DataError:
    return DataError(
        f"{path} is missing: the store is damaged, was replaced after it was opened, or is not "
        "visible from this worker. Open it again, restore it from a copy, or make it again."
    )


def _damaged(path: Location, cause: str) -> DataError:
    return DataError(f"{path} is damaged: {cause}. Restore it from a copy, or make it again.")
