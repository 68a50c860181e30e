"""Runs a task on each chunk of a source of features, and checks a chunk's values."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from daskssl.errors import DataError
from daskssl.graph.metrics.base import LARGEST_VALUE, Matrix, Metric
from daskssl.graph.metrics.named import Precomputed
from daskssl.io.features.source import FeatureChunk, Features
from daskssl.kernels.jit import Array
from daskssl.runtime.run import Run

T = TypeVar("T")


def map_chunks(
    run: Run, stage: str, task: Callable[[FeatureChunk], T], features: Features, rows: int = 0
) -> list[T]:
    """Return ``task(chunk)`` for each chunk of about so many `rows`, by default the plan's.

    In a source that cannot be read from just any row, one task may get several chunks.
    """
    chunk_rows = rows or run.plan.rows
    if features.streams:
        streams = features.streams(chunk_rows)
        found = run.map(stage, partial(_map_stream, task), streams, in_driver=features.in_driver)
        return [result for results in found for result in results]
    return run.map(stage, task, features.chunks(chunk_rows), in_driver=features.in_driver)


def _map_stream(
    task: Callable[[FeatureChunk], T], stream: Callable[[], Iterable[FeatureChunk]]
) -> list[T]:
    """Run `task` on one chunk after another."""
    # Unlike a comprehension, `map` lets go of a chunk before it reads the next.
    return list(map(task, stream()))


def check_rows(name: str, dtype: DTypeLike, metric: Metric, chunk: FeatureChunk) -> Matrix:
    """Read a chunk as `dtype`, and refuse it if it has a value that `metric` cannot measure.

    The rows come back as a canonical CSR array if the metric is set up for sparse rows, and else as
    a contiguous NumPy array. Messages call the source `name`.
    """
    given = chunk.read()
    if metric.sparse:
        x = given = scipy.sparse.csr_array(given).astype(dtype)
        x.sum_duplicates()
        if not isinstance(metric, Precomputed):  # There a stored 0 is a distance.
            x.eliminate_zeros()
    else:
        with np.errstate(over="ignore"):  # Rows for a graph of float32 may exceed its range.
            x = np.require(given, dtype, ["C", "A", "W", "E"])
    values = measured_values(x, metric)
    lowest = float(values.min(initial=0))
    highest = float(values.max(initial=0))
    if not (metric.least_value <= lowest and highest <= LARGEST_VALUE):  # NaN fails this too.
        if not metric.sparse:  # The message shows a value as it was before any rounding.
            unrounded = np.asarray(given)
            values = measured_values(unrounded.astype(np.result_type(unrounded, x)), metric)
        raise _bad_value_error(name, metric, x, values, chunk.start)
    return x


def measured_values(x: Matrix, metric: Metric) -> Array:
    """Return the values of `x` that distances are made of, to check their range or find its peak.

    An infinite precomputed distance only says that there is no edge, so it counts as 0.
    """
    values: Array = x.data if metric.sparse else x
    if isinstance(metric, Precomputed):
        return np.where(values == np.inf, 0, values)
    return values


def _bad_value_error(
    name: str, metric: Metric, x: Matrix, values: Array, first_row: int
) -> DataError:
    """Say where the first bad one of a chunk's `values` lies, and what to do about it."""
    largest = min(LARGEST_VALUE, float(np.finfo(x.dtype).max))
    is_good = (values >= max(metric.least_value, -largest)) & (values <= largest)
    first_bad = int(np.argmin(is_good))
    if scipy.sparse.issparse(x):
        row = x.indptr.searchsorted(first_bad, side="right") - 1
        column = x.indices[first_bad]
    else:
        row, column = divmod(first_bad, x.shape[1])

    value = float(values.flat[first_bad])
    if not math.isfinite(value):
        shown = "NaN" if math.isnan(value) else "infinity"
        advice = "so that row has no distance to any other. Fill in or remove such values"
    elif abs(value) > largest:
        shown = f"{value:g}"
        advice = "so its squared distances would overflow. Rescale the features"
    else:
        shown = f"{value:g}"
        advice = metric.too_low_advice
    return DataError(
        f"{name} has {shown} in row {first_row + row}, column {column} (counted from 0), {advice}."
    )
