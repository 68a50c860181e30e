"""Finds the id, label and weight columns of a table of seeds, in memory or in a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError
from daskssl.formats.cells import unguard_formula
from daskssl.formats.text import TextTable, read_table
from daskssl.plan import require_room

_NAMES = {"id": ("id", "node", "node_id"), "label": ("label",), "weight": ("weight", "weights")}


@dataclass(frozen=True)
class SeedTable:
    """Arrow arrays, and how to name the whole and a row of it in a message."""

    name: str
    ids: Any
    labels: Any
    weights: Any | None
    place: Callable[[int], str]
    warnings: tuple[str, ...] = ()


def _plain(name: object) -> str:
    return str(name).strip().lower().replace(" ", "_")


def pick_columns(name: str, header: Sequence[object]) -> list[int]:
    """Return where the id, the label and any weight are: by their names, or else in that order."""
    names = [_plain(cell) for cell in header]
    found = {
        role: next((names.index(known) for known in aliases if known in names), None)
        for role, aliases in _NAMES.items()
    }
    rest = [column for column in range(len(names)) if column not in found.values()]
    missing = [role for role in ("id", "label") if found[role] is None]
    if len(missing) == 2 and names == ["0", "1", "2"]:
        return [0, 1, 2]
    if missing and len(rest) != len(missing):
        raise DataError(
            f"{name} has the columns {list(header)!r:.200}, and it is not clear which is the "
            f"{missing[0]}. Name them id and label, and weight if there is one."
        )
    found |= zip(missing, rest, strict=False)
    return [column for column in found.values() if column is not None]


def from_columns(name: str, columns: Sequence[Any]) -> SeedTable:
    """Take two or three sequences. A NaN or None is a missing value."""
    arrays = []
    for role, column in zip(_NAMES, columns, strict=False):
        try:
            array = (
                column
                if isinstance(column, pa.ChunkedArray)
                else pa.array(column, from_pandas=True)
            )
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"{name} has {role}s of mixed or unusable types ({error}). Make them all text, or "
                "all numbers."
            ) from error
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        arrays.append(array.cast(pa.float64()) if array.type == pa.float16() else array)
    weights = arrays[2] if len(arrays) > 2 else None
    return SeedTable(name, arrays[0], arrays[1], weights, lambda row: f"{name}, entry {row}")


def from_frame(name: str, frame: Any) -> SeedTable:
    """Without a column named id, the index holds the ids, unless it merely counts the rows."""
    counts = frame.index.name is None and frame.index.equals(frame.reset_index(drop=True).index)
    if not {_plain(column) for column in frame.columns} & set(_NAMES["id"]):
        if frame.shape[1] == 1 or frame.index.name is not None:
            frame = frame.rename_axis("id").reset_index()
        elif not counts and "label" in map(_plain, frame.columns):
            raise DataError(
                f"{name} has no column named id, and it is not clear whether its index or a column "
                "holds the ids. Name that column id, or call rename_axis('id')."
            )
    return from_columns(name, [frame.iloc[:, i] for i in pick_columns(name, list(frame.columns))])


def _require_room(path: Path, budget: int, size: int, rows: int) -> None:
    remedy = "keep only the labeled rows and the columns id and label"
    require_room(budget, 5 * size + 100 * rows, f"read {path}", remedy)


def from_parquet(path: Path, budget: int) -> SeedTable:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            header = file.schema_arrow.names
            names = [header[i] for i in pick_columns(str(path), header)]
            _require_room(path, budget, 0, file.metadata.num_rows)
            table = file.read(names)
    except pa.ArrowException as error:
        raise DataError(f"{path} is not a whole Parquet file ({error}). Write it again.") from error
    return from_columns(str(path), [table[name] for name in names])


def from_text(path: Path, budget: int) -> SeedTable:
    with path.open("rb") as file:
        parts = [(len(part), part.count(b"\n")) for part in iter(partial(file.read, 2**20), b"")]
    _require_room(path, budget, sum(size for size, _ in parts), sum(count for _, count in parts))
    table = read_table(path)
    columns = [column for column in table.columns if pc.any(pc.not_equal(column, "")).as_py()]
    columns = columns if len(columns) > 1 else table.columns[:2]
    first = [column[0].as_py() for column in columns] if len(table.lines) else ["0"]
    # Ids are row numbers, so a first row without a digit there is no seed.
    named = any(_plain(cell) in aliases for cell in first for aliases in _NAMES.values())
    has_header = not any(map(str.isdigit, first[0][: 1 if named else None]))
    warnings = []
    if has_header and not named:
        warnings.append(
            f"{path}, line {table.lines[0]}: {first} was read as a header. If it is a seed, mend "
            "its id; if not, name the columns id and label to say so."
        )
    if (
        first in (["0", "1"], ["0", "1", "2"])
        and not pc.any(pc.utf8_is_digit(columns[1][1:])).as_py()
    ):
        warnings.append(
            f"{path}, line {table.lines[0]}: {first} was read as a seed. If it is the header that "
            "pandas writes for unnamed columns, remove it."
        )
    if has_header:
        columns = [columns[i][1:] for i in pick_columns(str(path), first)]
    elif len(columns) > 3:
        raise DataError(
            f"{path} has {len(columns)} columns and no header. Keep only the id, the label and any "
            "weight, or add a header that names them."
        )
    lines, (ids, labels, *weights) = table.lines[has_header:], columns
    if path.suffix.lower() == ".csv":
        distinct = labels.dictionary_encode()
        texts = [unguard_formula(text) for text in distinct.dictionary.to_pylist()]
        labels = pa.array(texts, pa.string()).take(distinct.indices)
    weight = _with_decimal_points(table, weights[0]) if weights else None
    return SeedTable(
        str(path), ids, labels, weight, lambda row: f"{path}, line {lines[row]}", tuple(warnings)
    )


def _with_decimal_points(table: TextTable, weights: Any) -> Any:
    """A comma is a decimal one, unless it could as well mark thousands: that is left to fail."""
    unclear = pc.match_substring_regex(weights, r"^[1-9]\d{0,2},\d{3}$")
    clear = pc.and_(pc.match_substring(weights, ","), pc.invert(unclear))
    decimal = table.separator == ";" or pc.any(clear).as_py()
    return pc.replace_substring(weights, ",", ".") if decimal else weights
