"""Chooses one row of each component that no seed reaches, for the head of the list."""

import math
from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.kernels.rows import degrees
from daskssl.quality.suggestions.levels import TAKEN_LEVEL, UNREACHED_LEVEL
from daskssl.store.graph import StoredGraph

COMPONENT_BYTES = 24
"""A component has a size, a first position, and the arrays that sort the sizes."""

_LEAST_SHARE = 0.2
"""Components without a seed may always have this share of the list."""
_SMALL_COMPONENT = 10
"""One label is taken to serve a component of up to so many rows. A larger one is clustered too."""
_LEVEL_IN_LARGE_COMPONENT = 20
"""Its rows then count as fairly sure, since a component often has a single class."""
_WINDOW = 4096
"""A row is chosen among so many consecutive positions, so that few edges have to be read."""


class Picks(NamedTuple):
    """Rows for the list."""

    row_numbers: Array
    represented_rows: Array
    """The component or the cluster of each has so many rows."""


class _Survey(NamedTuple):
    """What one pass over the locality order finds."""

    reached_rows: int
    """So many of the rows that may be listed are reached."""
    sizes: Array
    """For each component, this is the number of its unreached rows."""
    starts: Array
    """For each component, this is the position of the first of those."""


def pick_unreached(graph: StoredGraph, levels: Array, components: int, count: int) -> Picks:
    """Return a row of each of the largest unreached components, for a list of `count` rows.

    The `levels` of unreached rows change, to those that the clustering is to see.
    """
    if levels.max() != UNREACHED_LEVEL:
        return Picks(np.empty(0, np.int64), np.empty(0, np.int64))
    reached, sizes, starts = _survey(graph, levels, components)
    unreached = int(sizes.sum(dtype=np.int64))
    # Components get their rows' share of the list, and any places that reached rows cannot fill.
    share = max(_LEAST_SHARE, unreached / (unreached + reached))
    places = min(max(math.ceil(share * count), count - reached), int(np.count_nonzero(sizes)))
    largest = np.argsort(-sizes, kind="stable")[:places]
    rows = np.array([_best_connected(graph, levels, each, int(starts[each])) for each in largest])
    _settle_levels(graph, levels, sizes)
    levels[rows] = TAKEN_LEVEL
    return Picks(rows, sizes[largest])


def _survey(graph: StoredGraph, levels: Array, components: int) -> _Survey:
    """Count the reached rows, and find the unreached components."""
    reached_rows = 0
    sizes = np.zeros(components, np.int32)
    starts = np.zeros(components, np.int32)
    # The chunks go backwards, so that the start that is written last is a component's first.
    for chunk in reversed(range(graph.order.chunk_count)):
        start, stop = graph.order.chunk_range(chunk)
        chunk_levels = levels[graph.order.read_chunk(chunk)]
        unreached = np.flatnonzero(chunk_levels == UNREACHED_LEVEL)
        reached_rows += int(np.sum(chunk_levels != TAKEN_LEVEL)) - len(unreached)
        present, firsts, counts = np.unique(
            graph.component.read(start, stop)[unreached], return_index=True, return_counts=True
        )
        sizes[present] += counts
        starts[present] = start + unreached[firsts]
    return _Survey(reached_rows, sizes, starts)


def _best_connected(graph: StoredGraph, levels: Array, component: int, start: int) -> int:
    """Return the unreached row of greatest weighted degree near the `start` of a component."""
    stop = min(graph.nodes, start + _WINDOW)
    row_numbers = graph.order.read(start, stop)
    is_member = graph.component.read(start, stop) == component
    eligible = is_member & (levels[row_numbers] == UNREACHED_LEVEL)
    indptr = graph.indptr.read(start, stop + 1)
    degree = degrees(indptr - indptr[0], graph.weights.read(indptr[0], indptr[-1]))
    return int(row_numbers[np.where(eligible, degree, -1).argmax()])


def _settle_levels(graph: StoredGraph, levels: Array, sizes: Array) -> None:
    """Mark the unreached rows of small components as taken, and give the others a usual level."""
    for chunk in range(graph.order.chunk_count):
        row_numbers = graph.order.read_chunk(chunk)
        unreached = levels[row_numbers] == UNREACHED_LEVEL
        component = graph.component.read(*graph.order.chunk_range(chunk))[unreached]
        is_small = sizes[component] <= _SMALL_COMPONENT
        levels[row_numbers[unreached]] = np.where(is_small, TAKEN_LEVEL, _LEVEL_IN_LARGE_COMPONENT)
