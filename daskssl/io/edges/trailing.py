"""Reads a list of ids whose lines end with a comma, as one that was pasted from code does.

The last line or the header usually lacks the comma, so as a table the file would be uneven.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from daskssl.io.tables.text import TextChunk, TextFile
from daskssl.io.tables.values import matches

_TRAILING = r"[,;][,; \t]*([\r\n])"
_BEFORE_A_VALUE = r"[,;][,; \t]*[^,;\s]"
_SAMPLE_BYTES = 2**16


@dataclass
class _WithoutTrailingSeparators(TextFile):
    """A text file without the commas and semicolons at the ends of its lines."""

    def chunks(self, chunk_bytes: int | None = None) -> Iterator[TextChunk]:
        for chunk in super().chunks(chunk_bytes):
            text = pc.replace_substring_regex(pa.array([chunk.text], pa.binary()), _TRAILING, r"\1")
            yield chunk._replace(text=text[0].as_py())


def without_trailing_separators(file: TextFile) -> TextFile:
    """Return a file as a single column if its first lines have separators only at their ends."""
    start = pa.array([next(file.chunks(_SAMPLE_BYTES), TextChunk(1, b"")).text], pa.binary())
    if not matches(start, _TRAILING).any() or matches(start, _BEFORE_A_VALUE).any():
        return file
    return _WithoutTrailingSeparators(
        file.path, file.compression, file.encoding, file.guess_encoding
    )
