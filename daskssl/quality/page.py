"""Writes one HTML page about a result, by filling the Jinja template ``page.html``."""

import math
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daskssl.io.output import PAGE_SUFFIXES, check_output, output
from daskssl.io.tables.values import plain
from daskssl.labeling.result import Result, result_store
from daskssl.labeling.selection.node_types import types_of_rows
from daskssl.labeling.tables import TableOptions, best_nodes_table
from daskssl.labeling.warnings import ranked_class
from daskssl.quality import charts
from daskssl.quality.comparison.changes import Changes
from daskssl.quality.comparison.counts import busiest_classes
from daskssl.quality.evaluate import measure
from daskssl.quality.gold import Gold
from daskssl.quality.suggest import suggestion_table
from daskssl.quality.suspects import suspect_table
from daskssl.runtime.cluster import takes_client
from daskssl.store.fs import PathLike
from daskssl.store.result import ResultStore

if TYPE_CHECKING:
    import jinja2
    from distributed import Client

_LISTED_ROWS = 25
"""The page lists so many suspects, suggestions and changed rows."""
_LISTED_CLASSES = 12
"""It lists so many classes that rows have joined or left, and as many transitions."""
_TOP_ROWS = 50
_CARRIED_COLUMNS = 5


@takes_client
def write_report(
    result: Result | PathLike,
    path: PathLike,
    *,
    gold: Any = None,
    only: str | None = None,
    carry: Any = None,
    memory: str | int | None = None,
    client: "Client | None" = None,
    overwrite: bool = False,
) -> None:
    """Write a page about a result: one ``.html`` file, with no script and no link to anything.

    Every part of it is a summary or a sample, so its size does not grow with the graph.

    Parameters
    ----------
    result : Result or path
        The result, or the path of a saved one. If it was labeled with ``folds``, the page also
        shows the held-out accuracy, the confusion among the seeds, and the suspects. With one
        class, it shows the top of the ranked list instead.
    path : str or path-like
        The path or URL of the ``.html`` file.
    gold : mapping, table, array, path or Source, optional
        True labels, as in `evaluate`. With them, the confusion matrix is theirs.
    only, carry : optional
        The one type of node to list and plot, and your own columns to add to the lists, as in
        `Result.to_pandas`.
    memory : str or int, optional
        The budget for the true labels, as in `evaluate`.
    client : distributed.Client, optional
        It reads a Dask DataFrame of true labels, as in `evaluate`.
    overwrite : bool, default False
        Whether to replace a page that is there.

    Raises
    ------
    UsageError
        If the file is there already, or is not named as a page.
    DataError
        If the result's graph is no longer there.

    Examples
    --------
    >>> import daskssl, numpy, pathlib, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> page = pathlib.Path(tempfile.mkdtemp(), "report.html")
    >>> write_report(daskssl.propagate(graph, {0: "near", 4: "far"}), page)
    >>> "GRF on 5 rows and 2 classes" in page.read_text("utf-8")
    True
    """
    check_output(path, overwrite=overwrite, suffixes=PAGE_SUFFIXES)
    options = TableOptions(only=only, carry=carry)
    page = render_page(result_store(result), options, gold, memory)
    with output(path, overwrite=overwrite, suffixes=PAGE_SUFFIXES) as file:
        file.write(page)


def render_page(
    store: ResultStore,
    options: TableOptions,
    gold: Any,
    memory: str | int | None,
    changes: Changes | None = None,
) -> bytes:
    """Return the page of `write_report`, with a section on any `changes` that led to the result."""
    graph = store.open_graph()
    legend = charts.Legend.of(store)
    truth = None if gold is None else Gold(gold, memory)
    was_held_out = store.seeds.suspicion is not None
    only = options.only
    options.check(store.graph_manifest, store.ids)
    page = _template().render(
        report=store.report,
        graph=graph.report(),
        names=legend.names,
        shown=legend.shown.tolist(),
        balancing=store.report.get("balancing"),
        shares=charts.class_shares(store, legend),
        residuals=charts.log_residuals(store),
        tolerance=math.log10(store.report["tol"]),
        confidence=charts.confidence_histogram(store),
        degrees=charts.degree_histogram(graph.graph),
        evaluation=None if truth is None else measure(store, truth),
        confusion=charts.confusion_matrix(store, legend, truth),
        scatter=charts.scatter_plot(store, graph, legend, only),
        only=only,
        top=_top_of_list(store, options),
        suspects=_listing(store, suspect_table(store, _LISTED_ROWS, only), options)
        if was_held_out
        else None,
        suggestions=_listing(store, suggestion_table(store, _LISTED_ROWS, only), options),
        changes=_describe_changes(store, changes, options) if changes else None,
    )
    return page.encode(errors="backslashreplace")


class _Listing(NamedTuple):
    """A list of rows on the page."""

    rows: list[dict[str, Any]]
    carried: list[str]
    """These keys of each row are the user's own columns."""


def _listing(store: ResultStore, table: pa.Table, options: TableOptions) -> _Listing:
    """Return a table's rows, with the first few of any columns to carry."""
    finished = options.finish_list(store, table)
    names = finished.column_names[: table.num_columns + _CARRIED_COLUMNS]
    return _Listing(finished.select(names).to_pylist(), names[table.num_columns :])


def _top_of_list(store: ResultStore, options: TableOptions) -> _Listing | None:
    """Return the best rows of a ranking, by default of the seeds' types, or None if it is none."""
    label = ranked_class(store.report)
    if label is None:
        return None
    if options.only:
        types = [options.only]
    else:
        types = types_of_rows(store.graph_manifest, store.ids, store.seeds.rows.read())
    best = best_nodes_table(store, _TOP_ROWS, types)
    return _listing(store, best.filter(pc.equal(plain(best["label"]), label)), options)


def _describe_changes(
    store: ResultStore, changes: Changes, options: TableOptions
) -> dict[str, Any]:
    """Return the report of some changes, cut to fit the page, with the surest ``rows``."""
    return changes.report | {
        "classes": busiest_classes(changes.report, _LISTED_CLASSES),
        "transitions": changes.report["transitions"][:_LISTED_CLASSES],
        "rows": _listing(store, changes.most_confident(_LISTED_ROWS, options.only), options),
    }


def _template() -> "jinja2.Template":
    """Load the template. It escapes every value, since ids and labels may hold any text."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count": "{:,}".format, "percent": _percent, "shorten": _shorten}
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def _percent(share: float | None, digits: int = 1) -> str:
    """Write a share as a percentage, and None as nothing."""
    return "" if share is None else f"{share:.{digits}%}"


def _shorten(value: object, most: int) -> str:
    """Write a value in at most `most` characters, and None as nothing."""
    text = "" if value is None else str(value)
    return text if len(text) <= most else f"{text[: most - 1]}…"
