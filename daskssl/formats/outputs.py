"""Tables out, as Parquet, TSV or CSV. A file appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import UsageError, file_errors
from daskssl.formats.cells import guard_formulas, is_text, quote
from daskssl.store.paths import local_path, unique_name

_SEPARATORS = {".tsv": "\t", ".csv": ","}


def check_output(target: object, *, overwrite: bool) -> Path:
    """Refuse a path that a table could not be written to, or should not be."""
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


def refuse_inputs(target: Any, inputs: Iterable[Any]) -> None:
    """Even `overwrite` does not allow an output to replace an input."""
    path = local_path(target, "The output")
    for given in inputs:
        source = local_path(given, "An input") if isinstance(given, str | os.PathLike) else None
        if source and path.exists() and source.exists() and path.samefile(source):
            raise UsageError(
                f"{path} is also an input, and those are only read. Choose another path."
            )


def write_tables(target: object, tables: Iterable[Any], *, overwrite: bool) -> None:
    """Write at least one Arrow table, all with the same columns."""
    path = check_output(target, overwrite=overwrite)
    unfinished = path.with_name(f".daskssl-{unique_name()}{path.suffix}")
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if separator := _SEPARATORS.get(path.suffix.lower()):
                _write_text(unfinished, tables, separator)
            else:
                _write_parquet(unfinished, map(decoded, tables))
            unfinished.replace(check_output(path, overwrite=overwrite))
        finally:
            unfinished.unlink(missing_ok=True)


def decoded(table: Any) -> Any:
    """Replace dictionary columns by their values."""
    kinds = [getattr(kind, "value_type", kind) for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def _write_parquet(path: Path, tables: Iterator[Any]) -> None:
    import pyarrow.parquet

    first = next(tables)
    few_values = [name for name in first.column_names if name.startswith(("label", "status"))]
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=few_values) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _spelled(column: Any, separator: str) -> Any:
    if pa.types.is_dictionary(column.type):
        values = pa.array([str(value) for value in column.dictionary.to_pylist()])
        return _spelled(values, separator).take(column.indices)
    if not is_text(column):
        return column.cast(pa.string())
    return quote(guard_formulas(column) if separator == "," else column, separator)


def _write_text(path: Path, tables: Iterable[Any], separator: str) -> None:
    """Arrow's own writer would quote every word, which `cut` and `awk` do not expect."""
    with path.open("wb") as file:
        for table in tables:
            if not file.tell():
                file.write(f"{separator.join(table.column_names)}\n".encode())
            if not len(table):
                continue
            cells = [_spelled(c.combine_chunks(), separator).fill_null("") for c in table.columns]
            rows = pc.binary_join_element_wise(*cells, separator)
            lines = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")
            file.write(lines[0].as_buffer())
            file.write(b"\n")
