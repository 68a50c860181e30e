"""What one stage hands to the next: lists of arrays, kept in memory while they fit.

The rest go to files, one a key, in which each array can be read alone. A shuffle reads one small
piece of every other block's output, and a Zarr call for each would cost fifty times as much as
the seek that it takes here. A file is the arrays' bytes followed by a table, last array first,
of their places, shapes and checksums. It lives only as long as its job.
"""

import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from daskssl.errors import DataError
from daskssl.kernels.jit import Array
from daskssl.store.paths import unique_name

_ENTRY = struct.Struct("<qqq4sI")  # offset, rows, columns or -1, dtype, CRC-32C


@dataclass
class _Cache:
    parcels: dict[str, list[Array]] = field(default_factory=dict)
    size: int = 0


_caches: dict[Path, _Cache] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Scratch:
    """A folder, fronted by up to `capacity` bytes of each process's memory.

    Arrays that were put or got may be shared with other tasks, and must not be changed.
    """

    path: Path
    capacity: int = 0
    shared: bool = False
    """Whether other processes read it, so that even cached arrays must reach the disk."""

    def put(self, key: str, arrays: Iterable[Array], spare: str | None = None) -> bool:
        """Store vectors and matrices under a new key, and return whether they stay in memory.

        They take over the file that `drop` left as `spare`, if there is one. Writing over its
        cached pages costs half as much as making new ones.
        """
        cached = False
        if self.capacity:
            arrays = [np.require(array, requirements=["C", "W"]) for array in arrays]
            cached = self._keep(key, arrays)
        if self.shared or not cached:
            self._write(key, arrays, spare)
        return cached

    def _write(self, key: str, arrays: Iterable[Array], spare: str | None) -> None:
        unfinished, mode = self.path / f"{key}.{unique_name()}", "wb"
        if spare:
            with suppress(FileNotFoundError):
                (self.path / spare).rename(unfinished)
                mode = "r+b"
        with unfinished.open(mode) as file:
            table = []
            for array in arrays:
                data = _bytes_of(np.ascontiguousarray(array))
                columns = array.shape[1] if array.ndim == 2 else -1
                form = len(array), columns, array.dtype.str.encode().ljust(4)
                table.append(_ENTRY.pack(file.tell(), *form, _checksum(data, form)))
                file.write(data.data)
            file.write(b"".join(reversed(table)))
            file.truncate()
        unfinished.replace(self.path / key)

    def get(self, key: str, count: int, first: int = 0) -> list[Array]:
        """Return `count` of the arrays under `key`, starting with the one numbered `first`."""
        cache = _caches.get(self.path)
        if cache and (parcel := cache.parcels.get(key)) is not None:
            return parcel[first : first + count]
        try:
            with (self.path / key).open("rb", buffering=512) as file:
                file.seek(-(first + count) * _ENTRY.size, os.SEEK_END)
                table = list(_ENTRY.iter_unpack(file.read(count * _ENTRY.size)))
                return [_read(file, *entry) for entry in reversed(table)]
        except (OSError, ValueError, TypeError, MemoryError) as error:
            raise DataError(
                f"The working file {self.path / key} is missing or damaged ({error}). Check that "
                "every worker sees this folder and that nothing else cleans it, then run again."
            ) from error

    def drop(self, keys: Iterable[str], spare: str | None = None) -> None:
        for key in keys:
            with _lock:
                cache = _caches.get(self.path)
                if cache and key in cache.parcels:
                    cache.size -= sum(array.nbytes for array in cache.parcels.pop(key))
            with suppress(FileNotFoundError):
                if spare and not (self.path / spare).exists():
                    (self.path / key).rename(self.path / spare)
                else:
                    (self.path / key).unlink()

    def scatter(self, key: str, targets: Array, count: int, *columns: Array) -> Array:
        """Deal the rows of `columns` to `count` targets, and return how many each one gets."""
        order = np.argsort(targets.astype(np.min_scalar_type(count)), kind="stable")
        sizes = np.bincount(targets, minlength=count)
        parts = np.split(order, np.cumsum(sizes)[:-1])
        self.put(key, (column.take(part, axis=0) for part in parts for column in columns))
        return sizes

    def gather(self, keys: Iterable[str], target: int, columns: int) -> Iterator[list[Array]]:
        """Yield what each of `keys` scattered to `target`."""
        return (self.get(key, columns, target * columns) for key in keys)

    def _keep(self, key: str, arrays: list[Array]) -> bool:
        size = sum(array.nbytes for array in arrays)
        with _lock:
            cache = _caches.setdefault(self.path, _Cache())
            if key not in cache.parcels and cache.size + size <= self.capacity:
                cache.parcels[key] = arrays
                cache.size += size
            return key in cache.parcels


def forget(folder: Path) -> None:
    """Free what this process has cached of the scratch spaces in `folder`."""
    with _lock:
        for path in [path for path in _caches if path.is_relative_to(folder)]:
            del _caches[path]


def _checksum(data: Array, form: tuple[int, int, bytes]) -> int:
    return int(google_crc32c.extend(google_crc32c.value(data), b"%d %d %b" % form))


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _read(file: Any, offset: int, rows: int, columns: int, kind: bytes, crc: int) -> Array:
    array = np.empty(rows if columns < 0 else (rows, columns), kind.rstrip().decode())
    data = _bytes_of(array)
    file.seek(offset)
    if file.readinto(data.data) != len(data) or _checksum(data, (rows, columns, kind)) != crc:
        raise ValueError("it does not match its checksum")
    return array
