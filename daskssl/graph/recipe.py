"""A build's settings, with the metric and the index that follow from them and the rows' shape."""

from dataclasses import dataclass, replace
from typing import Self

from daskssl.graph.metrics.base import Metric
from daskssl.graph.metrics.choose import choose_metric
from daskssl.graph.options import KNN, LLR, BMatching, Epsilon
from daskssl.graph.search.choose import choose_index
from daskssl.graph.search.exact import ExactIndex
from daskssl.graph.search.index import NeighborIndex
from daskssl.graph.settings import Settings
from daskssl.plan.budget import Plan
from daskssl.plan.build import (
    USUAL_NEIGHBORS,
    EdgeSizes,
    SearchKind,
    SearchSizes,
    count_tree_sample,
)

_LEAST_CANDIDATES = 16
"""A b-matching starts from each row's 2b nearest neighbors, but from at least this many."""


@dataclass(frozen=True)
class Recipe:
    """All that decides a graph besides its rows."""

    settings: Settings
    metric: Metric
    index: NeighborIndex

    @classmethod
    def choose(cls, settings: Settings, n: int, width: int, *, sparse: bool) -> Self:
        """Return the recipe for `n` rows of `width` features."""
        metric = choose_metric(settings.metric, settings.p).for_rows(width=width, sparse=sparse)
        recipe = cls(settings, metric, ExactIndex())
        if settings.always_exact:
            return recipe
        index = choose_index(settings.search, settings.recall, metric, n, recipe.list_length(n))
        return replace(recipe, index=index)

    @property
    def in_place(self) -> bool:
        """Whether the rows stay in their given order for the search, rather than go into lists."""
        return self.metric.sparse or self.settings.precomputed

    def list_length(self, rows: int) -> int:
        """Return the length of the neighbor lists, in a search among this many `rows`."""
        edges = self.settings.edges
        if isinstance(edges, KNN):
            return edges.k
        if isinstance(edges, BMatching):
            return min(max(2 * edges.b, _LEAST_CANDIDATES), rows - 1)
        return USUAL_NEIGHBORS  # For `Epsilon` this only guides the plan.

    def ivf_list_rows(self, n: int) -> int:
        """Return how many of `n` dense rows an IVF list should hold."""
        return self.index.ivf_list_rows(n, self.list_length(n))

    def count_sampled(self, n: int, plan: Plan) -> int:
        """Return how many of `n` rows the scan samples, from which their order is learned."""
        return 0 if self.in_place else count_tree_sample(n, plan.rows)

    def among_distinct(self, rows: int) -> Self:
        """Fit the k and the index of a kNN build to so many distinct `rows`. Its plan holds."""
        edges = self.settings.edges
        assert isinstance(edges, KNN)
        settings = replace(self.settings, edges=replace(edges, k=min(edges.k, rows - 1)))
        return self.choose(settings, rows, self.metric.width, sparse=self.metric.sparse)

    def sizes(self, n: int) -> tuple[SearchSizes, EdgeSizes]:
        """Translate a build of `n` rows into the sizes that its memory depends on."""
        if self.in_place:
            kind = SearchKind.IN_PLACE
        else:
            kind = SearchKind.EXACT if self.index.exact else SearchKind.APPROXIMATE
        edges = self.settings.edges
        return SearchSizes(kind, self.list_length(n), self.metric.by_products), EdgeSizes(
            within_radius=isinstance(edges, Epsilon),
            b=edges.b if isinstance(edges, BMatching) else 0,
            llr=isinstance(self.settings.weights, LLR),
        )
