"""The copy of the features that a graph keeps, so that new rows can find their neighbors.

The rows are as the metric prepared them, in the order and the IVF lists of the search, so a
position here is a search position. The stored key ``feature_cell_ends`` has the IVF lists' ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from daskssl.graph.assemble.segments import Segment, write_arrays
from daskssl.graph.features.in_place import InPlaceLayout
from daskssl.graph.features.layout import IvfLayout, Layout
from daskssl.graph.features.packed import PackedRows
from daskssl.graph.features.scan import Nodes
from daskssl.graph.metrics.base import Matrix, Metric
from daskssl.io.features.source import SPARSE_ENTRY_BYTES
from daskssl.kernels.jit import Array
from daskssl.kernels.search.neighbors import Points, make_keys, without_lists
from daskssl.plan.build import KEPT_GROUP_BYTES
from daskssl.runtime.partition import cut_by_capacity
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset
from daskssl.runtime.scratch.space import Scratch
from daskssl.store.arrays import StoredArray
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Draft

_ROW_OVERHEAD_BYTES = 32
"""A row that was read takes this much besides its features, for its number, key and offset."""


class _Contents(NamedTuple):
    """An array that is to be stored, as it lies in scratch."""

    dtype: DTypeLike
    segments: list[Segment]
    row_shape: tuple[int, ...] = ()


class _Ends(NamedTuple):
    """A block's rows before its first whole chunk of the stored array, and after its last."""

    head: Array
    tail: Array


@dataclass(frozen=True)
class DenseRowWriter:
    """Stores dense rows from the tasks that order them, so that they need not be read again.

    Each chunk has one writer. So a block writes the chunks that lie within it, and leaves its two
    ends in scratch, from which `finish` puts together the chunks that several blocks share.
    """

    array: StoredArray
    ends: Dataset[_Ends]

    @classmethod
    def create(cls, draft: Draft, scratch: Scratch, nodes: Nodes) -> "DenseRowWriter":
        shape = nodes.searched_rows, nodes.metric.width
        array = StoredArray.create(draft.data / "features", shape, nodes.dtype)
        return cls(array, Dataset(scratch, "kept-ends", _Ends))

    def write_block(self, block: int, start: int, x: Array) -> None:
        """Take a block's rows in their final order. The first is at the position `start`."""
        array, stop = self.array, start + len(x)
        first = min(-start % array.chunk_rows, len(x))
        last = len(x) if stop == array.shape[0] else max(first, len(x) - stop % array.chunk_rows)
        if last > first:
            array.write(start + first, x[first:last])
            array.start_sync(start + first, start + last)  # The disk works during the search.
        self.ends.write(block, _Ends(x[:first].copy(), x[last:].copy()))

    def finish(self, run: Run, block_starts: Array) -> None:
        """Write the chunks within which a block ends."""
        chunks, offsets = np.divmod(block_starts[1:-1], self.array.chunk_rows)
        shared = np.unique(chunks[offsets > 0]).tolist()
        run.map("keep", partial(self._write_shared, block_starts), shared, progress_range=(0, 0))
        self.ends.drop(range(len(block_starts) - 1))

    def _write_shared(self, block_starts: Array, chunk: int) -> None:
        start, stop = self.array.chunk_range(chunk)
        first_block = int(block_starts.searchsorted(start, side="right")) - 1
        later_blocks = range(first_block + 1, block_starts.searchsorted(stop))
        heads = [self.ends.fields(block).head for block in later_blocks]
        self.array.write(start, np.concatenate([self.ends.fields(first_block).tail, *heads]))


