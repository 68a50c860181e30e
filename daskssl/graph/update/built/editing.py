"""Adds, replaces and removes rows of a built graph by their ids."""

from dataclasses import dataclass, replace
from typing import Any

from daskssl.errors import UsageError
from daskssl.graph.assemble.segments import Segment
from daskssl.graph.build import measure_features
from daskssl.graph.build_report import BuildOutcome, Origin, describe_build
from daskssl.graph.copies.crowding import copies_crowd_neighbors
from daskssl.graph.copies.groups import COPY_CUTS
from daskssl.graph.features.hashes import RowHashes
from daskssl.graph.features.kept import KeptFeatures, keeps_features
from daskssl.graph.features.scan import Nodes, ScannedFeatures, scan
from daskssl.graph.options import KNN
from daskssl.graph.recipe import Recipe
from daskssl.graph.search.stored import open_index
from daskssl.graph.settings import Settings, read_settings, require_enough_rows
from daskssl.graph.stages import prepare_rows
from daskssl.graph.update.built.opening import open_added
from daskssl.graph.update.built.planning import plan_for, with_kept_rows
from daskssl.graph.update.built.report import (
    Work,
    add_update_report,
    describe_no_update,
    warn_of_strangers,
)
from daskssl.graph.update.built.rows.by_content import hash_kept_rows
from daskssl.graph.update.built.rows.by_id import Edit, edit_rows
from daskssl.graph.update.built.rows.ids import warn_of_missing_types
from daskssl.graph.update.built.rows.merge import merge_rows
from daskssl.graph.update.built.stages import Updater
from daskssl.graph.update.removal import Removal
from daskssl.graph.update.unchanged import republish
from daskssl.io.features.source import Features
from daskssl.io.inputs import Inputs
from daskssl.runtime.lifetime import RunOptions, drafting, execute_run, publish
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset
from daskssl.store.arrays import checksum_of
from daskssl.store.fs import stable_digest
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Draft, Manifest, Target

_FINGERPRINT_DIGITS = 16


def update_built(
    store: GraphStore, target: Target, add: Any, removal: Removal, options: RunOptions
) -> None:
    """Replace the graph of `store` in the locked `target`, as `daskssl.update_graph` describes."""
    if not keeps_features(store):
        raise UsageError(
            f"{store.path} keeps no features, so rows cannot find new neighbors. Build it again "
            "from all the rows, with a metric that has a name and without keep_features=False."
        )
    resources = find_resources(options.memory)
    kept = open_index(store).features
    inputs = Inputs.if_files(("features", add))
    source = open_added(add, store, kept, resources.budget)
    if source is None and not len(removal.rows):
        counts = {"added": 0, "replaced": 0, "removed": 0, "unknown_ids": removal.unknown}
        republish(store, target, describe_no_update(store) | counts, removal.warnings)
        return
    settings = read_settings(store.manifest["settings"])
    sizes = with_kept_rows(store, kept, measure_features(source) if source else None)
    require_enough_rows(KNN(1), sizes.n - len(removal.rows), "rows left")
    plan = plan_for(resources, store, settings, sizes)
    editor = _Editor(store, kept, settings, source, inputs, removal)

    def edit_and_publish(run: Run) -> None:
        with drafting(run, target) as draft:
            publish(run, draft, **editor.write_graph(run, draft))

    removed = (len(removal.rows), checksum_of(removal.rows))
    execute_run(
        edit_and_publish,
        plan,
        options.work_area(target.path, "graph"),
        identity=(store.generation, inputs.stamp, removed) if inputs else None,
        shared_paths=[target.lease.file, *(inputs.files[:1] if inputs else [])],
        progress=options.progress,
    )


