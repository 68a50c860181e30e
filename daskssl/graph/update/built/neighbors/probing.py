"""Steers an approximate update: its probes, any join, and the measuring of its recall.

In a build two rows meet if either probes the other's IVF list. Here only the searchers probe, so
they need more. A sample with its exact neighbors tells how many: sampled searchers show what they
would miss themselves, and a sample of all rows shows which neighbors would fail to find them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskssl.graph.features.layout import Layout
from daskssl.graph.features.sampling import stratified_sample
from daskssl.graph.search.codes.encoder import Encoder, has_codes
from daskssl.graph.search.costs import Costs, cost_of_exact_join, cost_of_exact_probe
from daskssl.graph.search.ivf import LEAST_QUERY_PROBES
from daskssl.graph.search.probe_count import ProbeCurve, last_needed, measure_curve
from daskssl.graph.search.probes import Ranker
from daskssl.graph.search.recall import RecallSample, search_sample
from daskssl.graph.search.schedule import Schedule
from daskssl.graph.update.built.neighbors.carry import Carried
from daskssl.graph.update.built.neighbors.search import Probing, complete_lists
from daskssl.kernels.jit import Array
from daskssl.kernels.search.neighbors import NeighborLists
from daskssl.plan.build import count_recall_rows
from daskssl.plan.codes import candidate_lengths
from daskssl.plan.update import PIVOTS_PER_NEIGHBOR
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset

_CHECKING_ROWS = 384
"""The recall is measured on this many rows, to within about 0.002."""
_TUNING_ROWS = 128
"""This many searchers set the number of probes, together with as many of the checking rows."""
_AIMED_MISSES = 0.75
"""The probes aim at this share of the misses that the target allows, as a build's do."""
_SHORTLIST_LOSS = 1 / 8
"""A shortlist may use up this share of those misses."""
_JOIN_LEAVES = 0.3
"""On embeddings, a join leaves a fifth to a third of what the probes have missed."""
_JOINED_PER_PIVOT = 1.2
"""A join meets about this many times k distinct rows for each pivot."""
_SURE_ERRORS = 2
"""Searchers surely miss too much if they do so by this many standard errors."""
_BUILD_OVERHEAD = 1.5
"""A build's sample and its measuring raise the cost of its probes and joins by this factor."""
_SEARCHERS_PER_SHORTLIST = 3
"""Making a shortlist costs as much as ranking all lists for one row, so it must serve this many."""


@dataclass(frozen=True)
class _Tuning:
    """What the sample has shown."""

    sample: RecallSample
    checking: Array
    """These rows of the sample are a random sample of all rows."""
    searchers: Array
    """These are a random sample of the searchers."""
    ways: list[Probing]
    """These should reach the recall sooner than a build's search. The quickest comes first."""


def search_approximately(
    run: Run, layout: Layout, carried: Carried, k: int, recall: float, ranker: Ranker
) -> tuple[Dataset[NeighborLists], Probing, Array] | None:
    """Complete the lists at the `recall`, or return None if a build's search is quicker.

    Returns the lists, how they were found, and the share that each of some random rows misses.
    What a join finds cannot be foreseen, so probes alone take over if it falls short.
    """
    tuning = _tune(run, layout, carried, k, recall, ranker)
    for probing in tuning.ways:
        lists = complete_lists(run, layout, carried, k, probing)
        task = partial(_read_sampled, layout, lists, tuning.sample.positions)
        distances = np.concatenate(run.map("search", task, layout.blocks, progress_range=(1, 1)))
        missed = tuning.sample.missed(distances)
        if not (probing.joins and falls_short(missed[tuning.searchers], recall)):
            return lists, probing, missed[tuning.checking]
        lists.drop(layout.blocks)
    return None


def falls_short(missed: Array, recall: float) -> bool:
    """Return whether the shares that sampled rows have `missed` are surely too much."""
    standard_error = missed.std() / np.sqrt(len(missed))
    return bool(missed.mean() - _SURE_ERRORS * standard_error > 1 - recall)


