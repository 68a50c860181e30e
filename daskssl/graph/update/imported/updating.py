"""Runs the update of an imported graph, and writes its manifest."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from daskssl.errors import DataError, UsageError
from daskssl.graph.assemble.reorder_by_edges import reorder_by_edges
from daskssl.graph.assemble.row_blocks import RowBlocks
from daskssl.graph.assemble.write import NodeOrder, store_graph
from daskssl.graph.handle import Graph
from daskssl.graph.ingest import checks
from daskssl.graph.ingest.distribute import scatter_edges, symmetrize_by_rules
from daskssl.graph.ingest.prune import prune_edges
from daskssl.graph.ingest.reading import StagedEdges, read_edges
from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.ingest.sources import EdgeSources, edge_inputs
from daskssl.graph.update.imported import nodes
from daskssl.graph.update.imported.exactness import Doubt, find_doubts, is_direction_fixed
from daskssl.graph.update.imported.merge import MergeCounts, merge_rows
from daskssl.graph.update.imported.positions import place_nodes
from daskssl.graph.update.removal import Removal
from daskssl.graph.update.unchanged import republish
from daskssl.io.edges.source import EdgeSource
from daskssl.io.inputs import Inputs
from daskssl.io.source import as_source
from daskssl.io.tables.dialect import report_dialects
from daskssl.io.tables.frames import is_frame
from daskssl.io.tables.rejects import write_rejects
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.ingest import plan_merge, plan_reading, scratch_bytes_for_reading
from daskssl.runtime.lifetime import RunOptions, drafting, execute_run, publish
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.store.fs import stable_digest
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Manifest, Target

_MOST_UNORDERED_SHARE = 0.2
"""The graph is ordered anew once this share of its edges came after its order was found."""
_NO_EDGES = EdgeSources([], [], EdgeSource("The update", []))
_NO_CHANGE = MergeCounts(0, 0, 0, 0, 0)


class NotExact(Exception):
    """An update that had to equal a fresh import might not. Its argument says why."""


def update_imported(
    store: GraphStore,
    target: Target,
    add: object,
    removal: Removal,
    options: RunOptions,
    **notes: Any,
) -> Graph:
    """Remove nodes from the graph in the locked `target`, add edges, and publish the outcome.

    `add` is None or anything that `import_graph` takes as edges. The `notes` go into the manifest.
    An interrupted update resumes, unless its edges are in memory.
    """
    if _is_empty(add):
        add = None
    if add is None and not len(removal.rows):
        return keep_as_it_is(store, target, removal, **notes)
    if add is None and len(removal.rows) == store.graph.nodes:
        raise UsageError(
            f"remove lists all {store.graph.nodes:,} nodes of {store.path}, and a graph needs at "
            "least one. Check the list, or delete the store."
        )
    resources = find_resources(options.memory)
    sources = _NO_EDGES
    inputs = None
    if add is not None:
        inputs = Inputs.if_files(*edge_inputs(add, None))
        sources = EdgeSources.open(add, resources.budget, overwrite=False)
        nodes.refuse_types_for_untyped(store, sources)
    planned = PlannedUpdate.of(store, sources, removal, resources)
    identity = None
    if inputs or add is None:
        identity = (store.generation, inputs.stamp if inputs else None, _digest_of(removal))
    execute_run(
        partial(planned.run_stages, target, inputs, notes),
        planned.reading_plan,
        options.work_area(target.path, "graph"),
        identity=identity,
        shared_paths=[target.lease.file, *(inputs.files[:1] if inputs else [])],
        progress=options.progress,
    )
    return Graph(target.path)


def _is_empty(add: object) -> bool:
    """Whether it is a table, an array or a list without rows, as on a night without new edges."""
    given = as_source(add).path
    if isinstance(given, np.ndarray):
        return given.size == 0
    if is_frame(given):
        rows = getattr(given, "shape", (None,))[0]  # A lazy table does not know.
        return isinstance(rows, int) and rows == 0
    return isinstance(given, list | tuple) and not given


def _digest_of(removal: Removal) -> str:
    return hashlib.sha256(removal.rows.astype("<i8").tobytes()).hexdigest()


def keep_as_it_is(store: GraphStore, target: Target, removal: Removal, **notes: Any) -> Graph:
    """Report an update that changes nothing."""
    update = _update_report(0, removal, _NO_CHANGE, [], reordered=False)
    republish(store, target, update, removal.warnings, **notes)
    return Graph(target.path)


def _update_report(
    added: int, removal: Removal, merged: MergeCounts, doubts: list[Doubt], *, reordered: bool
) -> dict[str, Any]:
    """Return the report's ``update``."""
    return {
        "added": added,
        "removed": len(removal.rows),
        "unknown_ids": removal.unknown,
        "added_edges": merged.added,
        "removed_edges": merged.removed,
        "repeated_edges": merged.repeated,
        "uncertain_edges": sum(doubt.edges for doubt in doubts),
        "reordered": reordered,
        "rebuilt": False,
    }


