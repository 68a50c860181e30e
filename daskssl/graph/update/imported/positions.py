"""Gives the nodes of an updated graph their positions, without ordering the graph anew.

Until the merge, the old nodes keep their stored positions, removed or not, and the new nodes
follow them. These are the *wide* positions. The merge then closes the gaps, which keeps the order
of the rows and of each row's columns.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from daskssl.graph.assemble.segments import Segment
from daskssl.graph.assemble.write import NodeOrder
from daskssl.graph.ingest.dictionary import Encoding
from daskssl.kernels.jit import Array
from daskssl.plan.build import ivf_list_rows
from daskssl.runtime.partition import cut_by_rows
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset
from daskssl.store.graph import StoredGraph

REMOVED = -1


@dataclass(frozen=True)
class Positions:
    """The tables that lead between the numberings of the nodes. Each has four bytes a node."""

    wide_by_code: ArrayDataset
    """This has the wide position for each code of the new edges' ends."""
    final_by_wide: ArrayDataset | None
    """This has the final position, or `REMOVED`. It is None if no node is removed."""
    row_numbers: ArrayDataset | None
    """This has the new row number at each final position. Only pruning needs it."""
    order: NodeOrder
    """This has the same in blocks, ready to be stored."""


def place_nodes(
    run: Run, graph: StoredGraph, removed: Array, encoding: Encoding, *, prunes: bool
) -> Positions:
    """Write the tables for an `encoding` whose first names are those of the nodes that stay."""
    scratch = encoding.codes.scratch
    cuts = cut_by_rows(encoding.count, run.plan.rows).tolist()
    blocks = ArrayDataset(scratch, "kept-order")
    row_number_by_code = encoding.broadcast_row_numbers(run)
    tables = _Tables(
        row_number_by_code=row_number_by_code,
        wide_by_code=ArrayDataset(scratch, "wide-by-code"),
        final_by_wide=ArrayDataset(scratch, "final-by-wide") if len(removed) else None,
        row_numbers=ArrayDataset(scratch, "row-numbers") if prunes else None,
        blocks=blocks,
    )
    # The order is global, so one task reads it, in a worker's memory.
    task = partial(_write_tables, graph, tables, cuts)
    (locality_cuts,) = run.map("order", task, [removed], progress_range=(0, 0))
    if row_number_by_code is not None:
        row_number_by_code.drop()
    segments = [Segment(blocks.ref(start), stop - start) for start, stop in pairwise(cuts)]
    order = NodeOrder(segments, locality_cuts)
    return Positions(tables.wide_by_code, tables.final_by_wide, tables.row_numbers, order)


@dataclass(frozen=True)
class _Tables:
    """The first of these is read, and is None if codes are row numbers. The rest are written."""

    row_number_by_code: ArrayDataset | None
    wide_by_code: ArrayDataset
    final_by_wide: ArrayDataset | None
    row_numbers: ArrayDataset | None
    blocks: ArrayDataset


def _write_tables(graph: StoredGraph, tables: _Tables, cuts: list[int], removed: Array) -> Array:
    """Write the tables, and the order in blocks with the given `cuts`. Return the locality cuts."""
    nodes = cuts[-1]
    survivors = graph.nodes - len(removed)
    row_numbers = _new_row_numbers(graph, removed, nodes)
    stays = row_numbers != REMOVED
    row_numbers = row_numbers[stays]
    for start, stop in pairwise(cuts):
        tables.blocks.write(start, row_numbers[start:stop])
    if tables.row_numbers:
        tables.row_numbers.broadcast(row_numbers)

    wide_by_row = np.empty(nodes, np.int32)
    wide_by_row[row_numbers] = np.arange(len(stays), dtype=np.int32)[stays]
    del row_numbers
    if tables.row_number_by_code:
        wide_by_row = wide_by_row[tables.row_number_by_code.read()]
    tables.wide_by_code.broadcast(wide_by_row)

    final_by_wide = np.cumsum(stays, dtype=np.int32)
    old_cuts = final_by_wide[graph.cells.read()[1:] - 1]
    if tables.final_by_wide:
        final_by_wide -= 1
        final_by_wide[~stays] = REMOVED
        tables.final_by_wide.broadcast(final_by_wide)
    new_cuts = survivors + cut_by_rows(nodes - survivors, ivf_list_rows(nodes, 1))
    return np.union1d([0], np.concatenate([old_cuts, new_cuts]))


def _new_row_numbers(graph: StoredGraph, removed: Array, nodes: int) -> Array:
    """Return the new row number at each wide position, or `REMOVED`."""
    stays = np.ones(graph.nodes, bool)
    stays[removed] = False
    new_by_old = np.cumsum(stays, dtype=np.int32)
    new_by_old -= 1
    new_by_old[removed] = REMOVED
    added = np.arange(graph.nodes - len(removed), nodes, dtype=np.int32)
    return np.concatenate([new_by_old[graph.order.read()], added])
