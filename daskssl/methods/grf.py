"""Gaussian random fields."""

from dataclasses import dataclass
from typing import ClassVar

from daskssl.methods.base import Method, Nodes, System, Vector


@dataclass(frozen=True)
class GRF(Method):
    """Gaussian random fields: seeds keep their labels, and every other node averages its neighbors.

    The scores are the harmonic function (D_uu − W_uu) F_u = W_ul Y_l of Zhu, Ghahramani and
    Lafferty (2003): the chance that a random walk first meets a seed of each class.
    """

    _clamps_seeds: ClassVar[bool] = True

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        return System(m=nodes.degree, source=nodes.degree)
