"""From features to a stored graph."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from daskssl.errors import UsageError, require_choice, require_number
from daskssl.formats.features import Features, open_features
from daskssl.graph.handle import Graph, announce
from daskssl.graph.metrics import METRICS
from daskssl.graph.options import KNN, SEARCHES, Binary, Gaussian
from daskssl.graph.order import order_rows
from daskssl.graph.regroup import regroup
from daskssl.graph.scan import scan
from daskssl.graph.search import choose_search, find_neighbors
from daskssl.graph.symmetrize import Edges, symmetrize
from daskssl.graph.weigh import weigh
from daskssl.graph.write import Piece, write_graph
from daskssl.plan import Plan, cell_rows, plan_build
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run, running
from daskssl.store.graphs import Draft, check_target, drafting
from daskssl.store.paths import PathLike, WorkFolder, local_path


def build_graph(
    features: Any,
    store: PathLike,
    *,
    edges: KNN = KNN(),
    weights: Gaussian | Binary = Gaussian(),
    metric: str = "euclidean",
    search: str = "auto",
    recall: float = 0.98,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Graph:
    """Join each row of `features` to its nearest neighbors, and store the graph.

    Parameters
    ----------
    features
        A matrix with one row a node: a NumPy, Dask or Zarr array, or the path of a ``.npy`` file
        or a Zarr array. A node's id is its row number.
    store
        The folder to write.
    edges, weights
        Which edges to keep, and how to weigh them.
    metric
        ``"euclidean"`` or ``"cosine"``.
    search
        ``"exact"``, ``"approximate"``, or ``"auto"`` to choose by estimated cost.
    recall
        The share of true neighbors that approximate search must find, measured on a sample.
    memory
        The most resident memory of a process, such as ``"2GB"``. By default, half of the machine's,
        or on a cluster three quarters of a worker's limit.
    scratch
        A folder for working files. By default they lie beside `store`.
    overwrite
        Whether to replace a graph at `store`. It stays readable until the new one is whole.
    progress
        Whether to show progress bars when standard error is a terminal.

    Examples
    --------
    >>> import numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = build_graph(points, tempfile.mkdtemp(), edges=KNN(k=1))
    >>> graph.report["edges"], graph.report["components"]
    (3, 2)
    """
    settings = Settings(edges, weights, metric, search, recall)
    source, path = open_features(features), local_path(store, "store")
    plan = settings.plan(source, memory)
    with (
        drafting(path, overwrite=overwrite) as draft,
        running(plan, WorkFolder(scratch, path), progress=progress) as run,
    ):
        _build(run, draft, source, settings)
    return announce(Graph(path))


@dataclass(frozen=True)
class Settings:
    """Everything besides the features that decides the graph."""

    edges: KNN
    weights: Gaussian | Binary
    metric: str
    search: str
    recall: float

    def __post_init__(self) -> None:
        if not isinstance(self.edges, KNN):
            raise UsageError(f"edges is {self.edges!r}. Give daskssl.KNN(k=...).")
        if not isinstance(self.weights, Gaussian | Binary):
            raise UsageError(
                f"weights is {self.weights!r}. Give daskssl.Gaussian() or daskssl.Binary()."
            )
        require_choice("metric", self.metric, METRICS)
        require_choice("search", self.search, SEARCHES)
        require_number("recall", self.recall, above=0, below=1)

    def require_rows(self, rows: int, of: str) -> None:
        if self.edges.k >= rows:
            remedy = f"Choose k of at most {rows - 1}" if rows > 1 else "Give at least two"
            raise UsageError(
                f"k = {self.edges.k} needs more than {self.edges.k} rows, since a row is not its "
                f"own neighbor, but there are {rows} {of}. {remedy}."
            )

    def plan(self, source: Features, memory: object) -> Plan:
        n, width = source.shape
        self.require_rows(n, "rows of features")
        return plan_build(
            find_resources(memory),
            n=n,
            width=width,
            itemsize=source.working_dtype.itemsize,
            k=self.edges.k,
            reading=source.reading,
            sampled=choose_search(self.search, n, width, self.edges.k) != "exact",
        )

    def describe(self) -> dict[str, Any]:
        kinds = {"edges": self.edges, "weights": self.weights}
        named = {key: {"kind": type(o).__name__, **asdict(o)} for key, o in kinds.items()}
        return named | {"metric": self.metric, "search": self.search, "recall": float(self.recall)}


def preview_build(
    features: Any, store: PathLike, settings: Settings, *, memory: object, overwrite: bool
) -> dict[str, Any]:
    """Make the checks and the plan of `build_graph`, without reading a row or writing a file."""
    source = open_features(features)
    plan, (n, width) = settings.plan(source, memory), source.shape
    check_target(local_path(store, "store"), overwrite=overwrite)
    search = choose_search(settings.search, n, width, settings.edges.k)
    return {"nodes": n, "features": width, "search": search, "plan": plan.summary()}


def _build(run: Run, draft: Draft, source: Features, settings: Settings) -> None:
    (n, width), k, metric = source.shape, settings.edges.k, METRICS[settings.metric]
    scratch = run.scratch("build", run.plan.cache)
    spool = scan(run, scratch, source, metric)
    settings.require_rows(spool.rows, "rows that are not zero vectors")
    search, insisted = choose_search(settings.search, n, width, k), settings.search == "approximate"
    # Exact search meets every pair of cells, so it wants fewer and larger ones.
    layout, cells = order_rows(
        run, scratch, spool, cell_rows(n, k) * (2 if search == "exact" else 1)
    )
    lists, searched = find_neighbors(
        run, layout, k=k, search=search, insisted=insisted, recall=settings.recall
    )
    layout.drop("points")
    order, cells = regroup(run, layout, lists, cells)
    edges = Edges(scratch, n, run.plan.rows, len(layout.blocks))
    sent, sigma = weigh(run, layout, lists, metric, settings.weights, edges)
    spans = symmetrize(run, edges, sent, settings.edges.symmetrize)

    order += [Piece(f"blank-{slab}", size) for slab, size in enumerate(spool.blanks)]
    graph, counts = write_graph(run, scratch, draft, spans, order, np.union1d(cells, n))
    warnings = list(source.warnings)
    if spool.rows < n:
        warnings.append(
            f"{n - spool.rows:,} rows are zero vectors, which have no cosine distance. "
            "They have no edges, so they will be unreached unless they are seeds."
        )
    if "fallback" in searched and insisted:
        warnings.append(searched["fallback"])
    report = counts | searched | {"sigma": sigma, "zero_rows": n - spool.rows, "warnings": warnings}
    draft.commit(
        graph,
        settings=settings.describe(),
        source={
            "kind": "features",
            "shape": [n, width],
            "dtype": source.dtype.name,
            "fingerprint": spool.fingerprint,
        },
        report=report | {"plan": run.plan.summary(), "seconds": run.seconds},
    )
