"""A prepared system, as tasks see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskssl.kernels import sweeps
from daskssl.kernels.jit import Array
from daskssl.solvers.exchange import Blocks


class Members(NamedTuple):
    """Who a block's rows are."""

    rows: Array
    """The user's row numbers."""
    reached: Array
    seed_rows: Array
    """Within the block, once for each label of a seed."""
    seed_classes: Array
    seed_values: Array

    @property
    def seeded(self) -> Array:
        seeded = np.zeros(len(self.rows), bool)
        seeded[self.seed_rows] = True
        return seeded


@dataclass(frozen=True)
class Problem:
    """K x = b, with one column a class and perhaps a probe.

    The probe is a last column whose solution is known and irregular. A system with rows that leak
    little can have a small residual and a large error, and the probe's error shows where.
    """

    blocks: Blocks
    dtype: np.dtype[Any]
    gains: Array
    """Column c is solved times ``gains[c]``, which keeps faint scores clear of underflow."""
    probed: bool
    totals: tuple[float, float] | None
    """Bounds on the sum of a free row's scores, where the method implies any."""
    cells: int
    """Of the coarse correction; 0 for none."""
    room: int
    """The bytes that a task may take while no other runs."""

    @property
    def classes(self) -> int:
        return len(self.gains)

    @property
    def columns(self) -> int:
        return self.classes + self.probed

    def operator(self, block: int) -> sweeps.Operator:
        return sweeps.Operator(*self.blocks.lasting.get(f"operator-{block}", 6))

    def members(self, block: int) -> Members:
        return Members(*self.blocks.lasting.get(f"members-{block}", 5))

    def scale(self, block: int) -> Array:
        """What turns a row of x into the method's scores."""
        return self.blocks.lasting.get(f"scale-{block}", 1)[0]

    def cells_of(self, block: int) -> Array:
        """The coarse cell of each own and boundary row, from 1; or 0 if its value is fixed."""
        return self.blocks.lasting.get(f"cells-{block}", 1)[0]

    def known(self, block: int, which: str) -> Array:
        """Return a block's rows of ``"b"``, of the ``"fixed"`` values, or of the ``"seeds"``."""
        rows, classes, values, probe = self.blocks.lasting.get(f"{which}-{block}", 4)
        out = np.zeros((self.blocks.size(block), self.columns), self.dtype)
        out[rows, classes] = values * self.gains[classes]
        if self.probed:
            out[:, -1] = probe
        return out

    def residual(self, scores: str, block: int) -> tuple[Array, Array, Array]:
        """Return a block's x, its b − K x, and the squared norms of the latter and the former."""
        (x,) = self.blocks.read(scores, block, 1)
        (u,) = self.blocks.extend(scores, block, x)
        r, sums = np.empty_like(x), sweeps.padded(np.zeros((2, self.columns)), np.float64)
        sweeps.residual(self.operator(block), u, self.known(block, "b"), r, sums)
        return x, r, sums[:, : self.columns]

    def norms(self, sums: Sequence[Array]) -> Array:
        """Return each column's residual norm, less what rounding x to its type must leave."""
        residual, size = np.sqrt(np.sum(sums, axis=0))
        return np.asarray(np.maximum(residual - 4 * float(np.finfo(self.dtype).eps) * size, 0))


def probe_solution(positions: Array) -> Array:
    """Values between 1 and 2 that look random, and that any block can compute for any row."""
    z = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(1 + (z >> np.uint64(44)) / 2**20)
