"""Turns candidate lists into neighbor lists, by measuring each candidate in float64."""

import numpy as np

from daskssl.kernels.jit import Array, as_int64, inner, kernel
from daskssl.kernels.search.codes.candidates import EMPTY, position_of
from daskssl.kernels.search.euclidean import squared_distance
from daskssl.kernels.search.neighbors import NeighborLists, Points, offer_once
from daskssl.kernels.shuffle import copy_row
from daskssl.kernels.simd import fetch_line

_TABLE_STEP = 256
"""A table has the group of one position in this many, from which the others' are a few steps."""
_FETCH_AHEAD = 4
"""Rows are fetched so many pairs before they are measured."""
_LINE_BYTES = 64


@inner
def _group_of(position: int, group_starts: Array, table: Array) -> int:
    group = table[position // _TABLE_STEP]
    while position >= group_starts[group + 1]:
        group += 1
    return group  # type: ignore[no-any-return]


@kernel
def pairs_by_group(lists: Array, group_starts: Array) -> tuple[Array, Array]:
    """Sort all entries of the candidate `lists` by the group of the position that they name.

    Returns each group's offset, and for each entry its index in the flattened `lists` and its row
    within that group.
    """
    steps = np.arange(0, group_starts[-1], _TABLE_STEP)
    table = np.searchsorted(group_starts, steps, side="right") - 1
    offsets = np.zeros(len(group_starts) + 1, np.int64)
    for entry in lists.reshape(-1):
        if entry != EMPTY:
            offsets[_group_of(position_of(entry), group_starts, table) + 2] += 1
    for group in range(2, len(offsets)):
        offsets[group] += offsets[group - 1]
    pairs = np.empty((offsets[-1], 2), np.int32)
    for index, entry in enumerate(lists.reshape(-1)):
        if entry != EMPTY:
            group = _group_of(position_of(entry), group_starts, table)
            pairs[offsets[group + 1], 0] = index
            pairs[offsets[group + 1], 1] = position_of(entry) - group_starts[group]
            offsets[group + 1] += 1
    return offsets[:-1], pairs


@inner
def _fetch_row(x: Array, i: int) -> None:
    for feature in range(0, x.shape[1], _LINE_BYTES // x.itemsize):
        fetch_line(x, i, feature)


@kernel
def measure_pairs(x: Array, y: Array, keys: Array, pairs: Array, out: NeighborLists) -> None:
    """Measure the `pairs` that lead from rows of `x` into the group `y`, which has the `keys`.

    Each goes to the slot of `out` that its candidate had.
    """
    length = np.uint32(out.distances.shape[1])  # Unsigned integers divide fastest.
    distances = out.distances.reshape(-1)
    neighbors = out.neighbors.reshape(-1)
    for pair in range(len(pairs)):
        ahead = min(pair + _FETCH_AHEAD, len(pairs) - 1)
        _fetch_row(y, pairs[ahead, 1])
        _fetch_row(x, int(np.uint32(pairs[ahead, 0]) // length))
        index = pairs[pair, 0]
        i = as_int64(int(np.uint32(index) // length))
        j = as_int64(pairs[pair, 1])
        distances[index] = squared_distance(x, i, y, j)
        neighbors[index] = keys[j]


@kernel
def offer_pairs(a: Points, rows_a: Array, b: Points, rows_b: Array) -> None:
    """Measure each pair of ``a[rows_a[p]]`` and ``b[rows_b[p]]``, and offer it to both ends.

    The points of `b` need not have lists.
    """
    for pair in range(len(rows_a)):
        _fetch_row(a.x, rows_a[min(pair + _FETCH_AHEAD, len(rows_a) - 1)])
        i = as_int64(rows_a[pair])
        j = as_int64(rows_b[pair])
        if a.keys[i] != b.keys[j]:
            distance = squared_distance(a.x, i, b.x, j)
            offer_once(a.distances, a.neighbors, i, distance, b.keys[j])
            if b.distances.shape[1]:
                offer_once(b.distances, b.neighbors, j, distance, a.keys[i])


@kernel
def keep_nearest(measured: NeighborLists, out: NeighborLists) -> None:
    """Sort each of the `measured` lists, and copy its first entries to `out`.

    Codes have left them almost in order, which suits an insertion sort.
    """
    for i in range(len(out.distances)):
        distances = measured.distances[i]
        keys = measured.neighbors[i]
        for unsorted in range(1, len(keys)):
            distance = distances[unsorted]
            key = keys[unsorted]
            slot = unsorted
            while slot and (distance, key) < (distances[slot - 1], keys[slot - 1]):
                distances[slot] = distances[slot - 1]
                keys[slot] = keys[slot - 1]
                slot -= 1
            distances[slot] = distance
            keys[slot] = key
        copy_row(distances[: out.distances.shape[1]], out.distances[i])
        copy_row(keys[: out.distances.shape[1]], out.neighbors[i])
