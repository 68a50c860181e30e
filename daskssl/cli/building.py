"""The commands that make or update a graph, and `match`, which pairs rows without one."""

from typing import TYPE_CHECKING, Any

import click

import daskssl
from daskssl.cli.display import graph_lines, plan_lines, show
from daskssl.cli.flags import command
from daskssl.io.formats import EDGES_HELP, FEATURES_HELP
from daskssl.options.execution import Execution
from daskssl.options.given import fill

if TYPE_CHECKING:
    from daskssl.options.graphs import GraphRequest


@command("build", help=f"Build GRAPH from FEATURES: {FEATURES_HELP}. Several are stacked.")
@click.argument("features", nargs=-1, required=True)
@click.argument("graph")
def build(graph: str, overwrite: bool, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Build a graph from features, or with `dry_run` show the plan for that."""
    from daskssl.options.graphs import BuildRequest

    request = BuildRequest.from_options(given)
    execution = fill(Execution, given)
    _make_graph(request, graph, execution, overwrite=overwrite, dry_run=dry_run, as_json=as_json)


_IMPORT_HELP = f"""Store EDGES as GRAPH: {EDGES_HELP}.

Several lists of edges make one graph. --types and --scale are then given once for all of them, or
once for each, in order."""


@command("import", help=_IMPORT_HELP)
@click.argument("edges", nargs=-1, required=True)
@click.argument("graph")
def import_(graph: str, overwrite: bool, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Import a graph from its edges, or with `dry_run` show the plan for that."""
    from daskssl.options.graphs import ImportRequest

    request = ImportRequest.from_options(given)
    execution = fill(Execution, given)
    _make_graph(request, graph, execution, overwrite=overwrite, dry_run=dry_run, as_json=as_json)


def _make_graph(
    request: "GraphRequest",
    store: str,
    execution: Execution,
    *,
    overwrite: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Show the plan of a build or an import, or lock the store and carry that plan out."""
    from daskssl.io.inputs import Inputs
    from daskssl.io.output import require_writable
    from daskssl.store.fs import locate
    from daskssl.store.manifest import check_target, writing

    path = locate(store, "store")
    check_target(path, "graph", overwrite=overwrite)
    require_writable(path)
    execution.check_scratch()
    with execution.connected():
        if dry_run:
            summary = request.preview(store, execution.memory, overwrite=overwrite)
            show(summary, plan_lines(summary), as_json=as_json)
            return
        with writing(path, "graph", overwrite=overwrite) as target:
            inputs = Inputs.if_files(*request.sources())
            graph = request.carry_out(target, execution.run_options(progress=True), inputs)
    show(graph.report, graph_lines(graph.report), as_json=as_json)


@command("update")
@click.argument("graph")
def update(graph: str, remove: str | None, as_json: bool, **given: Any) -> None:
    """Add, replace and remove rows of GRAPH by id, without building all of it again.

    The flags for reading apply to the files of --add.
    """
    from daskssl.graph.update.updating import update_store
    from daskssl.options.graphs import make_added
    from daskssl.store.fs import locate

    execution = fill(Execution, given)
    execution.check_scratch()
    options = execution.run_options(progress=True)
    with execution.connected():
        report = update_store(locate(graph, "store"), make_added(given), remove, options).report
    show(report, graph_lines(report), as_json=as_json)


@command("match")
@click.argument("left")
@click.argument("right", required=False)
def match(
    left: str, right: str | None, out: str, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Pair the rows of LEFT and RIGHT at the least cost. LEFT alone is a matrix of costs."""
    import pyarrow as pa

    from daskssl.io.output import check_output, refuse_inputs, write_tables
    from daskssl.options.graphs import make_metric

    check_output(out, overwrite=overwrite)
    refuse_inputs(out, [left, right])
    if given["metric"]:
        given["metric"] = make_metric(given)
    pairs = daskssl.match(left, right, **given)
    write_tables(out, [pa.Table.from_pandas(pairs)], overwrite=overwrite)
    report = {"pairs": len(pairs), "cost": float(pairs["cost"].sum())}
    show(report, report | {"written to": out}, as_json=as_json)
