"""Embeds the nodes of a small graph so that near ones send their random walks to the same places.

With P as the lazy walk's transition matrix and R as Gaussian noise, row i of Pᵗ R is a random
projection of where a walk from i is after t steps. So distances between the rows estimate diffusion
distances, and no eigenvector is computed.
"""

import numpy as np
import scipy.sparse

from daskssl.kernels.jit import Array

DIMENSIONS = 64

_LAZINESS = 0.25
"""A walk stays put with this chance, so that it does not oscillate on a bipartite graph."""
_SCALES = {8: 0.5, 32: 1.0}
"""Walks of these lengths count with these weights.

Long ones find the groups that a label fills. Short ones still tell apart the rows within a group
that long ones cover evenly.
"""
_NOISE_SEED = 0


def embed(weights: scipy.sparse.csr_array) -> Array:
    """Return a float32 vector of length 1 for each node."""
    degree = weights.sum(axis=1)
    moves = scipy.sparse.diags_array((1 - _LAZINESS) / np.where(degree > 0, degree, 1)) @ weights
    stays = scipy.sparse.diags_array(np.where(degree > 0, _LAZINESS, 1))
    walk = scipy.sparse.csr_array(moves + stays, dtype=np.float32)
    shape = weights.shape[0], DIMENSIONS
    diffused = np.random.default_rng(_NOISE_SEED).standard_normal(shape, np.float32)
    vectors = np.zeros(shape, np.float32)
    for step in range(1, max(_SCALES) + 1):
        diffused = walk @ diffused
        if step in _SCALES:  # All walks end alike in the long run, so what they share is removed.
            vectors += _SCALES[step] * _of_length_one(diffused - diffused.mean(axis=0))
    return _of_length_one(vectors)


def _of_length_one(vectors: Array) -> Array:
    """Scale the rows, so that a few which walks hardly leave do not draw all centers to them."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))
