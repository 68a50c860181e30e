"""Seeds that a person has reviewed: the filled-in lists of `suggest` and `suspects`, and ticks.

A *review* is one table's say on some nodes, which replaces what earlier rows said of them. It
consists of the rows that are ticked in a column named ``checked``, or of all the labeled rows of
one of those two lists.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.io.tables.values import is_blank, is_number, is_text, matches, plain
from daskssl.kernels.jit import Array

CHECKED = "checked"
"""The column in which a person ticks the seeds that are right has this name."""
GUESS_COLUMNS = ("predicted", "suggested")
"""The two lists have daskssl's own guess under these names."""

_LIST_COLUMNS = ({"label", "reason", "rows", "predicted"}, {"label", "suggested", "doubt"})
"""A header with all the names of one of these sets is that of a list."""
# Spreadsheets translate their truth values into the language of their menus.
_YES = r"(?i)^\s*(1([.,]0+)?|true|t|yes|y|x|ok|checked|✓|✔|wahr|vrai|verdadero|vero|waar)\s*$"
_NO = r"(?i)^\s*(0([.,]0+)?|false|f|no|n|-|nan?|falsch|faux|falso|onwaar)?\s*$"
_SHOWN_VALUES = 3


class Marks(NamedTuple):
    """What a table says of each of its rows, besides the id, the label and the weight."""

    review: Array
    """The rows of a review share a number, which is higher for a later one. Others have 0."""
    checked: Array
    weighted: Array
    """This flags the rows whose table has a column of weights."""

    @classmethod
    def none(cls, rows: int) -> "Marks":
        """Return the marks of rows that belong to no review."""
        return cls(np.zeros(rows, np.int32), np.zeros(rows, bool), np.zeros(rows, bool))

    @classmethod
    def join(cls, parts: Sequence["Marks"]) -> "Marks":
        """Concatenate the marks of some rows, whose reviews keep their numbers."""
        return cls(*map(np.concatenate, zip(cls.none(0), *parts, strict=True)))

    def take(self, keep: Array) -> "Marks":
        """Return the marks of the rows that a mask or some indices select."""
        return Marks(self.review[keep], self.checked[keep], self.weighted[keep])

    def after(self, reviews: int) -> "Marks":
        """Return these marks with their reviews numbered after so many others."""
        return self._replace(review=np.where(self.review > 0, self.review + reviews, 0))


def is_own_list(plain_names: Collection[str]) -> bool:
    """Whether a header is that of a list which `suggest` or `suspects` wrote."""
    return any(columns.issubset(plain_names) for columns in _LIST_COLUMNS)


def find_ticks(plain_names: Sequence[str], columns_in_use: Collection[int]) -> int | None:
    """Return the column named ``checked``, unless there is none or it has another role."""
    if CHECKED in plain_names and plain_names.index(CHECKED) not in columns_in_use:
        return plain_names.index(CHECKED)
    return None


def mark_rows(
    table_name: str, rows: int, ticks: pa.Array | None, *, is_review: bool, weighted: bool
) -> tuple[Marks, list[str]]:
    """Return the marks of some rows of one table, and a warning about ticks that are unclear."""
    checked = np.zeros(rows, bool)
    warnings = []
    if ticks is not None:
        texts = _as_texts(ticks)
        checked = matches(texts, _YES)
        unclear = ~(checked | is_blank(ticks) | matches(texts, _NO))
        if unclear.any():
            examples = pc.unique(texts.filter(unclear))[:_SHOWN_VALUES].to_pylist()
            warnings.append(
                f"The column {CHECKED} of {table_name} has values such as {examples!r:.200}, which "
                "were read as not checked. Write x, yes, true or 1 for a seed that is right."
            )
    review = (checked | is_review).astype(np.int32)
    return Marks(review, checked, np.full(rows, weighted)), warnings


def _as_texts(column: pa.Array) -> pa.Array:
    """Return a column of any type as text."""
    try:
        return plain(column).cast(pa.string())
    except pa.ArrowException:
        return pa.repeat(str(column.type), len(column))


