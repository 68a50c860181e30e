"""Runs the steps that choose a list of rows, within a budget."""

from typing import NamedTuple

import numpy as np

from daskssl.graph.features.sampling import stratified_sample
from daskssl.kernels.jit import Array
from daskssl.plan.budget import array_room, require_room
from daskssl.quality.suggestions.candidates import (
    SAMPLED_ROW_BYTES,
    Candidates,
    draw_candidates,
    first_copies,
)
from daskssl.quality.suggestions.clustering import cluster
from daskssl.quality.suggestions.coarsening import NODE_BYTES, SAMPLED_ENTRIES, coarsen
from daskssl.quality.suggestions.components import COMPONENT_BYTES, Picks, pick_unreached
from daskssl.quality.suggestions.diffusion import DIMENSIONS, embed
from daskssl.quality.suggestions.levels import levels_of_result, levels_without_seeds
from daskssl.runtime.executors.blas import single_threaded_blas
from daskssl.store.graph import GraphStore, StoredGraph
from daskssl.store.result import ResultStore

_MOST_CANDIDATES = 2**14
_LEAST_CANDIDATES = 2**11
"""Even the least budget gets so many, since they take less than the chunks that stream past."""
_CANDIDATES_PER_CENTER = 4
"""There are at most a quarter as many new centers as candidates, and as many fixed ones."""
_ENTRY_BYTES = 80
"""A sampled entry is held in both directions, and copied as it becomes part of a walk."""
_CANDIDATE_BYTES = SAMPLED_ENTRIES * _ENTRY_BYTES + 4 * DIMENSIONS * 4
"""A candidate has its entries, and up to four float32 copies of its vector."""
_SAMPLE_SEED = 0


class Chosen(NamedTuple):
    """The rows of a list, in its order."""

    row_numbers: Array
    represented_rows: Array
    reasons: list[str]


def choose_rows(
    store: GraphStore, result: ResultStore | None, count: int, only: str | None, budget: int
) -> Chosen:
    """Choose up to `count` rows of a graph, which has seeds if it has a `result`."""
    graph = store.graph
    count = min(count, graph.nodes)
    components = store.report()["components"]
    seed_rows = np.unique(result.seeds.rows.read()) if result else np.empty(0, np.int32)
    least_bytes = (
        NODE_BYTES * graph.nodes
        + COMPONENT_BYTES * components
        + SAMPLED_ROW_BYTES * (len(seed_rows) + 2 * count)
    )
    require_room(budget, least_bytes, "suggest rows", "list fewer")
    spare_bytes = array_room(budget) - least_bytes
    size = min(_MOST_CANDIDATES, max(_LEAST_CANDIDATES, spare_bytes // _CANDIDATE_BYTES))

    levels = levels_of_result(result, only) if result else levels_without_seeds(graph, only)
    unreached = pick_unreached(graph, levels, components, count)
    distinct, _ = first_copies(store, unreached.row_numbers, seed_rows)
    unreached = Picks(unreached.row_numbers[distinct], unreached.represented_rows[distinct])
    labeled_rows = np.concatenate([seed_rows, unreached.row_numbers])
    wanted = count - len(unreached.row_numbers)
    sample_size = max(size, 2 * wanted)
    candidates = draw_candidates(
        store,
        levels,
        labeled_rows,
        size=sample_size,
        needed=wanted,
        most=max(sample_size, spare_bytes // SAMPLED_ROW_BYTES),
    )
    del levels  # The coarsening takes its place in the budget.

    wanted = min(wanted, len(candidates.row_numbers))
    central = _pick_central(graph, candidates, labeled_rows, wanted, size)
    others = _pick_others(candidates, central, wanted - len(central.row_numbers))
    reasons = ["unreached"] * len(unreached.row_numbers)
    reasons += ["uncertain" if result else "typical"] * wanted
    row_numbers, represented_rows = map(
        np.concatenate, zip(unreached, central, others, strict=True)
    )
    return Chosen(row_numbers, np.maximum(1, represented_rows.round()).astype(np.int64), reasons)


def _pick_central(
    graph: StoredGraph, candidates: Candidates, labeled_rows: Array, count: int, size: int
) -> Picks:
    """Cluster up to `size` of the candidates, and return the middles of up to `count` clusters."""
    if not count:
        return Picks(candidates.row_numbers[:0], candidates.represented_rows[:0])
    # Today's uncertainty says little if the new seeds will far outnumber today's. Then it is mostly
    # left out of the rows' weights, where it would only skew the classes.
    exponent = 2 * len(labeled_rows) / (len(labeled_rows) + count)
    most_centers = size // _CANDIDATES_PER_CENTER
    count = min(count, most_centers)
    sample = candidates.take(stratified_sample(size, len(candidates.row_numbers), _SAMPLE_SEED))
    if len(labeled_rows) > most_centers:
        labeled_rows = labeled_rows[
            stratified_sample(most_centers, len(labeled_rows), _SAMPLE_SEED)
        ]
    landmarks = graph.order.find(np.concatenate([sample.row_numbers, labeled_rows]))
    coarse = coarsen(graph, landmarks)
    with single_threaded_blas:  # More threads would sum in another order, and gain little here.
        vectors = embed(coarse.weights)
        points, fixed = np.split(vectors, [len(sample.row_numbers)])
        found = cluster(points, sample.represented_rows * sample.levels**exponent, fixed, count)
    representatives = found.representatives(coarse.degrees)
    sizes = np.bincount(found.assignment + 1, sample.represented_rows)[1:]
    scale = candidates.represented_rows.sum() / sample.represented_rows.sum()
    return Picks(sample.row_numbers[representatives], scale * sizes)


def _pick_others(candidates: Candidates, listed: Picks, count: int) -> Picks:
    """Draw `count` more of the candidates, each with a chance in proportion to its uncertainty.

    They fill a list that is longer than the number of clusters.
    """
    others = candidates.take(np.flatnonzero(~np.isin(candidates.row_numbers, listed.row_numbers)))
    waits = np.random.default_rng(_SAMPLE_SEED).exponential(size=len(others.row_numbers))
    drawn = others.take(np.argsort(waits / (others.represented_rows * others.levels))[:count])
    return Picks(drawn.row_numbers, drawn.represented_rows)
