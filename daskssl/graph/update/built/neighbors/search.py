"""Completes carried neighbor lists, by searching only the rows whose lists are incomplete.

1. Each block sets its *searchers* aside, with the radius that their own IVF lists give them.
2. A batch of searchers visits the groups. Each comparison serves both sides, so a row that does not
   search still gains the fresh rows within its radius. A local join may follow. All finds are sent
   to their rows' blocks.
3. Each block merges what it was sent into its lists.

Step 2 starts from empty lists that have only a radius. A pair that was measured before, perhaps on
another processor, therefore cannot enter a list twice with two roundings of its distance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskssl.graph.features.layout import Layout
from daskssl.graph.features.packed import PackedRows
from daskssl.graph.search.codes.encoder import Filter
from daskssl.graph.search.compare import compare_all, compare_visits
from daskssl.graph.search.ivf_rounds import fill_short_lists
from daskssl.graph.search.probes import Ranker
from daskssl.graph.search.reach import Reach, as_visits
from daskssl.graph.update.built.neighbors.carry import Carried
from daskssl.graph.update.built.neighbors.joining import Join
from daskssl.kernels.halo import owners_of
from daskssl.kernels.jit import Array
from daskssl.kernels.search.balls import ROUNDING, Visits
from daskssl.kernels.search.codes.measuring import offer_pairs
from daskssl.kernels.search.neighbors import (
    NOBODY,
    ListEntries,
    NeighborLists,
    Points,
    offer_all,
    positions_of,
    with_empty_lists,
)
from daskssl.plan.update import OUTBOX_ENTRIES, PIVOTS_PER_NEIGHBOR, BatchSizes, count_batch_rows
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset
from daskssl.runtime.shuffle import Shuffle


class _Searchers(NamedTuple):
    """A block's searchers. The first three fields are their `PackedRows`."""

    indptr: Array
    indices: Array
    values: Array
    keys: Array
    distances: Array
    """With `neighbors`, these are the lists that their own IVF lists give them."""
    neighbors: Array
    ivf_lists: Array
    """These are their own IVF lists."""


class Probing(NamedTuple):
    """Each searcher probes so many IVF lists, which the `ranker` chooses."""

    probes: int
    ranker: Ranker
    shortlist: int | None = None
    """If set, it chooses among so many that are nearest to its own, and otherwise among all."""
    joins: bool = False
    """Whether a local join follows."""


@dataclass(frozen=True)
class _Search:
    """What every task of the search needs."""

    layout: Layout
    carried: Carried
    k: int
    probing: Probing | None
    searchers: Dataset[_Searchers]
    finds: Dataset[ListEntries]
    """Here the rows are positions."""

    @property
    def joins(self) -> bool:
        return self.probing is not None and self.probing.joins

    @property
    def list_length(self) -> int:
        """The length of the searchers' lists. A join has use for more rows than the k nearest."""
        return PIVOTS_PER_NEIGHBOR * self.k if self.joins else self.k


