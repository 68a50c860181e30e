"""Nearest neighbors by squared Euclidean distance: a float32 product filters, float64 decides.

One matrix product gives, for a whole tile of pairs, a number that is certain not to exceed the
true distance. Only the few pairs that it cannot rule out are measured, by direct differences in
float64, and offered to the lists of their two ends. A list is ordered by distance and then by the
user's row number, so its final content depends neither on rounding nor on the order of the work.
"""

from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array, inner, inner_sum, kernel
from daskssl.kernels.lanes import WIDTH, at_most, load, lowest_bit

NOBODY = np.iinfo(np.int64).max
_STRIP, _SPAN = 192, 512  # A product of this shape stays in the second-level cache.


class Points(NamedTuple):
    """Points, each with the list of its nearest neighbors so far."""

    x: Array
    keys: Array
    """The user's row number in the high half, and the stored position in the low half."""
    distances: Array
    neighbors: Array
    """Keys, nearest first; `NOBODY` at an infinite distance where a list has room."""


def make_keys(rows: Array, positions: Array) -> Array:
    return np.asarray(rows.astype(np.int64) << 32 | positions)


def positions_of(keys: Array) -> Array:
    return keys.astype(np.int32)


def with_empty_lists(x: Array, keys: Array, k: int) -> Points:
    return Points(x, keys, np.full((len(x), k), np.inf), np.full((len(x), k), NOBODY))


@inner_sum
def _distance(x: Array, i: int, y: Array, j: int) -> float:
    total = 0.0
    for f in range(x.shape[1]):
        difference = np.float64(x[i, f]) - np.float64(y[j, f])
        total += difference * difference
    return total


@inner
def _offer(distances: Array, neighbors: Array, i: int, distance: float, key: int) -> None:
    slot = last = distances.shape[1] - 1
    if distance > distances[i, last] or (
        distance == distances[i, last] and key >= neighbors[i, last]
    ):
        return
    while slot > 0 and (
        distance < distances[i, slot - 1]
        or (distance == distances[i, slot - 1] and key < neighbors[i, slot - 1])
    ):
        distances[i, slot], neighbors[i, slot] = distances[i, slot - 1], neighbors[i, slot - 1]
        slot -= 1
    distances[i, slot], neighbors[i, slot] = distance, key


@kernel
def offer_all(distances: Array, neighbors: Array, rows: Array, found: Array, keys: Array) -> None:
    """Offer ``keys[e]`` at the distance ``found[e]`` to the list of ``rows[e]``."""
    for e in range(len(rows)):
        _offer(distances, neighbors, int(rows[e]), found[e], keys[e])


@inner_sum
def _pack(x: Array, picks: Array, center: Array, scale: float, factor: float, out: Array) -> None:
    """Write [-2x, |x|², 1] or [x, 1, |x|²], by `factor`. Their product is the squared distance.

    The squared norms are lowered by a bound on all the rounding in that product.
    """
    width = x.shape[1]
    for a in range(len(picks)):
        i, norm = picks[a], 0.0
        for f in range(width):
            value = (np.float64(x[i, f]) - center[f]) * scale
            out[a, f] = factor * value
            norm += value * value
        norm *= 1 - (width + 8) * 2.0**-23
        out[a, width], out[a, width + 1] = (norm, 1.0) if factor < 0 else (1.0, norm)


@inner
def _limit(distances: Array, neighbors: Array, i: int, first_key: int, scale: float) -> np.float32:
    """Return the filter value above which no point from `first_key` on can enter list i."""
    last = distances.shape[1] - 1
    if distances[i, last] == 0 and neighbors[i, last] < first_key:
        return np.float32(-np.inf)
    return np.float32(distances[i, last] * scale * scale * (1 + 1e-6) + 1e-32)


@inner
def _sift(
    bounds: Array, a: Points, picks_a: Array, b: Points, picks_b: Array, limits: Array, scale: float
) -> None:
    """Measure and offer every pair whose bound passes the limit of either end."""
    both = b.distances.shape[1] > 0
    first_a, first_b = a.keys[picks_a[0]], b.keys[picks_b[0]]
    for column in range(len(picks_b)):
        limits[0, column] = (
            _limit(b.distances, b.neighbors, picks_b[column], first_a, scale) if both else -np.inf
        )
    for row in range(len(picks_a)):
        i = picks_a[row]
        limit = _limit(a.distances, a.neighbors, i, first_b, scale)
        for start in range(0, len(picks_b), WIDTH):
            values = load(bounds, row, start)
            hits = at_most(values, limit) | at_most(values, load(limits, 0, start))
            while hits:
                column = start + lowest_bit(hits)
                hits &= hits - 1
                if column >= len(picks_b):
                    break
                j, bound = picks_b[column], bounds[row, column]
                if (bound > limit and bound > limits[0, column]) or a.keys[i] == b.keys[j]:
                    continue
                distance = _distance(a.x, i, b.x, j)
                if bound <= limit:
                    _offer(a.distances, a.neighbors, i, distance, b.keys[j])
                    limit = _limit(a.distances, a.neighbors, i, b.keys[j], scale)
                if bound <= limits[0, column]:
                    _offer(b.distances, b.neighbors, j, distance, a.keys[i])
                    limits[0, column] = _limit(b.distances, b.neighbors, j, a.keys[i], scale)


