"""Approximate search by an inverted file (IVF): each row probes only its nearest few IVF lists.

How much work the target recall takes depends on the data. So the exact neighbors of a sample are
found first. Half of the sample tests whether codes are precise enough, and sets the number of
probes. The recall is measured after every step, and while it is short the search goes on, with a
local join or with more probes. The other half of the sample gives the recall that is reported.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from daskssl.graph.features.kept import KeptFeatures
from daskssl.graph.features.layout import Layout
from daskssl.graph.search.codes.encoder import Encoder, Filter, has_codes
from daskssl.graph.search.codes.precision import choose_list_length
from daskssl.graph.search.codes.search import CodeSearcher
from daskssl.graph.search.compare import compare_visits
from daskssl.graph.search.costs import Costs
from daskssl.graph.search.exact import ExactIndex
from daskssl.graph.search.index import NeighborIndex, Neighbors, Searcher, SearchReport
from daskssl.graph.search.ivf_rounds import FloatSearcher
from daskssl.graph.search.probe_count import measure_curve
from daskssl.graph.search.probes import Probes, Ranker, choose_probes
from daskssl.graph.search.range_search import RangeSearch, start_queries
from daskssl.graph.search.recall import CHECKING, RecallSample, draw_sample
from daskssl.graph.search.schedule import Schedule
from daskssl.kernels.jit import Array
from daskssl.kernels.search.balls import Balls
from daskssl.kernels.search.neighbors import Points
from daskssl.plan.build import ivf_list_rows
from daskssl.runtime.run import Run

_SHORTLIST_PER_PROBE = 8
"""A range search has no sample to set its shortlist by, so it takes a generous one."""
_QUERY_PROBES_PER_PROBE = 3
"""A new row needs more probes than the build's rows, which were also found by others' probes."""
LEAST_QUERY_PROBES = 24


def count_query_probes(probes: int) -> int:
    """Return how many IVF lists a new row probes, if the build's rows needed `probes` alone."""
    return max(LEAST_QUERY_PROBES, _QUERY_PROBES_PER_PROBE * probes)


