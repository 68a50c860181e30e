"""Which solver runs, and for how long."""

from dataclasses import dataclass, replace

from daskssl.errors import UsageError, require_choice, require_count, require_number

SOLVERS = ("auto", "jacobi", "cg")
TOL, SPARSE_TOL = 1e-5, 1e-4
MAX_ITER = 10_000


@dataclass(frozen=True)
class Stopping:
    solver: str
    tol: float
    max_iter: int
    fixed: bool
    """Whether to make exactly `max_iter` sweeps from the seeds."""
    itemsize: int = 4
    """Of the vectors. float32 reaches the default tolerance, and a tighter one takes float64."""


def choose_stopping(
    solver: str,
    tol: float | None,
    max_iter: int | None,
    iterations: int | None,
    *,
    sparse: bool = False,
) -> Stopping:
    require_choice("solver", solver, SOLVERS)
    if sparse and iterations is None:
        if solver == "cg":
            raise UsageError(
                "top_k keeps scores sparse, which only Jacobi sweeps can. Leave solver out."
            )
        return replace(
            choose_stopping("jacobi", SPARSE_TOL if tol is None else tol, max_iter, None),
            itemsize=4,
        )
    if iterations is None:
        tol = TOL if tol is None else require_number("tol", tol, above=0, below=1)
        max_iter = MAX_ITER if max_iter is None else require_count("max_iter", max_iter)
        solver = "cg" if solver == "auto" else solver
        return Stopping(solver, tol, max_iter, fixed=False, itemsize=4 if tol >= TOL else 8)
    if solver == "cg" or tol is not None or max_iter is not None:
        raise UsageError(
            "iterations asks for exactly that many Jacobi sweeps, so solver='cg', tol and max_iter "
            "would be ignored. Leave them out, or use max_iter instead of iterations."
        )
    return Stopping("jacobi", TOL, require_count("iterations", iterations, least=0), fixed=True)
