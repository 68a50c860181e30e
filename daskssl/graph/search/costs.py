"""What the steps of a search cost for each row, in nanoseconds on one core of a recent x86.

Only their ratios matter. They go by the data alone, and not by the processor, the threads or the
memory, so that those cannot change which steps are taken, and with that the graph.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from daskssl.graph.features.layout import Layout
from daskssl.graph.search.codes.encoder import LEAST_FILTERED_WIDTH
from daskssl.graph.search.index import ProbeCount
from daskssl.graph.search.recall import RecallSample


class _Linear(NamedTuple):
    """A cost that grows with the number of features."""

    fixed: float
    per_feature: float

    def at(self, width: float) -> float:
        return self.fixed + self.per_feature * width


_CODE_PAIR = _Linear(0.2, 0.0065)
_FLOAT_PAIR = _Linear(1.0, 0.04)
_FILTERED_PAIR = _Linear(0.7, 0.01)
"""This is a pair in exact search, if codes filter it."""
_PROBE_PAIRS = 40
"""A probe costs as much as this many pairs, besides those with the rows of its IVF list."""
_RANKING_NS = 0.6
"""A centroid on a shortlist costs this besides its pair."""
_FIRST_JOIN = _Linear(2000, 5)
_JOINED_LENGTH = 16
"""`_FIRST_JOIN` is for candidate lists of this length. It grows with the power 1.5 of that."""
_LONGEST_JOINED_LIST = 48
"""A join compares only the nearest few candidates, so it does little for longer lists than this."""
_LATER_JOIN_SHARE = 0.5
"""A later join skips the pairs of which neither is fresh, and costs this share of the first."""
_GATHER = _Linear(70, 0.5)
_USUAL_BATCH_ROWS = 2**15
"""A join reads each row's codes and list at that cost, once for every batch of neighborhoods. Under
a small budget a batch has this many, and so joins lose ground to probes as the rows grow."""
_REST_OF_BUILD = _Linear(4000, 25)
"""Reading, ordering, weighing and writing cost this. Exact search may add as much again, and is
then still preferred, since it never loses the few edges on which a graph's reach depends."""
_INSISTED_EXCESS = 1.6
"""Approximate search that was asked for goes on until it costs this many times all pairs."""
_READ = _Linear(60, 1)
_USUAL_BLOCK_ROWS = 2**17
"""Exact search reads each row once for every block. Under a small budget a block has this many."""


@dataclass(frozen=True)
class Costs:
    """The costs of one search."""

    probe: float
    shortlisted: float
    """This is for each centroid among which a row chooses its probes."""
    first_join: float | None
    """It is None where there are no joins."""
    exact: float
    """Approximate search gives way to exact search unless it costs less than this."""
    gathering: float = 0
    """Every join costs this besides."""

    @classmethod
    def of(
        cls, layout: Layout, sample: RecallSample, length: int | None, *, insisted: bool
    ) -> Self:
        """Return the costs with candidate lists of this `length`, or on floats if it is None.

        If approximate search was `insisted` on, exact search gets no credit for what it can skip.
        """
        width = layout.metric.width
        float_pair = _FLOAT_PAIR.at(width * layout.metric.cost)
        pair = _CODE_PAIR.at(width) if length else float_pair
        first_join = None
        if length and length <= _LONGEST_JOINED_LIST:
            first_join = _FIRST_JOIN.at(width) * (length / _JOINED_LENGTH) ** 1.5

        all_pairs = layout.rows / 2  # Each comparison serves two rows.
        if insisted:
            exact = _INSISTED_EXCESS * all_pairs * pair
        else:
            is_filtered = length and width >= LEAST_FILTERED_WIDTH
            exact_pair = _FILTERED_PAIR.at(width) if is_filtered else float_pair
            reading = _READ.at(width) * layout.rows / _USUAL_BLOCK_ROWS
            exact = all_pairs * sample.compared_share * exact_pair + reading
            exact -= _REST_OF_BUILD.at(width)
        return cls(
            probe=(layout.rows / layout.ivf_list_count + _PROBE_PAIRS) * pair,
            shortlisted=(pair if length else _FLOAT_PAIR.at(width)) + _RANKING_NS,
            first_join=first_join,
            exact=exact,
            gathering=_GATHER.at(width) * layout.rows / _USUAL_BATCH_ROWS,
        )

    def of_probes(self, count: ProbeCount) -> float:
        """Return the cost of the probes that `count` still asks for."""
        if count.done == count.probes:
            return 0
        return (count.probes - count.done) * self.probe + count.shortlist * self.shortlisted

    def of_joins(self, done: int, more: int) -> float:
        """Return the cost of `more` joins after so many are `done`."""
        shares = (_LATER_JOIN_SHARE if join else 1 for join in range(done, done + more))
        return (self.first_join or 0) * sum(shares) + more * self.gathering


def cost_of_exact_probe(layout: Layout, *, by_codes: bool) -> float:
    """Return the cost of comparing a row with an IVF list as exact search does, as in an update."""
    width = layout.metric.width
    is_filtered = by_codes and width >= LEAST_FILTERED_WIDTH
    pair = _FILTERED_PAIR.at(width) if is_filtered else _FLOAT_PAIR.at(width * layout.metric.cost)
    return layout.rows / layout.ivf_list_count * pair


def cost_of_exact_join(layout: Layout, pairs: int) -> float:
    """Return the cost of measuring so many `pairs` of a row and others from anywhere."""
    return pairs * _GATHER.at(layout.metric.width)
