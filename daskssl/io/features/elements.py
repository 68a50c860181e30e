"""Features from a dense or sparse matrix in Zarr, in HDF5 or in an AnnData object.

In AnnData the index of ``obs`` gives the rows their ids, and that of ``var`` names the columns.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import zarr
from dask.delayed import Delayed, delayed

from daskssl.errors import DataError, UsageError
from daskssl.exports import imported
from daskssl.io.elements.element import Element, StoredElement, is_array, list_names
from daskssl.io.elements.hdf5 import explaining_failures
from daskssl.io.elements.objects import ObjectElement
from daskssl.io.elements.select import Selection, open_element
from daskssl.io.features import arrays, csc, sparse, zarr_arrays
from daskssl.io.features.csc import Opener
from daskssl.io.features.source import FeatureChunk, Features, dense_chunks
from daskssl.io.features.zarr_arrays import DECODING_COPIES
from daskssl.io.ids import as_text
from daskssl.io.source import Source
from daskssl.io.tables.values import is_blank
from daskssl.kernels.jit import Array

_BAND_ENTRY_BYTES = 40
"""An entry of a pass over a CSC matrix has its row, its value, masks and its position."""


def open_matrix(source: Source, budget: int) -> Features | None:
    """Describe the features that a source names in a tree of elements, or return None."""
    selection = open_element(source, "features")
    if selection is None:
        return None
    source.refuse(["unlabeled", "types", "scale"], "features")
    return from_selection(selection)


def from_selection(selection: Selection, *, transposed: bool = False) -> Features:
    """Describe a matrix with its ids and names. `transposed` reads CSC in a file as if CSR."""
    element, obs, var = selection
    if isinstance(element, StoredElement):
        features = _from_file(str(element), element.opened, transposed=transposed)
    else:
        assert isinstance(element, ObjectElement)
        features = _from_object(element)
    if obs is None or len(features.shape) != 2:
        return features
    index = obs.index()
    _require_length(element, "rows", features.shape[0], index)
    chunks = partial(_chunks_with_ids, features, index)
    features = replace(features, id_kind="text", ids_from_index=True, chunks=chunks)
    if var is None:
        return features
    _require_length(element, "columns", features.shape[1], var.index())
    names = as_text(var.index().read_column()).to_pylist()
    is_unnamed = names == [str(number) for number in range(len(names))]  # As anndata leaves them.
    return features if is_unnamed else replace(features, columns=tuple(names))


def is_stored_by_column(element: Element) -> bool:
    """Whether an element is a CSC matrix in a file."""
    if not isinstance(element, StoredElement):
        return False
    with element.opened() as node:
        return bool(node.attrs.get("encoding-type") == "csc_matrix")


def _require_length(element: Element, axis: str, size: int, index: Element) -> None:
    if index.length() != size:
        raise DataError(
            f"{element} has {size:,} {axis} and {index.parent} {index.length():,}. Write it again."
        )


def _from_object(element: ObjectElement) -> Features:
    """Describe a matrix of an object. That of a backed one is read through its own open file."""
    name = str(element)
    if element.inner.rpartition("/")[2] == "X" and _is_backed_view(element.store):
        raise UsageError(
            f"{name} belongs to a view of a backed object, which anndata can only load whole. Give "
            "view.to_memory(), or view.copy('subset.h5ad') to keep it on the disk."
        )
    matrix = element.value()
    if matrix is None or (element.children() and not hasattr(matrix, "columns")):
        holds = list_names([child for child in element.children() if child != "X"]) or "nothing"
        raise DataError(f"{name} holds {holds}. Name one matrix with select (--select).")
    node = getattr(matrix, "group", matrix) if hasattr(matrix, "to_memory") else matrix
    h5py = imported("h5py")
    if isinstance(node, zarr.Group) or (h5py and isinstance(node, h5py.HLObject)):
        return replace(_from_file(name, partial(_already_open, name, node)), in_driver=True)
    columns = tuple(map(str, getattr(matrix, "columns", ())))
    return replace(arrays.from_any(matrix), name=name, columns=columns)


def _is_backed_view(data: Any) -> bool:
    return bool(getattr(data, "is_view", False) and getattr(data, "isbacked", False))


@contextmanager
def _already_open(name: str, node: Any) -> Iterator[Any]:
    with explaining_failures(name):
        yield node


def _from_file(name: str, opened: Opener, *, transposed: bool = False) -> Features:
    """Describe an array, or a group in AnnData's encoding of a sparse matrix."""
    with opened() as node:
        if is_array(node):
            return _from_dense(name, opened, node)
        encoding = node.attrs.get("encoding-type")
        if encoding == "dataframe":
            return _from_table(name, opened, node)
        if encoding not in ("csr_matrix", "csc_matrix"):
            raise _no_matrix(name, sorted(node.keys()))
        stored_chunk = max(_stored_chunk_values(node[array]) for array in ("data", "indices"))
        read_bytes = DECODING_COPIES * 8 * stored_chunk
        if encoding == "csr_matrix" or transposed:
            return replace(_from_csr(name, opened, node, transposed), read_bytes=read_bytes)
        read_bytes += _BAND_ENTRY_BYTES * min(csc.BAND_ENTRIES, node["data"].shape[0])
        return replace(csc.describe(name, opened, node), read_bytes=read_bytes)


