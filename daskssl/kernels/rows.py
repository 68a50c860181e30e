"""Per-row summaries of a block of weights or of scores."""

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


@kernel
def row_peaks(
    x: Array, r: Array, weights: Array, floor: float, signed: bool
) -> tuple[Array, Array]:
    """Return each row's best weighted score, or 0 if x is below `floor` there, and its largest
    weighted residual. `signed` scores count by their size."""
    best, error = np.zeros(len(x)), np.zeros(len(x))
    for i in range(len(x)):
        unweighted = 0.0
        for c in range(len(weights)):
            error[i] = max(error[i], abs(r[i, c]) * weights[c])
            score = abs(x[i, c]) if signed else x[i, c]
            if score * weights[c] > best[i]:
                best[i], unweighted = score * weights[c], score
        if unweighted < floor:
            best[i] = 0
    return best, error


@kernel
def best_two(scores: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    """Return each row's best class, and its best, second best and total weighted score."""
    n = len(scores)
    winner, best, second, total = np.zeros(n, np.int32), np.zeros(n), np.zeros(n), np.zeros(n)
    for i in range(n):
        for c in range(len(weights)):
            score = scores[i, c] * weights[c]
            total[i] += score
            second[i] = max(second[i], min(score, best[i]))
            if score > best[i]:
                winner[i], best[i] = c, score
    return winner, best, second, total
