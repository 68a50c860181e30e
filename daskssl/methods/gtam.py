"""Graph transduction via alternating minimization."""

from dataclasses import dataclass, replace

from daskssl.errors import require_choice
from daskssl.methods.base import Method, Nodes, System, Vector
from daskssl.methods.lgc import LGC

SCHEDULES = ("auto", "greedy", "batched")


@dataclass(frozen=True)
class GTAM(Method):
    """Graph transduction via alternating minimization, from Wang, Jebara and Chang (2008).

    The scores are F = P V Y with P = (L/μ + I)⁻¹, as in `LGC`. V gives a labeled node of class j
    the weight prior_j · d_i / (the degrees of all nodes of class j). The unlabeled node with the
    largest entry of F gets that label and joins Y, and so on until none is left. The priors are
    those of `propagate`'s ``balance``, and equal if that is ``"none"``.

    Parameters
    ----------
    mu
        As in `LGC`.
    schedule
        ``"greedy"`` labels one node at a time, with P in memory. ``"batched"`` grows the labeled
        set geometrically in 60 rounds, at any size. ``"auto"`` is greedy up to 2,000 nodes.
    """

    mu: float = LGC.mu
    schedule: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "mu", LGC(self.mu).mu)
        require_choice("schedule", self.schedule, SCHEDULES)

    def _system(self, nodes: Nodes, strength: Vector) -> System:
        """The rest of V is a factor for each class, which can follow the solve."""
        system = LGC(self.mu)._system(nodes, strength)
        return replace(system, source=system.source * nodes.degree)

    def _is_greedy(self, nodes: int) -> bool:
        return self.schedule == "greedy" or (self.schedule == "auto" and nodes <= 2000)
