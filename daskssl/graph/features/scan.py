"""The one pass over the user's features, which checks them and copies them to scratch.

On the way it also takes their fingerprint, numbers their ids, hashes each row, and draws the sample
from which the locality order is learned.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from daskssl.errors import DataError
from daskssl.graph.assemble.segments import Segment
from daskssl.graph.assemble.write import NodeIds
from daskssl.graph.features.chunks import check_rows, map_chunks, measured_values
from daskssl.graph.features.hashes import RowHashes, hash_rows
from daskssl.graph.features.packed import PackedRows
from daskssl.graph.features.sampling import stratified_sample
from daskssl.graph.ingest.dictionary import Dictionary
from daskssl.graph.metrics.base import Matrix, Metric
from daskssl.graph.metrics.named import Precomputed
from daskssl.io.features.source import FeatureChunk, Features
from daskssl.kernels.ingest.fingerprint import (
    combine_fingerprints,
    fingerprint,
    fingerprint_entries,
)
from daskssl.kernels.jit import Array
from daskssl.kernels.search.distances import Csr
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.scratch.space import Scratch

_SMALLEST_PEAK = 1e-120
"""If some feature is at least this large, squared distances stay well within float64."""
_ID_BYTES = 32
"""An id is expected to be this long, when the dictionary of ids is planned."""


class ChunkRows(NamedTuple):
    """The rows of a chunk that take part in the search, in the form that the metric prepared."""

    row_numbers: Array
    indptr: Array
    """The first of three fields that are as in `PackedRows`."""
    indices: Array
    values: Array

    def matrix(self, width: int) -> Matrix:
        """Return the rows as a NumPy or CSR array, given that they have `width` features."""
        return PackedRows(self.indptr, self.indices, self.values).matrix(width)


class ScanDatasets(NamedTuple):
    """What the scan writes. Each dataset has a part for each chunk."""

    rows: Dataset[ChunkRows]
    left_out: ArrayDataset
    """The numbers of the rows that the metric cannot place, such as zero vectors."""
    samples: ArrayDataset
    """The sampled rows, if a sample was asked for."""
    hashes: ArrayDataset
    """The hash of each of the `rows`, to find copies by. Precomputed distances have none."""

    @classmethod
    def create(cls, scratch: Scratch, name: str) -> Self:
        """Name datasets that are yet to be written."""
        return cls(
            rows=Dataset(scratch, name, ChunkRows),
            left_out=ArrayDataset(scratch, f"{name}-left-out"),
            samples=ArrayDataset(scratch, f"{name}-sample"),
            hashes=ArrayDataset(scratch, f"{name}-hashes"),
        )

    def write_sample(self, chunk: int, row_numbers: Array, x: Array, count: int, n: int) -> None:
        """Write those of a chunk's rows that are in the sample of `count` among all `n`."""
        sample = stratified_sample(count, n, seed=0)
        self.samples.write(chunk, x[np.isin(row_numbers, sample, kind="sort")])


@dataclass(frozen=True)
class Nodes:
    """What the stages after the layout know of all the rows. Its segments lie in their scratch."""

    rows: int
    """This does not count copies that are set aside."""
    left_out: list[Segment]
    """These hold the numbers of the rows that take no part in the search."""
    searched_rows: int
    zero_rows: int
    metric: Metric
    dtype: np.dtype[Any]
    fingerprint: str
    ids: NodeIds | None


@dataclass(frozen=True)
class ScannedFeatures:
    """The features as the scan leaves them, in the user's order."""

    datasets: ScanDatasets
    chunk_rows: list[int]
    """This many rows of each chunk take part in the search."""
    left_out_rows: list[int]
    """This many rows of each chunk do not."""
    zero_rows: int
    """This many rows have no feature but 0, whether or not they take part."""
    metric: Metric
    """The metric, fitted to the form and the scale of these rows."""
    dtype: np.dtype[Any]
    fingerprint: str
    ids: NodeIds | None

    @property
    def scratch(self) -> Scratch:
        return self.datasets.rows.scratch

    @property
    def rows(self) -> int:
        """The number of rows that take part in the search."""
        return sum(self.chunk_rows)

    @property
    def all_rows(self) -> int:
        """The number of those rows and of the ones that the metric left out."""
        return self.rows + sum(self.left_out_rows)

    @property
    def chunks(self) -> range:
        return range(len(self.chunk_rows))

    @property
    def hashes(self) -> RowHashes:
        return RowHashes(self.datasets.hashes, self.chunk_rows)

    @property
    def nodes(self) -> Nodes:
        left_out = self.datasets.left_out
        return Nodes(
            rows=self.all_rows,
            left_out=[Segment(left_out.ref(c), self.left_out_rows[c]) for c in self.chunks],
            searched_rows=self.rows,
            zero_rows=self.zero_rows,
            metric=self.metric,
            dtype=self.dtype,
            fingerprint=self.fingerprint,
            ids=self.ids,
        )


