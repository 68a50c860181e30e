"""Labels new rows from a stored graph and result.

A task for each chunk of the rows scores it through `induce`, decides its labels,
and leaves them in scratch. The driver then streams the chunks, in order, into the table or file.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskssl.defaults import PREDICTED_RANKS
from daskssl.errors import UsageError, require_count
from daskssl.graph.features.chunks import map_chunks
from daskssl.graph.search.stored import OUTLYING, are_mostly_outlying
from daskssl.io.elements.select import open_element
from daskssl.io.features.comparable import warn_of_own_pca
from daskssl.io.features.new_rows import open_new_rows
from daskssl.io.features.source import SPARSE_ENTRY_BYTES, FeatureChunk, Features
from daskssl.io.ids import from_names, to_names
from daskssl.io.output import check_output, refuse_inputs, write_tables
from daskssl.io.predictions import STATUSES, PredictionChunk, as_tables, to_pandas
from daskssl.io.source import as_source
from daskssl.kernels.ingest.names import Names
from daskssl.kernels.jit import Array
from daskssl.kernels.rows import best_two
from daskssl.labeling.deciding.choice import TIE, apply_confidence
from daskssl.labeling.new_rows.induce import InducedScores, Inducer
from daskssl.labeling.ranking import next_best
from daskssl.labeling.result import Result, result_store
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.predict import plan_predict
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions, execute_run
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset
from daskssl.runtime.warn import warn_user
from daskssl.store.fs import PathLike
from daskssl.store.result import NO_LABEL, PREDICTED, UNDECIDED, UNREACHED, RowResults

if TYPE_CHECKING:
    from distributed import Client

_FAR = 4
"""At this remoteness, a row is too unlike the held-out seeds for their calibration to apply."""
_LEAST_KEPT_SCORES = 5
"""If nodes keep fewer of their scores than this, a mean of those overstates the best one's lead."""
_TINY = 1e-300
"""This keeps a divisor above 0."""


