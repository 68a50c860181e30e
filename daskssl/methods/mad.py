"""Modified Adsorption."""

from dataclasses import dataclass

from daskssl.errors import require_number
from daskssl.methods.base import Nodes, System, Vector
from daskssl.methods.walk import Walk


@dataclass(frozen=True)
class MAD(Walk):
    """Modified Adsorption, equation 10 of Talukdar and Crammer (2009)::

        M_vv F_v = μ1 p_inj(v) Y_v + μ2 Σ_u (p_cont(v) + p_cont(u)) W_uv F_u + μ3 p_abnd(v) r
        M_vv     = μ1 p_inj(v)     + μ2 Σ_u (p_cont(v) + p_cont(u)) W_uv     + μ3

    r is 1 for the dummy label, and 0 for the others.

    Parameters
    ----------
    mu1, mu2, mu3
        How much it matters to agree with the seeds, to agree with neighbors, and to stay small.
    beta, heuristic, normalize_seeds, probabilities
        As in `Adsorption`.
    """

    mu1: float = 1.0
    mu2: float = 0.01
    mu3: float = 0.01
    beta: float = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "mu1", require_number("mu1", self.mu1, above=0))
        object.__setattr__(self, "mu2", require_number("mu2", self.mu2, above=0))
        object.__setattr__(self, "mu3", require_number("mu3", self.mu3, least=0))
        self._check(self.beta)

    def _coupling(self, nodes: Nodes) -> Vector:
        _, p_cont = self._probabilities(nodes, self.beta)
        return self.mu2 * p_cont

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        p_inj, p_cont = self._probabilities(nodes, self.beta)
        m = self.mu1 * p_inj + strength + self.mu3
        return System(m, source=self.mu1 * p_inj, dummy=self.mu3 * (1 - p_inj - p_cont))
