"""The stages that lead from scanned rows to the arrays of a graph.

::

    ScannedFeatures --prepare_rows--> Prepared --lay_out--> LaidOut --join_rows--> BuildOutcome

An update takes the same way, but has a layout and a search of its own.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.graph.assemble.edge_shuffle import EdgeShuffle
from daskssl.graph.assemble.reorder_by_edges import reorder_by_edges
from daskssl.graph.assemble.reorder_near_copies import reorder_near_copies
from daskssl.graph.assemble.row_blocks import RowBlocks
from daskssl.graph.assemble.symmetrize import symmetrize
from daskssl.graph.assemble.write import NodeOrder, store_graph
from daskssl.graph.build_report import BuildOutcome
from daskssl.graph.copies.crowding import copies_crowd_neighbors
from daskssl.graph.copies.distinct import Originals, set_copies_aside
from daskssl.graph.copies.expand import expand_copies
from daskssl.graph.edges.rules import select_edges
from daskssl.graph.edges.selection import NeighborSearch, Selection
from daskssl.graph.edges.weights import weigh_edges
from daskssl.graph.features.dominance import DominantColumn, find_dominant_column
from daskssl.graph.features.in_place import InPlaceLayout
from daskssl.graph.features.kept import DenseRowWriter, keep_features
from daskssl.graph.features.layout import Layout
from daskssl.graph.features.order import order_rows
from daskssl.graph.features.scan import Nodes, ScannedFeatures
from daskssl.graph.options import KNN
from daskssl.graph.recipe import Recipe
from daskssl.graph.search.kept_lists import keep_lists
from daskssl.graph.settings import require_enough_rows
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import cut_by_rows
from daskssl.runtime.run import Run
from daskssl.store.arrays import StoredArray
from daskssl.store.manifest import Draft


class Prepared(NamedTuple):
    """The rows that are to be searched."""

    recipe: Recipe
    scanned: ScannedFeatures
    """If there are `originals`, these are only the distinct rows."""
    originals: Originals | None
    dominant_column: DominantColumn | None


class LaidOut(NamedTuple):
    """Rows that are ready for the search."""

    layout: Layout
    locality_cuts: Array
    """These cut the layout into runs of near rows, which are its IVF lists if it has any."""
    arrays: dict[str, StoredArray]
    """This is the store's copy of the rows, if it keeps one."""


def build_afresh(run: Run, draft: Draft, prepared: Prepared) -> BuildOutcome:
    """Lay the rows out, search them all, and write the graph's arrays into `draft`."""
    laid_out = lay_out(run, draft, prepared)
    recipe = prepared.recipe
    k = recipe.list_length(laid_out.layout.rows)
    search = partial(recipe.index.search_all, run, laid_out.layout, k)
    nodes = prepared.scanned.nodes
    built = join_rows(run, draft, recipe, nodes, laid_out, search, prepared.originals)
    return replace(built, dominant_column=prepared.dominant_column)


def prepare_rows(run: Run, recipe: Recipe, scanned: ScannedFeatures) -> Prepared:
    """Check the number of rows. Where copies would crowd out other neighbors, set them aside.

    Only kNN edges allow that, since the other rules promise a degree or a radius for every row.
    """
    edges = recipe.settings.edges
    require_enough_rows(edges, scanned.rows, "rows that are not zero vectors")
    originals = None
    if isinstance(edges, KNN) and not recipe.settings.precomputed:
        is_crowded = copies_crowd_neighbors(run, scanned.hashes, edges.k)
        if is_crowded:
            scanned, originals = set_copies_aside(run, scanned)
    dominant = None if recipe.in_place else find_dominant_column(run, scanned)
    if originals:
        recipe = recipe.among_distinct(scanned.rows)
    return Prepared(recipe, scanned, originals, dominant)


def lay_out(run: Run, draft: Draft, prepared: Prepared) -> LaidOut:
    """Order the rows for the search, and keep a copy of them if the settings ask for one."""
    recipe, scanned = prepared.recipe, prepared.scanned
    scanned.datasets.hashes.drop(scanned.chunks)
    stores_features = recipe.settings.stores_features
    writer = None
    layout: Layout
    if recipe.in_place:  # These rows have no IVF lists, so they form a single run.
        layout, locality_cuts = InPlaceLayout.of(scanned), np.array([0, scanned.rows])
    else:
        if stores_features:
            writer = DenseRowWriter.create(draft, scanned.scratch, scanned.nodes)
        on_block = writer.write_block if writer else None
        list_rows = recipe.ivf_list_rows(scanned.all_rows)
        layout, locality_cuts = order_rows(run, scanned, list_rows, on_block)
    arrays = keep_features(run, draft, layout, writer) if stores_features else {}
    return LaidOut(layout, locality_cuts, arrays)


def join_rows(
    run: Run,
    draft: Draft,
    recipe: Recipe,
    nodes: Nodes,
    laid_out: LaidOut,
    search: NeighborSearch,
    originals: Originals | None,
) -> BuildOutcome:
    """Select and weigh the edges, starting from what `search` finds, and write the graph."""
    settings = recipe.settings
    layout, _, further_arrays = laid_out
    selection = select_edges(run, layout, settings.edges, search)
    lists = selection.neighbor_lists
    if lists and settings.stores_features and isinstance(settings.edges, KNN):
        further_arrays = further_arrays | keep_lists(run, draft, layout, lists, settings.edges.k)

    with draft.syncing_meanwhile():
        matrix, order, sigma = _make_matrix(run, recipe, nodes, laid_out, selection)

    # Rows that took no part in the search come last, without edges. Copies follow their originals.
    row_numbers = order.row_numbers + nodes.left_out
    order = NodeOrder(row_numbers, np.union1d(order.locality_cuts, nodes.rows))
    if recipe.in_place:  # Only now, from the edges, can a locality order be found.
        matrix, order = reorder_by_edges(run, matrix, row_numbers)
    if originals:
        matrix, order, copy_arrays = expand_copies(run, draft, matrix, order, originals)
        further_arrays = further_arrays | copy_arrays
    graph, counts = store_graph(run, draft, matrix, order, nodes.ids)
    copies = originals.copies if originals else 0
    return BuildOutcome(graph, counts, further_arrays, nodes, selection, sigma, copies)


def _make_matrix(
    run: Run, recipe: Recipe, nodes: Nodes, laid_out: LaidOut, selection: Selection
) -> tuple[RowBlocks, NodeOrder, float | None]:
    """Settle the order of the nodes, weigh the edges into it, and symmetrize them. Also give σ."""
    settings = recipe.settings
    layout, locality_cuts, _ = laid_out
    scratch = layout.scratch
    lists = selection.neighbor_lists
    read_neighbors = lists.read if lists and not recipe.in_place else None
    stored_positions, order = reorder_near_copies(
        run, scratch, layout.block_starts, locality_cuts, layout.read_row_numbers, read_neighbors
    )
    block_cuts = cut_by_rows(nodes.rows, run.plan.rows)
    edges = EdgeShuffle.create(scratch, block_cuts, len(selection.parts))
    weighed = weigh_edges(run, layout, selection, settings.weights, stored_positions, edges)
    # The other rules give each edge in both directions, whose weights differ only under LLR.
    combine = settings.edges.symmetrize if isinstance(settings.edges, KNN) else "mean"
    return symmetrize(run, edges, weighed.sent, combine), order, weighed.sigma
