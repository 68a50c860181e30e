"""Translates an update into the sizes that its memory depends on."""

from dataclasses import replace

import numpy as np

from daskssl.graph.features.kept import KeptFeatures
from daskssl.graph.recipe import Recipe
from daskssl.graph.search.stored import open_index
from daskssl.graph.settings import Settings
from daskssl.io.features.source import SPARSE_ENTRY_BYTES, sparse_row_bytes
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.build import FeatureSizes, SearchKind
from daskssl.plan.update import OldSizes, plan_update
from daskssl.store.graph import GraphStore


def with_kept_rows(
    store: GraphStore, kept: KeptFeatures, added: FeatureSizes | None
) -> FeatureSizes:
    """Return the sizes of a graph's own rows together with the `added` ones."""
    sizes = added or FeatureSizes(0, kept.width, row_bytes=0)
    row_bytes = kept.width * kept.dtype.itemsize
    longest_row = 0
    if kept.sparse:
        row_bytes = sparse_row_bytes(kept.count, kept.arrays["feature_values"].shape[0])
        ends = kept.arrays["feature_ends"]
        last_end = 0
        for chunk in map(ends.read_chunk, range(ends.chunk_count)):
            longest_row = max(longest_row, int(np.diff(chunk, prepend=last_end).max()))
            last_end = chunk[-1]
    return replace(
        sizes,
        n=store.graph.nodes + sizes.n,
        row_bytes=max(sizes.row_bytes, row_bytes),
        longest_row_bytes=max(sizes.longest_row_bytes, SPARSE_ENTRY_BYTES * longest_row),
        has_ids=True,
    )


def plan_for(
    resources: Resources, store: GraphStore, settings: Settings, sizes: FeatureSizes
) -> Plan:
    """Plan the update of the graph in `store` to at most the rows that `sizes` describes."""
    index = open_index(store)
    sparse = index.features.sparse
    search, edges = Recipe.choose(settings, sizes.n, sizes.width, sparse=sparse).sizes(sizes.n)
    if index.probes:  # Its lists are approximate, so it stays so even if it shrinks.
        search = replace(search, kind=SearchKind.APPROXIMATE)
    ivf_lists = 0 if sparse else store.arrays["feature_cell_ends"].shape[0]
    return plan_update(resources, sizes, search, edges, OldSizes(store.graph.nodes, ivf_lists))
