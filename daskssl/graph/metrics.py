"""Distances, each stated as a Euclidean search among transformed rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Metric:
    prepare: Callable[[NDArray[Any]], tuple[NDArray[Any], NDArray[np.bool_]]]
    """Returns the transformed rows, and which of the given ones have a distance to anything."""
    distance: Callable[[NDArray[Any]], NDArray[Any]]
    """Turns squared Euclidean distances between transformed rows into this metric's."""


def _as_given(x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    return x, np.ones(len(x), bool)


def _unit_rows(x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A zero vector has no direction. Any neighbors would be arbitrary, so it gets none."""
    norms = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))
    usable = norms > 0
    unit = x[usable]
    return np.divide(unit, norms[usable, None], out=unit, casting="same_kind"), usable


def _halve(squared: NDArray[Any]) -> NDArray[Any]:
    """Between unit vectors, 1 − cos is half the squared distance."""
    return np.asarray(squared / 2)


METRICS = {"euclidean": Metric(_as_given, np.sqrt), "cosine": Metric(_unit_rows, _halve)}
