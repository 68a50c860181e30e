"""Weighted k-means in which some centers are given and do not move."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.kernels.jit import Array

_TRIALS = 8
"""Greedy k-means++ draws so many points for each center, and keeps the one that helps most."""
_LLOYD_ITERATIONS = 10
_CORE_SHARE = 0.1
_LEAST_CORE = 3
"""A cluster's *core* is this share of its points, or this number, nearest to its center."""
_TILE_DISTANCES = 2**19
_FARTHEST = 4
"""No squared distance between vectors of length 1 is greater."""
_NEAREST = 1e-6
"""Smaller squared distances are rounding errors, and count as this while centers are drawn."""
_DRAW_SEED = 0


class Clusters(NamedTuple):
    """The clusters that have points, numbered in the order in which k-means++ started them."""

    assignment: Array
    """This is each point's cluster, or -1 if a fixed center is nearer."""
    distances: Array
    """This is each point's squared distance from the nearest center that is not fixed."""

    def representatives(self, merits: Array) -> Array:
        """Return for each cluster the index of the point of most merit in its core."""
        members = np.flatnonzero(self.assignment >= 0)
        members = members[np.lexsort((self.distances[members], self.assignment[members]))]
        numbers = self.assignment[members]
        sizes = np.bincount(numbers)
        ranks = np.arange(len(members)) - (np.cumsum(sizes) - sizes)[numbers]
        core = members[ranks < np.maximum(_LEAST_CORE, _CORE_SHARE * sizes)[numbers]]
        best_first = core[np.argsort(-merits[core], kind="stable")]
        _, firsts = np.unique(self.assignment[best_first], return_index=True)
        return np.asarray(best_first[firsts])


def cluster(points: Array, weights: Array, fixed: Array, count: int) -> Clusters:
    """Add up to `count` centers to the `fixed` ones, for at least as many points of length 1."""
    to_fixed = np.full(len(points), _FARTHEST + 1, np.float32)
    if len(fixed):
        _, to_fixed = _nearest(points, fixed)
    centers = points[_greedy_kmeans_plus_plus(points, weights, to_fixed, count)]
    for _ in range(_LLOYD_ITERATIONS):
        nearest, distances = _nearest(points, centers)
        free = np.flatnonzero(distances < to_fixed)
        shape = count, len(points)
        members = scipy.sparse.csr_array((weights[free], (nearest[free], free)), shape, np.float32)
        masses = members.sum(axis=1)
        filled = masses > 0
        centers[filled] = (members @ points)[filled] / masses[filled, None]

    nearest, distances = _nearest(points, centers)
    is_free = distances < to_fixed
    assignment = np.full(len(points), -1)
    _, assignment[is_free] = np.unique(nearest[is_free], return_inverse=True)
    return Clusters(assignment, distances)


def _greedy_kmeans_plus_plus(points: Array, weights: Array, to_fixed: Array, count: int) -> Array:
    """Return the indices of `count` distinct points that are far from each other and the fixed."""
    random = np.random.default_rng(_DRAW_SEED)
    weights = weights.astype(np.float32)
    distances = to_fixed.clip(_NEAREST, _FARTHEST)
    chosen = np.empty(count, np.int64)
    for center in range(count):
        cumulative = np.cumsum(weights * distances, dtype=np.float64)
        trials = cumulative.searchsorted(random.random(_TRIALS) * cumulative[-1], side="right")
        outcomes = np.minimum(
            np.maximum(2 - 2 * (points @ points[trials].T).T, _NEAREST), distances
        )
        best = (outcomes @ weights).argmin()
        chosen[center], distances = trials[best], outcomes[best]
        distances[chosen[center]] = 0
    return chosen


def _nearest(points: Array, centers: Array) -> tuple[Array, Array]:
    """Return each point's nearest center, and its squared distance from that."""
    nearest = np.empty(len(points), np.int64)
    distances = np.empty(len(points), np.float32)
    offsets = 1 + np.einsum("ij,ij->i", centers, centers)
    factors = -2 * centers.T
    step = max(1, _TILE_DISTANCES // len(centers))
    for start in range(0, len(points), step):
        tile = points[start : start + step] @ factors
        tile += offsets
        columns = tile.argmin(axis=1)
        nearest[start : start + step] = columns
        distances[start : start + step] = tile[np.arange(len(tile)), columns]
    return nearest, distances
