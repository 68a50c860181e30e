"""The coarse correction: the exact solution among functions that are constant on each cell.

Sweeps are slow on errors that vary little from node to node, and those are the ones that a few
hundred cells can represent. Added to Jacobi's preconditioner, it needs no pass of its own.
"""

from functools import partial

import numpy as np
import scipy.linalg

from daskssl.kernels import sweeps
from daskssl.kernels.jit import Array
from daskssl.runtime.run import Run
from daskssl.solvers.problem import Problem

_SHIFT = 1e-7
"""Times a cell's mass. Keeps the inverse from amplifying rounding in a nearly detached cell."""


def own_cells(problem: Problem, cells: Array, block: int) -> slice:
    """Return the run of cells that a block's free rows lie in."""
    own = cells[: problem.blocks.size(block)]
    last = int(own.max())
    return slice(int(own.min(where=own > 0, initial=last)), last + 1)


def invert_coarse(run: Run, problem: Problem) -> Array:
    """Return (Zᵀ K Z)⁻¹, with an empty row and column for the fixed nodes in cell 0."""
    size = problem.cells + 1
    matrix, inverse = np.zeros((size, size)), np.zeros((size, size))
    for cells, rows in run.sweep("prepare", partial(_rows, problem), len(problem.blocks)):
        matrix[cells] += rows
    used = np.flatnonzero(matrix.diagonal() > 0)
    scaling = np.outer(*2 * [matrix.diagonal()[used] ** -0.5])
    scaled = ((matrix + matrix.T) / 2)[np.ix_(used, used)] * scaling
    factor = scipy.linalg.cho_factor(scaled, overwrite_a=True)
    inverse[np.ix_(used, used)] = scipy.linalg.cho_solve(factor, np.eye(len(used))) * scaling
    return inverse


def _rows(problem: Problem, block: int) -> tuple[slice, Array]:
    operator, cells = problem.operator(block), problem.cells_of(block)
    own = own_cells(problem, cells, block)
    rows = np.zeros((own.stop - own.start, problem.cells + 1))
    sweeps.coarsen(operator, cells, own.start, _SHIFT, rows)
    return own, rows
