"""Adsorption."""

from dataclasses import dataclass

import numpy as np

from daskssl.methods.base import Nodes, System, Vector
from daskssl.methods.walk import Walk


@dataclass(frozen=True)
class Adsorption(Walk):
    """Adsorption: F_v = p_inj Y_v + p_cont Σ_u W_uv F_u / Σ_u W_uv + p_abnd r.

    Algorithm 1 of Talukdar and Crammer (2009), after Baluja and others (2008). r is 1 for the dummy
    label, which stands for an abandoned walk, and 0 for the others.

    Parameters
    ----------
    beta
        Above 1. The larger it is, the more a walk continues through nodes with many neighbors.
    heuristic
        The formula for the walk's probabilities: the ``"paper"``'s, or that of its authors'
        toolkit, ``"junto"``.
    normalize_seeds
        Whether each class's seed weights are scaled to sum one.
    probabilities
        Your own, instead of the heuristic's: an array, or the path of one, with a row for each
        node and the columns p_inj, p_cont and perhaps p_abnd.
    """

    beta: float = 2.0

    def __post_init__(self) -> None:
        self._check(self.beta)

    def _fixed(self, nodes: Nodes) -> Vector:
        return self._probabilities(nodes, self.beta)[1] < 1e-12

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        p_inj, p_cont = self._probabilities(nodes, self.beta)
        m = nodes.degree / np.where(self._fixed(nodes), 1, p_cont)
        return System(m, source=p_inj * m, dummy=(1 - p_inj - p_cont) * m)
