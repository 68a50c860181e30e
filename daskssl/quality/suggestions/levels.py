"""Holds each row's uncertainty in one byte, its *level*, by row number."""

import numpy as np

from daskssl.io.ids import read_ids
from daskssl.kernels.jit import Array
from daskssl.labeling.selection.node_types import flag_rows, has_type
from daskssl.store.graph import StoredGraph
from daskssl.store.result import SEED, UNREACHED, ResultStore

_LEAST_SURE_LEVEL = 100
"""The levels of reached rows are percentiles, from 1 for the surest to this."""
TAKEN_LEVEL = 0
"""This level marks a row that is not to be listed, such as a seed or one of another type."""
UNREACHED_LEVEL = 255

_QUANTILE_SAMPLE = 20_000
"""The percentiles are estimated from so many evenly spaced rows."""


def levels_without_seeds(graph: StoredGraph, only: str | None) -> Array:
    """Return the levels of a graph that has no result yet, all of whose rows are equally unsure."""
    levels = flag_rows(graph.ids, graph.nodes, [only] if only else []).view(np.uint8)
    levels *= _LEAST_SURE_LEVEL
    return levels


def levels_of_result(result: ResultStore, only: str | None) -> Array:
    """Rank the margins, or with one class the scores, since their scales differ by method."""
    rows = result.rows
    sureness = rows.margin if len(rows.rule.weights) > 1 else rows.score
    row_count = rows.status.shape[0]
    sample = sureness.take(np.linspace(0, row_count - 1, _QUANTILE_SAMPLE).astype(int))
    sample = np.nan_to_num(sample)
    if sample.any():
        sample = sample[sample > 0]
    percentiles = np.quantile(sample, np.arange(1, _LEAST_SURE_LEVEL) / _LEAST_SURE_LEVEL)

    levels = np.empty(row_count, np.uint8)
    for start, stop in rows.chunk_bounds():
        ranks = percentiles.searchsorted(np.nan_to_num(sureness.read(start, stop)))
        status = rows.status.read(start, stop)
        unreached = rows.reached.read(start, stop) == 0 if rows.reached else status == UNREACHED
        taken = status == SEED
        if only:
            taken |= ~has_type(read_ids(result.ids, start, stop), [only])
        levels[start:stop] = np.select(
            [taken, unreached], [TAKEN_LEVEL, UNREACHED_LEVEL], _LEAST_SURE_LEVEL - ranks
        )
    return levels