def warn_of_guess(table_name: str, label_name: str) -> list[str]:
    """Return a warning if the column that was taken for the labels is named like our own guess."""
    if label_name not in GUESS_COLUMNS:
        return []
    return [
        f"{table_name} has no column named label, so its labels were read from {label_name!r}, "
        "where daskssl writes its own guesses. If a person has made sure of them, name that "
        "column label."
    ]


def warn_of_blank_list(table_name: str) -> str:
    """Return the warning about a list that nobody has filled in."""
    return (
        f"{table_name} is a list to fill in, and its column label is empty. Write the labels "
        "there: the column predicted is daskssl's own guess, and is never read."
    )


def respell(labels: pa.Array, earlier: Sequence[pa.Array]) -> pa.Array:
    """Return a filled-in list's labels in the spelling and the type of the `earlier` seeds'.

    On its way, a list may have had 3 turned into 3.0 by pandas, or 007 and true into 7 and TRUE by
    a spreadsheet. A label that matches no earlier one, or several, stays as it is.
    """
    filled = [part for part in earlier if len(part)]
    if not filled or not all(map(_can_be_labels, [labels, *filled])):
        return labels
    known = pc.unique(pa.concat_arrays([_as_texts(pc.unique(part)) for part in filled]))
    known_keys = _loose_keys(known)
    keys, counts = pc.value_counts(known_keys).flatten()
    is_clear = pc.is_in(known_keys, keys.filter(pc.equal(counts, 1)))
    texts = _as_texts(labels)
    places = pc.index_in(_loose_keys(texts), known_keys.filter(is_clear))
    as_new_class = texts if is_text(filled[0]) else _loose_keys(texts)
    try:
        return pc.coalesce(known.filter(is_clear).take(places), as_new_class).cast(filled[0].type)
    except pa.ArrowInvalid:  # Joining them to the earlier ones then says what is wrong.
        return labels


def _can_be_labels(column: pa.Array) -> bool:
    return is_text(column) or is_number(column) or column.type == pa.bool_()


def _loose_keys(texts: pa.Array) -> pa.Array:
    """Return labels without what a spreadsheet changes of whole numbers and truth values."""
    whole_numbers = pc.replace_substring_regex(texts, r"^(-?)0*(\d+)([.,]0+)?$", r"\1\2")
    return pc.if_else(matches(texts, r"(?i)^(true|false)$"), pc.utf8_lower(texts), whole_numbers)


class Reviewed(NamedTuple):
    """The outcome of `apply_reviews`, for entries of a row and a class."""

    kept: Array
    """This flags the entries that no later review has replaced."""
    weights: Array


def apply_reviews(rows: Array, class_numbers: Array, weights: Array, marks: Marks) -> Reviewed:
    """Let each node's last review replace the labels that came before it in the input.

    A label that the review repeats stays. It keeps its weight too, unless the review has weights.
    """
    if not marks.review.any():
        return Reviewed(np.ones(len(rows), bool), weights)
    entries = np.arange(len(rows))
    nodes, node_of = np.unique(rows, return_inverse=True)
    last_review = np.zeros(len(nodes), np.int32)
    np.maximum.at(last_review, node_of, marks.review)
    in_review = (marks.review > 0) & (marks.review == last_review[node_of])
    review_end = np.zeros(len(nodes), np.int64)
    np.maximum.at(review_end, node_of[in_review], entries[in_review])

    pairs = node_of * (int(class_numbers.max()) + 1) + class_numbers
    kept = np.isin(pairs, pairs[in_review]) | (entries >= review_end[node_of])
    has_own_weight = (marks.review == 0) | marks.weighted
    only_repeats = ~has_own_weight & np.isin(pairs, pairs[has_own_weight])
    # Of the entries of one pair, the heaviest counts.
    return Reviewed(kept, np.where(only_repeats, 0, weights))
