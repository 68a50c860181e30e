"""Brings a job's graph up to date with its input, of which most rows are as they were."""

from dataclasses import dataclass
from typing import Self

from daskssl.errors import BudgetError
from daskssl.graph.build import PlannedBuild, measure_features
from daskssl.graph.build_report import Origin, describe_build
from daskssl.graph.features.kept import keeps_features, keeps_sparse_features
from daskssl.graph.stages import Prepared, build_afresh
from daskssl.graph.update.built.planning import plan_for
from daskssl.graph.update.built.report import Work, add_update_report, warn_of_strangers
from daskssl.graph.update.built.stages import Updater
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Draft, Manifest


def start_from(build: PlannedBuild, old: GraphStore, memory: object) -> PlannedBuild:
    """Return a `build` that starts from the `old` graph, if that has the same settings."""
    settings = build.recipe.settings
    if old.manifest["settings"] != settings.describe():
        return build
    if not (keeps_features(old) and settings.stores_features):
        return _Refresh.of(build, old, "The graph keeps no features.")
    if keeps_sparse_features(old) != build.source.sparse:
        return _Refresh.of(build, old, "The features have another type than the graph's.")
    if old.manifest["report"].get("update", {}).get("rebuild_advised"):
        return _Refresh.of(build, old, "The last update advised it.")
    sizes = measure_features(build.source)
    try:
        plan = plan_for(find_resources(memory), old, settings, sizes)
    except BudgetError as error:
        return _Refresh.of(build, old, f"An update needs more memory than a build. {error}")
    return _Refresh(build.source, build.recipe, plan, old, None)


@dataclass(frozen=True)
class _Refresh(PlannedBuild):
    """A build that searches only where its rows differ from those of an `old` graph."""

    old: GraphStore
    rebuilt_because: str | None

    @classmethod
    def of(cls, build: PlannedBuild, old: GraphStore, rebuilt_because: str) -> Self:
        return cls(build.source, build.recipe, build.plan, old, rebuilt_because)

    def identity(self) -> tuple[object, ...]:
        return (*super().identity(), self.old.generation, self.rebuilt_because)

    def write_graph(self, run: Run, draft: Draft, prepared: Prepared) -> Manifest:
        changes = None
        if self.rebuilt_because:
            built = build_afresh(run, draft, prepared)
            work = Work(prepared.scanned.rows, self.rebuilt_because)
        else:
            built, work, changes = Updater(run, draft, self.old).from_all_rows(prepared)
        counts = {}
        warnings = []
        if changes:
            counts = {"added": changes.fresh_rows, "removed": changes.gone_rows}
            if changes.staying_rows:
                warnings = warn_of_strangers(run, self.old, changes, self.source.name)
            if changes.renumbered_rows and self.source.id_kind is None:
                warnings.append(
                    f"{changes.renumbered_rows:,} rows of {self.source.name} have another row "
                    "number than in the last run, and they have no ids. Seeds that name them by "
                    "their old numbers now label other rows. Give the rows a column of ids."
                )
        fields = describe_build(run, Origin.of(self.source), self.recipe.settings, built)
        fields["report"]["warnings"] += warnings
        add_update_report(fields, self.old, work, **counts)
        return fields
