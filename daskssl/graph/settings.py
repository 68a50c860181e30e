"""Everything besides the features that decides a graph: checked, described and planned."""

from dataclasses import asdict, dataclass
from typing import Any

from daskssl.errors import UsageError, require_choice, require_number
from daskssl.formats.features import open_features
from daskssl.formats.neighbors import open_distances
from daskssl.formats.slabs import SPARSE_ENTRY_BYTES, Features
from daskssl.graph import metrics
from daskssl.graph.epsilon import USUAL_NEIGHBORS
from daskssl.graph.options import KNN, LLR, METRICS, SEARCHES, Binary, Epsilon, Gaussian, Kernel
from daskssl.graph.own_metrics import OwnDistance, OwnKernel
from daskssl.graph.search import choose_search
from daskssl.plan.budget import Plan
from daskssl.plan.building import BuildSizes, plan_build
from daskssl.runtime.resources import find_resources

_NAMED = {
    "euclidean": metrics.Euclidean(),
    "cosine": metrics.Cosine(),
    "manhattan": metrics.Manhattan(),
    "chi2": metrics.ChiSquared(),
    "precomputed": metrics.Precomputed(),
}
_LARGEST_P = 16


@dataclass(frozen=True)
class Settings:
    edges: KNN | Epsilon
    weights: Gaussian | Binary | LLR
    metric: Any
    p: float | None
    search: str
    recall: float

    def __post_init__(self) -> None:
        if not isinstance(self.edges, KNN | Epsilon):
            raise UsageError(f"edges is {self.edges!r}. Give daskssl.KNN(k) or Epsilon(radius).")
        if not isinstance(self.weights, Gaussian | Binary | LLR):
            raise UsageError(
                f"weights is {self.weights!r}. Give daskssl.Gaussian(), Binary() or LLR()."
            )
        if not (callable(self.metric) or isinstance(self.metric, Kernel)):
            require_choice("metric", self.metric, METRICS)
        require_choice("search", self.search, SEARCHES)
        require_number("recall", self.recall, above=0, below=1)
        if self.p is not None:
            if self.metric != "minkowski":
                raise UsageError("p has no effect unless the metric is 'minkowski'. Leave it out.")
            require_number("p", self.p, least=1, below=_LARGEST_P)
        if self.metric == "precomputed" and isinstance(self.weights, LLR):
            raise UsageError(
                "LLR weights need the features, not just their distances. Choose other weights."
            )
        if self.search == "approximate" and (
            self.metric == "precomputed" or isinstance(self.edges, Epsilon)
        ):
            what = "Epsilon edges" if isinstance(self.edges, Epsilon) else "precomputed distances"
            raise UsageError(f"search='approximate' has no effect on {what}. Leave it out.")

    @property
    def measure(self) -> metrics.Metric:
        if isinstance(self.metric, Kernel):
            return OwnKernel(self.metric.function)
        if callable(self.metric):
            return OwnDistance(self.metric)
        if self.metric == "minkowski":
            p = float(self.p or 2)
            return {1.0: _NAMED["manhattan"], 2.0: _NAMED["euclidean"]}.get(p, metrics.Minkowski(p))
        return _NAMED[self.metric]

    @property
    def k(self) -> int:
        """The length of the lists that the search fills."""
        return self.edges.k if isinstance(self.edges, KNN) else USUAL_NEIGHBORS

    def require_rows(self, rows: int, of: str) -> None:
        k = self.edges.k if isinstance(self.edges, KNN) else 1
        if k >= rows:
            remedy = f"Choose k of at most {rows - 1}" if rows > 1 else "Give at least two"
            need = f"k = {k} needs more than {k} rows" if k > 1 else "A graph needs two rows"
            raise UsageError(
                f"{need}, since a row is not its own neighbor, but there are {rows} {of}. {remedy}."
            )

    def in_place(self, source: Features) -> bool:
        return source.sparse or self.metric == "precomputed"

    def search_for(self, source: Features) -> str:
        if self.in_place(source) or isinstance(self.edges, Epsilon):
            return "exact"
        n, width = source.shape
        return choose_search(self.search, n, self.k, width * self.measure.work)

    def open(self, features: Any, memory: object) -> tuple[Features, Plan]:
        """Check the features' shape and type, and plan the build."""
        resources, given = find_resources(memory), self.metric == "precomputed"
        source = (open_distances if given else open_features)(features, resources.budget)
        n, width = source.shape
        self.require_rows(n, "rows of features")
        sizes = BuildSizes(
            n,
            width,
            source.row_bytes,
            self.k,
            reading=source.reading,
            held=source.held,
            longest=SPARSE_ENTRY_BYTES * source.longest,
            sampled=self.search_for(source) != "exact",
            in_place=self.in_place(source),
            by_tiles=source.sparse or not self.measure.by_products,
            seeking=not isinstance(self.edges, KNN),
            reconstructing=isinstance(self.weights, LLR),
        )
        return source, plan_build(resources, sizes)

    def describe(self) -> dict[str, Any]:
        kinds = {"edges": self.edges, "weights": self.weights}
        named = {key: {"kind": type(o).__name__, **asdict(o)} for key, o in kinds.items()}
        metric, measure = {"metric": self.metric}, self.measure
        if isinstance(measure, OwnDistance):
            kind = "kernel" if isinstance(measure, OwnKernel) else "function"
            metric = {"metric": f"{kind} {measure.name}"}
        elif self.metric == "minkowski":
            metric["p"] = float(self.p or 2)
        return named | metric | {"search": self.search, "recall": float(self.recall)}
