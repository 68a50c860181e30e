"""What a method is told about the nodes, and what it answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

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
    given: Vector
    """The caller's own p_inj and p_cont, as two columns. Empty if there are none."""


@dataclass(frozen=True)
class System:
    m: Vector
    source: Vector
    scale: Vector | float = 1.0
    dummy: Vector | None = None
    """The right-hand side of the dummy label."""


@dataclass(frozen=True)
class Method(ABC):
    _clamps_seeds: ClassVar[bool] = False
    """Whether seeds keep their rows of Y, whatever their neighbors say."""
    _needs_entropy: ClassVar[bool] = False
    _has_dummy: ClassVar[bool] = False
    _signed: ClassVar[bool] = False
    """Whether the columns being solved take both signs. They then need float64."""

    def _coupling(self, nodes: Nodes) -> Vector:
        """Return c. A half makes A equal to W."""
        return np.full(len(nodes.degree), 0.5)

    def _fixed(self, nodes: Nodes) -> Vector:
        """Return the nodes that take source / m times their row of Y, and heed no neighbor."""
        return np.asarray(nodes.seeded & self._clamps_seeds)

    def _seed_values(self, classes: Vector, weights: Vector) -> Vector:
        """Return the entries of Y, given each seed's class number and weight."""
        return weights

    @abstractmethod
    def _system(self, nodes: Nodes, strength: Vector) -> System:
        """State the system. `strength` holds the row sums of A."""

    def _bare(self) -> Self:
        """Return a copy without the caller's arrays, which is light enough for every task."""
        bare = object.__new__(type(self))
        vars(bare).update({f.name: getattr(self, f.name) if f.repr else None for f in fields(self)})
        return bare

    def _describe(self) -> dict[str, Any]:
        values = {f: getattr(self, f.name) for f in fields(self)}
        shown = {f.name: v if f.repr else "given" for f, v in values.items() if v is not None}
        return {"kind": type(self).__name__, **shown}
