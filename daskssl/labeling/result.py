"""Labels and scores, as users hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskssl.errors import require_count
from daskssl.formats.outputs import write_tables
from daskssl.formats.predictions import Batch, as_tables, to_pandas
from daskssl.kernels.jit import Array
from daskssl.labeling.decide import Outcome
from daskssl.store.arrays import StoredArray
from daskssl.store.paths import PathLike, WorkFolder, unique_name


class Result:
    """What `propagate` found, in the user's row order.

    It lies in working files that last as long as this object or its `scores`. `export` keeps it.

    Attributes
    ----------
    classes
        The labels, sorted.
    report
        The settings, the solver's course and the counts, as a dictionary fit for JSON.
    """

    def __init__(
        self, folder: WorkFolder, outcome: Outcome, classes: list[Any], report: dict[str, Any]
    ) -> None:
        self._folder, self._outcome, self._classes = folder, outcome, tuple(classes)
        self.classes, self.report = classes, report

    def __repr__(self) -> str:
        counts = ", ".join(f"{n:,} {status}" for status, n in self.report["counts"].items() if n)
        return f"<daskssl.Result: {len(self.classes):,} classes; {counts}>"

    @property
    def scores(self) -> Any:
        """A Dask array of nodes × classes: the method's own scores, before balancing."""
        import dask.array

        stored = self._outcome.scores
        reader = _Rows(self._folder, stored, (stored.shape[0], stored.shape[1]), stored.dtype)
        chunks, meta = (stored.chunk_rows, -1), np.empty((0, 0), stored.dtype)
        name = f"scores-{unique_name()}"
        return dask.array.from_array(reader, chunks, name=name, meta=meta, fancy=False)

    def to_pandas(self, *, ranks: int = 1) -> Any:
        """Load the columns ``id``, ``label``, ``score`` and ``status`` into a DataFrame.

        The Adsorption family adds ``dummy``. With `ranks` above 1, each row's next best classes
        follow as ``label_2``, ``score_2`` and so on.
        """
        return to_pandas(self._tables(ranks))

    def export(self, path: PathLike, *, ranks: int = 1, overwrite: bool = False) -> None:
        """Stream the columns of `to_pandas` to a ``.parquet``, ``.tsv`` or ``.csv`` file.

        The file appears whole or not at all, and replaces another only with `overwrite`.
        """
        write_tables(path, self._tables(ranks), overwrite=overwrite)

    def _tables(self, ranks: int) -> Iterator[Any]:
        return as_tables(self._batches(require_count("ranks", ranks)), self._classes)

    def _batches(self, ranks: int) -> Iterator[Batch]:
        outcome, ranks = self._outcome, min(ranks, len(self._classes))
        for chunk in range(outcome.label.chunk_count):
            span = outcome.label.chunk_range(chunk)
            label, score, status, *dummy = (array.read(*span) for array in outcome.arrays[1:])
            labels, scores = label[:, None], score[:, None]
            if ranks > 1:
                shown = outcome.weighing.shown(outcome.scores.read(*span))
                rest = _next_best(shown, label, ranks - 1)
                labels, scores = np.hstack([labels, rest[0]]), np.hstack([scores, rest[1]])
            yield Batch(np.arange(*span), labels, scores, status, dummy[0] if dummy else None)


def _next_best(scores: Array, label: Array, count: int) -> tuple[Array, Array]:
    """Rank the classes besides each row's label. One whose score is 0 never reached the row."""
    scores[(scores == 0) | (label < 0)[:, None]] = -np.inf
    scores[np.arange(len(label)), label] = -np.inf
    order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    ranked = np.take_along_axis(scores, order, 1)
    return np.where(ranked > -np.inf, order, -1), ranked


@dataclass(frozen=True)
class _Rows:
    """What Dask slices. It holds the folder so that the files outlive the `Result`."""

    folder: WorkFolder
    stored: StoredArray
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    ndim: int = 2

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        rows = range(self.shape[0])[index[0]]
        if isinstance(rows, int):
            return np.asarray(self.stored.read(rows, rows + 1)[(0, *index[1:])])
        first, last = sorted((rows[0], rows[-1])) if rows else (0, -1)
        return self.stored.read(first, last + 1)[(slice(None, None, rows.step), *index[1:])]