def keep_features(
    run: Run, draft: Draft, layout: Layout, writer: DenseRowWriter | None
) -> dict[str, StoredArray]:
    """Complete the store's copy of the rows of `layout`, and return its arrays.

    Dense rows have passed through the `writer`, and only their small tables are left to copy.
    """
    written = {}
    if isinstance(layout, InPlaceLayout):
        contents = _sparse_contents(run, layout)
    else:
        assert isinstance(layout, IvfLayout)
        assert writer is not None
        writer.finish(run, layout.block_starts)
        written["features"] = writer.array
        contents = _dense_contents(layout, writer.array.dtype)
    arrays = {}
    for name, content in contents.items():
        shape = (sum(segment.length for segment in content.segments), *content.row_shape)
        arrays[name] = StoredArray.create(draft.data / name, shape, content.dtype)
    copies = [(arrays[name], content.segments) for name, content in contents.items()]
    write_arrays(run, layout.scratch, copies, "keep")
    return written | arrays


def _dense_contents(layout: IvfLayout, dtype: np.dtype[Any]) -> dict[str, _Contents]:
    """Say where in scratch the row numbers and the IVF lists of dense features lie."""
    datasets = layout.datasets
    row_numbers = []
    centroids = []
    for block in layout.blocks:
        start, stop = layout.bounds(block)
        row_numbers.append(Segment(datasets.row_numbers.ref(block), stop - start))
        centroids.append(Segment(datasets.centroids.ref(block), len(layout.ivf_lists_of(block))))
    list_ends = []
    for group, list_count in enumerate(np.diff(layout.group_first_lists).tolist()):
        block, index = layout.locate_group(group)
        start, _ = layout.group_bounds(group)
        offsets = datasets.groups.ref(block, lambda g: g.offsets, index)
        list_ends.append(Segment(offsets, list_count, shift=start, skip=1))
    row_shape = (layout.metric.width,)
    return {
        "feature_rows": _Contents(np.int32, row_numbers),
        "feature_cell_ends": _Contents(np.int64, list_ends),
        "feature_centers": _Contents(dtype, centroids, row_shape),
    }


def _sparse_contents(run: Run, layout: InPlaceLayout) -> dict[str, _Contents]:
    """Say where in scratch each of the store's arrays for sparse features lies."""
    task = partial(_count_entries, layout)
    entry_counts = run.map("keep", task, layout.chunks, progress_range=(0, 0))
    row_counts = np.diff(layout.block_starts).tolist()
    row_numbers = []
    row_ends = []
    columns = []
    values = []
    entries_before = 0
    for chunk, rows, entries in zip(layout.chunks, row_counts, entry_counts, strict=True):
        field = partial(layout.dataset.ref, chunk)
        row_numbers.append(Segment(field(lambda record: record.row_numbers), rows))
        indptr = field(lambda record: record.indptr)
        row_ends.append(Segment(indptr, rows, shift=entries_before, skip=1))
        columns.append(Segment(field(lambda record: record.indices), entries))
        values.append(Segment(field(lambda record: record.values), entries))
        entries_before += entries
    return {
        "feature_rows": _Contents(np.int32, row_numbers),
        "feature_ends": _Contents(np.int64, row_ends),
        "feature_columns": _Contents(np.int32, columns),
        "feature_values": _Contents(np.float64, values),
    }


def _count_entries(layout: InPlaceLayout, chunk: int) -> int:
    return int(layout.dataset.fields(chunk).indptr[-1])


def keeps_features(store: GraphStore) -> bool:
    """Return whether a stored graph has a copy of its features."""
    return "feature_rows" in store.arrays


def keeps_sparse_features(store: GraphStore) -> bool:
    """Return whether a stored graph has a copy of its features in CSR form."""
    return "feature_values" in store.arrays


class KeptGroup(NamedTuple):
    """Consecutive kept rows that are read together."""

    offsets: Array
    """The cuts of the rows into IVF lists, in positions. Sparse rows count as a single run."""
    ivf_lists: range
    """The numbers of those IVF lists. For sparse rows the range is empty."""


