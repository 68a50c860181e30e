"""What a method is told about the nodes, and what it answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]


@dataclass(frozen=True)
class Nodes:
    degree: Vector
    """The row sums of W, but 1 for a node without edges."""
    seeded: Vector
    entropy: Vector
    """Of one step of a random walk, in nats. Empty unless the method asks for it."""


@dataclass(frozen=True)
class System:
    m: Vector
    source: Vector
    scale: Vector | float = 1.0


class Method(ABC):
    _clamps_seeds: ClassVar[bool] = False
    """Whether seeds keep their rows of Y, whatever their neighbors say."""
    _needs_entropy: ClassVar[bool] = False

    def _coupling(self, nodes: Nodes) -> Vector:
        """Return c. A half makes A equal to W."""
        return np.full(len(nodes.degree), 0.5)

    def _seed_values(self, classes: Vector, weights: Vector) -> Vector:
        """Return the entries of Y, given each seed's class number and weight."""
        return weights

    @abstractmethod
    def _system(self, nodes: Nodes, strength: Vector) -> System:
        """State the system. `strength` holds the row sums of A."""
