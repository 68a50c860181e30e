"""Finds equal rows of features by their hashes.

A hash has 128 bits, so the chance that any two of 2³¹ different rows share one is about 10⁻²⁰.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.graph.metrics.base import Matrix
from daskssl.kernels.jit import Array
from daskssl.kernels.search.distances import Csr
from daskssl.kernels.search.row_hashes import hash_dense_rows, hash_sparse_rows
from daskssl.runtime.scratch.dataset import ArrayDataset


class RowHashes(NamedTuple):
    """The hashes of some rows, in parts that are numbered from 0."""

    dataset: ArrayDataset
    part_rows: list[int]


def hash_rows(x: Matrix) -> Array:
    """Return a matrix with the two 64-bit halves of each row's hash."""
    if scipy.sparse.issparse(x):
        return hash_sparse_rows(Csr.of(x))
    rows = x.view()
    rows.flags.writeable = False  # numba would compile again for rows that are read-only.
    return hash_dense_rows(rows)


def first_equal(hashes: Array) -> Array:
    """Return for each hash the index of the first that equals it, which may be its own."""
    order = np.lexsort(hashes.T)
    ordered = hashes[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    firsts = np.empty_like(order)
    firsts[order] = order[is_first][np.cumsum(is_first) - 1]
    return firsts
