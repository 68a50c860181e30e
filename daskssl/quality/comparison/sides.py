"""The two results of a comparison, as tasks read them."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.labeling.selection.id_join import NodeList
from daskssl.store.arrays import StoredArray
from daskssl.store.result import NO_LABEL, ResultStore

ABSENT = -2
"""Stands for the label of a row that a result lacks. One that it has may have `NO_LABEL`."""

_INTEGER = r"-?(0|[1-9]\d*)"
_NUMBER = _INTEGER + r"(\.\d+)?(e[+-]?\d+)?"


class RowStates(NamedTuple):
    """What one result says of some rows."""

    label: Array
    """A class number, `NO_LABEL` or `ABSENT`."""
    status: Array
    """An index into `STATUSES`, or -1 if it is not known."""
    confidence: Array

    @classmethod
    def absent(cls, rows: int) -> Self:
        """Return the states of so many rows that a result lacks."""
        return cls(
            np.full(rows, ABSENT, np.int32),
            np.full(rows, -1, np.int8),
            np.full(rows, np.nan, np.float32),
        )

    def select(self, rows: Array) -> "RowStates":
        """Return the rows that an index or a mask picks."""
        return RowStates(*(field[rows] for field in self))


class StoredStates(NamedTuple):
    """The arrays that hold the `RowStates` of many rows."""

    label: StoredArray
    status: StoredArray
    confidence: StoredArray

    def read(self, start: int, stop: int) -> RowStates:
        """Return the states of consecutive rows."""
        label, status, confidence = (array.read(start, stop) for array in self)
        return RowStates(label, status.astype(np.int8), confidence)


@dataclass(frozen=True)
class Side:
    """The old or the new result."""

    nodes: NodeList
    states: StoredStates
    classes: list[Any]
    from_text: bool = False
    """Whether it was read from a text file, whose ids and labels have lost their types."""
    class_numbers: Array | None = None
    """The number that `read` gives each class, and last `NO_LABEL`, if they are not its own."""

    @classmethod
    def of(cls, result: ResultStore) -> Self:
        rows = result.rows
        states = StoredStates(rows.label, rows.status, rows.confidence)
        return cls(NodeList(result.ids, result.report["nodes"]), states, result.classes)

    @property
    def id_kind(self) -> str:
        """It is ``"text"``, or ``"integer"`` for integers and for row numbers."""
        return self.nodes.ids.kind if self.nodes.ids else "integer"

    def with_decimals_like(self, other: "Side") -> Self:
        """Read a text file's labels, such as ``2.0``, as numbers if the `other` side has those."""
        if not (self.from_text and all(map(_is_number, other.classes))):
            return self
        are_numbers = all(re.fullmatch(_NUMBER, label) for label in self.classes)
        if not are_numbers or all(re.fullmatch(_INTEGER, label) for label in self.classes):
            return self
        return replace(self, classes=list(map(float, self.classes)))

    def numbered_by(self, classes: list[Any]) -> Self:
        """Return the side whose labels index the `classes`, which have its own, perhaps as text."""
        number_of = {_spelling(label): number for number, label in enumerate(classes)}
        numbers = [number_of[_spelling(label)] for label in self.classes]
        return replace(self, class_numbers=np.array([*numbers, NO_LABEL], np.int32))

    def read(self, start: int, stop: int) -> RowStates:
        """Return the states of consecutive rows."""
        states = self.states.read(start, stop)
        if self.class_numbers is None:
            return states
        return states._replace(label=self.class_numbers[states.label])


def _is_number(label: object) -> bool:
    return type(label) in (int, float)


def _spelling(label: object) -> str:
    """Return the text by which a class is matched. That of 2.0 is that of 2."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def joint_classes(old: Side, new: Side) -> list[Any]:
    """Return the classes of both sides, sorted. If their types differ, all become text."""
    labels = [*old.classes, *new.classes]
    return sorted(set(map(_spelling, labels) if _label_types_differ(old, new) else labels))


def _label_types_differ(old: Side, new: Side) -> bool:
    labels = (*old.classes, *new.classes)
    return len(set(map(type, labels))) > 1 and not all(map(_is_number, labels))


def warn_of_sides(old: Side, new: Side) -> list[str]:
    """Point out ids and labels that may not mean the same in both results."""
    return [warning for warning in (_warn_of_ids(old, new), _warn_of_labels(old, new)) if warning]


def _warn_of_ids(old: Side, new: Side) -> str | None:
    if old.id_kind != new.id_kind and not (old.from_text or new.from_text):
        return (
            f"The old result's ids are {_describe_ids(old)} and the new one's are "
            f"{_describe_ids(new)}, so they were matched by their spelling: 7 is '7', but not "
            "'007'. If ids that are spelled alike are different rows, give both the same ids."
        )
    if not (old.nodes.ids or new.nodes.ids) and new.nodes.rows < old.nodes.rows:
        return (
            "Neither result has ids, so rows were matched by their numbers, and the new one has "
            "fewer. That is right only if the last rows were removed. Otherwise give the rows ids."
        )
    return None


def _describe_ids(side: Side) -> str:
    if side.nodes.ids is None:
        return "row numbers"
    return "text" if side.id_kind == "text" else "integers"


def _warn_of_labels(old: Side, new: Side) -> str | None:
    examples = f"{old.classes[:2]!r:.80} against {new.classes[:2]!r:.80}"
    if {*map(_spelling, old.classes)}.isdisjoint(map(_spelling, new.classes)):
        return (
            f"The old and the new result have no class in common ({examples}), so every labeled "
            "row has changed. If the classes were only renamed, spell them alike in the seeds."
        )
    if _label_types_differ(old, new) and not (old.from_text or new.from_text):
        return (
            f"The old and the new result have labels of different types ({examples}), so they were "
            "matched by their spelling, and are listed as text. Give both seeds of one type."
        )
    return None
