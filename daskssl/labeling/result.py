"""Labels and scores, as users hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskssl.formats.predictions import Batch, to_pandas, write_predictions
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

    def to_pandas(self) -> Any:
        """Load the columns ``id``, ``label``, ``score`` and ``status`` into a DataFrame."""
        return to_pandas(self._batches(), self._classes)

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Stream those columns to a ``.parquet``, ``.tsv`` or ``.csv`` file.

        The file appears whole or not at all, and replaces another only with `overwrite`.
        """
        write_predictions(path, self._batches(), self._classes, overwrite=overwrite)

    def _batches(self) -> Iterator[Batch]:
        arrays = self._outcome.label, self._outcome.score, self._outcome.status
        for chunk in range(arrays[0].chunk_count):
            start, stop = arrays[0].chunk_range(chunk)
            yield Batch(np.arange(start, stop), *(array.read(start, stop) for array in arrays))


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
