"""The stages of an update, and the cases in which it gives way to a build."""

from dataclasses import dataclass, replace

import numpy as np

from daskssl.graph.build_report import BuildOutcome
from daskssl.graph.copies.distinct import Originals
from daskssl.graph.copies.groups import COPY_CUTS
from daskssl.graph.features.layout import Layout
from daskssl.graph.features.scan import Nodes
from daskssl.graph.options import KNN, LLR, BMatching
from daskssl.graph.recipe import Recipe
from daskssl.graph.search.exact import ExactIndex
from daskssl.graph.search.index import Neighbors, SearchReport
from daskssl.graph.search.ivf import IvfIndex, count_query_probes
from daskssl.graph.search.kept_lists import find_lists
from daskssl.graph.search.probes import Ranker
from daskssl.graph.search.stored import open_index
from daskssl.graph.stages import LaidOut, Prepared, build_afresh, join_rows, lay_out
from daskssl.graph.update.built.neighbors.carry import Carried, carry_lists
from daskssl.graph.update.built.neighbors.probing import falls_short, search_approximately
from daskssl.graph.update.built.neighbors.recover import recover_lists
from daskssl.graph.update.built.neighbors.search import complete_lists
from daskssl.graph.update.built.report import Work
from daskssl.graph.update.built.rows.by_content import match_rows
from daskssl.graph.update.built.rows.changes import Changes
from daskssl.graph.update.built.rows.splice import splice_rows
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Draft

_MOST_SHARE = 1 / 3
"""If more of the rows than this have changed, or are to be searched, a build is about as quick."""
_TOO_MANY_CHANGES = "So much has changed that searching all rows is quicker."