@dataclass(frozen=True)
class KeptFeatures:
    """Reads what `keep_features` wrote."""

    arrays: dict[str, StoredArray]
    """The store's arrays, by name."""
    metric: Metric
    """The metric, fitted to the rows as it was in the build."""

    @property
    def width(self) -> int:
        return self.metric.width

    @property
    def sparse(self) -> bool:
        return self.metric.sparse

    @property
    def count(self) -> int:
        """The number of rows, without any that the metric left out."""
        return self.arrays["feature_rows"].shape[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arrays["feature_values" if self.sparse else "features"].dtype

    @property
    def centroid_bytes(self) -> int:
        """The size of the IVF lists' centroids in float64."""
        if self.sparse:
            return 0
        return 8 * self.width * self.arrays["feature_centers"].shape[0]

    def read_centroids(self) -> Array:
        """Return the centers of the IVF lists, which only dense rows have."""
        return self.arrays["feature_centers"].read()

    def groups(self) -> Iterator[KeptGroup]:
        """Cut all the rows into groups of up to `KEPT_GROUP_BYTES`, keeping IVF lists whole."""
        if self.sparse:
            yield from self._sparse_groups()
            return
        offsets = np.concatenate([[0], self.arrays["feature_cell_ends"].read()])
        bytes_before = offsets * (self.width * self.dtype.itemsize + _ROW_OVERHEAD_BYTES)
        cuts = cut_by_capacity(len(offsets) - 1, bytes_before.item, KEPT_GROUP_BYTES)
        for first, last in pairwise(cuts.tolist()):
            yield KeptGroup(offsets[first : last + 1], range(first, last))

    def _sparse_groups(self) -> Iterator[KeptGroup]:
        """Cut the rows by their entries, reading one chunk of their offsets at a time."""
        row_ends = self.arrays["feature_ends"]
        for chunk in range(row_ends.chunk_count):
            start, stop = row_ends.chunk_range(chunk)
            bytes_before = SPARSE_ENTRY_BYTES * self._read_indptr(start, stop)
            bytes_before += _ROW_OVERHEAD_BYTES * np.arange(stop - start + 1)
            cuts = start + cut_by_capacity(stop - start, bytes_before.item, KEPT_GROUP_BYTES)
            for bounds in pairwise(cuts):
                yield KeptGroup(np.array(bounds), range(0))

    def read_points(self, group: KeptGroup, dtype: np.dtype[Any]) -> Points:
        """Return a group's rows as `dtype`. Their keys have the row number in both halves."""
        row_numbers, x = self.read_rows(group.offsets[0], group.offsets[-1])
        return without_lists(x.astype(dtype, copy=False), make_keys(row_numbers, row_numbers))

    def read_rows(self, start: int, stop: int) -> tuple[Array, Matrix]:
        """Return the user's row numbers and the rows, at the positions ``start:stop``."""
        row_numbers = self.arrays["feature_rows"].read(start, stop)
        if not self.sparse:
            return row_numbers, self.arrays["features"].read(start, stop)
        indptr = self._read_indptr(start, stop)
        columns = self.arrays["feature_columns"].read(indptr[0], indptr[-1])
        values = self.arrays["feature_values"].read(indptr[0], indptr[-1])
        return row_numbers, PackedRows(indptr - indptr[0], columns, values).matrix(self.width)

    def take(self, positions: Array) -> Matrix:
        """Return the rows at the ascending `positions`, which may repeat."""
        if not self.sparse:
            return self.arrays["features"].take(positions)
        parts = []
        for group in self.groups():
            start, stop = group.offsets
            first, last = positions.searchsorted([start, stop])
            if first < last:
                parts.append(self.read_rows(start, stop)[1][positions[first:last] - start])
        return scipy.sparse.vstack(parts, format="csr")

    def _read_indptr(self, start: int, stop: int) -> Array:
        """Return where the sparse rows ``start:stop`` begin and end. No first 0 is stored."""
        row_ends = self.arrays["feature_ends"]
        if start == 0:
            return np.concatenate([[0], row_ends.read(0, stop)])
        return row_ends.read(start - 1, stop)
