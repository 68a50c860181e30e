"""Sets the number of probes of an approximate update, and measures the recall afterwards.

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
from daskssl.graph.search.costs import Costs, cost_of_exact_probe
from daskssl.graph.search.ivf import LEAST_QUERY_PROBES
from daskssl.graph.search.probe_count import last_needed, measure_curve
from daskssl.graph.search.recall import RecallSample, search_sample
from daskssl.graph.search.schedule import Schedule
from daskssl.graph.update.built.neighbors.carry import Carried
from daskssl.kernels.jit import Array
from daskssl.kernels.search.neighbors import NeighborLists
from daskssl.plan.build import count_recall_rows
from daskssl.plan.codes import candidate_lengths
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset

_CHECKING_ROWS = 512
"""The recall is measured on this many rows, as that of most builds is."""
_TUNING_ROWS = 128
"""This many searchers set the number of probes, together with as many of the checking rows."""
_AIMED_MISSES = 0.75
"""The probes aim at this share of the misses that the target allows, as a build's do."""
_SHORTLIST_LOSS = 1 / 8
"""A shortlist may use up this share of those misses."""
_BUILD_OVERHEAD = 1.5
"""A build's sample and its measuring raise the cost of its probes and joins by this factor."""
_SEARCHERS_PER_SHORTLIST = 3
"""Making a shortlist costs as much as ranking all lists for one row, so it must serve this many."""


@dataclass(frozen=True)
class Tuning:
    """What the sample has shown."""

    sample: RecallSample
    checking: Array
    """These rows of the sample are a random sample of all rows."""
    probes: int
    """A searcher needs this many probes."""
    shortlist: int | None
    """It may choose those among so many IVF lists, if shortlists are worth making."""
    pays: bool
    """Whether those probes should be quicker than a build's search of all rows."""


def tune_probes(
    run: Run, layout: Layout, carried: Carried, k: int, recall: float, *, by_codes: bool
) -> Tuning:
    """Find how many probes reach the `recall`. `by_codes` says that codes are precise enough."""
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

    misses = _AIMED_MISSES * (1 - recall)
    ranks, list_ranks = from_searchers(curve.ranks), from_searchers(curve.list_ranks)
    lists = layout.ivf_list_count
    shortlist = None
    searcher_count = sum(carried.searchers_by_block)
    if by_codes and searcher_count > _SEARCHERS_PER_SHORTLIST * lists:
        shortlist = int(last_needed(list_ranks, _SHORTLIST_LOSS * misses)) + 1
        ranks = np.where(list_ranks < shortlist, ranks, lists)
    probes = min(lists, max(LEAST_QUERY_PROBES, int(last_needed(ranks, misses)) + 1))
    if shortlist:
        shortlist = min(lists, max(shortlist, 2 * probes))

    length = min(candidate_lengths(k)) if by_codes else None
    of_build = Schedule(curve, Costs.of(layout, sample, length, insisted=True), recall).cost
    of_searcher = probes * cost_of_exact_probe(layout, by_codes=by_codes)
    pays = searcher_count * of_searcher < _BUILD_OVERHEAD * layout.rows * of_build
    return Tuning(sample, checking, probes, shortlist, pays)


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


def measure_misses(
    run: Run, layout: Layout, lists: Dataset[NeighborLists], tuning: Tuning
) -> Array:
    """Return the share of its true neighbors that each checking row lacks."""
    task = partial(_read_sampled, layout, lists, tuning.sample.positions)
    distances = np.concatenate(run.map("search", task, layout.blocks, progress_range=(1, 1)))
    return np.asarray(tuning.sample.missed(distances)[tuning.checking])


def _read_sampled(
    layout: Layout, lists: Dataset[NeighborLists], positions: Array, block: int
) -> Array:
    """Return the distances in the lists of a block's rows among the ascending `positions`."""
    start, stop = layout.bounds(block)
    rows = positions[slice(*positions.searchsorted([start, stop]))] - start
    return np.asarray(lists.fields(block).distances[rows])
