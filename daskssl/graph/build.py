"""From features to a stored graph.

`plan_graph` makes the checks and the plan, and writes nothing. A dry run stops there, and a build
goes on with `PlannedBuild.carry_out`. `daskssl.graph.stages` has the stages in their order.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskssl.graph.build_report import Origin, describe_build
from daskssl.graph.features.scan import scan
from daskssl.graph.handle import Graph
from daskssl.graph.options import (
    DEFAULT_KEEP_FEATURES,
    DEFAULT_METRIC,
    DEFAULT_RECALL,
    DEFAULT_SEARCH,
    KNN,
    EdgeRule,
    Gaussian,
    MetricArgument,
    WeightRule,
)
from daskssl.graph.recipe import Recipe
from daskssl.graph.settings import Settings, require_enough_rows
from daskssl.graph.stages import Prepared, build_afresh, prepare_rows
from daskssl.io.features.distances import open_distances
from daskssl.io.features.open import open_features
from daskssl.io.features.source import SPARSE_ENTRY_BYTES, Features
from daskssl.io.inputs import Inputs
from daskssl.plan.budget import Plan
from daskssl.plan.build import (
    FeatureSizes,
    plan_build,
)
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions, drafting, execute_run, publish
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.runtime.warn import warn_of_report
from daskssl.store.fs import PathLike, locate
from daskssl.store.manifest import Draft, Manifest, Target, writing

if TYPE_CHECKING:
    from distributed import Client


@takes_client
def build_graph(
    features: Any,
    store: PathLike,
    *,
    edges: EdgeRule = KNN(),
    weights: WeightRule = Gaussian(),
    metric: MetricArgument = DEFAULT_METRIC,
    p: float | None = None,
    search: str = DEFAULT_SEARCH,
    recall: float = DEFAULT_RECALL,
    keep_features: bool = DEFAULT_KEEP_FEATURES,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Graph:
    """Join each row of `features` to its nearest neighbors, and store the graph.

    Parameters
    ----------
    features : array, DataFrame, AnnData, path, Source or list
        A matrix with one row a node: a NumPy, Dask, Zarr, SciPy or pydata ``sparse`` array; a
        DataFrame; an AnnData; or a path or `Source` for ``.npy``, ``.npz``, ``.h5ad``, Zarr,
        Parquet, Arrow or text. A list of paths, sources, DataFrames or AnnData objects is stacked.
        AnnData has ids, and a table may have a column of them. Otherwise they are row numbers.
    store : path or URL
        The folder to write.
    edges : KNN, BMatching or Epsilon, default KNN()
        Which edges to keep.
    weights : Gaussian, Binary or LLR, default Gaussian()
        How to weigh them.
    metric : str, callable or Kernel, default "euclidean"
        ``"euclidean"``, ``"cosine"``, ``"manhattan"``, ``"minkowski"`` or ``"chi2"``; a function
        from two matrices of rows to the matrix of their distances; a `Kernel`; or
        ``"precomputed"``, if `features` is a square matrix of distances or a pair of neighbors and
        their distances.
    p : float, optional
        The power of ``"minkowski"``, from 1 to under 16. By default 2.
    search : {"auto", "exact", "approximate"}, default "auto"
        How to find the neighbors. ``"auto"`` chooses by estimated cost.
    recall : float, default 0.98
        The share of true neighbors that approximate search must find, measured on a sample.
    keep_features : bool, default True
        Whether the store keeps a copy of the features, which `predict` needs.
    memory : str or int, optional
        The most resident memory of a process, such as ``"2GB"``. By default, half of the machine's,
        or on a cluster three quarters of a worker's limit.
    client : distributed.Client, optional
        The cluster to run on. By default it is the current client's. Without one, or inside a Dask
        task, the call runs in this process.
    scratch : path or URL, optional
        A folder for working files. By default they lie beside `store`.
    overwrite : bool, default False
        Whether to replace a graph at `store`. It stays readable until the new one is whole.
    progress : bool, default False
        Whether to show progress on standard error: bars on a terminal, and otherwise log lines.

    Returns
    -------
    Graph
        The stored graph. The warnings in its ``report`` are also issued as Python warnings.

    Raises
    ------
    UsageError
        If an argument is wrong, or `store` exists and is not to be overwritten.
    DataError
        If the features cannot be read, or hold a value that the metric cannot measure.
    BudgetError
        If `memory` is too small. The message gives the least that is enough.
    TryAgain
        If another run is writing `store`, or storage or the cluster failed for the moment.

    Examples
    --------
    >>> import numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = build_graph(points, tempfile.mkdtemp(), edges=KNN(k=1))
    >>> graph.report["edges"], graph.report["components"]
    (3, 2)
    """
    settings = Settings(edges, weights, metric, p, search, recall, keep_features)
    with writing(locate(store, "store"), "graph", overwrite=overwrite) as target:
        inputs = Inputs.if_files(*feature_inputs(features))
        planned = plan_graph(features, settings, memory=memory, overwrite=overwrite)
        graph = planned.carry_out(target, RunOptions(memory, scratch, progress), inputs)
        return warn_of_report(graph)


def feature_inputs(features: Any) -> list[tuple[str, Any]]:
    """List what the user gave as features, for `Inputs`. Precomputed neighbors come as a pair."""
    if isinstance(features, tuple) and len(features) == 2:
        return [("features", part) for part in features]
    return [("features", features)]


@dataclass(frozen=True)
class PlannedBuild:
    """A build that is checked and planned, and has written nothing.

    Opening a text table has parsed it once, for its shape. No other source has been read.
    """

    source: Features
    recipe: Recipe
    plan: Plan

    def summary(self) -> dict[str, Any]:
        """Return what a dry run reports."""
        n, width = self.source.shape
        search = "exact" if self.recipe.index.exact else "approximate"
        return {"nodes": n, "features": width, "search": search, "plan": self.plan.summary()}

    def carry_out(
        self, target: Target, options: RunOptions, inputs: Inputs | None, **notes: Any
    ) -> Graph:
        """Build the graph into the locked `target`. The `notes` go into its manifest.

        `inputs` describes the features' files as they were before `plan_graph` opened them, and
        lets an interrupted build resume. It is None for data in memory.
        """

        def build_and_publish(run: Run) -> None:
            with drafting(run, target) as draft:
                scratch = run.scratch("build", run.plan.cache)
                sample_rows = self.recipe.count_sampled(self.source.shape[0], run.plan)
                with run.checking_inputs(inputs.require_unchanged if inputs else None):
                    scanned = scan(run, scratch, self.source, self.recipe.metric, sample_rows)
                fields = self.write_graph(run, draft, prepare_rows(run, self.recipe, scanned))
                rejects_warnings = self.source.write_rejects(overwrite=target.overwrite)
                fields["report"]["warnings"] += rejects_warnings
                publish(run, draft, **fields, **notes)

        identity = None
        shared_paths = [target.lease.file]
        if inputs:
            shared_paths += inputs.files[:1]
            # A user's function may change between two runs.
            if self.recipe.settings.has_named_metric:
                identity = (inputs.stamp, *self.identity())
        execute_run(
            build_and_publish,
            self.plan,
            options.work_area(target.path, "graph"),
            identity=identity,
            shared_paths=shared_paths,
            progress=options.progress,
        )
        return Graph(target.path)

    def identity(self) -> tuple[object, ...]:
        """Return what, besides the input, an interrupted run must share to be resumed."""
        return self.recipe.settings.describe(), self.recipe.settings.keep_features

    def write_graph(self, run: Run, draft: Draft, prepared: Prepared) -> Manifest:
        """Write the graph of the `prepared` rows, and return the fields of its manifest."""
        built = build_afresh(run, draft, prepared)
        return describe_build(run, Origin.of(self.source), self.recipe.settings, built)


def plan_graph(
    features: Any, settings: Settings, *, memory: object, overwrite: bool
) -> PlannedBuild:
    """Open the features, check their shape and type, choose an index and plan the memory.

    `overwrite` says whether a table's file of rejected rows may be replaced.
    """
    resources = find_resources(memory)
    if settings.precomputed:
        source = open_distances(features, resources.budget)
    else:
        source = open_features(features, resources.budget, overwrite=overwrite)
    n, width = source.shape
    require_enough_rows(settings.edges, n, "rows of features")
    recipe = Recipe.choose(settings, n, width, sparse=source.sparse)
    plan = plan_build(resources, measure_features(source), *recipe.sizes(n))
    return PlannedBuild(source, recipe, plan)


def measure_features(source: Features) -> FeatureSizes:
    """Return the sizes of the features that a build's memory depends on."""
    n, width = source.shape
    return FeatureSizes(
        n=n,
        width=width,
        row_bytes=source.row_bytes,
        read_bytes=source.read_bytes,
        held_bytes=source.held_bytes,
        longest_row_bytes=SPARSE_ENTRY_BYTES * source.longest_row,
        has_ids=source.id_kind is not None,
    )