def _no_matrix(name: str, children: list[str]) -> DataError:
    """Return the error for a group that is no sparse matrix."""
    if children == ["matrix"] or "barcodes" in children:
        return DataError(
            f"{name} is in the layout of 10x Genomics, which daskssl does not read. Give what "
            "scanpy.read_10x_h5(path) returns."
        )
    return DataError(
        f"{name} is a group holding {list_names(children) or 'nothing'}. Give the path of one "
        "array, or name it with select (--select)."
    )


def _stored_chunk_values(array: Any) -> int:
    """Return how many values are decoded at once. An HDF5 dataset may have no chunks."""
    return math.prod(getattr(array, "shards", None) or array.chunks or ())


def _from_dense(name: str, opened: Opener, array: Any) -> Features:
    """Describe an open array, which tasks open anew."""
    chunks = partial(dense_chunks, partial(_read_dense, name, opened), array.shape)
    if isinstance(array, zarr.Array):
        return replace(zarr_arrays.from_array(array, name), chunks=chunks)
    read_bytes = DECODING_COPIES * _stored_chunk_values(array) * array.dtype.itemsize
    return Features(name, array.shape, array.dtype, chunks, read_bytes=read_bytes)


def _read_dense(name: str, opened: Opener, start: int, stop: int) -> Array:
    """Open an array, in whichever process runs the task, and read some rows."""
    with opened() as array:
        if isinstance(array, zarr.Array):
            return zarr_arrays.read_rows(array, name, start, stop)
        rows: Array = array[start:stop]
        return rows


def _from_table(name: str, opened: Opener, group: Any) -> Features:
    """Describe a DataFrame in ``obsm``, which is stored as an array for each column."""
    columns = tuple(map(str, group.attrs["column-order"]))
    stored = [group[column] for column in columns]
    if not stored or not all(is_array(array) and array.dtype.kind in "biuf" for array in stored):
        raise DataError(f"{name} is a table with other columns than numbers. Select a matrix.")
    shape = stored[0].shape[0], len(columns)
    chunks = partial(dense_chunks, partial(_read_table, opened, columns), shape)
    dtype = np.result_type(*(array.dtype for array in stored))
    read_bytes = DECODING_COPIES * max(map(_stored_chunk_values, stored)) * dtype.itemsize
    return Features(name, shape, dtype, chunks, read_bytes=read_bytes, columns=columns)


def _read_table(opened: Opener, columns: tuple[str, ...], start: int, stop: int) -> Array:
    with opened() as group:
        return np.column_stack([group[column][start:stop] for column in columns])


def _from_csr(name: str, opened: Opener, group: Any, transposed: bool) -> Features:
    """Describe a CSR matrix, of which only the ``indptr`` is held in memory."""
    shape = tuple(map(int, group.attrs["shape"]))[:: -1 if transposed else 1]
    indptr = group["indptr"][:]
    sparse.require_indptr(name, shape[0], indptr)
    read = partial(_read_csr, opened, shape[1])

    def chunks(chunk_rows: int) -> list[FeatureChunk]:
        return [
            FeatureChunk(number, start, partial(read, indptr[start : stop + 1]))
            for number, start, stop in sparse.cut_rows(indptr, chunk_rows)
        ]

    return sparse.describe(name, shape, group["data"].dtype, indptr, chunks)


def _read_csr(opened: Opener, width: int, indptr: Array) -> scipy.sparse.csr_array:
    """Read the rows that a slice of the whole matrix's ``indptr`` describes."""
    with opened() as group:
        data = group["data"][indptr[0] : indptr[-1]]
        indices = group["indices"][indptr[0] : indptr[-1]]
        rows = scipy.sparse.csr_array((data, indices, indptr - indptr[0]), (len(indptr) - 1, width))
        rows.check_format()
        return rows


def _chunks_with_ids(features: Features, index: Element, chunk_rows: int) -> list[Any]:
    """Return the chunks of `features`, each able to read its ids from the column `index`."""
    chunks = list(features.chunks(chunk_rows))
    if isinstance(chunks[0], Delayed):  # The workers need the ids, and not the object around them.
        ids = delayed(_read_ids(index, 0, features.shape[0]), traverse=False)
        return [delayed(_with_ids)(chunk, ids) for chunk in chunks]
    stops = [*(chunk.start for chunk in chunks[1:]), features.shape[0]]
    return [
        replace(chunk, ids=_id_reader(index, chunk.start, stop, features.in_driver))
        for chunk, stop in zip(chunks, stops, strict=True)
    ]


def _id_reader(index: Element, start: int, stop: int, in_driver: bool) -> Callable[[], pa.Array]:
    """Return the function that gives a chunk's ids. No object has to travel to a worker for it."""
    if in_driver or isinstance(index, StoredElement):
        return partial(_read_ids, index, start, stop)
    return partial(as_text, _read_ids(index, start, stop))


def _with_ids(chunk: FeatureChunk, all_ids: pa.Array) -> FeatureChunk:
    """Give a chunk that Dask has computed its share of the ids."""
    own_ids = pa.concat_arrays([all_ids.slice(chunk.start, chunk.read().shape[0])])
    return replace(chunk, ids=partial(as_text, own_ids))


def _read_ids(index: Element, start: int, stop: int) -> pa.Array:
    """Read some ids as text, and refuse a blank one."""
    ids = as_text(index.read_column(start, stop))
    blank = is_blank(ids)
    if blank.any():
        raise DataError(f"{index} has no id in row {start + blank.argmax()}. Give every row one.")
    return ids
