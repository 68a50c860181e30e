"""The triangle inequality, by which an exact search of a few rows skips most IVF lists."""

import numpy as np

from daskssl.graph.features.sampling import median_of
from daskssl.graph.metrics.base import Metric
from daskssl.kernels.jit import Array
from daskssl.kernels.search.balls import ROUNDING, Balls, Visits
from daskssl.runtime.partition import offsets_of


class Reach:
    """Tells which balls reach within a radius of each of some rows, by a float64 product."""

    def __init__(self, metric: Metric, x: Array) -> None:
        self._metric = metric
        self._origin = median_of(x)
        self._x = x - self._origin
        self._norms = self._lowered_norms(self._x)

    def _lowered_norms(self, x: Array) -> Array:
        """Return the squared norms, lowered by more than all the rounding in a distance."""
        rounding = 4 * (x.shape[1] + 8) * np.finfo(np.float64).eps
        return np.asarray(np.einsum("ij,ij->i", x, x) * (1 - rounding))

    def near_balls(
        self, surrogate_radii: Array, balls: Balls, members_radii: Array | None = None
    ) -> Array:
        """Return a mask with a row for each ball, and a column for each of the rows.

        If the balls' members search too, `members_radii` has the largest radius in each ball.
        """
        centers = balls.centers - self._origin
        squared = (-2 * centers) @ self._x.T
        squared += self._norms
        squared += self._lowered_norms(centers)[:, None]
        center_distances = np.sqrt(np.maximum(squared, 0, out=squared), out=squared)
        search_radii = self._euclidean(surrogate_radii)
        if members_radii is not None:
            search_radii = np.maximum.outer(self._euclidean(members_radii), search_radii)
        reach = (balls.radii[:, None] + search_radii) * (1 + ROUNDING)
        return np.asarray(reach >= center_distances)

    def _euclidean(self, surrogates: Array) -> Array:
        return self._metric.euclidean_bound(self._metric.distance(surrogates))


def as_visits(near: Array) -> Visits:
    """Have each ball visited by the rows that `Reach.near_balls` has found near it."""
    return Visits(offsets_of(near.sum(axis=1)), np.flatnonzero(near) % near.shape[1])
