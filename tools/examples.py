"""Finds the examples of a Markdown page, and compares what they print with what the page shows.

``docs/contributing.md`` says what each kind of block means. This module needs only the standard
library, so that the check of an install can use it too.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

RUN_LANGUAGES = ("sh", "python", "toml")
INSTALL_COMMAND = "python3 -m venv"
"""The README's blocks that begin so are run by ``.ci/run`` and by the check of an install."""

_NUMBER = r"(?<![\w:.])(\d+(?:,\d{3})*(?:\.\d+)?)"
"""A number that is not part of an id, as those of ``img0`` and ``user:17`` are."""
# Other processors and versions of the libraries round differently, which can flip a few labels.
_RELATIVE_TOLERANCE = 0.02
_ABSOLUTE_TOLERANCE = 0.011


@dataclass
class Example:
    """A block of code, and the lines that the page shows it to print."""

    language: str
    code: str
    shown: str = ""

    def check(self, printed: str) -> None:
        """Raise an AssertionError unless the shown lines are among those printed, in order."""
        remaining = iter(printed.splitlines())
        for line in self.shown.splitlines():
            if not any(lines_agree(line, candidate) for candidate in remaining):
                raise AssertionError(f"{self.code}\nshould print\n{line}\nbut printed\n{printed}")


def read_examples(page: Path) -> list[Example]:
    """Return the blocks of a page that are meant to be run, but for those that install."""
    examples = []
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if language == "output":
            examples[-1].shown = text
        elif language in RUN_LANGUAGES and not text.startswith(INSTALL_COMMAND):
            examples.append(Example(language, text))
    return examples


def lines_agree(shown: str, printed: str) -> bool:
    """Whether two lines are equal but for spacing, small changes of numbers, and gaps marked …."""
    pieces = re.split(_NUMBER, " ".join(shown.split()))
    texts, numbers = pieces[::2], pieces[1::2]
    pattern = _NUMBER.join(re.escape(text).replace("…", ".*") for text in texts)
    match = re.fullmatch(pattern, " ".join(printed.split()))
    return match is not None and all(map(_numbers_agree, numbers, match.groups()))


def _numbers_agree(shown: str, printed: str) -> bool:
    return math.isclose(
        float(shown.replace(",", "")),
        float(printed.replace(",", "")),
        rel_tol=_RELATIVE_TOLERANCE,
        abs_tol=_ABSOLUTE_TOLERANCE,
    )
