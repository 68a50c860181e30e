"""The two results of a comparison, as tasks read them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.labeling.selection.id_join import NodeList
from daskssl.store.arrays import StoredArray
from daskssl.store.result import NO_LABEL, ResultStore

ABSENT = -2
"""Stands for the label of a row that a result lacks. One that it has may have `NO_LABEL`."""


class RowStates(NamedTuple):
    """What one result says of some rows."""

    label: Array
    """An index into the classes of both results, `NO_LABEL` or `ABSENT`."""
    status: Array
    """An index into `STATUSES`, or -1 for an absent row."""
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


@dataclass(frozen=True)
class Side:
    """The old or the new result."""

    nodes: NodeList
    label: StoredArray
    status: StoredArray
    confidence: StoredArray
    class_numbers: Array
    """The index of each of its classes among those of both results. `NO_LABEL` comes last."""

    @classmethod
    def of(cls, result: ResultStore, classes: list[Any]) -> Self:
        """Return a result whose own classes are among the `classes`, perhaps as text."""
        number_of = {str(label): number for number, label in enumerate(classes)}
        numbers = [number_of[str(label)] for label in result.classes]
        rows = result.rows
        return cls(
            NodeList(result.ids, result.report["nodes"]),
            rows.label,
            rows.status,
            rows.confidence,
            np.array([*numbers, NO_LABEL], np.int32),
        )

    @property
    def id_kind(self) -> str:
        """It is ``"text"``, or ``"integer"`` for integers and for row numbers."""
        return self.nodes.ids.kind if self.nodes.ids else "integer"

    def read(self, start: int, stop: int) -> RowStates:
        """Return the states of consecutive rows."""
        return RowStates(
            self.class_numbers[self.label.read(start, stop)],
            self.status.read(start, stop).astype(np.int8),
            self.confidence.read(start, stop),
        )


def joint_classes(old: list[Any], new: list[Any]) -> list[Any]:
    """Return the classes of both results, sorted. If their types differ, all become text."""
    if type(old[0]) is type(new[0]):
        return sorted({*old, *new})
    return sorted({*map(str, old), *map(str, new)})


def warn_of_sides(old: ResultStore, new: ResultStore) -> list[str]:
    """Point out ids and labels that may not mean the same in both results."""
    warnings = []
    old_kind, new_kind = (_describe_ids(result) for result in (old, new))
    if old_kind != new_kind and "text" in (old_kind, new_kind):
        warnings.append(
            f"The old result's ids are {old_kind} and the new one's are {new_kind}, so they were "
            "matched by their spelling: 7 is '7', but not '007'. If ids that are spelled alike are "
            "different rows, give both graphs the same ids."
        )
    if not (old.ids or new.ids) and new.report["nodes"] < old.report["nodes"]:
        warnings.append(
            "Neither result has ids, so rows were matched by their numbers, and the new one has "
            "fewer. That is right only if the last rows were removed. Otherwise give the rows ids."
        )
    examples = f"such as {old.classes[0]!r:.40} and {new.classes[0]!r:.40}"
    if {*map(str, old.classes)}.isdisjoint(map(str, new.classes)):
        warnings.append(
            f"The old and the new result have no class in common, {examples}, so every labeled row "
            "has changed. If the classes were only renamed, spell them alike in the seeds."
        )
    elif type(old.classes[0]) is not type(new.classes[0]):
        warnings.append(
            f"The old and the new result have labels of different types, {examples}, so they were "
            "matched by their spelling, and are listed as text. Give both seeds of one type."
        )
    return warnings


def _describe_ids(result: ResultStore) -> str:
    if result.ids is None:
        return "row numbers"
    return "text" if result.ids.kind == "text" else "integers"
