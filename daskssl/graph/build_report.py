"""What a finished build says of itself: the fields of its manifest, its report and its warnings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from daskssl.graph.edges.selection import Selection
from daskssl.graph.features.dominance import DominantColumn
from daskssl.graph.features.scan import Nodes
from daskssl.graph.options import Epsilon
from daskssl.graph.settings import Settings
from daskssl.io.features.source import Features
from daskssl.io.tables.dialect import DialectReport, report_dialects
from daskssl.runtime.run import Run
from daskssl.store.arrays import StoredArray
from daskssl.store.graph import StoredGraph
from daskssl.store.manifest import Manifest, describe_arrays

_UNDERFLOW_SIGMAS = 13
"""At this many σ, a Gaussian weight leaves the range of float32."""


class Origin(NamedTuple):
    """What the manifest says of the features as they were given."""

    dtype: str
    columns: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    dialects: tuple[DialectReport, ...] = ()

    @classmethod
    def of(cls, source: Features) -> Self:
        return cls(source.dtype.name, source.columns, source.warnings, (source.dialect,))


@dataclass(frozen=True)
class BuildOutcome:
    """What the stages have written and found, from which the manifest is made."""

    graph: StoredGraph
    counts: dict[str, int]
    """The counts of nodes, edges and so on that every graph's report begins with."""
    further_arrays: dict[str, StoredArray]
    """The kept features and the record of the copy groups, as far as the graph has those."""
    nodes: Nodes
    selection: Selection
    sigma: float | None
    """The σ of Gaussian weights."""
    copies: int
    """The number of repeated rows that were set aside for the search."""
    dominant_column: DominantColumn | None = None


def describe_build(run: Run, source: Origin, settings: Settings, built: BuildOutcome) -> Manifest:
    """Return the fields of the graph's manifest, whose keys are part of the stored format."""
    warnings = [*source.warnings, *built.selection.warnings, *_warnings(source, settings, built)]
    manifest = {
        **built.graph.describe(),
        **describe_arrays(built.further_arrays),
        "scale": built.nodes.metric.scale,
        "radius": built.selection.typical_distance,
    }
    if settings.stores_features and source.columns:
        manifest["columns"] = source.columns
    manifest["settings"] = settings.describe()
    manifest["source"] = {
        "kind": "features",
        "shape": [built.graph.nodes, built.nodes.metric.width],
        "dtype": source.dtype,
        "fingerprint": built.nodes.fingerprint,
    }
    manifest["report"] = {
        **built.counts,
        **built.selection.report,
        **({"copies": built.copies} if built.copies else {}),
        "sigma": built.sigma,
        "zero_rows": built.nodes.zero_rows,
        "warnings": warnings,
        **report_dialects(source.dialects),
        "plan": run.plan.summary(),
        **run.costs(),
    }
    return manifest


def _warnings(source: Origin, settings: Settings, built: BuildOutcome) -> Iterator[str]:
    """Yield what the user should know about the finished graph."""
    nodes = built.nodes
    selection = built.selection
    if left_out := sum(segment.length for segment in nodes.left_out):
        yield (
            f"{left_out:,} rows are zero vectors, which have no cosine distance. "
            "They have no edges, so they will be unreached unless they are seeds."
        )
    elif nodes.zero_rows and nodes.metric.sparse:
        yield (
            f"{nodes.zero_rows:,} rows are empty. They are near every short row, so they may "
            "become hubs. Remove them, or use metric='cosine', which gives them no edges."
        )
    if dominant := built.dominant_column:
        column = f"Column {dominant.column} (counted from 0)"
        if source.columns and len(source.columns) == nodes.metric.width:
            column = f"The column {source.columns[dominant.column]!r}"
        yield (
            f"{column} makes nearly all of the distance: two rows usually differ by "
            f"{dominant.gap:.3g} in it, and by at most {dominant.other_gap:.3g} in any other. So "
            "the graph hardly reflects the other features. Scale the columns, or leave it out."
        )
    if built.sigma and selection.typical_distance > _UNDERFLOW_SIGMAS * built.sigma:
        yield (
            f"sigma = {built.sigma:g} is so far below the usual distance of "
            f"{selection.typical_distance:.3g} that many weights are raised to the least that a "
            "graph stores. Leave sigma out."
        )
    if "fallback" in selection.report and settings.search == "approximate":
        yield selection.report["fallback"]
    isolated = built.counts["isolated_nodes"]
    if isinstance(settings.edges, Epsilon) and isolated > built.graph.nodes / 2:
        yield (
            f"{isolated:,} of {built.graph.nodes:,} rows have no other within the "
            f"radius {settings.edges.radius:g}, and will be unreached. Raise it, or use KNN edges."
        )