@kernel
def compare(
    a: Points, picks_a: Array, b: Points, picks_b: Array, center: Array, scale: float
) -> None:
    """Offer every picked point of `b` to the picked lists of `a`, and back if `b` has lists.

    A side that is offered must be picked in ascending order of keys. Any `center` gives the same
    result, and one near the points gives it sooner. `scale` brings all differences near or below 1.
    """
    width = a.x.shape[1] + 2
    left = np.empty((min(_STRIP, len(picks_a)), width), np.float32)
    right = np.empty((len(picks_b), width), np.float32)
    products = np.empty(len(left) * min(_SPAN, len(right)), np.float32)
    limits = np.zeros((1, _SPAN), np.float32)
    _pack(b.x, picks_b, center, scale, 1.0, right)
    for top in range(0, len(picks_a), _STRIP):
        strip = picks_a[top : top + _STRIP]
        _pack(a.x, strip, center, scale, -2.0, left)
        for side in range(0, len(picks_b), _SPAN):
            span = picks_b[side : side + _SPAN]
            bounds = products[: len(strip) * len(span)].reshape(len(strip), len(span))
            np.dot(left[: len(strip)], right[side : side + _SPAN].T, bounds)
            _sift(bounds, a, strip, b, span, limits, scale)


@inner_sum
def _project(points: Points, start: int, origin: Array, axis: Array, out: Array) -> None:
    """Write each point's place along `axis`, and the distance within which it seeks neighbors."""
    for a in range(out.shape[1]):
        total = 0.0
        for f in range(len(axis)):
            total += (np.float64(points.x[start + a, f]) - origin[f]) * axis[f]
        out[0, a] = total
        out[1, a] = np.sqrt(points.distances[start + a, points.distances.shape[1] - 1])


@kernel
def _facing(own: Array, other: Array, sign: float, slack: float, start: int) -> Array:
    """Return the points that reach the other tile along the axis, or that it reaches."""
    front = reach = np.inf
    for b in range(other.shape[1]):
        front = min(front, sign * other[0, b])
        reach = min(reach, sign * other[0, b] - other[1, b])
    picks, count = np.empty(own.shape[1], np.int64), 0
    for a in range(own.shape[1]):
        place = sign * own[0, a] + slack
        picks[count] = start + a
        count += (place + own[1, a] >= front) | (place >= reach)
    return picks[:count]


class Tiles(NamedTuple):
    """Consecutive runs of points, each inside a ball."""

    offsets: Array
    centers: Array
    radii: Array


@kernel
def enclose(x: Array, offsets: Array) -> Tiles:
    centers, radii = np.zeros((len(offsets) - 1, x.shape[1])), np.zeros(len(offsets) - 1)
    for t in range(len(radii)):
        for i in range(offsets[t], offsets[t + 1]):
            for f in range(x.shape[1]):
                centers[t, f] += x[i, f] * (1 / (offsets[t + 1] - offsets[t]))
        for i in range(offsets[t], offsets[t + 1]):
            radii[t] = max(radii[t], np.sqrt(_distance(x, i, centers, t)))
    return Tiles(offsets, centers, radii)


@kernel
def compare_tiles(
    a: Points, tiles_a: Tiles, b: Points, tiles_b: Tiles, pairs: Array, scale: float
) -> None:
    """Compare pairs of tiles in both directions, leaving out the points that cannot matter.

    Two points are at least as far apart as their shadows on the line through the tiles' centers.
    On clustered data that rules out most of both tiles before any product, and it loses nothing.
    """
    axis = np.empty(a.x.shape[1])
    for pair in range(len(pairs)):
        s, t = pairs[pair, 0], pairs[pair, 1]
        origin = tiles_a.centers[s]
        length = np.sqrt(_distance(tiles_a.centers, s, tiles_b.centers, t))
        for f in range(len(axis)):
            axis[f] = (tiles_b.centers[t, f] - origin[f]) / length if length > 1e-140 else 0.0
        start_a, start_b = tiles_a.offsets[s], tiles_b.offsets[t]
        along_a = np.empty((2, tiles_a.offsets[s + 1] - start_a))
        along_b = np.empty((2, tiles_b.offsets[t + 1] - start_b))
        _project(a, start_a, origin, axis, along_a)
        _project(b, start_b, origin, axis, along_b)
        slack = 1e-9 * (length + tiles_a.radii[s] + tiles_b.radii[t])
        picks_a = _facing(along_a, along_b, 1.0, slack, start_a)
        picks_b = _facing(along_b, along_a, -1.0, slack, start_b)
        if len(picks_a) and len(picks_b):
            compare(a, picks_a, b, picks_b, origin, scale)
