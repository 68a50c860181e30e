"""Which edges a graph gets, and how much they weigh."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daskssl.errors import UsageError, require_choice, require_count, require_number

SYMMETRIZATIONS = ("mean", "max", "min")
METRICS = ("euclidean", "cosine", "manhattan", "minkowski", "chi2", "precomputed")
MATCHERS = ("prices", "bp")
REPEATS, SELF_LOOPS = ("sum", "max", "refuse"), ("drop", "refuse")
SEARCHES = ("auto", "exact", "approximate")


@dataclass(frozen=True)
class KNN:
    """Join each point to its `k` nearest other points. Ties go to the lower row number.

    Parameters
    ----------
    k
        Neighbors a point, itself not counted.
    symmetrize
        How the weights of an edge's two directions combine, a missing one counting as 0:
        ``"mean"``, ``"max"``, or ``"min"``, which keeps mutual neighbors only.
    """

    k: int = 12
    symmetrize: str = "mean"

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", require_count("k", self.k))
        require_choice("symmetrize", self.symmetrize, SYMMETRIZATIONS)


@dataclass(frozen=True)
class BMatching:
    """Give every point exactly `b` neighbors, at the least total distance.

    The graph's report has the ``cost``, a proven ``lower_bound``, and the ``gap`` between them.

    Parameters
    ----------
    b
        Neighbors a point. With an odd number of points it must be even.
    solver
        ``"prices"``, or ``"bp"`` to pick the edges by max-product belief propagation, as Jebara,
        Wang and Chang (2009) do. That is slower and no better.
    """

    b: int = 12
    solver: str = "prices"

    def __post_init__(self) -> None:
        object.__setattr__(self, "b", require_count("b", self.b))
        require_choice("solver", self.solver, MATCHERS)


@dataclass(frozen=True)
class Epsilon:
    """Join every two points that are at most `radius` apart."""

    radius: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", require_number("radius", self.radius, above=0))


@dataclass(frozen=True)
class Gaussian:
    """Weigh an edge of length d by exp(−d² / 2σ²).

    Parameters
    ----------
    sigma
        By default, a third of the radius, or of the mean distance to the k-th (or b-th) neighbor.
    """

    sigma: float | None = None

    def __post_init__(self) -> None:
        if self.sigma is not None:
            object.__setattr__(self, "sigma", require_number("sigma", self.sigma, above=0))


@dataclass(frozen=True)
class Binary:
    """Weigh every directed edge 1."""


@dataclass(frozen=True)
class LLR:
    """Locally linear reconstruction: a point's edges get the weights, non-negative and of sum one,
    with which its neighbors come nearest to it. An edge of weight 0 both ways is left out."""


@dataclass(frozen=True)
class Kernel:
    """A metric from your own kernel k: the distance is √(k(a, a) + k(b, b) − 2 k(a, b)).

    Parameters
    ----------
    function
        Takes two blocks of rows, and returns the matrix of k between them. The functions in
        ``sklearn.metrics.pairwise`` do.
    """

    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(
                f"The kernel is {self.function!r:.60}. Give a function of two blocks of rows."
            )