def _tune(
    run: Run, layout: Layout, carried: Carried, k: int, recall: float, ranker: Ranker
) -> _Tuning:
    """Draw the sample, and find the ways to the `recall`."""
    by_codes = ranker.by_codes
    most_rows = count_recall_rows(layout.rows, k) // 2
    everyone = stratified_sample(min(_CHECKING_ROWS, most_rows), layout.rows, seed=2)
    task = partial(_sample_searchers, layout, carried)
    ((searchers, encoder),) = run.map(
        "sample", task, [min(_TUNING_ROWS, most_rows)], progress_range=(0, 0)
    )
    positions = np.union1d(everyone, searchers)
    sample = search_sample(run, layout, positions, k, k, encoder)
    checking = positions.searchsorted(everyone)

    others = checking[:: max(1, len(checking) // _TUNING_ROWS)]
    tuning = np.concatenate([others, positions.searchsorted(searchers)])
    curve = measure_curve(run, layout, sample, np.float32 if by_codes else np.float64, tuning)
    sample.queries.drop()

    def from_searchers(values: Array) -> Array:
        """Take each pair's value in the direction in which a searcher would have to probe."""
        return np.concatenate([values[: len(others), :, 1], values[len(others) :, :, 0]])

    ranks = ProbeCurve(from_searchers(curve.ranks), from_searchers(curve.list_ranks))
    searcher_count = sum(carried.searchers_by_block)
    misses = _AIMED_MISSES * (1 - recall)
    ways = [_choose_probes(layout, ranks, misses, ranker, searcher_count)]
    if layout.metric.by_products and searcher_count:
        before_join = _choose_probes(layout, ranks, misses / _JOIN_LEAVES, ranker, searcher_count)
        ways.append(before_join._replace(joins=True))

    length = min(candidate_lengths(k)) if by_codes else None
    of_build = Schedule(curve, Costs.of(layout, sample, length, insisted=True), recall).cost
    most_cost = _BUILD_OVERHEAD * of_build * layout.rows / max(1, searcher_count)
    cost = partial(_cost_of, layout, k)
    paying = sorted((way for way in ways if cost(way) < most_cost), key=cost)
    return _Tuning(sample, checking, positions.searchsorted(searchers), paying)


def _choose_probes(
    layout: Layout, curve: ProbeCurve, misses: float, ranker: Ranker, searchers: int
) -> Probing:
    """Return the fewest probes that miss only that share of a `curve` with a single direction."""
    lists = layout.ivf_list_count
    ranks = curve.ranks
    shortlist = None
    if ranker.by_codes and searchers > _SEARCHERS_PER_SHORTLIST * lists:
        shortlist = int(last_needed(curve.list_ranks, _SHORTLIST_LOSS * misses)) + 1
        ranks = np.where(curve.list_ranks < shortlist, ranks, lists)
    probes = min(lists, max(LEAST_QUERY_PROBES, int(last_needed(ranks, misses)) + 1))
    return Probing(probes, ranker, min(lists, max(shortlist, 2 * probes)) if shortlist else None)


def _cost_of(layout: Layout, k: int, probing: Probing) -> float:
    """Return what each searcher costs."""
    joined = int(_JOINED_PER_PIVOT * k * PIVOTS_PER_NEIGHBOR * k) if probing.joins else 0
    of_probe = cost_of_exact_probe(layout, by_codes=probing.ranker.by_codes)
    return probing.probes * of_probe + cost_of_exact_join(layout, joined)


def _sample_searchers(layout: Layout, carried: Carried, count: int) -> tuple[Array, Encoder | None]:
    """Return the positions of so many searchers, and an encoder if the metric has codes."""
    cuts = offsets_of(carried.searchers_by_block)
    sample = stratified_sample(count, cuts[-1], seed=3) if cuts[-1] else np.empty(0, np.int64)
    positions = [
        layout.bounds(block)[0] + carried.searchers.read(block)[some - cuts[block]]
        for block, some in enumerate(np.split(sample, sample.searchsorted(cuts[1:-1])))
    ]
    encoder = None
    if has_codes(layout.metric):
        encoder = Encoder.around(layout.read_centroids(), layout.metric)
    return np.concatenate(positions), encoder


def _read_sampled(
    layout: Layout, lists: Dataset[NeighborLists], positions: Array, block: int
) -> Array:
    """Return the distances in the lists of a block's rows among the ascending `positions`."""
    start, stop = layout.bounds(block)
    rows = positions[slice(*positions.searchsorted([start, stop]))] - start
    return np.asarray(lists.fields(block).distances[rows])
