"""Contracts a stored graph onto some of its nodes, the *landmarks*, in passes over its edges.

A breadth-first search from all landmarks at once puts each node into the aggregate of one that is
near. Two aggregates are then joined by the sum of the weights between them. Where every node is a
landmark and none is a hub, that gives the graph itself.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.kernels.jit import Array
from daskssl.store.graph import StoredGraph

NODE_BYTES = 2
"""Each node has the number of its aggregate as a uint16."""
SAMPLED_ENTRIES = 48
"""Of the entries that leave an aggregate, about so many are kept at most."""

_NO_AGGREGATE = np.iinfo(np.uint16).max
_MOST_HOPS = 32
"""A node is left out if the search has not come to it after so many passes."""
_TILE_ENTRIES = 2**16
_SAMPLE_SEED = 0


class _Entries(NamedTuple):
    """Directed edges between positions, or between aggregates."""

    sources: Array
    targets: Array
    weights: Array

    def take(self, keep: Array) -> "_Entries":
        """Return the flagged entries."""
        indices = np.flatnonzero(keep)
        return _Entries(*(column[indices] for column in self))


class CoarseGraph(NamedTuple):
    """A graph with a node for each landmark."""

    weights: scipy.sparse.csr_array
    """They are symmetric. Those of an aggregate with many edges are estimated from a sample."""
    degrees: Array
    """These are the weighted degrees of the landmarks themselves, in the stored graph."""


def coarsen(graph: StoredGraph, landmarks: Array) -> CoarseGraph:
    """Contract a graph onto the nodes at some distinct positions."""
    count = len(landmarks)
    assert count < _NO_AGGREGATE
    aggregate = np.full(graph.nodes, _NO_AGGREGATE, np.uint16)
    aggregate[landmarks] = np.arange(count)
    for _ in range(_MOST_HOPS):
        if aggregate.max() != _NO_AGGREGATE or not _grow(graph, aggregate):
            break

    leaving = np.zeros(count, np.int64)
    degrees = np.zeros(count)
    for entries in _stream_entries(graph):
        leaving += np.bincount(_between_aggregates(entries, aggregate).sources, minlength=count)
        joined = entries.take(aggregate[entries.sources] != _NO_AGGREGATE)
        own = joined.take(landmarks[aggregate[joined.sources]] == joined.sources)
        degrees += np.bincount(aggregate[own.sources], own.weights, minlength=count)
    chance = np.minimum(1, SAMPLED_ENTRIES / np.maximum(leaving, 1))
    random = np.random.default_rng(_SAMPLE_SEED)
    sampled = [_Entries(aggregate[:0], aggregate[:0], np.empty(0, np.float32))]
    for entries in _stream_entries(graph):
        joins = _between_aggregates(entries, aggregate)
        sampled.append(joins.take(random.random(len(joins.sources)) < chance[joins.sources]))
    sources, targets, weights = map(np.concatenate, zip(*sampled, strict=True))
    # An edge has two chances to be drawn, one from each end.
    estimates = weights / (chance[sources] + chance[targets])
    directed = scipy.sparse.csr_array((estimates, (sources, targets)), (count, count))
    return CoarseGraph(scipy.sparse.csr_array(directed + directed.T), degrees)


def _grow(graph: StoredGraph, aggregate: Array) -> bool:
    """Let each node without an aggregate join that of its heaviest neighbor which has one.

    Return whether any did.
    """
    has_grown = False
    for entries in _stream_entries(graph):
        open_entries = entries.take(aggregate[entries.sources] == _NO_AGGREGATE)
        offers = open_entries.take(aggregate[open_entries.targets] != _NO_AGGREGATE)
        if not len(offers.sources):
            continue
        starts = np.flatnonzero(np.diff(offers.sources, prepend=-1))
        heaviest = np.maximum.reduceat(offers.weights, starts)
        lengths = np.diff(starts, append=len(offers.sources))
        best = offers.take(offers.weights == np.repeat(heaviest, lengths))
        firsts = np.flatnonzero(np.diff(best.sources, prepend=-1))
        aggregate[best.sources[firsts]] = aggregate[best.targets[firsts]]
        has_grown = True
    return has_grown


def _between_aggregates(entries: _Entries, aggregate: Array) -> _Entries:
    """Return the entries that join two different aggregates, with those as their ends."""
    sources, targets = aggregate[entries.sources], aggregate[entries.targets]
    joins = (sources != targets) & (sources != _NO_AGGREGATE) & (targets != _NO_AGGREGATE)
    return _Entries(sources, targets, entries.weights).take(joins)


def _stream_entries(graph: StoredGraph) -> Iterator[_Entries]:
    """Yield all entries by ascending source, a tile at a time. A hub's may fill several tiles."""
    for start in range(0, graph.nodes, graph.indptr.chunk_rows):
        indptr = graph.indptr.read(start, min(graph.nodes, start + graph.indptr.chunk_rows) + 1)
        for first, last in _ranges(int(indptr[0]), int(indptr[-1]), graph.indices.chunk_rows):
            targets, weights = graph.indices.read(first, last), graph.weights.read(first, last)
            for low, high in _ranges(first, last, _TILE_ENTRIES):
                tile = slice(low - first, high - first)
                yield _Entries(start + _owners(indptr, low, high), targets[tile], weights[tile])


def _ranges(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut a range at the multiples of `step`."""
    if start < stop:
        yield from pairwise([start, *range((start // step + 1) * step, stop, step), stop])


def _owners(indptr: Array, low: int, high: int) -> Array:
    """Return the row of each of the entries ``low:high``."""
    first, last = indptr.searchsorted([low, high - 1], side="right") - 1
    lengths = np.diff(indptr[first : last + 2].clip(low, high))
    return np.repeat(np.arange(first, last + 1), lengths)
