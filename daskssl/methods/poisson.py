"""Poisson learning."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from daskssl.methods.base import Method, Nodes, System, Vector


@dataclass(frozen=True)
class Poisson(Method):
    """Poisson learning: (D − W) F = Y − mean(Y) on the seeds and 0 elsewhere, with Σ d F = 0.

    From Calder, Cook, Thorpe and Slepčev (2020). Seeds are sources rather than fixed values, which
    suits very few of them. Both the mean and the sum are taken within each connected component. One
    whose seeds all have the same label gets that label, though its scores are 0.
    """

    _signed: ClassVar[bool] = True

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        return System(m=nodes.degree, source=np.ones(len(strength)))

    @staticmethod
    def _sources(y: Any, member: Any) -> Any:
        """Return Y − mean(Y), from sparse matrices of the seeds by class and by component."""
        means = (member.T @ y).tocsr()
        means.data /= np.repeat(member.sum(axis=0), np.diff(means.indptr))
        return y - member @ means