@dataclass(frozen=True)
class _Editor:
    """An update that is checked and planned."""

    store: GraphStore
    kept: KeptFeatures
    settings: Settings
    source: Features | None
    inputs: Inputs | None
    removal: Removal

    def write_graph(self, run: Run, draft: Draft) -> Manifest:
        """Write the updated graph's arrays, and return the fields of its manifest."""
        store, source = self.store, self.source
        scratch = run.scratch("update", run.plan.cache)
        added = None
        if source:
            as_kept = replace(source, dtype=self.kept.dtype)
            with run.checking_inputs(self.inputs.require_unchanged if self.inputs else None):
                added = scan(run, scratch, as_kept, self.kept.metric, sample_rows=0)
        doubted = source.name if source and source.ids_from_index else None
        edit = edit_rows(run, scratch, store, added, self.removal.rows, doubted)
        require_enough_rows(self.settings.edges, edit.rows - edit.left_out_rows, "rows left")
        warnings = [*self.removal.warnings, *self._warn_of_added(run, added, edit)]
        built, work = self._join_rows(Updater(run, draft, store), added, edit)

        manifest = store.manifest
        origin = Origin(manifest["source"]["dtype"], tuple(manifest.get("columns", ())))
        if source:
            origin = origin._replace(warnings=source.warnings, dialects=(source.dialect,))
            warnings += source.write_rejects(overwrite=True)
        if not isinstance(self.settings.edges, KNN):
            warnings.append(f"The graph was rebuilt from its features. {work.rebuilt_because}")
        fields = describe_build(run, origin, self.settings, built)
        fields["report"]["warnings"] += warnings
        if edit.next_id is not None:
            fields["source"]["next_id"] = edit.next_id
        if added:
            fields["source"]["last_added"] = added.fingerprint
        add_update_report(
            fields,
            store,
            work,
            added=edit.new_rows,
            replaced=edit.replaced_rows,
            removed=len(self.removal.rows),
            unknown_ids=self.removal.unknown,
        )
        return fields

    def _warn_of_added(self, run: Run, added: ScannedFeatures | None, edit: Edit) -> list[str]:
        """Point out added rows that seem to be a mistake."""
        if not (self.source and added):
            return []
        name = self.source.name
        warnings = warn_of_strangers(run, self.store, edit.changes, name)
        if added.ids and edit.new_rows:
            warnings += warn_of_missing_types(self.store, added, name)
        if not added.ids and added.fingerprint == self.store.manifest["source"].get("last_added"):
            warnings.append(
                f"The last update added the same rows as {name} has. They have no ids, so they are "
                f"now in the graph twice. If that is a mistake, remove its last {edit.new_rows:,}."
            )
        return warnings

    def _join_rows(
        self, updater: Updater, added: ScannedFeatures | None, edit: Edit
    ) -> tuple[BuildOutcome, Work]:
        """Write the graph. Dense rows go straight into the old IVF lists, if nothing forbids it."""
        run, store, kept, changes = updater.run, self.store, self.kept, edit.changes
        recipe = Recipe.choose(self.settings, edit.rows, kept.width, sparse=kept.sparse)
        nodes = self._describe_nodes(added, edit)
        is_plain = not (kept.sparse or COPY_CUTS in store.arrays or updater.obstacle(recipe, nodes))
        if is_plain and not updater.excess(changes):
            no_hashes = RowHashes(ArrayDataset(changes.fresh.scratch, "hashes"), [])
            of_added = added.hashes if added else no_hashes
            hashes, zero_rows = hash_kept_rows(run, kept, of_added, changes.row_of_kept)
            if not copies_crowd_neighbors(run, hashes, recipe.list_length(edit.rows)):
                nodes = replace(nodes, zero_rows=nodes.zero_rows + zero_rows)
                laid_out = updater.splice(recipe, nodes, changes)
                return updater.join(recipe, nodes, changes, laid_out, None)

        scanned = merge_rows(
            run, store, kept, edit, nodes, recipe.count_sampled(edit.rows, run.plan)
        )
        prepared = prepare_rows(run, recipe, scanned)
        built, work, _ = updater.from_all_rows(prepared, changes.row_of_kept)
        return built, work

    def _describe_nodes(self, added: ScannedFeatures | None, edit: Edit) -> Nodes:
        """Describe the rows after the edit. The kept rows that are zero are not counted yet."""
        metric = self.kept.metric
        zero_rows = edit.left_out_rows
        if added:
            metric = replace(metric, scale=min(metric.scale, added.metric.scale))
            zero_rows += added.zero_rows - sum(added.left_out_rows)
        fingerprint = stable_digest(
            self.store.manifest["source"]["fingerprint"],
            added.fingerprint if added else None,
            checksum_of(self.removal.rows),
        )
        return Nodes(
            rows=edit.rows,
            left_out=[Segment(edit.left_out.ref(), edit.left_out_rows)],
            searched_rows=edit.rows - edit.left_out_rows,
            zero_rows=zero_rows,
            metric=metric,
            dtype=self.kept.dtype,
            fingerprint=fingerprint[:_FINGERPRINT_DIGITS],
            ids=edit.ids,
        )
