"""Adsorption."""

from dataclasses import dataclass

from daskssl.methods.base import Nodes, System, Vector
from daskssl.methods.walk import Walk


@dataclass(frozen=True)
class Adsorption(Walk):
    """Adsorption: F_v = p_inj Y_v + p_cont Σ_u W_uv F_u / Σ_u W_uv.

    Algorithm 1 of Talukdar and Crammer (2009), after Baluja and others (2008).

    Parameters
    ----------
    beta
        Above 1. The larger it is, the more a walk continues through nodes with many neighbors.
    heuristic
        The formula for the walk's probabilities: the ``"paper"``'s, or that of its authors'
        toolkit, ``"junto"``.
    normalize_seeds
        Whether each class's seed weights are scaled to sum one.
    """

    beta: float = 2.0

    def __post_init__(self) -> None:
        self._check(self.beta)

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        p_inj, p_cont = self._probabilities(nodes, self.beta)
        m = nodes.degree / p_cont
        return System(m, source=p_inj * m)
