"""The precision-recall break-even point: a class's precision among as many rows as it truly has.

A first pass finds the least score among each class's best rows, and a second counts. Rows that tie
at that score share the places that are left, so the order of the rows does not matter.
"""

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.quality.gold import Matched


class BestScores:
    """Keeps up to ``most[c]`` scores of each class c."""

    def __init__(self, most: Array) -> None:
        self._most, self._floors = most, np.full(len(most), -np.inf)
        self._parts, self._count = [(np.empty(0, np.int32), np.empty(0))], 0

    def add(self, rows: Matched) -> None:
        classes, scores, _ = _listed(rows, len(self._most))
        keep = scores > self._floors[classes]
        self._parts.append((classes[keep], scores[keep]))
        self._count += int(keep.sum())
        if self._count > 2 * self._most.sum():
            self._floors = self.cutoffs(self._most)

    def cutoffs(self, counts: Array) -> Array:
        """Return each class's score at the given rank, or −∞ if fewer rows list it."""
        classes, scores = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.lexsort((-scores, classes))
        classes, scores = classes[order], scores[order]
        ranks = np.arange(1, len(classes) + 1) - classes.searchsorted(classes)
        keep, last = ranks <= self._most[classes], ranks == counts[classes]
        self._parts, self._count = [(classes[keep], scores[keep])], int(keep.sum())
        cutoffs = np.full(len(counts), -np.inf)
        cutoffs[classes[last]] = scores[last]
        return cutoffs


def _listed(rows: Matched, classes: int) -> tuple[Array, Array, Array]:
    listed = (rows.labels >= 0) & (rows.labels < classes) & ~np.isnan(rows.scores)
    return rows.labels[listed], rows.scores[listed], rows.right[listed]


def count_at_cutoffs(rows: Matched, cutoffs: Array) -> Array:
    """By class: the rows above the cutoff and the right ones among them, and likewise at it."""
    classes, scores, right = _listed(rows, len(cutoffs))
    above, at = scores > cutoffs[classes], scores == cutoffs[classes]
    masks = above, above & right, at, at & right
    return np.array([np.bincount(classes[mask], minlength=len(cutoffs)) for mask in masks])


def break_even(counts: Array, cutoffs: Array, support: Array, rows: int) -> Array:
    """Where too few rows list a class, all the others tie below them."""
    above, right_above, at, right_at = counts
    at = np.where(np.isinf(cutoffs), rows - above, at)
    right_at = np.where(np.isinf(cutoffs), support - right_above, right_at)
    hits = right_above + (support - above) * right_at / np.maximum(at, 1)
    return np.asarray(hits / np.maximum(support, 1))
