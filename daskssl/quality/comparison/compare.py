"""Compares two results, and holds the outcome for the user."""

import copy
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daskssl.errors import UsageError, file_errors
from daskssl.io.export import export_table
from daskssl.io.predictions import to_pandas
from daskssl.io.source import Source, as_source
from daskssl.io.tables.frames import is_frame
from daskssl.labeling.result import Result, result_store
from daskssl.labeling.selection.id_join import plan_row_map
from daskssl.plan.ingest import plan_reading
from daskssl.quality.comparison.changes import Changes
from daskssl.quality.comparison.diff import find_changes
from daskssl.quality.comparison.exported import read_side
from daskssl.quality.comparison.sides import Side
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions, execute_run
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.workdir import WorkArea, WorkFolder
from daskssl.runtime.warn import warn_of_report
from daskssl.store.fs import Location, PathLike, is_path, locate
from daskssl.store.result import ResultStore

if TYPE_CHECKING:
    import pandas
    from distributed import Client


class Comparison:
    """What `compare` found.

    The rows lie in working files that last as long as this object, whatever becomes of the two
    results. `export` keeps them.

    Attributes
    ----------
    report : dict
        The counts, fit for JSON. `compare` describes its keys.
    """

    def __init__(self, changes: Changes, budget: int, keep_alive: object) -> None:
        self._changes = changes
        self._budget = budget
        self._keep_alive = keep_alive
        self.report = copy.deepcopy(changes.report)

    def __repr__(self) -> str:
        report = self._changes.report
        counts = report["counts"]
        parts = [
            f"{counts['changed']:,} of {counts['changed'] + counts['unchanged']:,} rows changed "
            f"label ({report['changed_share']:.2%})",
            f"{counts['added']:,} added, {counts['removed']:,} removed",
        ]
        if report["warnings"]:
            parts.append("see .report['warnings']")
        return f"<daskssl.Comparison: {'; '.join(parts)}>"

    def to_pandas(self) -> "pandas.DataFrame":
        """Load the rows that changed label, were added or were removed into a DataFrame.

        Returns
        -------
        pandas.DataFrame
            The changed and the added rows in the new result's order, and then the removed ones.
            The columns are ``id``, ``change``, which says which of the three a row is, and
            ``old_label``, ``new_label``, ``old_status``, ``new_status``, ``old_confidence`` and
            ``new_confidence``.
        """
        return to_pandas(self._changes.tables())

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table of `to_pandas` to a file or a folder, which appears whole or not at all.

        Parameters
        ----------
        path : str or path-like
            The path or URL of a ``.parquet``, ``.tsv`` or ``.csv`` file, or of a folder of Parquet
            files, as in `Result.export`.
        overwrite : bool, default False
            Whether to replace a file that is there, or a folder that holds only an earlier export.
        """
        export_table(path, self._changes.tables(), budget=self._budget, overwrite=overwrite)


@takes_client
def compare(
    old: Any,
    new: Any,
    *,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Comparison:
    """Find the rows that changed label between two results, and those that came or went.

    Rows are matched by id and classes by name, so the results may be on different graphs, neither
    of which needs to exist any more. A row without an id has its number for one. Gaining or losing
    a label is a change, and a new score or status under the same label is none.

    Parameters
    ----------
    old, new : Result, path, pandas.DataFrame or Source
        The earlier and the later result, or the paths of saved ones. Either may also be exported
        predictions, or any table with the columns ``id`` and ``label``.
    memory, client, scratch, progress
        As in `build_graph`. Working files lie beside the new result by default.

    Returns
    -------
    Comparison
        Its ``to_pandas()`` and ``export(path)`` give the rows, and its ``report`` has these keys:

        ``counts``, ``old_rows``, ``new_rows``
            The ``unchanged``, ``changed``, ``added`` and ``removed`` rows, and each result's.
        ``changed_share``
            The share of the rows in both results that changed label.
        ``newly_labeled``, ``no_longer_labeled``
            The changed rows that had no label, and those that now have none.
        ``classes``
            An entry for each ``label`` of either result, and last for None, with its ``old`` and
            ``new`` rows. The difference is the rows that it ``gained`` from other labels and
            ``lost`` to them, and those that were ``added`` and ``removed``.
        ``transitions``
            The 1,000 commonest changes, each ``from`` a label ``to`` another, with its ``rows``.
        ``warnings``, ``seconds``, ``peak_bytes``
            The messages that were also issued as warnings, and the cost of each stage.

    Raises
    ------
    UsageError
        If either is neither a result nor a table.
    DataError
        If the results have no id in common, one is missing or damaged, or a table repeats an id.
    BudgetError
        If the join of the ids does not fit in `memory`.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> old = daskssl.propagate(graph, {0: "near", 4: "far"})
    >>> new = daskssl.propagate(graph, {0: "near", 1: "near", 2: "middle", 4: "far"})
    >>> changes = compare(old, new)
    >>> changes
    <daskssl.Comparison: 1 of 5 rows changed label (20.00%); 0 added, 0 removed>
    >>> changes.to_pandas()[["id", "old_label", "new_label"]].values.tolist()
    [[2, 'near', 'middle']]
    """
    old_input, new_input = _open(old, "old"), _open(new, "new")
    run_options = RunOptions(memory, scratch, progress)
    work_area = run_options.work_area(_place_of(new_input), "compare")
    changes, folder = run_comparison(old_input, new_input, run_options, work_area)
    # The working folder may lie within a temporary one that the new result owns.
    keep_alive = folder, new_input.keep_alive if isinstance(new_input, ResultStore) else None
    return warn_of_report(Comparison(changes, find_resources(memory).budget, keep_alive))


def run_comparison(
    old: ResultStore | Source,
    new: ResultStore | Source,
    run_options: RunOptions,
    work_area: WorkArea,
) -> tuple[Changes, WorkFolder]:
    """Return the changes between two results, and the working folder in which they lie."""
    resources = find_resources(run_options.memory)
    stores = [given for given in (old, new) if isinstance(given, ResultStore)]
    if len(stores) == 2:
        first_plan = plan_row_map(resources, *(Side.of(store).nodes for store in stores))
    else:  # The size of a table is known only once it has been read.
        first_plan = plan_reading(resources, reading=0, disk=0)
    folder = work_area.acquire(expire=False)

    def open_side(run: Run, given: ResultStore | Source, role: str) -> Side:
        if isinstance(given, ResultStore):
            return Side.of(given)
        return read_side(run, resources, given, role, run.folder / f"{role}-table")

    def body(run: Run) -> Changes:
        old_side, new_side = open_side(run, old, "old"), open_side(run, new, "new")
        run.start_part(plan_row_map(resources, old_side.nodes, new_side.nodes))
        return find_changes(run, old_side, new_side, folder.path)

    try:
        changes = execute_run(
            body,
            first_plan,
            work_area,
            shared_paths=[store.rows.label.path / "zarr.json" for store in stores],
            progress=run_options.progress,
        )
    except BaseException:
        folder.remove()
        raise
    return changes, folder


def _open(given: object, role: str) -> ResultStore | Source:
    """Tell a result from a table of predictions, and refuse anything else as `role`."""
    if isinstance(given, Result):
        return result_store(given)
    if is_path(given):
        path = locate(given, role)
        with file_errors(path):
            if path.is_dir() and (path / "zarr.json").exists():
                return ResultStore.open(path)
    elif not (is_frame(given) or isinstance(given, Source)):
        raise UsageError(
            f"{role} is a {type(given).__name__}, and only labels can be compared. Give a Result, "
            "the path of a saved one, or a table of predictions."
        )
    return as_source(given)


def _place_of(given: ResultStore | Source) -> Location:
    """Return the store, working folder or file beside which a comparison's own files may lie."""
    if isinstance(given, ResultStore):
        arrays = given.rows.label.path.parent
        return arrays if given.keep_alive else arrays.parent
    if is_path(given.path):
        return locate(given.path, "new")
    return Path(tempfile.gettempdir(), "daskssl")
