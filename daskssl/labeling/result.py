"""Labels and scores, as users hold them."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from daskssl.errors import UsageError
from daskssl.io.elements import annotate
from daskssl.io.export import check_export, export_table
from daskssl.io.output import refuse_inputs
from daskssl.io.predictions import to_pandas
from daskssl.io.source import as_source
from daskssl.kernels.jit import Array
from daskssl.labeling.saving import save_result
from daskssl.labeling.tables import TableOptions, prediction_tables, result_tables
from daskssl.store.fs import PathLike, is_path, locate, unique_name
from daskssl.store.manifest import writing
from daskssl.store.result import ResultStore, RowResults

if TYPE_CHECKING:
    import dask.array
    import dask.dataframe
    import pandas

_MOST_CHUNK_VALUES = 2**23
"""A chunk of `Result.scores` is dense, and has no more values than this."""


class Result:
    """What `propagate` found, in the user's row order.

    Get one from `propagate` or `open_result`. A new one lies in working files that last as long as
    this object or a Dask collection from it. `export` keeps its table, and `save` all of it.

    Attributes
    ----------
    classes : list
        The labels, sorted.
    report : dict
        The settings, the convergence history and the counts, fit for JSON.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> result = daskssl.propagate(graph, {0: "near", 4: "far"})
    >>> result
    <daskssl.Result: GRF; classes: 2; 2 seed, 3 predicted>
    >>> result.classes, result.scores[2].compute().round(3).tolist()
    (['far', 'near'], [0.0, 1.0])
    """

    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self.report = copy.deepcopy(store.report)
        self.classes: list[Any] = self.report["classes"]

    def __repr__(self) -> str:
        report = self._store.report
        counts = ", ".join(f"{n:,} {status}" for status, n in report["counts"].items() if n)
        parts = [report["method"]["kind"], f"classes: {len(report['classes']):,}", counts]
        if held := report["held_out"]:
            low, high = held["interval"]
            parts.append(f"held-out accuracy {held['accuracy']:.1%} ({low:.0%} to {high:.0%})")
        if ranking := report.get("held_out_ranking"):
            parts.append(f"held-out average precision {ranking['average_precision']:.3f}")
        if not report["converged"]:
            parts.append("not converged")
        if report["warnings"]:
            parts.append("see .report['warnings']")
        return f"<daskssl.Result: {'; '.join(parts)}>"

    @property
    def scores(self) -> "dask.array.Array":
        """A Dask array of nodes × classes, with the method's own scores before balancing.

        With ``top_k`` all but each node's best are 0, and a chunk is made dense only when read.
        """
        import dask.array

        store = self._store
        stored, classes = store.rows.scores, len(store.classes)
        reader = _DenseScores(
            store.rows, store.keep_alive, (stored.shape[0], classes), stored.dtype
        )
        chunk_rows = max(1, min(stored.chunk_rows, _MOST_CHUNK_VALUES // classes))
        scores: dask.array.Array = dask.array.from_array(
            reader,
            chunks=(chunk_rows, -1),
            name=f"scores-{unique_name()}",
            meta=np.empty((0, 0), stored.dtype),
            fancy=False,
        )
        return scores

    def to_pandas(
        self,
        *,
        ranks: int | None = None,
        per_label: int | None = None,
        only: str | None = None,
        carry: Any = None,
    ) -> "pandas.DataFrame":
        """Load the predictions into a DataFrame.

        Parameters
        ----------
        ranks : int, optional
            Above 1, each row's next best classes follow as ``label_2``, ``score_2`` and so on.
            By default it is ``top_k``, or else 1.
        per_label : int, optional
            Instead, list this many of each label's best unseeded nodes by the method's own score,
            in the columns ``label``, ``rank``, ``id`` and ``score``.
        only : str, optional
            List only the nodes of this type, such as ``"user"``.
        carry : table, path or Source, optional
            Your own columns, such as a ticket's text, to put after the others. The table is joined
            by its column named ``id``, or else by its first. If neither it nor the graph has ids,
            it is joined by row. A `Source` chooses with ``select`` and ``id``.

        Returns
        -------
        pandas.DataFrame
            A row for each node, with the columns ``id``, ``label``, ``score``, ``status``,
            ``confidence``, ``margin``, ``dummy`` under the Adsorption family, ``reached`` under
            `Blend`, and ``novelty``.
        """
        return to_pandas(result_tables(self._store, TableOptions(ranks, per_label, only, carry)))

    def to_dask(self, *, ranks: int | None = None) -> "dask.dataframe.DataFrame":
        """Return the table of `to_pandas` as a Dask DataFrame, whose tasks read the stored rows.

        Parameters
        ----------
        ranks : int, optional
            As in `to_pandas`.

        Returns
        -------
        dask.dataframe.DataFrame
            Its index is the row number, with known divisions. Text, integers and booleans have
            pandas' nullable types, so that all partitions agree.
        """
        return result_tables(self._store, TableOptions(ranks)).to_dask(self._store.keep_alive)

    def export(
        self,
        path: PathLike,
        *,
        ranks: int | None = None,
        per_label: int | None = None,
        only: str | None = None,
        carry: Any = None,
        overwrite: bool = False,
    ) -> None:
        """Write the table of `to_pandas` to a file or a folder, which appears whole or not at all.

        Parameters
        ----------
        path : str or path-like
            The path or URL of a ``.parquet``, ``.tsv`` or ``.csv`` file. One that has no suffix or
            ends in a slash is a folder of Parquet files, which tasks write in parallel. In an
            object store, such a folder is whole once it has a file ``_SUCCESS``.
        ranks, per_label, only, carry : optional
            As in `to_pandas`. The table to carry need not fit in memory.
        overwrite : bool, default False
            Whether to replace a file that is there, or a folder that holds only an earlier export.
        """
        beside = check_export(path, overwrite=overwrite)
        refuse_inputs(path, [as_source(carry).path])
        table = result_tables(self._store, TableOptions(ranks, per_label, only, carry), beside)
        budget = self._store.report["plan"]["budget_bytes"]
        export_table(path, table, budget=budget, overwrite=overwrite)

    def annotate(
        self,
        cells: Any,
        *,
        types: str | None = None,
        prefix: str = "predicted_",
        overwrite: bool = False,
    ) -> None:
        """Put the label, confidence, novelty and status of each cell into an object's ``obs``.

        Cells are matched by name, so the object may be any one of the inputs, in any order. If the
        graph has no ids, they go by row. No file is changed, not even that of a backed object.

        Parameters
        ----------
        cells : anndata.AnnData
            The object that gets the four columns. The labels and statuses are categorical.
        types : str, optional
            The type that this input had in its `Source`, if it had one.
        prefix : str, default ``"predicted_"``
            What stands before each column's name, as in ``predicted_label``.
        overwrite : bool, default False
            Whether to replace columns of those names.

        Raises
        ------
        DataError
            If none of the cells is in the result. If only some are not, they get missing values
            and a warning.
        """
        store = self._store
        annotate.check_target(cells, prefix, overwrite=overwrite)
        rows = annotate.find_cells(cells, types, store.ids, store.rows.scores.shape[0])
        annotate.write_obs(cells, rows, prediction_tables(store, 1, None), store.classes, prefix)

    def save(self, store: PathLike, *, overwrite: bool = False) -> None:
        """Keep the whole result in a Zarr store, for `open_result` and the commands that take one.

        It refers to its graph, which `predict`, `explain`, `suggest` and `write_report` need too.
        A temporary graph of `classify` is copied into the store.

        Parameters
        ----------
        store : str or path-like
            The folder or URL to write.
        overwrite : bool, default False
            Whether to replace a result that is there.
        """
        with writing(locate(store, "store"), "result", overwrite=overwrite) as target:
            save_result(self._store, target)


def open_result(store: PathLike, *, graph: PathLike | None = None) -> Result:
    """Open what `Result.save` or a job wrote.

    Parameters
    ----------
    store : str or path-like
        The result's folder or URL.
    graph : str or path-like, optional
        Where its graph is now, if that has moved.

    Returns
    -------
    Result

    Raises
    ------
    DataError
        If the store is missing or damaged.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> folder = tempfile.mkdtemp()
    >>> daskssl.propagate(graph, {0: "near", 4: "far"}).save(folder)
    >>> open_result(folder).classes
    ['far', 'near']
    """
    return Result(ResultStore.open(locate(store, "store"), graph))


def result_store(given: object) -> ResultStore:
    """Return the store behind a `Result` or its path, as a user passed it."""
    if isinstance(given, ResultStore):
        return given
    if isinstance(given, Result):
        return given._store
    if not is_path(given):
        raise UsageError(
            f"result is a {type(given).__name__}. Give what propagate or open_result returned, or "
            "the path of a saved result."
        )
    return ResultStore.open(locate(given, "result"))


@dataclass(frozen=True)
class _DenseScores:
    """The array-like that Dask slices. It keeps the files alive when the `Result` has gone."""

    rows: RowResults
    keep_alive: object
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    ndim: int = 2

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        """Take an integer or a slice of the rows, and any index of the columns."""
        row_index, *column_index = index
        rows = range(self.shape[0])[row_index]
        if isinstance(rows, int):
            return np.asarray(self._read(rows, rows + 1)[(0, *column_index)])
        if rows:
            covering = self._read(min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1)
        else:
            covering = self._read(0, 0)
        return covering[(slice(None, None, rows.step), *column_index)]

    def _read(self, start: int, stop: int) -> Array:
        scores, classes = self.rows.read_scores(start, stop)
        if self.rows.classes is None:
            return scores
        dense = np.zeros((stop - start, self.shape[1]), self.dtype)
        rows, slots = scores.nonzero()
        dense[rows, classes[rows, slots]] = scores[rows, slots]
        return dense
