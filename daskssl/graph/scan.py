"""The one pass over the user's features: check them, and spool them to scratch.

Slab i leaves ``spool-i`` (row numbers and rows), ``sample-i`` (rows to train cells on) and
``blank-i`` (the numbers of the rows that the metric cannot place).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskssl.errors import DataError
from daskssl.formats.features import Features, Slab
from daskssl.graph.cells import SAMPLES_A_CELL
from daskssl.graph.metrics import Metric
from daskssl.kernels.bits import fingerprint
from daskssl.kernels.jit import Array
from daskssl.plan import count_groups
from daskssl.runtime.run import Run
from daskssl.store.scratch import Scratch

_LARGEST, _SMALLEST = 1e140, 1e-120  # Squared distances stay well within float64.


@dataclass(frozen=True)
class Spool:
    rows: int
    """That take part in the search."""
    blanks: list[int]
    """By slab, the rows that do not."""
    scale: float
    """A power of two that brings every value within ±1."""
    width: int
    dtype: np.dtype[Any]
    fingerprint: str

    @property
    def slabs(self) -> int:
        return len(self.blanks)


def scan(run: Run, scratch: Scratch, features: Features, metric: Metric) -> Spool:
    (n, width), dtype = features.shape, features.working_dtype
    sampled = count_groups(n, run.plan.rows) * SAMPLES_A_CELL
    task = partial(_scan, scratch, features.name, dtype, metric, n, sampled)
    found = run.map("read", task, features.slabs(run.plan.rows), here=features.in_driver)
    blanks, peaks, hashes = zip(*found, strict=True)
    if 0 < max(peaks) < _SMALLEST:
        raise DataError(
            f"{features.name} has no value larger than {max(peaks):g}, so its squared distances "
            "would vanish. Multiply it by a constant."
        )
    scale = 2.0 ** -math.frexp(max(peaks))[1]
    whole = f"{sum(hashes) % 2**64:016x}"
    return Spool(n - sum(blanks), list(blanks), scale, width, dtype, whole)


def spread(count: int, n: int, seed: int) -> Array:
    """Draw one row from each of `count` equal stretches of `n`, in O(count) memory."""
    edges = np.arange(min(count, n) + 1) * n // min(count, n)
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def _scan(
    scratch: Scratch, name: str, dtype: Any, metric: Metric, n: int, samples: int, slab: Slab
) -> tuple[int, float, int]:
    x = np.require(slab.read(), dtype, ["C", "A", "W", "E"])
    if not (float(x.min()) >= -_LARGEST and float(x.max()) <= _LARGEST):
        raise _refusal(name, x, slab.start)
    digest = fingerprint(x, slab.start)
    x, usable = metric.prepare(x)
    rows = (slab.start + np.flatnonzero(usable)).astype(np.int32)
    sampled = np.isin(rows, spread(samples, n, seed=0), kind="sort")
    scratch.put(f"spool-{slab.number}", [rows, x])
    scratch.put(f"sample-{slab.number}", [x[sampled]])
    scratch.put(f"blank-{slab.number}", [(slab.start + np.flatnonzero(~usable)).astype(np.int32)])
    peak = max(-float(x.min(initial=0)), float(x.max(initial=0)))
    return len(usable) - len(rows), peak, digest


def _refusal(name: str, x: Array, start: int) -> DataError:
    limit = min(_LARGEST, float(np.finfo(x.dtype).max))
    row, column = divmod(int(np.argmin(np.abs(x) <= limit)), x.shape[1])
    value = float(x[row, column])
    shown = "NaN" if math.isnan(value) else "infinity" if math.isinf(value) else f"{value:g}"
    remedy = "Rescale the features" if math.isfinite(value) else "Fill in or remove such values"
    return DataError(
        f"{name} has {shown} in row {start + row}, column {column} (counted from 0), "
        f"so that row has no distance to any other. {remedy}."
    )
