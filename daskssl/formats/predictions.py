"""Predictions out: Parquet, TSV, CSV and pandas."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import UsageError, file_errors
from daskssl.formats.cells import guard_formula, quote
from daskssl.kernels.jit import Array
from daskssl.store.paths import local_path, unique_name

STATUSES = ("seed", "predicted", "unreached", "undecided")
_COLUMNS = ("id", "label", "score", "status")
_SEPARATORS = {".tsv": "\t", ".csv": ","}


class Batch(NamedTuple):
    """Consecutive rows. A row without a label has the class number -1."""

    ids: Array
    label: Array
    score: Array
    status: Array


def _tables(batches: Iterable[Batch], labels: Sequence[Any]) -> Iterator[Any]:
    names, statuses = pa.array(labels), pa.array(STATUSES)
    for batch in batches:
        none = batch.label < 0
        label, score = (
            names.take(pa.array(batch.label, mask=none)),
            pa.array(batch.score, mask=none),
        )
        yield pa.table([batch.ids, label, score, statuses.take(batch.status)], _COLUMNS)


def to_pandas(batches: Iterable[Batch], classes: Sequence[Any]) -> Any:
    """Integer labels stay integers, beside None, rather than becoming floats beside NaN."""
    return pa.concat_tables(_tables(batches, classes)).to_pandas(integer_object_nulls=True)


def check_output(target: object, *, overwrite: bool) -> Path:
    """Refuse a path that the predictions could not be written to, or should not be."""
    path = local_path(target, "The output")
    if path.suffix.lower() not in (".parquet", *_SEPARATORS):
        raise UsageError(f"{path} names no known format. End it in .parquet, .tsv or .csv.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the path of a file.")
    if os.path.lexists(path) and not overwrite:
        raise UsageError(
            f"{path} already exists. Choose another path, or pass overwrite=True (--overwrite) "
            "to replace it."
        )
    folder = next(parent for parent in path.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"{folder} is not a folder that you can write to. Choose another path.")
    return path


def write_predictions(
    target: object, batches: Iterable[Batch], classes: Sequence[Any], *, overwrite: bool
) -> None:
    path = check_output(target, overwrite=overwrite)
    unfinished = path.with_name(f".daskssl-{unique_name()}{path.suffix}")
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if separator := _SEPARATORS.get(path.suffix.lower()):
                _write_text(unfinished, batches, classes, separator)
            else:
                _write_parquet(unfinished, _tables(batches, classes))
            unfinished.replace(check_output(path, overwrite=overwrite))
        finally:
            unfinished.unlink(missing_ok=True)


def _write_parquet(path: Path, tables: Iterator[Any]) -> None:
    import pyarrow.parquet

    first = next(tables)
    few_values = ["label", "status"]
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=few_values) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_text(
    path: Path, batches: Iterable[Batch], classes: Sequence[Any], separator: str
) -> None:
    """Arrow's own writer would quote every word, which `cut` and `awk` do not expect."""
    texts = [guard_formula(str(label)) if separator == "," else str(label) for label in classes]
    with path.open("wb") as file:
        file.write(f"{separator.join(_COLUMNS)}\n".encode())
        for table in _tables(batches, [quote(text, separator) for text in texts]):
            cells = [column.cast(pa.string()).fill_null("") for column in table.columns]
            rows = pc.binary_join_element_wise(*cells, separator).combine_chunks()
            lines = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")
            file.write(lines[0].as_buffer())
            file.write(b"\n")
