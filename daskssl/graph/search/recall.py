"""A sample of rows with their exact neighbors, which tunes and checks approximate search."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskssl.graph.features.layout import Layout
from daskssl.graph.features.sampling import stratified_sample
from daskssl.graph.search.codes.encoder import Encoder, Filter
from daskssl.graph.search.compare import compare_all, compare_visits
from daskssl.graph.search.reach import Reach, as_visits
from daskssl.kernels.jit import Array
from daskssl.kernels.search.balls import Visits
from daskssl.kernels.search.neighbors import (
    NOBODY,
    ListEntries,
    Points,
    offer_all,
    positions_of,
    with_empty_lists,
)
from daskssl.plan.build import count_recall_rows
from daskssl.plan.codes import count_tested_neighbors
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset

# Every other row of the sample sets the number of probes, and the rest check the outcome.
TUNING = slice(0, None, 2)
CHECKING = slice(1, None, 2)

MOST_SAMPLE_TASKS = 8
"""At most this many tasks return something as large as the sample, which the driver holds."""
_COUNTED_STRIDE = 8
"""One sampled row in this many is enough to estimate what exact search would cost."""
_TIED = 1e-6
"""Distances that differ by less than this share count as equal."""


@dataclass(frozen=True)
class RecallSample:
    """Sampled rows, and the rows that are truly nearest to them."""

    positions: Array
    """The sampled rows, in ascending order."""
    queries: Dataset[Points]
    """Their points, as a single part."""
    row_bytes: int
    k: int
    nearest: Array
    """The positions of each row's nearest rows, of which the first `k` are its true neighbors."""
    distances: Array
    """The surrogate distances to those."""
    compared_share: float
    """The IVF lists that could hold a sampled row's true neighbors have this share of all rows."""

    @property
    def kth_distances(self) -> Array:
        return self.distances[:, self.k - 1]

    @property
    def checking_rows(self) -> int:
        """The number of rows on which the reported recall is measured."""
        return len(self.positions[CHECKING])

    def is_true_neighbor(self, distances: Array) -> Array:
        """Return which of the sampled rows' neighbors are true ones, given their `distances`.

        Any neighbor as near as the true k-th counts, so that ties do no harm.
        """
        return np.asarray(distances <= self.kth_distances[:, None] * (1 + _TIED))

    def missed(self, distances: Array) -> Array:
        """Return the share of each row's true neighbors that is lacking among `k` so far away."""
        return np.asarray((~self.is_true_neighbor(distances)).mean(axis=1))


def shares_of_groups(run: Run, layout: Layout) -> list[range]:
    """Divide the groups among tasks that each return something as large as the sample."""
    groups = len(layout.groups)
    tasks = min(groups, run.plan.slots, MOST_SAMPLE_TASKS)
    return [range(task * groups // tasks, (task + 1) * groups // tasks) for task in range(tasks)]


def draw_sample(run: Run, layout: Layout, k: int, encoder: Encoder | None) -> RecallSample:
    """Draw a sample of the rows, and find the `k` nearest neighbors of each by exact search.

    With an `encoder` the lists are longer, so that its codes can be tested on them.
    """
    positions = stratified_sample(count_recall_rows(layout.rows, k), layout.rows, seed=2)
    listed = count_tested_neighbors(layout.rows, k) if encoder else k
    return search_sample(run, layout, positions, k, listed, encoder)


def search_sample(
    run: Run, layout: Layout, positions: Array, k: int, listed: int, encoder: Encoder | None
) -> RecallSample:
    """Find exactly the `listed` nearest rows of those at the ascending `positions`."""
    shares = shares_of_groups(run, layout)
    step = run.steps("sample", [2, 10, 1])  # These are the steps' shares of the progress bar.
    queries = _concatenate(step(partial(_start_queries, layout, listed, positions), shares))
    dataset = Dataset(layout.scratch, "recall-queries", Points)
    dataset.write(0, queries)

    lists = queries.lists().copy()
    for improvements in step(partial(_search_groups, layout, dataset, encoder), shares):
        offer_all(lists, improvements)
    radii = lists.distances[::_COUNTED_STRIDE, k - 1]
    pairs = sum(step(partial(_count_near_rows, layout, dataset, radii), shares))
    return RecallSample(
        positions=positions,
        queries=dataset,
        row_bytes=queries.x[0].nbytes,
        k=k,
        nearest=positions_of(lists.neighbors),
        distances=lists.distances,
        compared_share=pairs / (len(radii) * layout.rows),
    )


def _concatenate(parts: list[Points]) -> Points:
    """Join sets of dense points, with their neighbor lists."""
    return Points._make(np.concatenate(field) for field in zip(*parts, strict=True))


def _start_queries(layout: Layout, k: int, positions: Array, groups: range) -> Points:
    """Return some groups' sampled rows, with neighbors from their IVF lists to bound the search."""
    parts = []
    for group in groups:
        points, balls = layout.read_group(group)
        rows = layout.rows_in_group(group, positions)
        queries = with_empty_lists(points.x[rows], points.keys[rows], k)
        own_lists = Visits(rows.searchsorted(balls.offsets), np.arange(len(rows)))
        compare_visits(layout.metric, queries, own_lists, points, balls)
        short = np.flatnonzero(queries.neighbors[:, -1] == NOBODY)
        if len(short):
            compare_all(layout.metric, queries, short, points, balls.centers[0])
        parts.append(queries)
    return _concatenate(parts)


def _search_groups(
    layout: Layout, dataset: Dataset[Points], encoder: Encoder | None, groups: range
) -> ListEntries:
    """Compare the queries with the IVF lists that could hold a neighbor. Returns new entries."""
    metric = layout.metric
    before = dataset.read()
    queries = before.with_lists(before.lists().copy())
    reach = Reach(metric, queries.x)
    code_filter = None
    if encoder:
        pairs = len(queries.keys) * layout.rows
        code_filter = Filter.around(encoder.center[None], metric, queries.x, pairs)
    for group in groups:
        points, balls = layout.read_group(group)
        near = reach.near_balls(queries.distances[:, -1], balls)
        codes = code_filter.against(points.x) if code_filter else None
        compare_visits(metric, queries, as_visits(near), points, balls, codes)
    changed = queries.neighbors != before.neighbors
    rows = np.nonzero(changed)[0].astype(np.int32)
    return ListEntries(rows, queries.distances[changed], queries.neighbors[changed])


def _count_near_rows(layout: Layout, dataset: Dataset[Points], radii: Array, groups: range) -> int:
    """Count the pairs of a query and a row in an IVF list that reaches within its radius."""
    reach = Reach(layout.metric, dataset.fields().x[::_COUNTED_STRIDE])
    pairs = 0
    for group in groups:
        balls = layout.read_balls(group)
        near = reach.near_balls(radii, balls)
        pairs += int(near.sum(axis=1) @ np.diff(balls.offsets))
    return pairs
