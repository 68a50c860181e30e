"""Finds the neighbors of new rows among the features that a stored graph keeps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskssl.errors import UsageError
from daskssl.graph.features.kept import KeptFeatures, keeps_features, keeps_sparse_features
from daskssl.graph.metrics.base import Matrix, Metric
from daskssl.graph.metrics.choose import choose_metric
from daskssl.graph.search.exact import ExactIndex
from daskssl.graph.search.index import NeighborIndex
from daskssl.graph.search.ivf import IvfIndex, count_query_probes
from daskssl.kernels.jit import Array
from daskssl.kernels.search.neighbors import NOBODY, row_numbers_of, with_empty_lists
from daskssl.store.graph import GraphStore

OUTLYING = 1.2
"""A row is outlying if its nearest node is this many times as far as a node's k-th usually is."""
_FEW_OUTLYING = 5
"""Up to this many outlying rows may be chance, even if they are most of the new rows."""
_NEW_ROW_KEY = -1
"""No node has this key, so a new row is never mistaken for one and denied it as a neighbor."""


class Nearest(NamedTuple):
    """Each new row has a row in both matrices, with its nearest nodes from the nearest on."""

    distances: Array
    """The distances, which are infinite where there is no neighbor."""
    row_numbers: Array
    """The user's numbers of the nodes, and 0 where there is no neighbor."""
    usable: Array
    """Whether the metric can place each new row. One that it cannot has no neighbors."""


@dataclass(frozen=True)
class StoredIndex:
    """A graph's kept features, with the index that its build searched them by. It is light."""

    features: KeptFeatures
    index: NeighborIndex

    @property
    def metric(self) -> Metric:
        return self.features.metric

    @property
    def probes(self) -> int:
        """The number of IVF lists that a new row probes, or 0 if it searches all."""
        return self.index.query_probes

    def query(self, x: Matrix, k: int) -> Nearest:
        """Find the `k` nearest nodes of each row of `x`, which `check_rows` has passed.

        One call may read all the kept features, so few large calls are best.
        """
        prepared, usable = self.metric.prepare(x)
        surrogates = np.full((len(usable), k), np.inf)
        row_numbers = np.zeros((len(usable), k), int)
        if usable.any():
            queries = with_empty_lists(prepared, np.full(prepared.shape[0], _NEW_ROW_KEY), k)
            self.index.query(self.features, queries)
            empty = queries.neighbors == NOBODY
            surrogates[usable] = np.where(empty, np.inf, queries.distances)
            row_numbers[usable] = np.where(empty, 0, row_numbers_of(queries.neighbors))
        return Nearest(self.metric.distance(surrogates), row_numbers, usable)


def are_mostly_outlying(outlying: int, rows: int) -> bool:
    """Return whether so many of the new `rows` are outlying that they seem to be made otherwise."""
    return outlying > max(_FEW_OUTLYING, rows / 2)


def open_index(store: GraphStore) -> StoredIndex:
    """Return the index of a stored graph, or refuse a graph that keeps no features."""
    if not keeps_features(store):
        raise UsageError(
            f"{store.path} keeps no features, so new rows cannot find their neighbors. Build "
            "it from features, with a metric that has a name and without keep_features=False."
        )
    manifest = store.manifest
    settings = manifest["settings"]
    _, width = manifest["source"]["shape"]
    metric = choose_metric(settings["metric"], settings.get("p"))
    metric = metric.for_rows(width=width, sparse=keeps_sparse_features(store))
    features = KeptFeatures(store.arrays, replace(metric, scale=manifest["scale"]))
    report = manifest["report"]
    if probes := report.get("probed_cells"):  # Only approximate search reports any.
        query_probes = report.get("query_cells", count_query_probes(probes))  # Older ones lack it.
        return StoredIndex(features, IvfIndex(settings["recall"], probes_of_new_rows=query_probes))
    return StoredIndex(features, ExactIndex())
