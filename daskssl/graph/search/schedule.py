"""Splits the work of approximate search between probes and local joins.

The sample tells what share of the neighbors any number of probes would miss. What a join leaves of
those misses is known only once one is made, so it is first assumed and then measured. After every
step, the cheapest way from the measured recall to the target is worked out anew.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskssl.graph.search.costs import Costs
from daskssl.graph.search.index import ProbeCount
from daskssl.graph.search.probe_count import ProbeCurve
from daskssl.graph.search.recall import CHECKING
from daskssl.kernels.jit import Array

_AIMED_ERRORS = 2.5
"""A plan aims above the target by this many standard errors of half the sample's recall."""
_REQUIRED_ERRORS = 2
"""The search ends once the whole sample's recall is above it by this many of its own."""
_FIRST_JOIN_LEAVES = 0.27
"""On embeddings of texts and of images, a first join leaves about this share of the misses. Each
later one leaves about the square root of the share that the one before it did."""
_MOST_JOINS_AHEAD = 2
_MOST_MISSES_BEFORE_JOINS = 0.15
"""Joins start from a graph that misses at most this share, since a worse one misleads them."""
_LEAST_GAIN = 0.8
"""After a shortfall, a plan leaves at most this share of the misses, so the next check passes."""
_LEAST_MORE_PROBES = 1.25
"""If there are to be more probes, they grow at least by this factor."""


class _Option(NamedTuple):
    """One way to the target: some `probes`, and then joins."""

    cost: float
    probes: ProbeCount


class Schedule:
    """The steps so far, and the next one."""

    def __init__(self, curve: ProbeCurve, costs: Costs, recall: float) -> None:
        self._curve = curve
        self._costs = costs
        self._allowed = 1 - recall
        self._aim = _aimed_misses(curve, self._allowed)
        self._misses = 1.0
        self._join_leaves = _FIRST_JOIN_LEAVES
        self._spent = 0.0
        self.joins = 0
        """So many joins have been made."""
        self._plan = min(self._first_options())

    @property
    def count(self) -> ProbeCount:
        """The probes so far, with those of the next step."""
        return self._plan.probes

    @property
    def joins_next(self) -> bool:
        """Whether the next step is a join, rather than probes."""
        return self.count.done == self.count.probes

    @property
    def cost(self) -> float:
        """The cost for each row of all steps, past and planned."""
        return self._spent + self._plan.cost

    def beats_exact_search(self) -> bool:
        """Return whether all those steps cost less than exact search."""
        return self.cost < self._costs.exact

    def probes_without_joins(self) -> int:
        """Return how many probes would have reached the target by themselves."""
        return max(self.count.probes, min(c.probes for c in self._curve.sufficient(self._aim)))

    def advance(self, missed: Array) -> bool:
        """Note the share that each sampled row `missed` after a step. Returns whether to stop."""
        misses = float(missed.mean())
        if self.joins_next:
            self._spent += self._costs.of_joins(self.joins, 1)
            self.joins += 1
            self._join_leaves = math.sqrt(misses / self._misses)
        else:
            self._spent += self._costs.of_probes(self.count)
        self._misses = misses
        is_sure = misses + _REQUIRED_ERRORS * _standard_error(missed) <= self._allowed
        if is_sure and missed[CHECKING].mean() <= self._allowed:
            return True
        self._plan = min(self._further_options())
        return False

    def _numbers_of_joins(self) -> Iterator[tuple[float, float]]:
        """Yield for 0, 1 and more joins their cost, and the share of the misses that they leave."""
        yield 0, 1
        if self._costs.first_join is None:
            return
        left = 1.0
        for more in range(1, _MOST_JOINS_AHEAD + 1):
            left *= self._join_leaves ** (0.5 ** (more - 1))
            yield self._costs.of_joins(self.joins, more), left

    def _first_options(self) -> Iterator[_Option]:
        for cost_of_joins, left in self._numbers_of_joins():
            misses = max(self._aim, min(self._aim / left, _MOST_MISSES_BEFORE_JOINS))
            for count in self._curve.sufficient(misses):
                yield _Option(self._costs.of_probes(count) + cost_of_joins, count)

    def _further_options(self) -> Iterator[_Option]:
        """Yield ways on from the measured misses, which probes lower in proportion to the curve."""
        done = self.count._replace(done=self.count.probes)
        on_curve = float(self._curve.missed(done).mean())
        least_probes = math.ceil(done.probes * _LEAST_MORE_PROBES)
        to_leave = min(self._aim / self._misses, _LEAST_GAIN)
        for cost_of_joins, left in self._numbers_of_joins():
            # A join that falls just short of the aim may still pass the check, which is milder.
            if left < 1 and self._misses * left <= (self._aim + self._allowed) / 2:
                yield _Option(cost_of_joins, done)
                continue
            misses = on_curve * min(to_leave / max(left, to_leave), _LEAST_GAIN)
            # Under a longer shortlist the ranks are different, so the probes start over.
            counts = [
                ProbeCount(max(probes, least_probes), max(shortlist, 2 * done.shortlist))
                for probes, shortlist, _ in self._curve.sufficient(misses)
            ]
            probes = max(self._curve.fewest_probes(misses, done.shortlist), least_probes)
            if probes <= done.shortlist:
                counts.append(done._replace(probes=int(probes)))
            for count in counts:
                yield _Option(self._costs.of_probes(count) + cost_of_joins, count)


def _standard_error(missed: Array) -> float:
    return float(missed.std() / np.sqrt(len(missed)))


def _aimed_misses(curve: ProbeCurve, allowed: float) -> float:
    """Return the share of misses that lies `_AIMED_ERRORS` standard errors below the `allowed`.

    The variance of the rows' misses is about proportional to their mean, by a factor that the curve
    shows near the target. That makes a quadratic equation in the root of the share.
    """
    missed = curve.missed(curve.sufficient(allowed)[-1])
    if not missed.any():
        return allowed / 2
    margin = _AIMED_ERRORS * _standard_error(missed) / math.sqrt(missed.mean())
    return ((math.sqrt(margin**2 + 4 * allowed) - margin) / 2) ** 2
