"""The controlled random walk that Adsorption and its successors share.

From section 2.2 of Talukdar and Crammer, New Regularized Algorithms for Transductive Learning
(2009). At each node the walk injects the node's seed label, continues, or is abandoned.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from daskssl.errors import UsageError, require_choice, require_number
from daskssl.methods.base import Method, Nodes, Vector

HEURISTICS = ("paper", "junto")


@dataclass(frozen=True)
class Walk(Method):
    _: KW_ONLY
    heuristic: str = "paper"
    normalize_seeds: bool = True
    probabilities: Any = field(default=None, repr=False, compare=False)

    _has_dummy: ClassVar[bool] = True
    _needs_entropy: ClassVar[bool] = True

    def _check(self, beta: float) -> None:
        object.__setattr__(self, "beta", require_number("beta", beta, above=1))
        require_choice("heuristic", self.heuristic, HEURISTICS)
        if not isinstance(self.normalize_seeds, bool):
            raise UsageError(f"normalize_seeds is {self.normalize_seeds!r}. Give True or False.")
        if self.probabilities is not None and (beta, self.heuristic) != (2, "paper"):
            raise UsageError(
                "beta and heuristic have no effect when you give the probabilities. Leave them out."
            )

    def _seed_values(self, classes: Vector, weights: Vector) -> Vector:
        return weights / np.bincount(classes, weights)[classes] if self.normalize_seeds else weights

    def _probabilities(self, nodes: Nodes, beta: float) -> tuple[Vector, Vector]:
        """Return p_inj and p_cont. The walk is abandoned with the rest."""
        if len(nodes.given):
            return nodes.given[:, 0], nodes.given[:, 1]
        if self.heuristic == "paper":
            h = nodes.entropy
            c = np.log(beta) / np.log(beta + np.exp(h))
        else:
            h = nodes.entropy / np.log(2)
            c = np.log(beta) / np.log(beta + h)
        d = np.where(nodes.seeded, (1 - c) * np.sqrt(h), 0)
        z = np.maximum(c + d, 1)
        # A seed with one neighbor has no entropy, and by the formula would inject nothing.
        mute = nodes.seeded & (d < 1e-8)
        return np.where(mute, 0.99, d / z), np.where(mute, 0.01, c / z)
