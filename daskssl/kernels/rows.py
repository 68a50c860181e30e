"""Per-row summaries and scalings of a block of weights."""

import numpy as np

from daskssl.kernels.jit import Array, kernel


@kernel
def degrees(indptr: Array, weights: Array) -> Array:
    out = np.zeros(len(indptr) - 1)
    for i in range(len(out)):
        for e in range(indptr[i], indptr[i + 1]):
            out[i] += weights[e]
    return out


@kernel
def entropies(indptr: Array, weights: Array, degree: Array) -> Array:
    """The entropy, in nats, of one step of a random walk from each row."""
    out = np.zeros(len(degree))
    for i in range(len(out)):
        for e in range(indptr[i], indptr[i + 1]):
            chance = weights[e] / degree[i]
            out[i] -= chance * np.log(chance)
    return out


@kernel
def transitions(
    indptr: Array, columns: Array, weights: Array, coupling: Array, out: Array
) -> Array:
    """Write the rows of (coupling_i + coupling_j) W_ij scaled to sum one, and return the sums."""
    sums = np.zeros(len(indptr) - 1)
    for i in range(len(sums)):
        for e in range(indptr[i], indptr[i + 1]):
            sums[i] += (coupling[i] + coupling[columns[e]]) * weights[e]
        inverse = 1 / sums[i] if sums[i] > 0 else 0.0
        for e in range(indptr[i], indptr[i + 1]):
            out[e] = (coupling[i] + coupling[columns[e]]) * weights[e] * inverse
    return sums
