"""Which edges a graph gets, and how much they weigh."""

from dataclasses import dataclass

from daskssl.errors import require_choice, require_count, require_number

SYMMETRIZATIONS = ("mean", "max", "min")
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
class Gaussian:
    """Weigh an edge of length d by exp(−d² / 2σ²).

    Parameters
    ----------
    sigma
        By default, a third of the mean distance to the k-th neighbor.
    """

    sigma: float | None = None

    def __post_init__(self) -> None:
        if self.sigma is not None:
            object.__setattr__(self, "sigma", require_number("sigma", self.sigma, above=0))


@dataclass(frozen=True)
class Binary:
    """Weigh every directed edge 1."""
