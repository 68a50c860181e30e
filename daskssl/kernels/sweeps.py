"""One block's share of an iteration on K x = b, for all classes at once.

Row i of the operator is (K x)_i = leak_i x_i + flow_i Σ_j P_ij (x_i − x_j), where the rows of P
sum to one and leak + flow = 1. Written in differences, it is exact on constants, which is what
lets float32 solve systems as near singular as a harmonic one. K is symmetric under the inner
product weighted by `mass`, the diagonal before scaling.

A vector named u holds the block's own rows followed by its boundary rows. Arrays of coefficients
and sums have their columns padded to a multiple of `WIDTH`.
"""

from typing import Any, NamedTuple

import numpy as np

from daskssl.kernels.jit import Array, inlined, inner, kernel
from daskssl.kernels.lanes import WIDTH, load, store, widen


class Operator(NamedTuple):
    indptr: Array
    columns: Array
    p: Array
    flow: Array
    leak: Array
    mass: Array
    """Zero on rows whose value is fixed."""


def padded(values: Array, dtype: Any) -> Array:
    """Return coefficients as a matrix whose rows hold whole lanes."""
    values = np.atleast_2d(values)
    out = np.zeros((len(values), -(-values.shape[1] // WIDTH) * WIDTH), dtype)
    out[:, : values.shape[1]] = values
    return out


@inner
def _apply(k: Operator, u: Array, i: int, c: int) -> Any:
    own = load(u, i, c)
    total = own - own
    for e in range(np.uint64(k.indptr[i]), np.uint64(k.indptr[i + 1])):
        total = total + k.p[e] * (own - load(u, k.columns[e], c))
    return k.leak[i] * own + k.flow[i] * total


@inlined
def _add(sums: Array, row: int, c: int, value: Any) -> None:
    store(sums, row, c, load(sums, row, c) + value)


@kernel
def residual(k: Operator, u: Array, b: Array, out: Array, sums: Array) -> None:
    """Write b − K u, and add its squared norm and that of u to the two rows of `sums`."""
    for i in range(len(out)):
        for c in range(0, out.shape[1], WIDTH):
            r = load(b, i, c) - _apply(k, u, i, c)
            store(out, i, c, r)
            own = widen(load(u, i, c))
            _add(sums, 0, c, k.mass[i] * widen(r) * widen(r))
            _add(sums, 1, c, k.mass[i] * own * own)


@kernel
def precondition(r: Array, s: Array, alpha: Array, cells: Array, coarse: Array, u: Array) -> None:
    """Write the next residual r − α s, plus the coarse correction of each row's cell."""
    for i in range(len(u)):
        for c in range(0, u.shape[1], WIDTH):
            stepped = load(r, i, c) - load(alpha, 0, c) * load(s, i, c)
            store(u, i, c, stepped + load(coarse, cells[i], c))


class Krylov(NamedTuple):
    """The vectors of conjugate gradients: residual, s = K p, direction and solution."""

    r: Array
    s: Array
    p: Array
    x: Array


@kernel
def conjugate(
    k: Operator,
    u: Array,
    old: Krylov,
    alpha: Array,
    beta: Array,
    cells: Array,
    new: Krylov,
    dots: Array,
    cell_sums: Array,
) -> None:
    """Finish the last step with α, and form the next direction from u and β.

    Adds (r, r), (r, s), (s, s), (p, s) and (r, p) to the rows of `dots`, and the sums of r and s
    over cell g to rows 2g and 2g + 1 of `cell_sums`.
    """
    for i in range(len(new.x)):
        for c in range(0, new.x.shape[1], WIDTH):
            a, b = load(alpha, 0, c), load(beta, 0, c)
            s, p = load(old.s, i, c), load(old.p, i, c)
            store(new.x, i, c, load(old.x, i, c) + a * p)
            r = load(old.r, i, c) - a * s
            s = _apply(k, u, i, c) + b * s
            p = load(u, i, c) + b * p
            store(new.r, i, c, r)
            store(new.s, i, c, s)
            store(new.p, i, c, p)
            r, s, p = widen(r), widen(s), widen(p)
            heavy_r, heavy_s = k.mass[i] * r, k.mass[i] * s
            _add(dots, 0, c, heavy_r * r)
            _add(dots, 1, c, heavy_r * s)
            _add(dots, 2, c, heavy_s * s)
            _add(dots, 3, c, heavy_s * p)
            _add(dots, 4, c, heavy_r * p)
            _add(cell_sums, 2 * cells[i], c, heavy_r)
            _add(cell_sums, 2 * cells[i] + 1, c, heavy_s)


@kernel
def coarsen(k: Operator, cells: Array, first_cell: int, shift: float, out: Array) -> None:
    """Add the block's rows to Zᵀ (K + shift) Z, where Z maps each cell to its free nodes.

    Row g of `out` is cell ``first_cell + g``. Cell 0 holds the fixed nodes.
    """
    for i in range(len(k.mass)):
        own = cells[i]
        if own:
            row = out[own - first_cell]
            row[own] += k.mass[i] * (k.leak[i] + shift)
            for e in range(k.indptr[i], k.indptr[i + 1]):
                other = cells[k.columns[e]]
                if other != own:
                    weight = k.mass[i] * k.flow[i] * k.p[e]
                    row[own] += weight
                    row[other] -= weight
