"""Local and global consistency."""

from dataclasses import dataclass

import numpy as np

from daskssl.errors import require_number
from daskssl.methods.base import Method, Nodes, System, Vector


@dataclass(frozen=True)
class LGC(Method):
    """Local and global consistency: F = (L/μ + I)⁻¹ Y, with L the normalized Laplacian.

    From Zhou, Bousquet, Lal, Weston and Schölkopf (2004).

    Parameters
    ----------
    mu
        How strongly scores are held to the seeds. scikit-learn's ``alpha`` is 1 / (1 + μ).
    """

    mu: float = 0.05

    def __post_init__(self) -> None:
        object.__setattr__(self, "mu", require_number("mu", self.mu, above=0))

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        # With F = √D G, the definition becomes ((1 + μ) D − W) G = μ √D Y.
        root = np.sqrt(nodes.degree)
        return System(m=(1 + self.mu) * nodes.degree, source=self.mu * root, scale=root)
