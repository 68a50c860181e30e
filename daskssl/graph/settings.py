"""The arguments besides the features that decide a graph: checked together, and described."""

from dataclasses import dataclass
from typing import Any

from daskssl.errors import UsageError, require_choice, require_number
from daskssl.graph.metrics.choose import choose_metric, describe_metric
from daskssl.graph.options import (
    DEFAULT_KEEP_FEATURES,
    DEFAULT_METRIC,
    DEFAULT_RECALL,
    DEFAULT_SEARCH,
    KNN,
    LLR,
    SEARCHES,
    Binary,
    BMatching,
    EdgeRule,
    Epsilon,
    Gaussian,
    MetricArgument,
    WeightRule,
)


@dataclass(frozen=True)
class Settings:
    """The user's arguments to `build_graph`, under their names there, once they make sense."""

    edges: EdgeRule
    weights: WeightRule
    metric: MetricArgument = DEFAULT_METRIC
    p: float | None = None
    search: str = DEFAULT_SEARCH
    recall: float = DEFAULT_RECALL
    keep_features: bool = DEFAULT_KEEP_FEATURES

    def __post_init__(self) -> None:
        if not isinstance(self.edges, EdgeRule):
            raise UsageError(
                f"edges is {self.edges!r}. Give daskssl.KNN(k), BMatching(b) or Epsilon(radius)."
            )
        if not isinstance(self.weights, WeightRule):
            raise UsageError(
                f"weights is {self.weights!r}. Give daskssl.Gaussian(), Binary() or LLR()."
            )
        choose_metric(self.metric, self.p)
        require_choice("search", self.search, SEARCHES)
        require_number("recall", self.recall, above=0, below=1)
        if self.precomputed and isinstance(self.weights, LLR):
            raise UsageError(
                "LLR weights need the features, not just their distances. Choose other weights."
            )
        if self.search == "approximate" and self.always_exact:
            what = "Epsilon edges" if isinstance(self.edges, Epsilon) else "precomputed distances"
            raise UsageError(f"search='approximate' has no effect on {what}. Leave it out.")

    @property
    def precomputed(self) -> bool:
        """Whether the features are the distances themselves."""
        return self.metric == "precomputed"

    @property
    def always_exact(self) -> bool:
        """Whether these settings have no approximate search, whatever the features."""
        return self.precomputed or isinstance(self.edges, Epsilon)

    @property
    def has_named_metric(self) -> bool:
        """Whether `describe` says all about the metric, as it cannot for a user's function."""
        return isinstance(self.metric, str)

    @property
    def stores_features(self) -> bool:
        """Whether the store gets a copy of the features. It must be able to say how to use them."""
        return self.keep_features and self.has_named_metric and not self.precomputed

    def describe(self) -> dict[str, Any]:
        """Return the settings as a manifest holds them.

        A job hashes this to tell whether its graph is up to date. So the keys, their order and the
        values are part of the stored format, and are spelled out rather than taken from classes.
        """
        return {
            "edges": _describe_rule(self.edges),
            "weights": _describe_rule(self.weights),
            **describe_metric(self.metric, self.p),
            "search": self.search,
            "recall": float(self.recall),
        }


def read_settings(described: dict[str, Any]) -> Settings:
    """Return the settings that `Settings.describe` gave, for a graph that keeps its features."""
    rules = {rule.__name__: rule for rule in (KNN, BMatching, Epsilon, Gaussian, Binary, LLR)}

    def read_rule(entry: dict[str, Any]) -> Any:
        return rules[entry["kind"]](**{key: entry[key] for key in entry.keys() - {"kind"}})

    return Settings(
        edges=read_rule(described["edges"]),
        weights=read_rule(described["weights"]),
        metric=described["metric"],
        p=described.get("p"),
        search=described["search"],
        recall=described["recall"],
    )


def _describe_rule(rule: EdgeRule | WeightRule) -> dict[str, Any]:
    """Return a rule's entry in the manifest."""
    match rule:
        case KNN():
            return {"kind": "KNN", "k": rule.k, "symmetrize": rule.symmetrize}
        case BMatching():
            return {"kind": "BMatching", "b": rule.b, "solver": rule.solver}
        case Epsilon():
            return {"kind": "Epsilon", "radius": rule.radius}
        case Gaussian():
            return {"kind": "Gaussian", "sigma": rule.sigma}
        case Binary():
            return {"kind": "Binary"}
        case LLR():
            return {"kind": "LLR"}


def require_enough_rows(edges: EdgeRule, rows: int, of_what: str) -> None:
    """Refuse a rule for edges that this many `rows` cannot meet. Messages call them `of_what`."""
    if rows < 2:
        raise UsageError(f"A graph needs at least two rows, but there are {rows} {of_what}.")
    if isinstance(edges, KNN):
        _require_more_rows_than("k", edges.k, rows, of_what)
    elif isinstance(edges, BMatching):
        _require_more_rows_than("b", edges.b, rows, of_what)
        if rows * edges.b % 2 == 1:
            choices = " or ".join(str(b) for b in (edges.b - 1, edges.b + 1) if b > 0)
            raise UsageError(
                f"b = {edges.b} cannot be met by {rows} {of_what}: each edge has two ends, so "
                f"rows × b must be even. Choose b = {choices}."
            )


def _require_more_rows_than(name: str, neighbors: int, rows: int, of_what: str) -> None:
    """Refuse more `neighbors` than the other rows can supply. `name` is that argument's."""
    if neighbors >= rows:
        raise UsageError(
            f"{name} = {neighbors} needs more than {neighbors} rows, since a row is not its own "
            f"neighbor, but there are {rows} {of_what}. Choose {name} of at most {rows - 1}."
        )
