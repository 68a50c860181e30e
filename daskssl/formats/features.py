"""Features from arrays and files, as blocks of rows that tasks read for themselves."""

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from dask.base import is_dask_collection
from dask.delayed import delayed

from daskssl.errors import DataError, UsageError, file_errors
from daskssl.formats import sparse_features
from daskssl.formats.slabs import Features, Slab
from daskssl.kernels.jit import Array
from daskssl.plan.budget import MOST_NODES
from daskssl.store.paths import local_path


def open_features(source: object, budget: int = sys.maxsize) -> Features:
    """Describe `source` and check its shape and type, without reading its rows."""
    features = _describe(source, budget)
    if len(features.shape) != 2 or 0 in features.shape:
        raise DataError(
            f"{features.name} has shape {features.shape}. Give a matrix with one row a point and "
            "at least one column; reshape(n, -1) makes one of images or of a single feature."
        )
    if features.dtype.kind not in "biuf":
        raise DataError(
            f"{features.name} holds {features.dtype} values. Convert them to real numbers."
        )
    if features.shape[0] > MOST_NODES:
        raise DataError(
            f"{features.name} has {features.shape[0]:,} rows, and a graph holds at most "
            f"{MOST_NODES:,}. Split the data."
        )
    return features


def _describe(source: Any, budget: int) -> Features:
    if isinstance(source, str | os.PathLike):
        path = local_path(source, "features")
        with file_errors(path):
            if path.suffix.lower() == ".npz":
                return sparse_features.from_npz(path, budget)
            return _from_zarr(_open_zarr(path), str(path)) if path.is_dir() else _from_npy(path)
    if isinstance(source, zarr.Array):
        return _from_zarr(source, "The feature array")
    if "dask.array" in sys.modules and isinstance(source, sys.modules["dask.array"].Array):
        return _from_dask(source)
    if hasattr(source, "nnz"):
        return sparse_features.from_matrix(source)
    if np.ma.is_masked(source) or is_dask_collection(source):
        raise UsageError(
            f"features is a {type(source).__name__}. Give a NumPy, Dask, Zarr or sparse array "
            "with every value present."
        )
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise DataError(
            f"The features are ragged ({error}). Give every row the same number of values."
        ) from error
    slabs = partial(_cut, partial(_slice, array), array.shape)
    return Features("The feature array", array.shape, array.dtype, slabs, in_driver=True)


def _cut(read: Callable[[int, int], Array], shape: tuple[int, ...], rows: int) -> list[Slab]:
    starts = enumerate(range(0, shape[0], rows))
    return [Slab(i, start, partial(read, start, start + rows)) for i, start in starts]


def _slice(array: Array, start: int, stop: int) -> Array:
    return array[start:stop]


def _map_npy(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        cause = "is empty" if path.stat().st_size == 0 else f"is not a whole .npy array ({error})"
        raise DataError(
            f"{path} {cause}. Give a file written by numpy.save, or a Zarr array's folder."
        ) from error


def _read_npy(path: Path, start: int, stop: int) -> Array:
    """Read rather than touch the mapping: its pages, and their neighbors, count as resident."""
    mapped: Any = _map_npy(path)
    (n, width), size = mapped.shape, mapped.dtype.itemsize
    out = np.empty((min(stop, n) - start, width), mapped.dtype)
    with path.open("rb") as file:
        if mapped.flags.c_contiguous:
            file.seek(mapped.offset + start * width * size)
            file.readinto(out.data)
        else:
            for column in range(width):
                file.seek(mapped.offset + (column * n + start) * size)
                out[:, column] = np.fromfile(file, mapped.dtype, len(out))
    return out


def _from_npy(path: Path) -> Features:
    mapped = _map_npy(path)
    slabs = partial(_cut, partial(_read_npy, path), mapped.shape)
    return Features(str(path), mapped.shape, mapped.dtype, slabs)


def _open_zarr(path: Path) -> "zarr.Array[Any]":
    try:
        found = zarr.open(path, mode="r")
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise DataError(
            f"{path} is a folder but not a Zarr array. Give a Zarr array's folder or a .npy file."
        ) from error
    if not isinstance(found, zarr.Array):
        names = ", ".join(sorted(found.keys())[:8]) or "nothing"
        raise DataError(f"{path} is a Zarr group holding {names}. Give the path of one array.")
    return found


_READ_BYTES = 2**22


def _read_zarr(array: "zarr.Array[Any]", name: str, start: int, stop: int) -> Array:
    """Read a few chunks at a time, since Zarr decodes all those of one call at once."""
    stop = min(stop, array.shape[0])
    out = np.empty((stop - start, array.shape[1]), array.dtype)
    rows, columns = array.chunks
    at_once = max(1, _READ_BYTES // (rows * columns * array.dtype.itemsize))
    rows *= max(1, at_once // math.ceil(array.shape[1] / columns))
    columns *= at_once
    for top in range(start - start % rows, stop, rows):
        first, last = max(top, start), min(top + rows, stop)
        for left in range(0, array.shape[1], columns):
            span = slice(left, left + columns)
            try:
                out[first - start : last - start, span] = array[first:last, span]
            except (ValueError, RuntimeError) as error:
                raise DataError(
                    f"{name} is damaged in rows {first:,} to {last - 1:,} ({error}). "
                    "Write the array again."
                ) from error
    return out


def _from_zarr(array: "zarr.Array[Any]", name: str) -> Features:
    chunk = math.prod(array.shards or array.chunks) * array.dtype.itemsize
    absent = array.nchunks - array.nchunks_initialized if array.store.supports_listing else 0
    warning = (
        f"{name} lacks {absent:,} of its {array.nchunks:,} chunks, which read as "
        f"{array.fill_value}. If that is not what they held, write the array again."
    )
    return Features(
        name,
        array.shape,
        array.dtype,
        partial(_cut, partial(_read_zarr, array, name), array.shape),
        reading=3 * max(chunk, _READ_BYTES),
        in_driver=isinstance(array.store, zarr.storage.MemoryStore),
        warnings=(warning,) if absent > 0 else (),
    )


def _ready(number: int, start: int, rows: Array) -> Slab:
    if np.ma.is_masked(rows):  # A missing value is then refused like any NaN.
        rows = np.ma.filled(rows.astype(np.float64), np.nan)
    return Slab(number, start, partial(np.asarray, rows))


def _from_dask(array: Any) -> Features:
    if any(math.isnan(size) for size in array.shape):
        raise UsageError(
            "The Dask array of features has chunks of unknown size. Call compute_chunk_sizes() on "
            "it first."
        )
    if hasattr(array._meta, "nnz") and array.ndim == 2:
        return sparse_features.from_dask(array)

    def slabs(rows: int) -> list[Any]:
        blocks = array.rechunk((rows, -1), method="tasks").to_delayed().ravel()
        return [delayed(_ready)(i, i * rows, block) for i, block in enumerate(blocks)]

    band = math.prod((*array.chunksize[:1], *array.shape[1:])) * array.dtype.itemsize
    return Features("The feature array", array.shape, array.dtype, slabs, reading=3 * band)
