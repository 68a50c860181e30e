"""k-means cells, numbered so that near cells get near numbers.

Cells need not be good clusters. They give the store its locality order, exact search its tiles,
approximate search its candidates and the solver its coarse space.
"""

from functools import partial

import numpy as np
import scipy.sparse

from daskssl.graph.scan import Spool
from daskssl.kernels.jit import Array
from daskssl.kernels.neighbors import compare, with_empty_lists
from daskssl.runtime.run import Run
from daskssl.store.scratch import Scratch

_ROUNDS = 5


def nearest_cells(x: Array, centroids: Array, scale: float) -> Array:
    points = with_empty_lists(x, np.full(len(x), -1), 1)
    cells = with_empty_lists(centroids, np.arange(len(centroids)), 0)
    center = centroids.mean(axis=0, dtype=np.float64)
    compare(points, np.arange(len(x)), cells, cells.keys, center, scale)
    return points.neighbors[:, 0].astype(np.int32)


def train_cells(run: Run, scratch: Scratch, spool: Spool) -> Array:
    """Return the centroids after a few of Lloyd's rounds on the sample."""
    centroids = spool.starters
    if not len(centroids):
        centroids = np.zeros((1, centroids.shape[1]), centroids.dtype)
    groups = np.array_split(np.arange(spool.slabs), min(spool.slabs, run.plan.slots, 4))
    for round_ in range(_ROUNDS if len(centroids) > 1 else 0):
        scratch.put(f"means-{round_}", [centroids])
        found = run.map("cells", partial(_add_up, scratch, f"means-{round_}", spool.scale), groups)
        sums, counts = (np.sum(part, axis=0) for part in zip(*found, strict=True))
        if counts.any():
            centroids = (sums[counts > 0] / counts[counts > 0, None]).astype(centroids.dtype)
        scratch.drop([f"means-{round_}"])
    scratch.drop(f"sample-{slab}" for slab in range(spool.slabs))
    return centroids[_tour(centroids * np.float64(spool.scale), np.arange(len(centroids)))]


def _add_up(scratch: Scratch, key: str, scale: float, slabs: Array) -> tuple[Array, Array]:
    (centroids,) = scratch.get(key, 1)
    sums, counts = np.zeros(centroids.shape), np.zeros(len(centroids), np.int64)
    for slab in slabs:
        (x,) = scratch.get(f"sample-{slab}", 1)
        cells = nearest_cells(x, centroids, scale)
        members = (np.ones(len(x)), cells, np.arange(len(x) + 1))
        sums += scipy.sparse.csc_array(members, shape=(len(centroids), len(x))) @ x
        counts += np.bincount(cells, minlength=len(centroids))
    return sums, counts


def _tour(centroids: Array, members: Array) -> Array:
    """Order centroids by splitting them at their mean, across their widest direction."""
    if len(members) <= 2:
        return members
    centered = centroids[members] - centroids[members].mean(axis=0)
    along = centered @ centered[np.einsum("ij,ij->i", centered, centered).argmax()]
    for _ in range(3):
        along = centered @ (along / (np.abs(along).max() or 1) @ centered)
    members = members[np.argsort(along, kind="stable")]
    if len(members) <= 6:
        return members
    cut = np.clip(np.count_nonzero(along < 0), len(members) // 5, len(members) * 4 // 5)
    return np.concatenate([_tour(centroids, members[:cut]), _tour(centroids, members[cut:])])
