"""Chooses between exact and approximate search, and holds the latter to its recall."""

import math
from typing import Any

from daskssl.graph.approximate import probe
from daskssl.graph.exact import search_exactly
from daskssl.graph.order import Layout
from daskssl.graph.recall import draw_sample
from daskssl.plan import count_cells, count_queries
from daskssl.runtime.run import Run

_QUICK = 3e11
"""Floating-point operations that take a few seconds. Below this, exactness is as good as free."""
_MOST_COVERAGE = {"auto": 0.2, "approximate": 0.5}
"""The share of all rows that a row may be compared with before exact search takes over.

Exact search compares a row with half of them at most, and on clustered data with far fewer.
"""


def prefers_exact(n: int, width: int, k: int) -> bool:
    """Estimate, before seeing the data, whether approximate search could pay."""
    compared = count_queries(n, k) + max(12 * n / count_cells(n), 40 * k)
    return n * n * (width + 16) < _QUICK or compared / n > _MOST_COVERAGE["auto"]


def find_neighbors(
    run: Run, layout: Layout, *, k: int, width: int, search: str, recall: float
) -> tuple[str, dict[str, Any]]:
    """Return the name of the finished lists, and what the report should say of them."""
    exact: dict[str, Any] = {"search": "exact", "recall": 1.0}
    if search == "exact" or (search == "auto" and prefers_exact(int(layout.cells[-1]), width, k)):
        return search_exactly(run, layout, k), exact

    # Half of the sample sets the effort, and the other half checks the outcome.
    sample = draw_sample(run, layout, k)
    done, probes = 0, sample.probes_for(recall, slice(0, None, 2))
    while (coverage := sample.coverage[:probes][-1]) <= _MOST_COVERAGE[search]:
        lists, distances = probe(run, layout, k, done, probes, sample.positions)
        measured = sample.recalls(distances)[1::2]
        if measured.mean() >= recall:
            return lists, {
                "search": "approximate",
                "recall": float(measured.mean()),
                "recall_rows": len(measured),
                "probed_cells": probes,
            }
        done, probes = probes, max(sample.probes_for(recall, slice(None)), math.ceil(probes * 1.3))
    layout.drop(f"probed{done}")
    reason = (
        f"A recall of {recall:g} needs each row compared with {coverage:.0%} of all rows, "
        "as happens with few rows or no clusters, so exact search was used instead."
    )
    return search_exactly(run, layout, k), exact | {"fallback": reason}
