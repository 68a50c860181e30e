"""Lists the rows to label next, for a result or for a graph that has no seeds yet.

`daskssl.quality.suggestions` chooses them.
"""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daskssl.defaults import LISTED_ROWS
from daskssl.errors import UsageError, require_count
from daskssl.graph.handle import Graph, graph_store
from daskssl.io.ids import take_ids
from daskssl.io.predictions import to_pandas
from daskssl.labeling.result import Result, result_store
from daskssl.labeling.tables import TableOptions
from daskssl.quality.lookup import describe_rows
from daskssl.quality.suggestions.choose import choose_rows
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.resources import find_resources
from daskssl.store.fs import PathLike, is_path, locate
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import read_manifest
from daskssl.store.result import ResultStore

if TYPE_CHECKING:
    import pandas
    from distributed import Client


@takes_client
def suggest(
    result: Result | Graph | PathLike,
    count: int = LISTED_ROWS,
    *,
    only: str | None = None,
    carry: Any = None,
    memory: str | int | None = None,
    client: "Client | None" = None,
) -> "pandas.DataFrame":
    """List rows that are worth labeling next, or first.

    Each row lies in the middle of a part of the graph that has no seed nearby, and parts with
    uncertain labels get more of them. Ahead of those comes one row of each component that no seed
    reaches, largest first. No row is a seed, or a copy of a seed or of another in the list.

    Parameters
    ----------
    result : Result, Graph or path
        A result or, before there are any seeds, a graph. The path of either will do.
    count : int, default 100
        The most rows to list.
    only, carry : optional
        The one type of node to list, and your own columns to add, as in `Result.to_pandas`.
    memory : str or int, optional
        The budget, as in `build_graph`. For a result it is by default the one it was labeled with.
    client : distributed.Client, optional
        The cluster that computes any Dask DataFrame to carry. The rows are chosen in this process.

    Returns
    -------
    pandas.DataFrame
        The columns are ``id``; an empty ``label``, to fill in and give as seeds; the ``reason``,
        which is ``unreached`` or ``uncertain``, or ``typical`` without seeds; about how many
        ``rows`` it stands for; and any label now ``predicted``, with its ``confidence``.

    Raises
    ------
    BudgetError
        If two bytes for each node do not fit in the budget.
    DataError
        If the result's graph is no longer there.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0], [13.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> sorted(suggest(graph, 2)["id"].tolist())
    [1, 4]
    >>> found = suggest(daskssl.propagate(graph, {0: "left", 2: "right"}), 2)
    >>> found[["id", "reason"]].values.tolist()
    [[4, 'unreached'], [1, 'uncertain']]
    """
    return to_pandas([suggestion_table(result, count, only, carry, memory)])


def suggestion_table(
    given: object, count: int, only: str | None = None, carry: Any = None, memory: object = None
) -> pa.Table:
    """Return what `suggest` does, as an Arrow table."""
    count = require_count("count", count)
    store, result = _open(given)
    ids = store.graph.ids
    carried = TableOptions(only=only, carry=carry).check(store.manifest, ids)
    if result and memory is None:
        budget = result.report["plan"]["budget_bytes"]
    else:
        budget = find_resources(memory).budget
    row_numbers, represented_rows, reasons = choose_rows(store, result, count, only, budget)
    no_text = pa.nulls(len(row_numbers), pa.string())
    now = describe_rows(result, row_numbers) if result else None
    table = pa.table(
        {
            "id": take_ids(ids, row_numbers),
            "label": no_text,
            "reason": pa.array(reasons, pa.string()),
            "rows": represented_rows,
            "predicted": no_text if now is None else now["label"],
            "confidence": no_text.cast(pa.float32()) if now is None else now["confidence"],
        }
    )
    return carried.add_to(table, budget) if carried else table


def _open(given: object) -> tuple[GraphStore, ResultStore | None]:
    """Return the graph that a user passed and None, or else a result's graph and that result."""
    if not (isinstance(given, Graph | Result | ResultStore) or is_path(given)):
        raise UsageError(
            f"result is a {type(given).__name__}. Give a result or, before there are seeds, what "
            "build_graph or import_graph returned; or the path of either."
        )
    is_path_of_graph = is_path(given) and read_manifest(locate(given, "result"))["kind"] == "graph"
    if is_path_of_graph or isinstance(given, Graph):
        return graph_store(given), None
    result = result_store(given)
    return result.open_graph(), result
