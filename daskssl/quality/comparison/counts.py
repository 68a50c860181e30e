"""Counts how many rows went from each label to each other, and sums that up for the report."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.quality.comparison.sides import ABSENT
from daskssl.store.result import NO_LABEL

MOST_TRANSITIONS = 1000
"""The report lists so many of the commonest transitions. The table has every row."""


class Transitions(NamedTuple):
    """A sparse contingency table of the old labels against the new. Either may be `ABSENT`."""

    old: Array
    new: Array
    rows: Array

    @classmethod
    def of(cls, old: Array, new: Array, rows: Array | None = None) -> Self:
        """Sum up equal pairs of labels. Each stands for its number of `rows`, or else for one."""
        width = int(new.max(initial=0)) - ABSENT + 1
        keys = (old.astype(np.int64) - ABSENT) * width + (new - ABSENT)
        distinct, inverse = np.unique(keys, return_inverse=True)
        sums = np.bincount(inverse, rows, len(distinct)).astype(np.int64)
        return cls(distinct // width + ABSENT, distinct % width + ABSENT, sums)

    @classmethod
    def sum(cls, tables: Iterable[Self]) -> Self:
        """Add up tables, of which only one is held besides the total."""
        total = cls(*np.empty((3, 0), np.int64))
        for table in tables:
            total = cls.of(*map(np.concatenate, zip(total, table, strict=True)))
        return total


def summarize(table: Transitions, classes: list[Any]) -> dict[str, Any]:
    """Return the counts of a comparison's report. Some row must be in both results."""
    added, removed = table.old == ABSENT, table.new == ABSENT
    unchanged = table.old == table.new
    changed = ~(added | removed | unchanged)
    labels = [*classes, None]  # So `NO_LABEL` indexes None.

    def total(pairs: Array) -> int:
        return int(table.rows[pairs].sum())

    def by_class(side: Array, pairs: Array) -> list[int]:
        sums = np.zeros(len(labels), np.int64)
        np.add.at(sums, side[pairs], table.rows[pairs])
        return list(sums.tolist())

    columns = {
        "label": labels,
        "old": by_class(table.old, ~added),
        "new": by_class(table.new, ~removed),
        "gained": by_class(table.new, changed),
        "lost": by_class(table.old, changed),
        "added": by_class(table.new, added),
        "removed": by_class(table.old, removed),
    }
    commonest = np.flatnonzero(changed)[np.argsort(-table.rows[changed], kind="stable")]
    listed = np.column_stack(table)[commonest[:MOST_TRANSITIONS]].tolist()
    return {
        "old_rows": total(~added),
        "new_rows": total(~removed),
        "counts": {
            "unchanged": total(unchanged),
            "changed": total(changed),
            "added": total(added),
            "removed": total(removed),
        },
        "changed_share": total(changed) / total(changed | unchanged),
        "newly_labeled": total(changed & (table.old == NO_LABEL)),
        "no_longer_labeled": total(changed & (table.new == NO_LABEL)),
        "classes": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ],
        "transitions": [
            {"from": labels[old], "to": labels[new], "rows": rows} for old, new, rows in listed
        ],
    }


def busiest_classes(report: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Return the entries of up to `count` classes that rows joined or left, the most first."""

    def moves(entry: dict[str, Any]) -> int:
        return sum(entry[name] for name in ("gained", "lost", "added", "removed"))

    return sorted(filter(moves, report["classes"]), key=moves, reverse=True)[:count]
