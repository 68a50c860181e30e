"""SciPy and pydata ``sparse`` matrices of edge weights, as runs of entries."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from daskssl.errors import DataError, UsageError
from daskssl.kernels.jit import Array
from daskssl.plan.budget import MOST_NODES

LARGEST_WEIGHT = 1e30


@dataclass(frozen=True)
class Matrix:
    """A square matrix in CSR, CSC or COO form, which is read in place."""

    matrix: Any

    @property
    def nodes(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def entries(self) -> int:
        return int(self.matrix.nnz)

    def read(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """Return rows, columns and float64 weights, refusing a weight that is no weight."""
        matrix, stop = self.matrix, min(stop, self.entries)
        if hasattr(matrix, "coords"):
            rows, columns = (axis[start:stop] for axis in matrix.coords)
        else:
            first, last = np.searchsorted(matrix.indptr, [start, stop], side="right") - 1
            bounds = np.clip(matrix.indptr[first : last + 2], start, stop)
            rows = np.repeat(np.arange(first, first + len(bounds) - 1), np.diff(bounds))
            columns = matrix.indices[start:stop]
            if matrix.format == "csc":
                rows, columns = columns, rows
        weights = matrix.data[start:stop].astype(np.float64)
        bad = np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))
        if len(bad):
            raise DataError(
                f"The edge weight in row {rows[bad[0]]}, column {columns[bad[0]]} is "
                f"{weights[bad[0]]:g}. Weights are similarities, neither negative nor NaN and at "
                f"most {LARGEST_WEIGHT:g}: remove that edge or rescale the matrix."
            )
        return rows.astype(np.int32), columns.astype(np.int32), weights


def open_matrix(source: Any) -> Matrix:
    pydata = "sparse" in sys.modules and isinstance(source, sys.modules["sparse"].SparseArray)
    if not pydata and not scipy.sparse.issparse(source):
        raise UsageError(
            f"edges is a {type(source).__name__}. Give a SciPy or pydata sparse matrix of edge "
            "weights, such as scipy.sparse.csr_array(weights)."
        )
    shape = source.shape
    if len(shape) != 2 or shape[0] != shape[1] or not 0 < shape[0] <= MOST_NODES:
        raise DataError(
            f"The matrix of edges has shape {shape}. Give a square one with a row for each of "
            f"1 to {MOST_NODES:,} nodes; features go to build_graph."
        )
    if source.dtype.kind not in "biuf":
        raise DataError(f"The edge weights are {source.dtype}. Convert them to real numbers.")
    if pydata and source.fill_value != 0:
        raise DataError(
            f"The matrix of edges has fill value {source.fill_value}. Make absent edges 0."
        )
    in_place = not pydata and source.format in ("csr", "csc")
    return Matrix(source if in_place else source.asformat("coo"))