@dataclass(frozen=True)
class IvfIndex(NeighborIndex):
    """Finds at least the share `recall` of the true neighbors, as measured on a sample."""

    recall: float
    insisted: bool = False
    """Whether the user asked for approximate search, so that it gives way less readily."""
    probes: int = 0
    """So many probes reach the recall without a join. `search_all` sets this and what follows."""
    probes_of_new_rows: int = 0
    codes: bool = False
    """Whether codes proved precise enough for the rows."""

    exact: ClassVar[bool] = False

    def ivf_list_rows(self, n: int, k: int) -> int:
        return ivf_list_rows(n, k)

    def search_all(self, run: Run, layout: Layout, k: int) -> Neighbors:
        """Search until the recall is reached, or turn to exact search once that is as cheap."""
        encoder = None
        if has_codes(layout.metric):
            task = partial(_center_codes, layout)
            (encoder,) = run.map("sample", task, [None], progress_range=(0, 0))
        sample = draw_sample(run, layout, k, encoder)
        length = choose_list_length(run, layout, encoder, sample, self.recall) if encoder else None
        costs = Costs.of(layout, sample, length, insisted=self.insisted)
        # Where codes are precise enough, so is float32.
        curve = measure_curve(run, layout, sample, np.float32 if length else np.float64)
        schedule = Schedule(curve, costs, self.recall)

        found = None
        if schedule.beats_exact_search():
            searcher: Searcher = FloatSearcher(run, layout, k, sample.positions)
            if encoder and length:
                searcher = CodeSearcher(run, layout, sample, encoder, length, schedule.count.probes)
            found = self._follow(schedule, searcher, sample)
        sample.queries.drop()
        return found or ExactIndex(self._why_exact(schedule, layout)).search_all(run, layout, k)

    def _follow(
        self, schedule: Schedule, searcher: Searcher, sample: RecallSample
    ) -> Neighbors | None:
        """Take the schedule's steps until the recall is reached, or exact search is cheaper."""
        while schedule.beats_exact_search():
            distances = searcher.join() if schedule.joins_next else searcher.probe(schedule.count)
            missed = sample.missed(distances)
            if schedule.advance(missed):
                probes = schedule.probes_without_joins()
                index = replace(
                    self,
                    probes=probes,
                    probes_of_new_rows=count_query_probes(probes),
                    codes=isinstance(searcher, CodeSearcher),
                )
                report = SearchReport(
                    "approximate",
                    recall=1 - float(missed[CHECKING].mean()),
                    recall_rows=sample.checking_rows,
                    probes=schedule.count.probes,
                    joins=schedule.joins,
                    codes=index.codes,
                    query_probes=index.query_probes,
                )
                return Neighbors(searcher.finish(), sample.k, index, report)
        searcher.abandon()
        return None

    def _why_exact(self, schedule: Schedule, layout: Layout) -> str:
        return (
            f"A recall of {self.recall:g} needs each row to probe {schedule.count.probes:,} of "
            f"{layout.ivf_list_count:,} IVF lists. That would save little or nothing, as happens "
            "with few rows, few dimensions or no clusters, so exact search was used instead."
        )

    def search_within(
        self, search: RangeSearch, block: int, rows: Array, limits: Array | float, k: int
    ) -> Points:
        """Search each row's own IVF list, and as many others as reach the recall."""
        layout = search.layout
        points, ivf_lists = layout.read_block(block)
        queries = start_queries(points, rows, limits, k)
        del points
        if not len(rows):
            return queries
        code_filter = None
        if self.codes:
            pairs = len(rows) * self.probes * layout.rows / layout.ivf_list_count
            code_filter = Filter.around(ivf_lists.centers, layout.metric, queries.x, pairs)

        # The queries are in the order of their own IVF lists, so they probe those in that order.
        queries_by_list = ivf_lists._replace(offsets=rows.searchsorted(ivf_lists.offsets))
        own_ivf_lists = layout.ivf_lists_of(block)
        lists_before_and_after = (own_ivf_lists.start, layout.ivf_list_count - own_ivf_lists.stop)
        own_offsets = np.pad(queries_by_list.offsets, lists_before_and_after, "edge")
        search.search_probed(queries, Probes(own_offsets, np.arange(len(rows))), code_filter)

        shortlist = min(_SHORTLIST_PER_PROBE * self.probes, layout.ivf_list_count)
        ranks = range(self.probes)
        for probes in choose_probes(layout, block, queries.x, queries_by_list, ranks, shortlist):
            search.search_probed(queries, probes, code_filter)
        return queries

    def query(self, features: KeptFeatures, queries: Points) -> None:
        """Probe each new point's nearest IVF lists, and read only the groups that have those."""
        dtype = queries.x.dtype
        centroids = features.read_centroids().astype(dtype, copy=False)
        probes = Ranker(features.metric.scale).choose_probes(
            queries.x, centroids, self.query_probes
        )
        compared_rows = self.query_probes * features.count / len(centroids)
        code_filter = Filter.for_queries(features, queries.x, compared_rows)
        for group in features.groups():
            visits = probes.visits(group.ivf_lists)
            if not len(visits.rows):
                continue
            centers = centroids[group.ivf_lists].astype(np.float64)
            unknown_radii = np.full(len(centers), np.inf)
            balls = Balls(group.offsets - group.offsets[0], centers, unknown_radii)
            kept = features.read_points(group, dtype)
            codes = code_filter.against(kept.x) if code_filter else None
            compare_visits(features.metric, queries, visits, kept, balls, codes)

    @property
    def query_probes(self) -> int:
        return self.probes_of_new_rows


def _center_codes(layout: Layout, _: None) -> Encoder:
    return Encoder.around(layout.read_centroids(), layout.metric)
