"""Joins the two directions of every edge, one range of rows at a time.

A source sends each edge to the ranges of both its ends. A range then holds its rows of W and of
Wᵀ and combines them. A range that hubs have made too heavy is done in several spans.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from daskssl.errors import BudgetError
from daskssl.kernels.jit import Array
from daskssl.plan.budget import TASK_OVERHEAD, Plan, format_bytes
from daskssl.plan.building import ENTRY_BYTES
from daskssl.runtime.run import Run
from daskssl.store.scratch import Scratch

LIGHTEST = float(np.finfo(np.float32).tiny)
"""No edge weighs less, so none vanishes by underflow."""


@dataclass(frozen=True)
class Edges:
    """Directed edges on their way from `sources` tasks to ranges of `rows` rows."""

    scratch: Scratch
    nodes: int
    rows: int
    sources: int

    @property
    def ranges(self) -> int:
        return -(-self.nodes // self.rows)

    def send(self, source: int, rows: Array, columns: Array, weights: Array) -> Array:
        """Return the number of entries sent to each range."""
        weights = np.maximum(weights, LIGHTEST).astype(np.float32)
        out = self.send_one_way("out", source, rows, columns, weights)
        return np.asarray(out + self.send_one_way("in", source, columns, rows, weights))

    def send_one_way(
        self, way: str, source: int, rows: Array, columns: Array, weights: Array
    ) -> Array:
        key = f"{way}-{source}"
        return self.scratch.scatter(key, rows // self.rows, self.ranges, rows, columns, weights)

    def arrivals(self, way: str, target: int) -> Iterator[list[Array]]:
        return self.scratch.gather((f"{way}-{s}" for s in range(self.sources)), target, 3)

    def receive(self, way: str, target: int, start: int, stop: int) -> Any:
        """Return rows ``start:stop`` of a range in COO form."""
        parts = []
        for rows, columns, weights in self.arrivals(way, target):
            inside = (start <= rows) & (rows < stop)
            keep = slice(None) if inside.all() else inside
            parts.append((rows[keep] - np.int32(start), columns[keep], weights[keep]))
        rows, columns, weights = (np.concatenate(part) for part in zip(*parts, strict=True))
        return scipy.sparse.coo_array((weights, (rows, columns)), (stop - start, self.nodes))


@dataclass(frozen=True)
class Span:
    """Finished rows in scratch, as row ends (from 0), columns and weights."""

    key: str
    rows: int
    entries: int
    isolated: int
    most_neighbors: int
    repeated: int
    one_way: int


def symmetrize(run: Run, edges: Edges, sent: Array, rule: str) -> list[Span]:
    """Combine by `rule`, after adding up the entries that repeat in one direction."""
    task = partial(_symmetrize, edges, rule, run.plan)
    spans = [span for found in run.map("symmetrize", task, enumerate(sent)) for span in found]
    edges.scratch.drop(f"{way}-{s}" for way in ("out", "in") for s in range(edges.sources))
    return spans


def _symmetrize(edges: Edges, rule: str, plan: Plan, item: tuple[int, int]) -> list[Span]:
    target, entries = item
    start, stop = target * edges.rows, min(edges.nodes, (target + 1) * edges.rows)
    capacity = (plan.task - TASK_OVERHEAD) // ENTRY_BYTES
    cuts = (
        [start, stop] if entries <= capacity else _cut(edges, target, start, stop, capacity, plan)
    )
    return [_combine(edges, rule, target, first, last) for first, last in pairwise(cuts)]


def _cut(edges: Edges, target: int, start: int, stop: int, capacity: int, plan: Plan) -> list[int]:
    counts = np.zeros(stop - start, np.int64)
    for way in ("out", "in"):
        for rows, _, _ in edges.arrivals(way, target):
            counts += np.bincount(rows - start, minlength=len(counts))
    hub = int(counts.max())
    if hub > capacity and plan.budget < (least := plan.budget_with(hub * ENTRY_BYTES)):
        raise BudgetError(
            f"One node has {hub:,} edges, which is too many for a memory budget of "
            f"{format_bytes(plan.budget)}. Pass memory='{format_bytes(least)}' or more, or remove "
            "the hub; among features, hubs come from many copies of one row."
        )
    before, cuts = np.concatenate([[0], np.cumsum(counts)]), [0]
    while cuts[-1] < len(counts):
        fitting = int(before.searchsorted(before[cuts[-1]] + capacity, side="right")) - 1
        cuts.append(max(fitting, cuts[-1] + 1))
    return [start + cut for cut in cuts]


def _combine(edges: Edges, rule: str, target: int, start: int, stop: int) -> Span:
    out = edges.receive("out", target, start, stop)
    given, out = out.nnz, out.tocsr()
    back = edges.receive("in", target, start, stop).tocsr()
    joined = {"mean": out.__add__, "max": out.maximum, "min": out.minimum}[rule](back)
    mutual = joined.nnz if rule == "min" else out.nnz + back.nnz - joined.nnz
    weights = np.maximum(joined.data / 2 if rule == "mean" else joined.data, LIGHTEST)
    key, degrees = f"span-{start}", np.diff(joined.indptr)
    ends = joined.indptr[1:].astype(np.int64)
    edges.scratch.put(key, [ends, joined.indices.astype(np.int32), weights])
    isolated, hub = int(np.count_nonzero(degrees == 0)), int(degrees.max())
    return Span(key, stop - start, joined.nnz, isolated, hub, given - out.nnz, out.nnz - mutual)
