"""Makes the solver's first guess from an earlier result's scores.

The scores go from the earlier result's order to today's blocks in one shuffle. A node that the
earlier result lacks gets what its own equation gives it from its neighbors' scores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.methods.common.assembly import Assembly
from daskssl.methods.common.row_order import RowsToBlocks
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.shuffle import Shuffle
from daskssl.runtime.sweeps.vectors import Vector, VectorSweeper
from daskssl.solvers.system import Iterate, LinearSystem
from daskssl.store.arrays import StoredArray
from daskssl.store.graph import StoredGraph


@dataclass(frozen=True)
class EarlierScores:
    """The scores of the same method, in the user's row order of the earlier result."""

    scores: StoredArray
    columns: Array
    """The earlier column of each of today's classes, or -1 for a new class."""
    dummy: StoredArray | None
    rows_today: Callable[[int, int], Array] = np.arange
    """Gives today's row numbers of a range of the earlier rows, and -1 for those that are gone."""


class _Rows(NamedTuple):
    row_numbers: Array
    values: Array


def write_guess(
    run: Run, graph: StoredGraph, assembly: Assembly, earlier: EarlierScores
) -> Iterate:
    """Return an iterate with the earlier scores on the free rows, and today's fixed values."""
    system, block_rows = assembly.system, run.plan.rows
    # A chunk of the earlier scores, which may have had more classes, takes no more than a block.
    earlier_rows, earlier_classes = earlier.scores.shape
    fitting = block_rows * system.columns.count // earlier_classes
    chunk_rows = min(max(1, fitting), block_rows)
    chunks = range(len(range(0, earlier_rows, chunk_rows)))

    owners = RowsToBlocks.open(run, graph, system.workspace, "earlier").owners
    sent = Dataset(system.workspace.transient, "earlier-scores", _Rows)
    shuffle = Shuffle(sent, chunks, len(system.blocks))
    scatter = partial(_scatter_chunk, system, earlier, owners, shuffle, chunk_rows)
    run.map("prepare", scatter, chunks)
    owners.drop()

    sweeper = system.workspace.sweeper(run)
    guess, new_rows = sweeper.grouped(system.groups), sweeper.vector()
    counts = sweeper.sweep("prepare", partial(_gather_block, assembly, shuffle, guess, new_rows))
    shuffle.drop()
    if any(counts):
        guess = _relax(sweeper, system, guess, new_rows)
    sweeper.discard(new_rows)
    sweeper.clear()
    return guess


def _scatter_chunk(
    system: LinearSystem,
    earlier: EarlierScores,
    owners: ArrayDataset,
    out: Shuffle[_Rows],
    chunk_rows: int,
    chunk: int,
) -> None:
    """Send a chunk of the earlier scores to the blocks, in today's rows and columns."""
    columns, start = system.columns, chunk * chunk_rows
    stop = min(earlier.scores.shape[0], start + chunk_rows)
    values = np.zeros((stop - start, columns.wanted), system.dtype)
    values[:, : columns.primary] = earlier.scores.read(start, stop)[:, earlier.columns]
    values[:, np.flatnonzero(earlier.columns < 0)] = 0
    if columns.has_auxiliary and earlier.dummy:
        values[:, -1] = np.nan_to_num(earlier.dummy.read(start, stop))
    rows = earlier.rows_today(start, stop).astype(np.int32)
    remaining = rows >= 0
    if not remaining.all():
        rows, values = rows[remaining], values[remaining]
    out.scatter(chunk, owners.read()[rows], _Rows(rows, values))


def _gather_block(
    assembly: Assembly, shuffle: Shuffle[_Rows], out: Iterate, new_rows: Vector, block: int
) -> int:
    """Write a block of the guess, scaled as the solver's columns are.

    Also list its free rows that got no scores in `new_rows`, and return their number.
    """
    system = assembly.system
    row_numbers = assembly.members.fields(block).row_numbers
    order = np.argsort(row_numbers)
    received = shuffle.gather_all(block)
    places = order[row_numbers.searchsorted(received.row_numbers, sorter=order)]
    scaled = received.values * system.columns.column_scale / assembly.scale(block)[places, None]

    x = system.expand(system.fixed_values, block, slice(0, system.columns.count))
    free = system.matrix.fields(block).diagonal > 0
    x[places[free[places]], : system.columns.wanted] = scaled[free[places]]
    out.write(block, x)
    free[places] = False
    new_rows.write(block, np.flatnonzero(free))
    return int(free.sum())


def _relax(sweeper: VectorSweeper, system: LinearSystem, x: Iterate, rows: Vector) -> Iterate:
    """Return the iterate after a Jacobi sweep of only the listed `rows`."""
    r = system.residual(sweeper, "prepare", x).r
    relaxed = sweeper.grouped(system.groups)
    sweeper.sweep("prepare", partial(_add_residual, system.columns.wanted, x, r, rows, relaxed))
    sweeper.discard(*x.parts, *r.parts)
    return relaxed


def _add_residual(
    columns: int, x: Iterate, r: Iterate, rows: Vector, out: Iterate, block: int
) -> None:
    """Make a Jacobi step on a block's listed `rows`. K has a unit diagonal, so that is x + r."""
    values, listed = x.read(block).copy(), rows.read(block)
    values[listed, :columns] += r.read(block)[listed, :columns]
    out.write(block, values)