class _Merged(NamedTuple):
    """The updated matrix, at the positions of the stored order."""

    matrix: RowBlocks
    order: NodeOrder
    counts: MergeCounts
    input_counts: dict[str, int]
    """These are the counts that an import reports, for the new edges alone."""
    doubts: list[Doubt]
    fingerprint: str


@dataclass(frozen=True)
class PlannedUpdate:
    """An update that has passed every check that can be made before its edges are read."""

    store: GraphStore
    sources: EdgeSources
    edge_list: EdgeSource
    """These are the edges of `sources`, between named nodes even if they came as a matrix."""
    removal: Removal
    rules: ImportRules
    resources: Resources
    reading_plan: Plan
    is_for_job: bool = False
    """If so, it stands in for a fresh import, and raises `NotExact` where it might differ."""

    @classmethod
    def of(
        cls, store: GraphStore, sources: EdgeSources, removal: Removal, resources: Resources
    ) -> Self:
        """Plan the reading of the `sources`, or refuse it."""
        edge_list = nodes.as_edge_list(store, sources.joined)
        entries = store.graph.entries // 2 + (edge_list.entries or 0)
        reading_plan = plan_reading(
            resources,
            reading=edge_list.read_bytes + removal.rows.nbytes,
            disk=scratch_bytes_for_reading(edge_list.text_bytes, entries),
        )
        rules = ImportRules(**store.manifest["settings"])
        return cls(store, sources, edge_list, removal, rules, resources, reading_plan)

    @property
    def _survivors(self) -> int:
        return self.store.graph.nodes - len(self.removal.rows)

    @property
    def _stored_source(self) -> dict[str, Any]:
        return dict(self.store.manifest["source"])

    @property
    def _stored_type_pairs(self) -> list[list[str]]:
        """The types of the columns of the lists so far. An empty pair stands for having none."""
        return list(self._stored_source.get("type_pairs", [[]]))

    @property
    def _type_pairs(self) -> list[list[str]]:
        """The same, with those of the new edges."""
        old = self._stored_type_pairs
        return old + [pair for pair in self.sources.type_pairs if pair not in old]

    def run_stages(
        self, target: Target, inputs: Inputs | None, notes: dict[str, Any], run: Run
    ) -> None:
        """Read the new edges, plan the rest, merge them in, and publish the graph.

        The run must be following the `reading_plan`. Nothing reaches the store before the merge
        has passed its checks.
        """
        graph = self.store.graph
        list_nodes = partial(nodes.list_nodes, graph, self.removal.rows, self.sources.joined)
        with run.checking_inputs(inputs.require_unchanged if inputs else None):
            staged = read_edges(run, self.edge_list, list_nodes)
        assert staged.encoding is not None
        rejected = self.sources.check_logs(staged.logs[1:])
        new_nodes = self._check_new_nodes(run, staged)
        ids = nodes.updated_ids(graph, self.removal.rows, staged.encoding, new_nodes)
        warnings = self.removal.warnings + self._warn_of_input(run, staged)
        run.adopt_plan(self._plan_merge(staged))
        warnings += checks.warn_of_two_kinds(run, staged)
        stray_header = checks.find_lone_first_edge(run, staged)

        merged = self._merge(run, staged)
        warnings += self._warn_of_outcome(merged)
        matrix, order = merged.matrix, merged.order
        unordered_edges = self._count_unordered_edges(merged.counts)
        reordered = unordered_edges > _MOST_UNORDERED_SHARE * (matrix.entries // 2)
        if reordered:
            matrix, order = reorder_by_edges(run, matrix, order.row_numbers)

        with drafting(run, target) as draft:
            stored, graph_counts = store_graph(run, draft, matrix, order, ids)
            if stray_header and checks.are_lone_edges_rare(graph_counts):
                warnings.append(stray_header)
            for given, rejects in rejected:
                warnings += write_rejects(given, [rejects], overwrite=self.is_for_job)
            source = self._describe_source(staged.nodes, merged.fingerprint)
            source["unordered_edges"] = 0 if reordered else unordered_edges
            if bad_rows := sum(len(rejects.rows) for _, rejects in rejected):
                source["bad_rows"] = source.get("bad_rows", 0) + bad_rows
            added = staged.nodes - self._survivors
            report = {
                **graph_counts,
                **self._total_counts(merged),
                **report_dialects(log.dialect for log in staged.logs),
                "update": _update_report(
                    added, self.removal, merged.counts, merged.doubts, reordered=reordered
                ),
                "warnings": warnings,
                "plan": run.plan.summary(),
                **run.costs(),
            }
            manifest = {"settings": self.rules.describe(), "source": source, "report": report}
            publish(run, draft, **stored.describe(), **manifest, **notes)

    def _check_new_nodes(self, run: Run, staged: StagedEdges) -> nodes.NewNodes:
        """Refuse new ids that are not of the graph's kind, or lack a type that all others have."""
        assert staged.encoding is not None
        kinds = {kind for log in staged.logs for kind in log.id_kinds}
        if self.is_for_job and "text" in kinds and nodes.id_kind(self.store.graph) == "integer":
            raise NotExact("The new files have ids as text, and the graph's were integers.")
        types = self._required_types
        new_nodes = nodes.NewNodes.inspect(run, staged.encoding, self._survivors, types)
        new_nodes.require_kind_of(self.store, self.edge_list.name)
        return new_nodes

    @property
    def _required_types(self) -> list[str]:
        """Each new node must have one of these types, unless there are none."""
        source = self._stored_source
        if self.is_for_job or "types" not in source or source.get("untyped_nodes"):
            return []
        return [*source["types"], *self.sources.types]

    def _warn_of_input(self, run: Run, staged: StagedEdges) -> list[str]:
        """Return an import's warnings about the new edges. It needs the plan for reading."""
        assert staged.encoding is not None
        # The list of nodes that was read is the graph's own. Only a job has one of the user's.
        listed_nodes = self._stored_source.get("listed_nodes", 0) if self.is_for_job else 0
        warnings = list(self.edge_list.warnings)
        warnings += checks.warn_of_input(
            replace(staged, listed_nodes=listed_nodes), self.edge_list.name
        )
        if staged.nodes > self._survivors:
            warnings += checks.warn_of_spellings(run, staged.encoding)
        return warnings

    def _plan_merge(self, staged: StagedEdges) -> Plan:
        return plan_merge(
            self.resources,
            n=staged.nodes + len(self.removal.rows),
            entries=self.store.graph.entries // 2 + staged.entries,
            chunk_entries=max(staged.sizes.values(), default=0),
            removed=len(self.removal.rows),
            prunes=self.rules.prune is not None,
        )

    def _merge(self, run: Run, staged: StagedEdges) -> _Merged:
        """Symmetrize the new edges, join them with the stored ones, and prune as the rules say."""
        assert staged.encoding is not None
        graph, rules, removed = self.store.graph, self.rules, self.removal.rows
        # A removal leaves each edge among the heaviest of an end that had it so.
        prune = rules.prune if staged.entries else None
        positions = place_nodes(run, graph, removed, staged.encoding, prunes=prune is not None)
        wide = replace(staged, nodes=staged.nodes + len(removed))
        scattered = scatter_edges(run, wide, positions.wide_by_code)
        new, input_counts = symmetrize_by_rules(run, scattered, rules, self.edge_list.name)
        matrix, counts = merge_rows(run, graph, new, positions.final_by_wide, rules.repeats)
        doubts = find_doubts(
            rules,
            counts,
            old_report=self.store.manifest["report"],
            new_one_way_edges=input_counts["one_way_edges"],
            direction_is_fixed=is_direction_fixed(self._type_pairs),
        )
        self._refuse_repeats_and_doubts(counts, doubts)
        if prune is not None:
            all_entries = matrix.entries
            matrix = prune_edges(run, matrix, prune, positions.row_numbers)
            input_counts["pruned_edges"] = (all_entries - matrix.entries) // 2
        return _Merged(matrix, positions.order, counts, input_counts, doubts, scattered.fingerprint)

    def _refuse_repeats_and_doubts(self, counts: MergeCounts, doubts: list[Doubt]) -> None:
        if self.rules.repeats == "refuse" and counts.repeated:
            cause = (
                f"{counts.repeated:,} edges of {self.edge_list.name} join nodes that already have "
                "an edge, and the graph was imported with repeats='refuse'."
            )
            if self.is_for_job:
                raise NotExact(cause)
            raise DataError(
                f"{cause} It does not keep their directions, so a reversed edge counts too. Leave "
                "them out, or import all the edges again together."
            )
        if doubts and self.is_for_job:
            raise NotExact(doubts[0].cause)

    def _warn_of_outcome(self, merged: _Merged) -> list[str]:
        """Point out what may differ from a fresh import, and edges that miss the old graph."""
        warnings = [doubt.warning for doubt in merged.doubts]
        if merged.counts.added and self._survivors and not merged.counts.at_old_nodes:
            warnings.append(
                f"No edge of {self.edge_list.name} reaches a node that the graph had. Check that "
                "they are edges and not features, and that their ids are written as the graph's."
            )
        return warnings

    def _count_unordered_edges(self, counts: MergeCounts) -> int:
        """Estimate how many edges came after the order was found. Removals take their share."""
        share_kept = 1 - counts.removed / max(1, self.store.graph.entries // 2)
        earlier: int = self._stored_source.get("unordered_edges", 0)
        return round(earlier * share_kept) + counts.added

    def _total_counts(self, merged: _Merged) -> dict[str, int]:
        """Return an import's counts of its input, summed over the import and all updates."""
        old_report = self.store.manifest["report"]
        names = [*merged.input_counts, *(["pruned_edges"] if self.rules.prune else [])]
        totals = {
            name: old_report.get(name, 0) + merged.input_counts.get(name, 0) for name in names
        }
        totals["repeated_entries"] += merged.counts.repeated
        if is_direction_fixed(self._type_pairs):
            totals["one_way_edges"] -= merged.counts.repeated
        return totals

    def _describe_source(self, node_count: int, new_fingerprint: str) -> Manifest:
        """Return the manifest's ``source``, which describes all the inputs so far."""
        source = self._stored_source
        history = source["fingerprint"], _digest_of(self.removal), new_fingerprint, node_count
        source["fingerprint"] = hashlib.sha256(stable_digest(history).encode()).hexdigest()[:16]
        source["shape"] = [node_count, node_count]
        old_types = source.get("types", [])
        types = old_types + [name for name in self.sources.types if name not in old_types]
        if types:
            source |= {"types": types, "type_pairs": self._type_pairs}
            if not old_types or (self.is_for_job and not self.sources.types_of_all_nodes):
                source["untyped_nodes"] = True
        return source
