"""`update_graph`, which locks a store and hands it to the update for its kind of graph."""

from typing import TYPE_CHECKING, Any

from daskssl.errors import UsageError
from daskssl.graph.handle import Graph
from daskssl.graph.update.built.editing import update_built
from daskssl.graph.update.imported import update_imported
from daskssl.graph.update.removal import find_removed
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions
from daskssl.runtime.resources import find_resources
from daskssl.runtime.warn import warn_of_report
from daskssl.store.fs import Location, PathLike, locate
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import read_manifest, writing

if TYPE_CHECKING:
    from distributed import Client


@takes_client
def update_graph(
    store: Graph | PathLike,
    *,
    add: Any = None,
    remove: Any = None,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Graph:
    """Add, replace and remove rows of a stored graph, without searching all of them again.

    Only the new rows, and the old ones that lost a neighbor, are searched. Under exact search the
    outcome is the graph that a fresh build would give. Every row that stays keeps its id, so a
    removal turns row numbers into stored ids. The old graph stays whole until the new one is, and
    an interrupted update from files resumes when it is repeated.

    Parameters
    ----------
    store : Graph, path or URL
        The graph to update. One from features must have kept them, as it does by default.
    add : array, DataFrame, AnnData, path, Source or list, optional
        Features with the graph's columns, in any form that `build_graph` takes. A row whose id is
        in the graph replaces that row. The others come last, and get the next numbers if the
        graph's ids are row numbers. For an imported graph, edges as `import_graph` takes them.
    remove : list, array, DataFrame, path or Source, optional
        The ids of the rows to remove, before any are added. Those that the graph lacks are counted.
    memory : str or int, optional
        The most resident memory of a process, such as ``"2GB"``, as in `build_graph`.
    client : distributed.Client, optional
        The cluster to run on, as in `build_graph`.
    scratch : path or URL, optional
        A folder for working files. By default they lie beside `store`.
    progress : bool, default False
        Whether to show progress on standard error: bars on a terminal, and otherwise log lines.

    Returns
    -------
    Graph
        The updated graph. Its ``report`` has the recall, measured anew, and an entry ``update``.
        That counts the changes, and says whether the graph was ``rebuilt``, as a b-matching must
        be, and whether drift has made a rebuild worthwhile.

    Raises
    ------
    UsageError
        If neither `add` nor `remove` is given, the graph keeps no features, or too few rows remain.
    DataError
        If the new rows cannot be read, have other columns, or lack the ids that the graph has.
    BudgetError
        If `memory` is too small. The message gives the least that is enough.
    TryAgain
        If another run is writing `store`, or storage or the cluster failed for the moment.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> graph = update_graph(graph, add=numpy.array([[12.0]]), remove=[1])
    >>> graph.ids().tolist(), graph.report["update"]["added"]
    ([0, 2, 3, 4, 5], 1)
    """
    path = store.path if isinstance(store, Graph) else locate(store, "store")
    return warn_of_report(update_store(path, add, remove, RunOptions(memory, scratch, progress)))


def update_store(path: Location, add: Any, remove: Any, options: RunOptions) -> Graph:
    """Do what `update_graph` does, but leave the warnings in the report."""
    if add is None and remove is None:
        raise UsageError("There is nothing to update. Give add (--add), remove (--remove) or both.")
    read_manifest(path, "graph")  # A path without a graph must not even get a lock.
    with writing(path, "graph", overwrite=True) as target:
        old = GraphStore.open(path)
        removal = find_removed(old, remove, find_resources(options.memory).budget)
        if old.manifest["source"]["kind"] == "features":
            update_built(old, target, add, removal, options)
        else:
            update_imported(old, target, add, removal, options)
        return Graph(path)
