"""Turns a list or a matrix of edges into a stored graph.

`prepare_import` makes the checks, opens the source and plans the memory, and writes nothing. A dry
run then shows that plan, and a real import carries it out.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from daskssl.graph.assemble.reorder_by_edges import reorder_by_edges
from daskssl.graph.assemble.row_blocks import RowBlocks
from daskssl.graph.assemble.segments import Segment
from daskssl.graph.assemble.write import NodeIds, store_graph
from daskssl.graph.handle import Graph
from daskssl.graph.ingest import checks
from daskssl.graph.ingest.distribute import scatter_edges, symmetrize_by_rules
from daskssl.graph.ingest.prune import prune_edges
from daskssl.graph.ingest.reading import StagedEdges, read_edges
from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.ingest.sources import EdgeSources, edge_inputs
from daskssl.io.edges.source import EdgeSource, IdReader
from daskssl.io.edges.tables import read_node_list
from daskssl.io.inputs import Inputs
from daskssl.io.source import as_source
from daskssl.io.tables.dialect import report_dialects
from daskssl.io.tables.rejects import write_rejects
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.ingest import plan_import, plan_reading, scratch_bytes_for_reading
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions, drafting, execute_run, publish
from daskssl.runtime.partition import cut_by_rows
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset
from daskssl.runtime.warn import warn_of_report
from daskssl.store.fs import PathLike, locate
from daskssl.store.manifest import Draft, Manifest, Target, check_target, writing

if TYPE_CHECKING:
    from distributed import Client


@takes_client
def import_graph(
    edges: Any,
    store: PathLike,
    *,
    nodes: Any = None,
    symmetrize: str = "max",
    repeats: str = "sum",
    self_loops: str = "drop",
    prune: int | None = None,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Graph:
    """Store a graph that you already have, as a list of edges or a sparse matrix.

    The input is read once and need not fit in memory. Weights are similarities, so none may be
    negative, and an edge of weight 0 is left out. An edge without a weight has weight 1.

    Parameters
    ----------
    edges : path, Source, DataFrame, array, sparse matrix, AnnData or NetworkX graph
        A table of two nodes and perhaps a weight: a file, folder or glob of text or Parquet, a
        `Source`, or a DataFrame. Its nodes keep their names, in the order in which they first come.
        ``Source(edges, types=("user", "device"))`` keeps the nodes of the two columns apart.
        A list of `Source`s makes one graph of them all, each with its own ``types`` and ``scale``.
        An array of shape (E, 2), (E, 3) or (2, E) is such a table too.
        Or a square matrix of similarities, whose nodes are its row numbers: NumPy, SciPy, pydata
        ``sparse``, ``.npz`` or Matrix Market. AnnData's ``obsp`` and NetworkX name the nodes.
    store : str or path-like
        The folder or URL to write.
    nodes : path, Source or DataFrame, optional
        A table whose ``id`` or first column lists the nodes. It sets their order and adds those
        without edges, or names the rows of a matrix.
    symmetrize : {"max", "mean", "min"}, default "max"
        How the weights of an edge's two directions combine, a missing one counting as 0. With
        ``"max"``, an edge keeps its weight whether it is listed in one direction or in both.
    repeats : {"sum", "max", "refuse"}, default "sum"
        What an edge weighs that is listed several times in one direction, or whether to refuse it.
    self_loops : {"drop", "refuse"}, default "drop"
        What to do with an edge from a node to itself.
    prune : int, optional
        Keep only the edges that are among this many heaviest of either end.
    memory : str or int, optional
        The most resident memory of a process, such as ``"2GB"``. By default, half of the machine's,
        or on a cluster three quarters of a worker's limit.
    client : distributed.Client, optional
        The cluster to run on, as in `build_graph`.
    scratch : str or path-like, optional
        A folder for working files. By default they lie beside `store`.
    overwrite : bool, default False
        Whether to replace a graph at `store`. It stays readable until the new one is whole.
    progress : bool, default False
        Whether to show progress on standard error: bars on a terminal, and otherwise log lines.

    Returns
    -------
    Graph
        The stored graph. Its ``report`` counts the input's ``repeated_entries``,
        ``one_way_edges``, ``self_loops`` and ``zero_weights``, and any ``pruned_edges``.

    Raises
    ------
    UsageError
        If an argument is invalid, or `store` holds something that may not be replaced.
    DataError
        If the input is missing, empty or malformed, or has what a rule says to refuse.
    BudgetError
        If `memory` is too small. The message names a budget that suffices.

    See Also
    --------
    build_graph : Make a graph from features.
    open_graph : Open the stored graph again.

    Examples
    --------
    >>> import pandas, tempfile
    >>> table = pandas.DataFrame({"from": ["ada", "bo"], "to": ["bo", "cy"], "weight": [1, 9]})
    >>> graph = import_graph(table, tempfile.mkdtemp())
    >>> graph.ids().tolist(), graph.to_scipy().toarray()[1].tolist()
    (['ada', 'bo', 'cy'], [1.0, 0.0, 9.0])
    """
    rules = ImportRules(symmetrize, repeats, self_loops, prune)
    options = RunOptions(memory, scratch, progress)
    with writing(locate(store, "store"), "graph", overwrite=overwrite) as target:
        inputs = Inputs.if_files(*edge_inputs(edges, nodes))
        planned = prepare_import(edges, nodes, rules, memory=memory, overwrite=overwrite)
        return warn_of_report(planned.carry_out(target, options, inputs))


def prepare_import(
    edges: object, nodes: object, rules: ImportRules, *, memory: str | int | None, overwrite: bool
) -> "PlannedImport":
    """Open the source of an import and plan its memory, or refuse it. Nothing is written.

    The arguments are as in `import_graph`. Here `overwrite` applies to the file of rejected rows.
    """
    resources = find_resources(memory)
    sources = EdgeSources.open(edges, resources.budget, overwrite=overwrite)
    source = sources.joined
    known_entries = source.entries or 0
    storing_plan = None
    if source.nodes:
        storing_plan = plan_import(
            resources, n=source.nodes, entries=known_entries, chunk_entries=0
        )
    disk = scratch_bytes_for_reading(source.text_bytes, known_entries)
    node_list = source.ids
    if nodes is not None:
        node_list = partial(read_node_list, as_source(nodes), edge_types=sources.types_of_all_nodes)
    return PlannedImport(
        sources=sources,
        node_list=node_list,
        rules=rules,
        resources=resources,
        reading_plan=plan_reading(resources, reading=source.read_bytes, disk=disk),
        storing_plan=storing_plan,
    )


@dataclass(frozen=True)
class PlannedImport:
    """An import that has passed every check that can be made before its edges are read."""

    sources: EdgeSources
    node_list: IdReader | None
    rules: ImportRules
    resources: Resources
    reading_plan: Plan
    storing_plan: Plan | None
    """A matrix states its size, so the stages after the reading can be planned provisionally."""
    update_report: dict[str, Any] | None = None
    """If the import takes the place of an update, this says why, as the report's ``update``."""

    def preview(self, store: PathLike, *, overwrite: bool) -> dict[str, Any]:
        """Check that `store` could be written, and return the report of a dry run.

        For a matrix, that has its ``nodes`` and the plan for storing it. A list of edges has no
        size until it is read, so its ``nodes`` is None and its plan is that for reading.
        """
        check_target(locate(store, "store"), "graph", overwrite=overwrite)
        plan = self.storing_plan or self.reading_plan
        return {"nodes": self.sources.joined.nodes, "plan": plan.summary()}

    def carry_out(
        self, target: Target, options: RunOptions, inputs: Inputs | None, **notes: Any
    ) -> Graph:
        """Import the graph into the locked `target`. The `notes` go into its manifest.

        `inputs` describes the input files as they were before `prepare_import` opened them, and
        lets an interrupted import resume. It is None for data in memory.
        """
        shared_paths = [target.lease.file]
        if inputs:
            shared_paths += inputs.files[:1]
        execute_run(
            partial(self.run_stages, target, inputs, notes),
            self.reading_plan,
            options.work_area(target.path, "graph"),
            identity=(inputs.stamp, self.rules.job_key()) if inputs else None,
            shared_paths=shared_paths,
            progress=options.progress,
        )
        return Graph(target.path)

    def run_stages(
        self, target: Target, inputs: Inputs | None, notes: dict[str, Any], run: Run
    ) -> None:
        """Read the edges, plan the rest now that their number is known, and publish the graph.

        The run must be following the `reading_plan`.
        """
        source = self.sources.joined
        with run.checking_inputs(inputs.require_unchanged if inputs else None):
            staged = read_edges(run, source, self.node_list)
        rejected = self.sources.check_logs(staged.logs[-len(source.readers) :])
        warnings = list(source.warnings)
        if staged.encoding:  # A chunk's names fit in a task only under the plan for reading.
            warnings += checks.warn_of_spellings(run, staged.encoding)
        largest_chunk = max(staged.sizes.values(), default=0)
        storing_plan = plan_import(
            self.resources, n=staged.nodes, entries=staged.entries, chunk_entries=largest_chunk
        )
        run.adopt_plan(storing_plan)
        with drafting(run, target) as draft:
            manifest = _assemble(run, draft, source, staged, self.rules)
            manifest["source"] |= self.sources.describe(rejected)
            if self.update_report:
                manifest["report"]["update"] = self.update_report
            for given, rejects in rejected:
                warnings += write_rejects(given, [rejects], overwrite=target.overwrite)
            manifest["report"]["warnings"] += warnings
            publish(run, draft, **manifest, **notes)