def complete_lists(
    run: Run, layout: Layout, carried: Carried, k: int, probing: Probing | None
) -> Dataset[NeighborLists]:
    """Return the `k` nearest neighbors of every row. Without `probing`, the search is exact."""
    scratch = layout.scratch
    name = run.new_name()
    searchers = Dataset(scratch, f"searching-rows-{name}", _Searchers)
    found = Dataset(scratch, f"finds-{name}", ListEntries)
    search = _Search(layout, carried, k, probing, searchers, found)
    step = run.steps("search", [1, 8, 1])
    sizes = step(partial(_set_searchers_aside, search), layout.blocks)

    total = sum(carried.searchers_by_block)
    batch_rows = _count_batch_rows(run, search, math.ceil(sum(sizes) / max(1, total)))
    batches = run.plan.slots * math.ceil(total / (batch_rows * run.plan.slots))
    cuts = np.unique(np.arange(batches + 1) * total // max(1, batches)).tolist()
    parts = list(chain.from_iterable(step(partial(_search_batch, search), pairwise(cuts))))

    finds = Shuffle(search.finds, parts, len(layout.blocks))
    output = Dataset(scratch, f"completed-{name}", NeighborLists)
    step(partial(_merge_finds, search, finds, output), layout.blocks)
    finds.drop()
    searchers.drop(layout.blocks)
    return output


def _count_batch_rows(run: Run, search: _Search, row_bytes: int) -> int:
    """Return how many searchers of that size fit in a task. Each batch may read all the rows."""
    layout, probing = search.layout, search.probing
    sizes = BatchSizes(
        n=layout.rows,
        width=0 if layout.metric.sparse else layout.metric.width,
        row_bytes=row_bytes,
        k=search.k,
        group_rows=layout.largest_group,
        group_lists=int(np.diff(layout.group_first_lists).max()),
        centroids=layout.ivf_list_count,
        probes=probing.probes if probing else 0,
        joins=search.joins,
    )
    return count_batch_rows(run.plan, sizes)


def _set_searchers_aside(search: _Search, block: int) -> int:
    """Write a block's searchers, and return the bytes of their features."""
    layout = search.layout
    positions = layout.bounds(block)[0] + search.carried.searchers.read(block)
    parts: list[Points] = []
    ivf_lists = []
    for group in layout.groups_of(block):
        rows = layout.rows_in_group(group, positions)
        if len(rows) or not parts:
            points, balls = layout.read_group(group)
            own = with_empty_lists(points.x[rows], points.keys[rows], search.list_length)
            if not layout.in_place:
                own_lists = Visits(rows.searchsorted(balls.offsets), np.arange(len(rows)))
                compare_visits(layout.metric, own, own_lists, points, balls)
            parts.append(own)
            within_group = balls.offsets.searchsorted(rows, side="right") - 1
            ivf_lists.append(layout.group_first_lists[group] + within_group)
    x, keys, distances, neighbors = _concatenate(parts)
    packed = PackedRows.of(x)
    record = _Searchers(*packed, keys, distances, neighbors, np.concatenate(ivf_lists))
    search.searchers.write(block, record)
    return sum(array.nbytes for array in packed)


def _concatenate(parts: list[Points]) -> Points:
    """Join sets of points, with their neighbor lists."""
    x, *others = zip(*parts, strict=True)
    joined = scipy.sparse.vstack(x, "csr") if scipy.sparse.issparse(x[0]) else np.concatenate(x)
    return Points(joined, *map(np.concatenate, others))


def _within(x: Array, keys: Array, radii: Array, k: int) -> Points:
    """Return points with empty lists, which take only neighbors within the surrogate `radii`."""
    points = with_empty_lists(x, keys, k)
    points.distances[:] = radii[:, None] * (1 + ROUNDING)
    return points


def _read_batch(search: _Search, start: int, stop: int) -> tuple[Points, Array]:
    """Return the searchers ``start:stop``, counted over all blocks, and their IVF lists."""
    parts = []
    ivf_lists = []
    for block, (first, last) in enumerate(pairwise(offsets_of(search.carried.searchers_by_block))):
        if max(first, start) < min(last, stop):
            record = search.searchers.read(block)
            rows = slice(max(0, start - first), stop - first)
            x = PackedRows(*record[:3]).matrix(search.layout.metric.width)[rows]
            radii = record.distances[rows, -1]
            parts.append(_within(x, record.keys[rows], radii, search.list_length))
            ivf_lists.append(record.ivf_lists[rows])
    return _concatenate(parts), np.concatenate(ivf_lists)


def _search_batch(search: _Search, bounds: tuple[int, int]) -> list[str]:
    """Compare some searchers with the groups. Send the finds, and return the names of the parts."""
    batch, ivf_lists = _read_batch(search, *bounds)
    outbox = _Outbox(search, bounds[0])
    _visit_groups(search, batch, ivf_lists, outbox)
    if search.joins:
        _join(search, batch, outbox)
    outbox.add(batch)
    return outbox.close()


def _join(search: _Search, batch: Points, outbox: "_Outbox") -> None:
    """Compare the searchers with the neighbors of their neighbors."""
    layout = search.layout
    for group, batches_of_pairs in Join(layout, search.carried, batch).pairs_by_group():
        points, _ = layout.read_group(group)
        targets = _within(points.x, points.keys, search.carried.read_radii(layout, group), search.k)
        for searchers, rows in batches_of_pairs:
            offer_pairs(batch, searchers, targets, rows)
        outbox.add(targets)


def _visit_groups(search: _Search, batch: Points, ivf_lists: Array, outbox: "_Outbox") -> None:
    """Compare the searchers with the IVF lists that they probe, or that are within reach."""
    layout, metric = search.layout, search.layout.metric
    everyone = np.arange(len(batch.keys))
    code_filter = None
    visits_to = None
    if not layout.in_place:
        visits_to = _plan_visits(search, batch, ivf_lists)
        share = search.probing.probes / layout.ivf_list_count if search.probing else 1
        pairs = len(everyone) * share * layout.rows
        code_filter = Filter.around(batch.x, metric, batch.x, pairs)

    # Near groups come first, since they shrink the radii most.
    middle = layout.group_starts.searchsorted(positions_of(batch.keys)[len(everyone) // 2])
    for group in layout.groups_by_nearness(float(middle)):
        radii = search.carried.read_radii(layout, group)
        visits = visits_to(group, radii) if visits_to else None
        if visits and not len(visits.rows):
            continue
        points, balls = layout.read_group(group)
        targets = _within(points.x, points.keys, radii, search.k)
        if visits:
            codes = code_filter.against(targets.x) if code_filter else None
            compare_visits(metric, batch, visits, targets, balls, codes)
        else:
            compare_all(metric, batch, everyone, targets, balls.centers[0])
        outbox.add(targets)


def _plan_visits(
    search: _Search, batch: Points, ivf_lists: Array
) -> Callable[[int, Array], Visits]:
    """Return a function from a group and its rows' radii to the searchers of each IVF list."""
    layout = search.layout
    if search.probing:
        count, ranker, shortlist, _ = search.probing
        centroids = layout.read_centroids()
        if shortlist:
            probes = ranker.choose_among_shortlists(batch.x, ivf_lists, centroids, count, shortlist)
        else:
            probes = ranker.choose_probes(batch.x, centroids, count)
        return lambda group, _: probes.visits(layout.ivf_lists_of_group(group))
    reach = Reach(layout.metric, batch.x)

    def within_reach(group: int, radii: Array) -> Visits:
        balls = layout.read_balls(group)
        largest_radii = np.maximum.reduceat(radii, balls.offsets[:-1])
        return as_visits(reach.near_balls(batch.distances[:, -1], balls, largest_radii))

    return within_reach


class _Outbox:
    """Collects one task's finds, and sends them in parts of a bounded size."""

    def __init__(self, search: _Search, task: int) -> None:
        self._search = search
        self._task = task
        self._waiting: list[ListEntries] = []
        self._waiting_count = 0
        self._parts: list[str] = []

    def add(self, points: Points) -> None:
        """Take all that is in the lists of some points."""
        gainers = np.flatnonzero(points.neighbors[:, 0] != NOBODY)
        positions = positions_of(points.keys[gainers])
        entries = _entries_of(positions, points.distances[gainers], points.neighbors[gainers])
        self._waiting.append(entries)
        self._waiting_count += len(entries.rows)
        if self._waiting_count >= OUTBOX_ENTRIES:
            self._send()

    def close(self) -> list[str]:
        """Send the rest, and return the names of all parts."""
        if self._waiting_count:
            self._send()
        return self._parts

    def _send(self) -> None:
        entries = ListEntries._make(map(np.concatenate, zip(*self._waiting, strict=True)))
        self._waiting = []
        self._waiting_count = 0
        layout = self._search.layout
        part = f"{self._task}-{len(self._parts)}"
        owners = owners_of(layout.block_starts, entries.rows)
        Shuffle(self._search.finds, [part], len(layout.blocks)).scatter(part, owners, entries)
        self._parts.append(part)


def _entries_of(rows: Array, distances: Array, neighbors: Array) -> ListEntries:
    """Return what is in the neighbor lists of some `rows`."""
    filled = neighbors != NOBODY
    repeated = np.repeat(rows.astype(np.int32), filled.sum(axis=1))
    return ListEntries(repeated, distances[filled], neighbors[filled])


def _merge_finds(
    search: _Search, finds: Shuffle[ListEntries], output: Dataset[NeighborLists], block: int
) -> None:
    """Write a block's carried lists with all that was found for them."""
    layout = search.layout
    start, _ = layout.bounds(block)
    lists = search.carried.lists.read(block).copy()
    own = search.searchers.fields(block)
    offer_all(lists, _entries_of(positions_of(own.keys) - start, own.distances, own.neighbors))
    for entries in finds.gather(block):
        offer_all(lists, entries._replace(rows=entries.rows - np.int32(start)))

    short = lists.neighbors[:, -1] == NOBODY
    if short.any():  # The probed lists had too few rows.
        lists.distances[short] = np.inf
        lists.neighbors[short] = NOBODY
        fill_short_lists(layout, layout.read_points(block).with_lists(lists), block)
    output.write(block, lists)
