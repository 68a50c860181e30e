"""Lists the seeds that the others contradict, from what cross-validation left in a result."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskssl.defaults import LISTED_ROWS
from daskssl.errors import UsageError, require_count
from daskssl.io.ids import take_ids
from daskssl.io.predictions import dictionary_column, to_pandas
from daskssl.io.seeds.reviews import CHECKED
from daskssl.labeling.result import Result, result_store
from daskssl.labeling.selection.node_types import has_type, require_type
from daskssl.labeling.tables import TableOptions
from daskssl.store.fs import PathLike

if TYPE_CHECKING:
    import pandas


def suspects(
    result: Result | PathLike,
    count: int = LISTED_ROWS,
    *,
    only: str | None = None,
    carry: Any = None,
) -> "pandas.DataFrame":
    """Rank the seeds that are probably wrong.

    A seed is listed if it gets a label that is not its own when it is held out, unless it was
    given as checked. Mend the wrong labels in the list, tick the right ones in its column
    ``checked``, and give it as more seeds after the others.

    Parameters
    ----------
    result : Result or path
        A result that was labeled with ``folds``, or the path of a saved one.
    count : int, default 100
        The most rows to list.
    only, carry : optional
        The one type of node to list, and your own columns to add, as in `Result.to_pandas`.

    Returns
    -------
    pandas.DataFrame
        The columns are ``id``; the seed's ``label``; the label that it gets when it is held out,
        ``suggested``; the ``doubt`` by which the rows descend; and an empty ``checked``.

    Raises
    ------
    UsageError
        If no seed of the result was held out.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.concatenate([numpy.arange(30.0), 100 + numpy.arange(30.0)])[:, None]
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp())
    >>> seeds = dict(enumerate(["near"] * 30 + ["far"] * 30)) | {7: "far"}
    >>> found = suspects(daskssl.propagate(graph, seeds, folds=5))
    >>> found[["id", "label", "suggested"]].values.tolist()
    [[7, 'far', 'near']]
    """
    return to_pandas([suspect_table(result, count, only, carry)])


def suspect_table(
    result: object, count: int, only: str | None = None, carry: Any = None
) -> pa.Table:
    """Return what `suspects` does, as an Arrow table."""
    store = result_store(result)
    require_type(only, store.graph_manifest, store.ids)
    seeds = store.seeds
    if seeds.guesses is None or seeds.suspicion is None:
        raise UsageError(
            "No seed of this result was held out, so none can be judged. Label with folds=5 "
            "(--folds 5), from two classes or more with several seeds."
        )
    # These have an entry for each label of each seed.
    rows = seeds.rows.read()
    given = seeds.classes.read()
    guesses = seeds.guesses.read()
    suspicion = seeds.suspicion.read()

    got_an_own_label = np.isin(rows, rows[guesses == given])
    is_suspect = (guesses >= 0) & ~got_an_own_label
    if seeds.checked:
        is_suspect &= seeds.checked.read() == 0
    contradicted = np.flatnonzero(is_suspect)
    if only:
        contradicted = contradicted[has_type(take_ids(store.ids, rows[contradicted]), [only])]
    worst_first = np.argsort(-suspicion[contradicted], kind="stable")
    listed = contradicted[worst_first[: require_count("count", count)]]
    labels = pa.array(store.classes)
    table = pa.table(
        {
            "id": take_ids(store.ids, rows[listed]),
            "label": dictionary_column(given[listed], labels),
            "suggested": dictionary_column(guesses[listed], labels),
            "doubt": suspicion[listed],
            CHECKED: pa.nulls(len(listed), pa.string()),
        }
    )
    return TableOptions(only=only, carry=carry).finish_list(store, table)
