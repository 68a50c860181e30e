"""Turns lists of neighbors into weighted, directed edges."""

import math
from functools import partial

import numpy as np

from daskssl.graph.layout import Layout
from daskssl.graph.metrics import Metric
from daskssl.graph.options import Binary, Gaussian
from daskssl.graph.symmetrize import Edges
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import positions_of
from daskssl.runtime.run import Run


def weigh(
    run: Run, layout: Layout, lists: str, metric: Metric, weights: Gaussian | Binary, edges: Edges
) -> tuple[Array, float | None]:
    """Send the edges on. Returns how many each range gets, and the σ in use if there is one."""
    sigma = weights.sigma if isinstance(weights, Gaussian) else None
    if weights == Gaussian():
        radii = run.map(
            "weigh", partial(_sum_radii, layout, lists, metric), layout.blocks, part=(0, 0)
        )
        sigma = math.fsum(radii) / layout.rows / 3 or 1.0  # If 0, every edge has length 0.
    sent = run.map("weigh", partial(_weigh, layout, lists, metric, sigma, edges), layout.blocks)
    layout.drop(lists)
    return np.sum(sent, axis=0), sigma


def _sum_radii(layout: Layout, lists: str, metric: Metric, block: int) -> float:
    return float(metric.distance(layout.read_lists(lists, block)[0][:, -1]).sum())


def _weigh(
    layout: Layout, lists: str, metric: Metric, sigma: float | None, edges: Edges, block: int
) -> Array:
    squared, keys = layout.read_lists(lists, block)
    if sigma is None:
        weights = np.ones(squared.shape, np.float32)
    else:
        with np.errstate(over="ignore"):
            weights = np.exp(-0.5 * np.square(metric.distance(squared) / sigma))
    (places,), (start, stop) = (
        layout.scratch.get("places", 1),
        layout.block_starts[block : block + 2],
    )
    rows, columns = np.repeat(places[start:stop], keys.shape[1]), places.take(positions_of(keys))
    return edges.send(block, rows, columns.ravel(), weights.ravel())
