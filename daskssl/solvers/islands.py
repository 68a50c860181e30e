"""Solves directly for the unsettled nodes, given their settled neighbors.

They are few, and form small islands: an outlier, a clump of near copies tied to the rest by tiny
weights, the far end of a chain. Iterating on them would take long or never end, and eliminating
each island in float64 is exact.
"""

from functools import partial

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from daskssl.kernels.elimination import solve_islands
from daskssl.kernels.jit import Array
from daskssl.plan import LARGEST_ISLAND, TASK_OVERHEAD
from daskssl.solvers.exchange import Sweeper
from daskssl.solvers.problem import Problem
from daskssl.solvers.review import Review, without


def finish_islands(
    problem: Problem, sweeper: Sweeper, scores: str, review: Review, *, all_or_none: bool
) -> str | None:
    """Return the key under which positions and their x are scattered to the blocks.

    Returns None if the nodes exceed the plan, or with `all_or_none` if any island is too large.
    """
    need = 96 * review.unsettled_entries + review.unsettled * (40 * problem.classes + 96)
    if not review.unsettled or need > sweeper.run.plan.task - TASK_OVERHEAD:
        return None
    name, _ = sweeper.sweep("islands", partial(_extract, problem, scores, review.name))
    sweeper.discard(name)
    return sweeper.run.map("islands", partial(_solve, problem, all_or_none), [name])[0]


def _extract(problem: Problem, scores: str, review: str, new: str, block: int) -> None:
    """Write the unsettled rows as x = T x + b, with the settled neighbors moved into b."""
    blocks, k = problem.blocks, problem.operator(block)
    _, unsettled = blocks.read(review, block, 2)
    (u,) = blocks.extend(review, block, without(blocks.read(scores, block, 1)[0], unsettled))
    rows, positions = np.flatnonzero(unsettled), blocks.positions(block)

    counts = np.diff(k.indptr)[rows]
    owners = np.repeat(np.arange(len(rows)), counts)
    entries = np.arange(len(owners)) + (k.indptr[rows] - counts.cumsum() + counts)[owners]
    columns, t = k.columns[entries], k.flow[rows][owners] * k.p[entries]
    inner = np.isnan(u[columns, 0])
    shore, to_shore, from_rows = columns[~inner], t[~inner], owners[~inner]
    exits = k.leak[rows] + np.bincount(from_rows, to_shore, len(rows))
    b = problem.known(block, "b")[rows, : problem.classes].astype(np.float64)
    for c in range(problem.classes):
        b[:, c] += np.bincount(from_rows, to_shore * np.maximum(u[shore, c], 0), len(rows))
    edges = [positions[rows][owners[inner]], positions[columns[inner]], t[inner]]
    blocks.write(new, block, [positions[rows], exits, b, *edges])


def _solve(problem: Problem, all_or_none: bool, name: str) -> str | None:
    blocks = problem.blocks
    parts = zip(*(blocks.read(name, block, 6) for block in range(len(blocks))), strict=True)
    positions, exits, x, rows, columns, values = (np.concatenate(part) for part in parts)
    ends = positions.searchsorted(rows), positions.searchsorted(columns)
    t = scipy.sparse.csr_array((values, ends), (len(positions),) * 2)
    _, island = connected_components(t, directed=False)
    order, sizes = np.argsort(island, kind="stable"), np.bincount(island)
    if all_or_none and sizes.max() > LARGEST_ISLAND:
        return None
    t, x, small = t[order][:, order], x[order], sizes <= LARGEST_ISLAND
    spans = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()])[small]
    indptr, indices = t.indptr.astype(np.int64), t.indices.astype(np.int64)
    solve_islands(indptr, indices, t.data, exits[order], x, spans)
    solved = np.repeat(small, sizes) & np.isfinite(x).all(axis=1) & (x.max(axis=1) > 1e-290)
    found: Array = positions[order][solved]
    targets = blocks.cuts.searchsorted(found, side="right") - 1
    blocks.vectors.scatter(f"{name}-solved", targets, len(blocks), found, x[solved])
    return f"{name}-solved"
