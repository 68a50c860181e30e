"""Clumps: small sets of nodes that hold to each other more than to the rest.

Near copies of a row share weights thousands of times those that leave them. Each such clump is
one slow mode of the iteration, and there are too many for the cells to cover. Moving every clump
as one, by its summed residual, cuts the iterations on Fashion-MNIST about fourfold.
"""

from typing import NamedTuple

import numpy as np

from daskssl.kernels.components import number_components, root
from daskssl.kernels.jit import Array, kernel
from daskssl.kernels.lanes import WIDTH, load, widen
from daskssl.kernels.sweeps import Operator, add


class Clumps(NamedTuple):
    of: Array
    """Each row's clump. Rows in none have number 0."""
    share: Array
    """A row's mass over its clump's stiffness."""
    stiffness: Array
    """The diagonal of Zᵀ K Z, where Z maps each clump to its rows."""


@kernel
def _link(k: Operator, parent: Array) -> None:
    """Join each free row to the free row of its block that it is most strongly tied to."""
    for i in range(len(parent)):
        best, strongest = i, 0.0
        for e in range(k.indptr[i], k.indptr[i + 1] if k.mass[i] > 0 else 0):
            j = k.columns[e]
            if j < len(parent) and k.mass[j] > 0 and k.p[e] * k.p[e] > strongest * k.mass[j]:
                best, strongest = j, k.p[e] * k.p[e] / k.mass[j]
        a, b = root(parent, i), root(parent, best)
        parent[max(a, b)] = min(a, b)


@kernel
def _escapes(k: Operator, of: Array, out: Array) -> None:
    """Write the share of each row's mass that leaves its clump."""
    for i in range(len(of)):
        out[i] = k.leak[i]
        for e in range(k.indptr[i], k.indptr[i + 1]):
            if k.columns[e] >= len(of) or of[k.columns[e]] != of[i]:
                out[i] += k.flow[i] * k.p[e]


def find_clumps(k: Operator, shift: float) -> Clumps:
    """`shift` bounds how much a clump amplifies its residual, and so its rounding errors."""
    of, escapes = np.arange(len(k.mass), dtype=np.int32), np.empty(len(k.mass))
    _link(k, of)
    number_components(of)
    several = np.bincount(of) > 1
    of = (several.cumsum() * several).astype(np.int32)[of]
    _escapes(k, of, escapes)
    stiffness = np.bincount(of, k.mass * (escapes + shift))
    stiffness[0] = np.inf
    share = (k.mass / stiffness[of]).astype(k.p.dtype)
    stiffness[0] = 0
    return Clumps(of, share, stiffness)


@kernel
def move_clumps(clumps: Clumps, r: Array, s: Array, moves: Array, dots: Array) -> None:
    """Add up how r and s move clump g, in rows 2g and 2g + 1 of `moves`.

    Adds the clumps' part of the preconditioned (r, r), (r, s) and (s, s) to the rows of `dots`.
    """
    for i in range(len(r)):
        for c in range(0, r.shape[1], WIDTH):
            add(moves, 2 * clumps.of[i], c, clumps.share[i] * load(r, i, c))
            add(moves, 2 * clumps.of[i] + 1, c, clumps.share[i] * load(s, i, c))
    for g in range(len(clumps.stiffness)):
        for c in range(0, r.shape[1], WIDTH):
            by_r, by_s = widen(load(moves, 2 * g, c)), widen(load(moves, 2 * g + 1, c))
            add(dots, 0, c, clumps.stiffness[g] * by_r * by_r)
            add(dots, 1, c, clumps.stiffness[g] * by_r * by_s)
            add(dots, 2, c, clumps.stiffness[g] * by_s * by_s)
