"""Reads a delimited text file into columns of text, as people and spreadsheets save them.

Nothing is inferred from a value's looks: ``007`` and ``NA`` stay what they are.
"""

import codecs
import csv
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskssl.errors import DataError
from daskssl.kernels.jit import Array

_HEAD_LINES = 200
_SPREADSHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])$"


@dataclass(frozen=True)
class TextTable:
    path: Path
    separator: str
    columns: list[Any]
    """Arrow arrays of text without surrounding spaces. A header, if any, is still the first row."""
    lines: Array
    """Each row's line number from 1, a quoted line break not counted."""


def read_table(path: Path) -> TextTable:
    """Read a table of at least two columns, leaving out empty rows, comments and titles."""
    text = _decode(path)
    separator, width = _find_layout(path, text)
    skipped: dict[int, str] = {}

    def note(row: Any) -> str:
        skipped[row.number] = row.text
        return "skip"

    names = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise DataError(f"{path} is not a table ({error}). Look for an unclosed quote.") from error
    lines = np.delete(np.arange(1, len(table) + len(skipped) + 1), [n - 1 for n in skipped])
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    filled = np.sum([pc.utf8_length(column).to_numpy() > 0 for column in columns], axis=0)
    # Below the first row, a full one is a comment only if a space follows the sign: #ai is a tag.
    comment, remark, error_cell = (
        pc.match_substring_regex(columns[0], pattern).to_numpy(zero_copy_only=False)
        for pattern in ("^#", r"^#+(\s|$)", _SPREADSHEET_ERROR)
    )
    comment &= ~error_cell
    comment &= remark | (filled < 2) | (np.cumsum((filled > 1) & ~comment) == 0)
    # Above the first row with a value beyond its first cell stand titles, padded with separators.
    full = (filled > (pc.utf8_length(columns[0]).to_numpy() > 0)) & ~comment
    first_line = lines[full.argmax()] if full.any() else 0
    for line, content in skipped.items():
        content = content.strip(f" \t{separator}")
        is_title = line < first_line and not content[:1].isdigit()
        if content and not content.lstrip('"').startswith("#") and not is_title:
            raise DataError(
                f"{path}, line {line}: {content!r:.80} does not have the {width} columns of the "
                f"other rows. Mend the line, and quote any value that holds {separator!r}."
            )
    keep = (filled > 0) & ~comment & (lines >= first_line)
    columns = [column.filter(keep) for column in columns]
    for column in columns:
        if (row := pc.index(pc.match_substring(column, "\n"), True).as_py()) >= 0:
            raise DataError(
                f"{path}, line {lines[keep][row]}: a quoted value runs on over the next line. "
                "Close the quote, or remove the line break."
            )
    return TextTable(path, separator, columns, lines[keep])


def _decode(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a") + "\n"
    raise DataError(f"{path} is not a text file. Save the table as CSV or TSV, in UTF-8.")


def _find_layout(path: Path, text: str) -> tuple[str, int]:
    """Return the separator that splits the most of the first lines evenly, and into how many."""
    lines = (line[:10_000] for line in io.StringIO(text) if line.strip())
    head = [
        line for line, _ in zip((x for x in lines if x[0] != "#"), range(_HEAD_LINES), strict=False)
    ]
    if not head:
        raise DataError(f"{path} is empty. Give one row for each seed: its id and its label.")
    layouts = []
    for rank, separator in enumerate("\t;,| "):
        rows = [next(csv.reader([line], delimiter=separator)) for line in head]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        layouts += [(-count, rank, -width, separator) for width, count in widths.items()]
    if not layouts:
        raise DataError(
            f"{path} has a single column. Give an id and a label in each row, with a tab or a "
            "comma between them."
        )
    # Spaces also stand inside labels and titles, so they separate only where nothing else does.
    firm = [layout for layout in layouts if layout[3] != " " and -2 * layout[0] >= len(head)]
    _, _, width, separator = min(firm or layouts)
    return separator, -width
