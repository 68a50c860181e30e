"""Recovers the neighbor lists of a graph that kept none, as those of daskssl 0.1.0 did not.

A row's k nearest neighbors are the k nearest among the other ends of its edges. So the edges are
measured again. A row is searched if it has fewer than k, as under ``symmetrize="min"``, or if one
leads to a row that is gone, which may have been among its nearest.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskssl.graph.features.layout import Layout
from daskssl.graph.update.built.neighbors.carry import Carried, find_keys
from daskssl.graph.update.built.rows.changes import NOWHERE, Changes, read_kept_positions
from daskssl.kernels.halo import owners_of
from daskssl.kernels.jit import Array
from daskssl.kernels.search.codes.measuring import offer_pairs
from daskssl.kernels.search.neighbors import (
    NOBODY,
    positions_of,
    with_empty_lists,
)
from daskssl.runtime.partition import cut_by_capacity
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle
from daskssl.store.graph import GraphStore


class _Edges(NamedTuple):
    positions: Array
    neighbors: Array
    """These are keys, and `NOBODY` for a row that is gone."""


def recover_lists(run: Run, layout: Layout, changes: Changes, store: GraphStore, k: int) -> Carried:
    """Give each dense Euclidean row that stays the `k` nearest of its stored neighbors."""
    step = run.steps("carry", [1, 2, 6])
    batch_entries = run.plan.rows * k
    keys = ArrayDataset(layout.scratch, "key-of-stored")
    (cuts,) = step(partial(_write_keys, layout, changes, store, keys), [batch_entries])
    dataset = Dataset(layout.scratch, "old-edges", _Edges)
    shuffle = Shuffle(dataset, cuts[:-1].tolist(), len(layout.blocks))
    step(partial(_scatter_edges, layout, store, keys, shuffle), pairwise(cuts.tolist()))
    keys.drop()
    carried = Carried.create(layout)
    task = partial(_measure_block, layout, shuffle, k, batch_entries, carried)
    counts = step(task, layout.blocks)
    shuffle.drop()
    return replace(carried, searchers_by_block=tuple(counts))


def _write_keys(
    layout: Layout, changes: Changes, store: GraphStore, output: ArrayDataset, batch_entries: int
) -> Array:
    """Write the new key at each stored position, and return cuts of those for the tasks."""
    key_of_kept = find_keys(layout, changes)
    kept_positions = read_kept_positions(store)[store.graph.order.read()]
    keys = key_of_kept[kept_positions]
    keys[kept_positions == NOWHERE] = NOBODY
    output.broadcast(keys)
    return cut_by_capacity(store.graph.nodes, store.graph.indptr.read().item, batch_entries)


def _scatter_edges(
    layout: Layout,
    store: GraphStore,
    key_table: ArrayDataset,
    shuffle: Shuffle[_Edges],
    bounds: tuple[int, int],
) -> None:
    """Send the edges of some stored rows to the blocks that now have those rows."""
    start, stop = bounds
    keys = key_table.read()
    indptr, indices, _ = store.graph.rows(start, stop)
    positions = np.repeat(positions_of(keys[start:stop]), np.diff(indptr))
    stays = positions >= 0
    edges = _Edges(positions[stays], keys.take(indices[stays]))
    shuffle.scatter(start, owners_of(layout.block_starts, edges.positions), edges)


def _measure_block(
    layout: Layout,
    shuffle: Shuffle[_Edges],
    k: int,
    batch_entries: int,
    output: Carried,
    block: int,
) -> int:
    """Write one block's lists, and return how many of its rows are to be searched."""
    start, _ = layout.bounds(block)
    points = layout.read_points(block)
    points = with_empty_lists(points.x, points.keys, k)
    searches = np.zeros(len(points.keys), bool)
    for positions, neighbors in _in_batches(shuffle.gather(block), batch_entries):
        rows = positions - np.int32(start)
        searches[rows[neighbors == NOBODY]] = True
        targets = positions_of(neighbors)
        order = np.argsort(targets)
        cuts = targets[order].searchsorted(layout.group_starts)
        for group in np.flatnonzero(np.diff(cuts)).tolist():
            some = order[cuts[group] : cuts[group + 1]]
            within_group = targets[some].astype(np.int64) - layout.group_starts[group]
            offer_pairs(
                points, rows[some].astype(np.int64), layout.read_group(group)[0], within_group
            )
    searches |= points.neighbors[:, -1] == NOBODY
    return output.write_block(layout, block, points.lists(), searches)


def _in_batches(parts: Iterator[_Edges], entries: int) -> Iterator[_Edges]:
    """Join parts until they have so many `entries`, since each batch may read all the rows."""
    waiting: list[_Edges] = []
    for part in parts:
        waiting.append(part)
        if sum(len(edges.positions) for edges in waiting) >= entries:
            yield _Edges._make(map(np.concatenate, zip(*waiting, strict=True)))
            waiting = []
    if waiting:
        yield _Edges._make(map(np.concatenate, zip(*waiting, strict=True)))