def _assemble(
    run: Run, draft: Draft, source: EdgeSource, staged: StagedEdges, rules: ImportRules
) -> Manifest:
    """Make the graph from the edges that were read, write it, and return its manifest."""
    is_edge_list = source.nodes is None
    warnings = checks.warn_of_input(staged, source.name) + checks.warn_of_two_kinds(run, staged)
    stray_header = checks.find_lone_first_edge(run, staged)
    row_number_by_code = None
    if is_edge_list and staged.encoding:
        row_number_by_code = staged.encoding.broadcast_row_numbers(run)
    scattered = scatter_edges(run, staged, row_number_by_code)
    matrix, edge_counts = symmetrize_by_rules(run, scattered, rules, source.name)
    if rules.prune is not None:
        all_entries = matrix.entries
        matrix = prune_edges(run, matrix, rules.prune)
        edge_counts["pruned_edges"] = (all_entries - matrix.entries) // 2
    matrix, order = reorder_by_edges(run, matrix, _write_identity_order(run, matrix))
    graph, graph_counts = store_graph(run, draft, matrix, order, _node_ids(staged))
    if stray_header and checks.are_lone_edges_rare(graph_counts):
        warnings.append(stray_header)
    return {
        **graph.describe(),
        "settings": rules.describe(),
        "source": {
            "kind": "edges" if is_edge_list else "matrix",
            "shape": [staged.nodes, staged.nodes],
            "fingerprint": scattered.fingerprint,
            "listed_nodes": staged.listed_nodes,
        },
        "report": {
            **graph_counts,
            **edge_counts,
            **report_dialects(log.dialect for log in staged.logs),
            "warnings": warnings,
            "plan": run.plan.summary(),
            **run.costs(),
        },
    }


def _write_identity_order(run: Run, matrix: RowBlocks) -> list[Segment]:
    """Write the row numbers 0, 1, 2, … of a matrix that is still in the user's order."""
    output = ArrayDataset(matrix.scratch, "given-order")
    blocks = pairwise(cut_by_rows(matrix.nodes, run.plan.rows).tolist())
    return run.map("order", partial(_write_row_numbers, output), blocks, progress_range=(0, 0))


def _write_row_numbers(output: ArrayDataset, bounds: tuple[int, int]) -> Segment:
    """Write the numbers ``start:stop`` as one segment."""
    start, stop = bounds
    output.write(start, np.arange(start, stop, dtype=np.int32))
    return Segment(output.ref(start), stop - start)


def _node_ids(staged: StagedEdges) -> NodeIds | None:
    """Return the nodes' names, if any. They count as integers only if every input's were."""
    if staged.encoding is None:
        return None
    kinds = {kind for log in staged.logs for kind in log.id_kinds}
    return staged.encoding.node_ids("integer" if kinds == {"integer"} else "text")
