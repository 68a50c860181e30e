"""A last change to the order, which makes each clump of near copies one run of positions.

The solver corrects a clump only if one block holds all of it (`daskssl.kernels.clumps`), and
k-means cuts through some. Left so, those few make GRF on Fashion-630k take ten times the
iterations. Rows join their nearest neighbors by Borůvka's rule, and follow the core of their set.
"""

from functools import partial

import numpy as np

from daskssl.graph.layout import Layout
from daskssl.graph.write import Piece
from daskssl.kernels.components import (
    join_links,
    nearest_outside,
    open_to_small_sets,
    places_by_root,
    point_at_roots,
)
from daskssl.kernels.jit import Array
from daskssl.runtime.run import Run

_ROUNDS = 3

_LARGE = 24
"""A set of this many rows joins no other. Moving it would lengthen the blocks' boundaries."""


def regroup(run: Run, layout: Layout, lists: str, cells: Array) -> tuple[list[Piece], Array]:
    """Leave the new position of each old one under ``places``. Returns the new order and cells."""
    (moved,) = run.map("regroup", partial(_regroup, layout, lists), [cells])
    sizes = np.diff(layout.block_starts).tolist()
    return [Piece("regrouped", size, block) for block, size in enumerate(sizes)], moved


def _regroup(layout: Layout, lists: str, cells: Array) -> Array:
    """One task streams the lists past twelve bytes a node."""
    n, starts = layout.rows, layout.block_starts
    roots = np.arange(n, dtype=np.int32)
    for _ in range(_ROUNDS):
        lengths = open_to_small_sets(roots, _LARGE)
        links = np.arange(n, dtype=np.int32)
        for block in layout.blocks:
            squared, keys = layout.read_lists(lists, block)
            nearest_outside(roots, starts[block], squared, keys, layout.scale**2, links, lengths)
        del lengths
        join_links(roots, links)
        point_at_roots(roots)
        del links

    ends = np.empty(n, np.int32)
    places_by_root(roots, ends)
    layout.scratch.put("places", [roots])
    cells, order = np.union1d(0, ends[cells[1:] - 1]), ends
    for block in layout.blocks:
        order[roots[starts[block] : starts[block + 1]]] = layout.scratch.get(f"order-{block}", 1)[0]
    layout.scratch.put("regrouped", np.split(order, starts[1:-1]))
    return cells
