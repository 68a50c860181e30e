"""Gaussian elimination without subtraction (Grassmann, Taksar and Heyman 1985).

It solves x = T x + b for a non-negative T whose rows fall short of one by `exits`. Each pivot is
a sum of what leaves a node rather than one minus what stays, so every entry of x keeps its full
relative precision, however weakly its node is tied to the rest.
"""

import numpy as np

from daskssl.kernels.jit import Array, inner, kernel


@inner
def _eliminate(t: Array, exits: Array, x: Array) -> None:
    size, classes = x.shape
    for k in range(size):
        t[k, k] = exits[k]
        for j in range(k + 1, size):
            t[k, k] += t[k, j]
        for i in range(k + 1, size):
            if t[i, k] > 0:
                share = t[i, k] / t[k, k]
                exits[i] += share * exits[k]
                for j in range(np.uint64(k + 1), np.uint64(size)):
                    t[i, j] += share * t[k, j]
                for c in range(classes):
                    x[i, c] += share * x[k, c]
    for k in range(size - 1, -1, -1):
        for j in range(k + 1, size):
            if t[k, j] > 0:
                for c in range(classes):
                    x[k, c] += t[k, j] * x[j, c]
        for c in range(classes):
            x[k, c] /= t[k, k]


@kernel
def solve_islands(
    indptr: Array, columns: Array, values: Array, exits: Array, x: Array, islands: Array
) -> None:
    """Turn b into x on each ``start, stop`` of `islands`, a diagonal block of the CSR matrix T."""
    for island in range(len(islands)):
        start, stop = islands[island, 0], islands[island, 1]
        t = np.zeros((stop - start, stop - start))
        for i in range(start, stop):
            for e in range(indptr[i], indptr[i + 1]):
                t[i - start, columns[e] - start] = values[e]
        _eliminate(t, exits[start:stop], x[start:stop])