@takes_client
def predict(
    result: Result | PathLike,
    features: Any,
    out: PathLike | None = None,
    *,
    ranks: int = PREDICTED_RANKS,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Any:
    """Label new rows by their nearest nodes in a result's graph, which stays as it is.

    A row's scores are the weighted mean of its neighbors', under the graph's metric and weights.

    Parameters
    ----------
    result : Result or path
        The result, or the path of a saved one. Its balance, calibration and threshold apply.
    features : array, table, path or Source
        The new rows, in any form that `build_graph` takes. They need the graph's columns, by name
        or else in order.
    out : str or path-like, optional
        A ``.parquet``, ``.tsv`` or ``.csv`` file to stream the predictions to.
    ranks : int, default 1
        Above 1, each row's next best classes follow, as in `Result.to_pandas`.
    memory, client, scratch, overwrite, progress
        As in `build_graph`. The rows go in chunks as large as the memory allows, since each chunk
        reads the graph's features once.

    Returns
    -------
    pandas.DataFrame or dict
        A row for each new one, with the columns ``id``, ``label``, ``score``, ``status``,
        ``confidence``, ``margin`` and ``novelty``. With `out`, only the count of each status.

    Raises
    ------
    UsageError
        If the graph keeps no features.
    DataError
        If the new rows lack the graph's columns, or have a value that its metric cannot measure.
    BudgetError
        If the search does not fit in `memory`.

    References
    ----------
    Delalleau, Bengio and Le Roux (2005). Efficient Non-Parametric Function Induction in
    Semi-Supervised Learning.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> result = daskssl.propagate(graph, {0: "near", 4: "far"})
    >>> predict(result, [[2.5], [14.0]])["label"].tolist()
    ['near', 'far']
    """
    store = result_store(result)
    ranks = require_count("ranks", ranks)
    resources = find_resources(memory)
    given = as_source(features)
    if out is not None:
        refuse_inputs(check_output(out, overwrite=overwrite), [given.path])
    graph = store.open_graph()
    inducer = Inducer.of(graph, store.rows)
    source = open_new_rows(given, graph.manifest, resources.budget, overwrite=overwrite)
    if store.rows.rule.threshold and _keeps_too_few_scores(store.rows):
        raise UsageError(
            f"With top_k under {_LEAST_KEPT_SCORES}, new rows get no confidence to hold against "
            "the result's threshold. Label again with a larger top_k, or without a threshold."
        )

    def label_and_deliver(run: Run) -> tuple[Any, list[str]]:
        predictions, summaries = _label_chunks(run, inducer, source, ranks)
        warnings = _distance_warnings(summaries, source.shape[0])
        tables = as_tables(predictions.read_all(len(summaries)), store.classes)
        if out is None:
            return to_pandas(tables), warnings
        write_tables(out, tables, overwrite=overwrite)
        return _count_statuses(summaries), warnings

    outcome, warnings = execute_run(
        label_and_deliver,
        _plan(resources, inducer, source),
        RunOptions(scratch=scratch).work_area(graph.path, "predict"),
        shared_paths=[store.rows.scores.path],
        progress=progress,
    )
    warnings += warn_of_own_pca(source, open_element(given, "features"))
    warn_user([*source.warnings, *warnings])
    warn_user(source.write_rejects(overwrite=overwrite))
    return outcome


def _keeps_too_few_scores(nodes: RowResults) -> bool:
    """Return whether ``top_k`` cut the nodes' scores too short to give new rows a confidence."""
    class_count = len(nodes.rule.weights)
    return nodes.scores.shape[1] < min(_LEAST_KEPT_SCORES, class_count)


def _plan(resources: Resources, inducer: Inducer, source: Features) -> Plan:
    """Choose the size of the chunks, or refuse the budget."""
    kept = inducer.index.features
    read_and_checked_row = 2 * source.row_bytes
    # Rows that are not dense or sparse as the graph's are get converted, at 8 bytes a column.
    converted_row = 0 if source.sparse == kept.sparse else 8 * kept.width
    longest_row = SPARSE_ENTRY_BYTES * source.longest_row
    linear = inducer.nodes.linear
    linear_rule = 8 * math.prod(linear.matrix.shape) if linear else 0
    tables = kept.centroid_bytes + linear_rule
    return plan_predict(
        resources,
        n=source.shape[0],
        row=read_and_checked_row + converted_row,
        reading=source.read_bytes + source.held_bytes + longest_row + tables,
        probes=inducer.index.probes,
        k=inducer.k,
        classes=inducer.nodes.scores.shape[1],
    )


class _LabeledRows(NamedTuple):
    """The predictions for a chunk of new rows. The first two have a column for each rank."""

    labels: Array
    scores: Array
    status: Array
    confidence: Array
    margin: Array
    novelty: Array


@dataclass(frozen=True)
class _Predictions:
    """The labeled chunks, which wait in scratch under their numbers."""

    rows: Dataset[_LabeledRows]
    ids: Dataset[Names]
    id_kind: str | None
    """The kind of ids, as in `Features`. If None, the rows are numbered and `ids` stays empty."""

    def read_all(self, chunk_count: int) -> Iterator[PredictionChunk]:
        """Yield the chunks in order, with their ids in the type that they came in."""
        start = 0
        for number in range(chunk_count):
            rows = self.rows.read(number)
            stop = start + len(rows.status)
            if self.id_kind is None:
                ids = pa.array(np.arange(start, stop))
            else:
                ids = from_names(self.ids.read(number))
            if self.id_kind == "integer":
                ids = ids.cast(pa.int64())
            extra = {"confidence": rows.confidence, "margin": rows.margin}
            yield PredictionChunk(ids, rows.labels, rows.scores, rows.status, extra, rows.novelty)
            start = stop


class _ChunkSummary(NamedTuple):
    """The numbers of a chunk's rows that have each status, that are outlying, and that are far."""

    status_counts: Array
    outlying: int
    far: int


def _label_chunks(
    run: Run, inducer: Inducer, source: Features, ranks: int
) -> tuple[_Predictions, list[_ChunkSummary]]:
    """Label all the new rows, and return where they are and a summary of each chunk."""
    scratch = run.scratch("predict", 0)
    predictions = _Predictions(
        Dataset(scratch, "predicted", _LabeledRows), Dataset(scratch, "ids", Names), source.id_kind
    )
    ranks = min(ranks, inducer.nodes.scores.shape[1])
    task = partial(_label_chunk, inducer, source.name, source.working_dtype, ranks, predictions)
    return predictions, map_chunks(run, "predict", task, source)


def _label_chunk(
    inducer: Inducer,
    name: str,
    dtype: np.dtype[Any],
    ranks: int,
    out: _Predictions,
    chunk: FeatureChunk,
) -> _ChunkSummary:
    """Score and label one chunk of the source called `name`, and write it to `out`."""
    induced = inducer.score_chunk(chunk, name, dtype)
    rows = _decide(induced, inducer.nodes, ranks)
    out.rows.write(chunk.number, rows)
    if chunk.ids:
        out.ids.write(chunk.number, to_names(chunk.ids()))
    return _ChunkSummary(
        np.bincount(rows.status, minlength=len(STATUSES)),
        outlying=int((induced.remoteness > OUTLYING).sum()),
        far=int((induced.remoteness > _FAR).sum()),
    )


def _decide(induced: InducedScores, nodes: RowResults, ranks: int) -> _LabeledRows:
    """Label new rows by the rule that labeled the `nodes`. This rescales their scores in place."""
    balanced = induced.balanced
    every_row = np.arange(len(balanced))
    best_column, best, second, _ = best_two(balanced, np.ones(balanced.shape[1]))
    status = np.where(best - second > TIE * best, PREDICTED, UNDECIDED).astype(np.uint8)
    status[~induced.reached] = UNREACHED
    label = np.where(status == PREDICTED, induced.classes[every_row, best_column], NO_LABEL)

    uncalibrated = (induced.remoteness > _FAR) | _keeps_too_few_scores(nodes)
    confidence, margin = apply_confidence(
        nodes.rule, balanced, None, induced.novelty, label, status, uncalibrated
    )

    if nodes.rule.relative:
        balanced /= np.maximum(balanced.sum(axis=1, keepdims=True), _TINY)
    next_labels, next_scores = next_best(balanced, induced.classes, label, ranks - 1)
    labels = np.column_stack([label, next_labels])
    scores = np.column_stack([balanced[every_row, best_column], next_scores])
    return _LabeledRows(labels, scores, status, confidence, margin, induced.novelty)


def _count_statuses(summaries: list[_ChunkSummary]) -> dict[str, int]:
    """Return the number of rows of each status that a new row can have."""
    counts = np.sum([summary.status_counts for summary in summaries], axis=0)
    return {STATUSES[status]: int(counts[status]) for status in (PREDICTED, UNREACHED, UNDECIDED)}


def _distance_warnings(summaries: list[_ChunkSummary], row_count: int) -> list[str]:
    """Warn if most new rows lie apart from the graph's nodes, or else if any lies far from them."""
    outlying = sum(summary.outlying for summary in summaries)
    far = sum(summary.far for summary in summaries)
    if are_mostly_outlying(outlying, row_count):
        return [
            f"{outlying:,} of the {row_count:,} new rows lie further from every node than nodes "
            "do from their neighbors. Check that they are scaled and made as the graph's features "
            "were."
        ]
    if far:
        return [f"{far:,} new rows lie far from every node, so their labels have no confidence."]
    return []