class _ChunkSummary(NamedTuple):
    rows: int
    left_out_rows: int
    zero_rows: int
    peak: float
    """The largest absolute value."""
    fingerprint: int


@dataclass(frozen=True)
class _Scanner:
    """What the task for every chunk needs."""

    name: str
    n: int
    dtype: np.dtype[Any]
    metric: Metric
    sample_rows: int
    dictionary: Dictionary
    output: ScanDatasets


def scan(
    run: Run, scratch: Scratch, features: Features, metric: Metric, sample_rows: int
) -> ScannedFeatures:
    """Read and check all the features, and leave them in `scratch` with a sample of `sample_rows`.

    Refuses values that `metric` cannot measure, and an id that two rows share.
    """
    n, width = features.shape
    dtype = features.working_dtype
    metric = metric.for_rows(width=width, sparse=features.sparse)
    datasets = ScanDatasets.create(scratch, "scanned")
    dictionary = Dictionary.planned(scratch, run.plan, _ID_BYTES * n)
    scanner = _Scanner(features.name, n, dtype, metric, sample_rows, dictionary, datasets)
    summaries = map_chunks(run, "read", partial(_scan_chunk, scanner), features)

    peak = max(summary.peak for summary in summaries)
    if 0 < peak < _SMALLEST_PEAK:
        raise DataError(
            f"{features.name} has no value larger than {peak:g}, so its squared distances "
            "would vanish. Multiply it by a constant."
        )
    ids = None
    if features.id_kind:
        encoding = dictionary.encode(run, range(len(summaries)))
        all_rows = [summary.rows + summary.left_out_rows for summary in summaries]
        encoding.require_distinct(run, all_rows, features.name_of_row)
        encoding.drop_codes()
        ids = encoding.node_ids(features.id_kind)
    return ScannedFeatures(
        datasets=datasets,
        chunk_rows=[summary.rows for summary in summaries],
        left_out_rows=[summary.left_out_rows for summary in summaries],
        zero_rows=sum(summary.zero_rows for summary in summaries),
        metric=metric.scaled_to(peak),
        dtype=dtype,
        fingerprint=combine_fingerprints(summary.fingerprint for summary in summaries),
        ids=ids,
    )


def _scan_chunk(scanner: _Scanner, chunk: FeatureChunk) -> _ChunkSummary:
    """Check one chunk, and write its part of each of the scan's datasets."""
    metric = scanner.metric
    output = scanner.output
    if chunk.ids:
        scanner.dictionary.scatter(chunk.number, chunk.ids())
    x = check_rows(scanner.name, scanner.dtype, metric, chunk)
    zero_rows = count_zero_rows(x, metric)
    chunk_fingerprint = _fingerprint_rows(x, metric, chunk.start)

    x, usable = metric.prepare(x)
    row_numbers = (chunk.start + np.flatnonzero(usable)).astype(np.int32)
    left_out = (chunk.start + np.flatnonzero(~usable)).astype(np.int32)
    output.rows.write(chunk.number, ChunkRows(row_numbers, *PackedRows.of(x)))
    output.left_out.write(chunk.number, left_out)
    if not isinstance(metric, Precomputed):
        output.hashes.write(chunk.number, hash_rows(x))
    if scanner.sample_rows:
        output.write_sample(chunk.number, row_numbers, x, scanner.sample_rows, scanner.n)

    values = measured_values(x, metric)
    peak = max(-float(values.min(initial=0)), float(values.max(initial=0)))
    return _ChunkSummary(len(row_numbers), len(left_out), zero_rows, peak, chunk_fingerprint)


def count_zero_rows(x: Matrix, metric: Metric) -> int:
    """Count the zero vectors. A row of precomputed distances is no vector, so it never counts."""
    if isinstance(metric, Precomputed):
        return 0
    is_zero = np.diff(x.indptr) == 0 if metric.sparse else ~x.any(axis=1)
    return int(np.count_nonzero(is_zero))


def _fingerprint_rows(x: Matrix, metric: Metric, first_row: int) -> int:
    """Return a chunk's share of the features' fingerprint."""
    if not metric.sparse:
        return fingerprint(x, first_row)
    indptr, columns, values = Csr.of(x)
    rows = np.repeat(first_row + np.arange(x.shape[0]), np.diff(indptr))
    return int(fingerprint_entries(rows, columns, values))
