"""From a graph and seeds to a result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from daskssl.graph.handle import Graph
from daskssl.labeling.options import Checks, LabelOptions
from daskssl.labeling.planning import plan_labeling
from daskssl.labeling.result import Result, result_store
from daskssl.labeling.running import require_converged, run_labeling
from daskssl.labeling.selection.realignment import starting_from
from daskssl.methods.base import Method
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions
from daskssl.runtime.warn import warn_of_report
from daskssl.store.fs import PathLike

if TYPE_CHECKING:
    from distributed import Client


@takes_client
def propagate(
    graph: Graph | PathLike,
    seeds: Any,
    method: Method | None = None,
    *,
    balance: str | Mapping[Any, float] = LabelOptions.balance,
    conflicts: str = LabelOptions.conflicts,
    solver: str = LabelOptions.solver,
    tol: float | None = None,
    max_iter: int | None = None,
    iterations: int | None = None,
    top_k: int | None = None,
    folds: int | None = None,
    threshold: float | None = None,
    start: Result | PathLike | None = None,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Spread the seeds' labels over the graph.

    Parameters
    ----------
    graph : Graph or path
        The graph, or its store.
    seeds : mapping, table, array, path or Source
        A mapping from id to label; a table of id, label and optional weight, or the path of one;
        a column of AnnData's ``obs``; or an array of integers or text with one entry a node, in
        the graph's order, and -1 or None for unlabeled.
    method : Method, optional
        `GRF` by default. With seeds of a single class the default is `LGC`, since GRF would score
        every node 1. In a graph with types of node, two classes such as ``fraud`` and ``good``, or
        a rare 1 beside 0, get `Blend`, which ranks the rows for the first. It can also use the
        nodes' features, and is usually more accurate.
    balance : {"auto", "none", "uniform"} or mapping, default "auto"
        The priors for class mass normalization. A mapping gives each label's own.
    conflicts : {"all", "last", "refuse"}, default "all"
        What a node gets that is listed with several labels: all of them, its last row's label, or
        an error. ``"all"`` warns of such nodes, unless they are over an eighth of the seeds. The
        data then count as multi-label, and ``balance="auto"`` does not balance.
    solver : {"auto", "cg", "jacobi"}, default "auto"
        Conjugate gradients, which ``"auto"`` picks, or Jacobi sweeps.
    tol : float, optional
        The relative residual that every class must reach, by default 1e-5. A smaller one doubles
        the precision of the scores, and their memory.
    max_iter : int, optional
        The most iterations, by default 10,000.
    iterations : int, optional
        Make exactly this many Jacobi sweeps from the seeds instead.
    top_k : int, optional
        Keep only each node's best `top_k` scores. With over four times as many classes, the sweeps
        themselves are sparse, so that memory and disk do not grow with the classes. The report's
        ``dropped_mass`` is the mean share of a node's scores that is cut off.
    folds : int, optional
        Also hold out the seeds in this many folds, such as 5. That gives the report's ``held_out``
        accuracy, calibrates each row's ``confidence``, and lets `suspects` rank the seeds. With one
        class it gives ``held_out_ranking``: how high the held-out seeds rank among the other rows.
    threshold : float, optional
        The confidence, between 0 and 1, below which a row is ``undecided``. It implies five folds.
    start : Result or path, optional
        An earlier result on the same graph, or from before `update_graph` changed it. The solver
        sets out from its scores where it can.
    memory, client, scratch, progress
        As in `build_graph`. Working files lie beside the graph by default.

    Returns
    -------
    Result
        A label or a reason for none, and the scores, for every node.

    Raises
    ------
    NotConverged
        If `max_iter` comes first. Its ``result`` holds the partial result.
    BudgetError
        If the solve does not fit in `memory`.

    References
    ----------
    Zhu, Ghahramani and Lafferty (2003). Semi-Supervised Learning Using Gaussian Fields and Harmonic
    Functions. It has both the default method and class mass normalization.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> propagate(graph, {0: "near", 4: "far"}).to_pandas()["label"].tolist()
    ['near', 'near', 'near', 'far', 'far']
    """
    checks = Checks(folds, threshold)
    options = LabelOptions(balance, solver, tol, max_iter, iterations, top_k, conflicts)
    labeling = plan_labeling(graph, seeds, method, options, memory)
    earlier = None if start is None else result_store(start)  # Held, so that its files stay.
    if earlier:
        labeling = starting_from(labeling, earlier)
    work_area = RunOptions(memory, scratch, progress).work_area(labeling.graph.path, "label")
    result = run_labeling(labeling, checks, work_area, progress=progress)
    require_converged(labeling, warn_of_report(result))
    return result
