"""The copy of the neighbor lists that a kNN graph keeps, from which an update starts.

The graph's own edges would not do. They have lost their direction, and their weights depend on σ,
so an update would have to measure every edge again, reading features from all over the store.
"""

from typing import NamedTuple

import numpy as np

from daskssl.graph.assemble.segments import Segment, write_arrays
from daskssl.graph.features.layout import Layout
from daskssl.kernels.search.neighbors import NeighborLists
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset
from daskssl.store.arrays import StoredArray
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Draft

_NAMES = ("feature_neighbors", "feature_distances")


class KeptLists(NamedTuple):
    """Both arrays have a row for each row of the kept features, with its nearest neighbor first."""

    neighbors: StoredArray
    """These are positions among the kept features."""
    distances: StoredArray
    """These are the metric's surrogate distances."""


def keep_lists(
    run: Run, draft: Draft, layout: Layout, lists: Dataset[NeighborLists], k: int
) -> dict[str, StoredArray]:
    """Copy the `lists` of `k` neighbors into the store, and return their arrays by name."""
    neighbors, distances = (
        StoredArray.create(draft.data / name, (layout.rows, k), dtype)
        for name, dtype in zip(_NAMES, (np.int32, np.float64), strict=True)
    )
    keys = []
    surrogates = []
    for block, rows in enumerate(np.diff(layout.block_starts).tolist()):
        # Narrowed to int32, a key is a search position.
        keys.append(Segment(lists.ref(block, lambda record: record.neighbors), rows))
        surrogates.append(Segment(lists.ref(block, lambda record: record.distances), rows))
    write_arrays(run, layout.scratch, [(neighbors, keys), (distances, surrogates)], "write", (0, 0))
    return dict(zip(_NAMES, (neighbors, distances), strict=True))


def find_lists(store: GraphStore) -> KeptLists | None:
    """Return a stored graph's neighbor lists, which graphs of daskssl 0.1.0 lack."""
    if not all(name in store.arrays for name in _NAMES):
        return None
    return KeptLists._make(store.arrays[name] for name in _NAMES)
