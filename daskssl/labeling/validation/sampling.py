"""Tells whether the seeds are better connected than a random sample of the rows would be.

Among features, a row with many neighbors lies amid others like it, and is easier to label than
most. Seeds that were picked for being typical may therefore do better when they are held out than
the unlabeled rows do. Those from `suggest` also lie far apart, and may do worse.
"""

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.store.graph import GraphStore

# A warning needs this many seeds, whose mean degree is this many times the graph's, and above it by
# this many standard errors.
_LEAST_SEEDS = 30
_DEGREE_RATIO = 1.1
_STANDARD_ERRORS = 5


def sampling_warnings(store: GraphStore, seed_rows: Array) -> list[str]:
    """Return a warning if the seeds of a built graph have clearly more neighbors than usual."""
    report, graph = store.report(), store.graph
    row_numbers = np.unique(seed_rows)
    built_from_features = "search" in report
    if not built_from_features or len(row_numbers) < _LEAST_SEEDS:
        return []
    positions = graph.order.find(row_numbers)
    degrees = graph.indptr.take(positions + 1) - graph.indptr.take(positions)
    usual = 2 * report["edges"] / report["nodes"]
    noise = _STANDARD_ERRORS * degrees.std() / np.sqrt(len(row_numbers))
    if degrees.mean() <= max(_DEGREE_RATIO * usual, usual + noise):
        return []
    return [
        f"The seeds are no random sample: they have {degrees.mean():.1f} neighbors on average, and "
        f"all rows {usual:.1f}. That is usual for rows from `suggest`, but the held-out accuracy "
        "and the confidence may then be too high or too low. To be sure, label a random sample of "
        "the rows and run `evaluate`."
    ]