@dataclass(frozen=True)
class Updater:
    """Writes the successor of a stored graph, which keeps its features, into a draft."""

    run: Run
    draft: Draft
    old: GraphStore

    def from_all_rows(
        self, prepared: Prepared, by_id: ArrayDataset | None = None
    ) -> tuple[BuildOutcome, Work, Changes | None]:
        """Make the graph of the `prepared` rows, and search only where they differ from the old."""
        recipe, scanned = prepared.recipe, prepared.scanned
        changes = None
        reason = self.obstacle(recipe, scanned.nodes)
        if reason is None:
            changes = match_rows(self.run, open_index(self.old).features, scanned, by_id)
            reason = self.excess(changes)
        if reason or changes is None:
            built = build_afresh(self.run, self.draft, prepared)
            return built, Work(scanned.rows, reason), changes

        if recipe.in_place:
            laid_out = lay_out(self.run, self.draft, prepared)
        else:
            for dataset in (scanned.datasets.rows, scanned.datasets.hashes):
                dataset.drop(scanned.chunks)
            laid_out = self.splice(recipe, scanned.nodes, changes)
        built, work = self.join(recipe, scanned.nodes, changes, laid_out, prepared.originals)
        return replace(built, dominant_column=prepared.dominant_column), work, changes

    def obstacle(self, recipe: Recipe, nodes: Nodes) -> str | None:
        """Say why the old neighbors are of no use, whichever rows have changed, or return None."""
        edges = recipe.settings.edges
        if isinstance(edges, BMatching):
            return "In a b-matching, one new row can change edges anywhere."
        if not isinstance(edges, KNN):
            return "Only kNN edges can be updated."
        kept = open_index(self.old).features
        metric = nodes.metric
        if (kept.width, kept.sparse, kept.dtype) != (metric.width, metric.sparse, nodes.dtype):
            return "The features have another width or type than the graph's."
        if kept.metric.distance(np.ones(1)) != metric.distance(np.ones(1)):
            return "The features' range has changed, and with it the unit of the kept distances."
        if lists := find_lists(self.old):
            is_usable = lists.neighbors.shape[1] == edges.k
            return None if is_usable else "There are, or were, hardly more distinct rows than k."
        # LLR drops the edges of weight 0, so the nearest neighbors may not be among the edges.
        shows_neighbors = not isinstance(recipe.settings.weights, LLR)
        if not (metric.by_products and shows_neighbors and COPY_CUTS not in self.old.arrays):
            return "The graph was stored without its neighbor lists. From now on it has them."
        return None

    def excess(self, changes: Changes) -> str | None:
        """Say so if too many rows have come and gone for an update to pay."""
        return _TOO_MANY_CHANGES if changes.changed_share > _MOST_SHARE else None

    def splice(self, recipe: Recipe, nodes: Nodes, changes: Changes) -> LaidOut:
        """Lay dense rows out in the old graph's IVF lists."""
        kept = open_index(self.old).features
        list_rows = self._index_for(recipe).ivf_list_rows(
            nodes.rows, recipe.list_length(nodes.rows)
        )
        ranker = self._ranker(nodes.metric.scale)
        return splice_rows(self.run, self.draft, kept, ranker, changes, nodes, list_rows)

    def join(
        self,
        recipe: Recipe,
        nodes: Nodes,
        changes: Changes,
        laid_out: LaidOut,
        originals: Originals | None,
    ) -> tuple[BuildOutcome, Work]:
        """Find the neighbors, starting from the old graph's, and write the graph."""
        run, layout = self.run, laid_out.layout
        k = recipe.list_length(layout.rows)
        if lists := find_lists(self.old):
            carried = carry_lists(run, layout, changes, lists)
        else:
            carried = recover_lists(run, layout, changes, self.old, k)
        found = self._complete(recipe, layout, carried, k)
        carried.drop()
        if found:
            neighbors, work = found
        else:
            neighbors = recipe.index.search_all(run, layout, k)
            work = Work(layout.rows, _TOO_MANY_CHANGES)
        built = join_rows(run, self.draft, recipe, nodes, laid_out, lambda: neighbors, originals)
        return built, replace(work, changed_share=changes.changed_share)

    def _complete(
        self, recipe: Recipe, layout: Layout, carried: Carried, k: int
    ) -> tuple[Neighbors, Work] | None:
        """Search the rows whose lists are incomplete, or return None if all had better be."""
        run = self.run
        searchers = sum(carried.searchers_by_block)
        if searchers > _MOST_SHARE * layout.rows:
            return None
        index = self._index_for(recipe)
        if isinstance(index, ExactIndex):
            lists = complete_lists(run, layout, carried, k, None)
            report = SearchReport("exact", recall=1.0, fallback=index.fallback)
            return Neighbors(lists, k, index, report), Work(searchers)

        ranker = self._ranker(layout.metric.scale)
        found = search_approximately(run, layout, carried, k, index.recall, ranker)
        if found is None:
            return None
        lists, probing, missed = found
        # `predict` makes no join, so it needs the probes that would do without one.
        of_build = self.old.manifest["report"].get(
            "query_cells", count_query_probes(probing.probes)
        )
        query_probes = max(of_build, probing.probes) if probing.joins else probing.probes
        report = SearchReport(
            "approximate",
            recall=1 - float(missed.mean()),
            recall_rows=len(missed),
            probes=probing.probes,
            joins=int(probing.joins),
            codes=ranker.by_codes,
            query_probes=query_probes,
        )
        index = replace(index, probes=probing.probes, probes_of_new_rows=query_probes)
        work = Work(searchers, is_recall_short=falls_short(missed, index.recall))
        return Neighbors(lists, k, index, report), work

    def _index_for(self, recipe: Recipe) -> ExactIndex | IvfIndex:
        """Return exact search if the old lists are exact, and a build would keep them so."""
        report = self.old.manifest["report"]
        if report["search"] == "exact" and (recipe.index.exact or "fallback" in report):
            return ExactIndex(report.get("fallback"))
        return IvfIndex(recipe.settings.recall)

    def _ranker(self, scale: float) -> Ranker:
        """Return how IVF lists are ranked: by codes, if the build found those precise enough."""
        return Ranker(scale, by_codes=bool(self.old.manifest["report"].get("codes")))
