"""Reads seeds in whichever form they are given, checks them, and matches them to a graph's rows."""

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.defaults import CONFLICTS
from daskssl.errors import DataError
from daskssl.io.elements.select import open_element
from daskssl.io.features.npy import NpyFile
from daskssl.io.ids import advise_on_types, as_text, find_rows, read_ids, with_type
from daskssl.io.seeds.arrays import is_indexed_by_id, warn_of_order
from daskssl.io.seeds.conflicts import is_multi_label, settle_conflicts
from daskssl.io.seeds.content import LABELS, Content
from daskssl.io.seeds.files import from_element, from_tables
from daskssl.io.seeds.labels import warn_of_labels
from daskssl.io.seeds.memory import as_numpy, from_array, from_memory
from daskssl.io.seeds.reviews import apply_reviews
from daskssl.io.seeds.several import from_several, is_list_of_seeds
from daskssl.io.seeds.single_column import (
    follow_numeric_ids,
    ids_in_memory,
    settle_single_column,
)
from daskssl.io.seeds.table import SeedTable, find_unlabeled
from daskssl.io.several import is_list_of_tables
from daskssl.io.source import Source, as_source
from daskssl.io.tables.dialect import report_dialects
from daskssl.io.tables.frames import is_frame
from daskssl.io.tables.values import is_number, is_text
from daskssl.kernels.jit import Array
from daskssl.store.fs import is_path, locate
from daskssl.store.graph import StoredIds

MOST_LABELS = 1_000_000

_REPORTED_IDS = 10
_EXAMPLE_IDS = 3
_ROW_NUMBER = r"^((0|[1-9]\d*)(\.0{1,2})?|\d(\.\d+)?[eE]\+?\d{1,2})$"
"""``7``, ``7.0`` and ``7e0`` spell a row number. ``007`` is a name, and ``7.000`` may be 7000."""


@dataclass(frozen=True)
class Seeds:
    """A graph's seeds, with an entry for each label of each seed, sorted by row and then class."""

    rows: Array
    """These are row numbers."""
    class_numbers: Array
    """These are indices into `classes`."""
    weights: Array
    classes: list[Any]
    """These are the distinct labels, sorted, in the type that they were given in."""
    report: dict[str, Any]
    """This is what the result's report says of the seeds."""
    warnings: list[str]
    checked: Array | None = None
    """If a person has marked any seeds as checked, this flags all their entries."""

    @property
    def several_labels(self) -> bool:
        """Whether the data are multi-label. A few seeds with several labels do not make them so."""
        return is_multi_label(self.rows)


def read_seeds(
    given: object,
    nodes: int,
    budget: int = sys.maxsize,
    ids: StoredIds | None = None,
    *,
    conflicts: str = CONFLICTS[0],
    in_order_of_edges: bool = False,
) -> Seeds:
    """Read seeds for a graph of this many `nodes`, whose `ids` are None if it only numbers them.

    Seeds that are not in the graph are left out with a warning. A pair of an id and a label that
    repeats keeps its largest weight. A review replaces a node's earlier labels, and `conflicts`
    settles an id that still has several.
    `in_order_of_edges` says that the graph's rows follow a list of edges, as an array seldom does.
    """
    source = as_source(given)
    table = read_labeled(source, "seeds", nodes, budget, named=ids is not None)
    warnings = list(table.warnings)
    if not in_order_of_edges and _follows_named_rows(table, nodes, ids):
        table = replace(table, by_row_number=True)
    if table.by_row_number and in_order_of_edges and source.id is None:
        if table.single_column is not None and ids:
            table = follow_numeric_ids(table, ids)
        else:
            warnings += warn_of_order(table.name, ids)
    rows, unknown_ids, of_unknown = match_rows(table, nodes, ids)
    warnings += of_unknown
    known = rows >= 0
    rows = rows[known]
    classes, class_numbers = _number_classes(table.labels.filter(known), table.name)
    marks = table.row_marks().take(known)
    stands, weights = apply_reviews(rows, class_numbers, table.weights[known], marks)
    settled = settle_conflicts(
        conflicts, table.name, ids, rows[stands], class_numbers[stands], classes
    )
    stands[stands] = settled.kept
    corrected_rows = np.unique(rows[~stands])
    checked_rows = np.unique(rows[stands & marks.checked])
    rows, weights = rows[stands], weights[stands]
    # A class is gone if later rows have overruled all of its seeds.
    remaining, class_numbers = np.unique(class_numbers[stands], return_inverse=True)
    kept = _heaviest_of_each_pair(rows, class_numbers, weights)
    report = {
        "seeds_by_class": np.bincount(class_numbers[kept]).tolist(),
        "unknown_seeds": int((~known).sum()),
        "unknown_seed_ids": unknown_ids,
        "repeated_seeds": len(rows) - len(kept),
        "seeds_with_several_labels": settled.conflicting_nodes,
        "corrected_seeds": len(corrected_rows),
        "checked_seeds": len(checked_rows),
        "unlabeled_seed_rows": 0 if table.by_row_number else table.given_rows - len(table.ids),
        **report_dialects([table.dialect]),
    }
    return Seeds(
        rows[kept].astype(np.int32),
        class_numbers[kept].astype(np.int32),
        weights[kept],
        [classes[number] for number in remaining.tolist()],
        report,
        warnings + settled.warnings,
        np.isin(rows[kept], checked_rows) if len(checked_rows) else None,
    )


def _follows_named_rows(table: SeedTable, nodes: int, ids: StoredIds | None) -> bool:
    """Whether it is a Series with an entry for each node, and an index that names none of them."""
    if not (table.index_counts_rows and table.given_rows == nodes and ids):
        return False
    return bool((find_rows(ids, table.ids) < 0).all())


class Matched(NamedTuple):
    """Where the rows of a table lie in a graph."""

    rows: Array
    """This is the graph's row for each row of the table, or -1 where it has none."""
    unknown_ids: list[str]
    """These are the first few ids that the graph lacks."""
    warnings: list[str]


def match_rows(table: SeedTable, nodes: int, ids: StoredIds | None) -> Matched:
    """Look up a table's ids in a graph, and refuse a table none of whose ids are there."""
    if ids and not table.by_row_number:
        rows = find_rows(ids, table.ids)
    else:
        rows = _as_row_numbers(table, nodes)
    known = rows >= 0
    unknown_ids = table.ids.filter(~known)[:_REPORTED_IDS].cast(pa.string()).to_pylist()
    if not unknown_ids:
        return Matched(rows, [], [])
    return Matched(rows, unknown_ids, [_explain_unknown(table, known, unknown_ids, nodes, ids)])


def _explain_unknown(
    table: SeedTable, known: Array, examples: list[str], nodes: int, ids: StoredIds | None
) -> str:
    """Return a warning about the ids that the graph lacks. Raise an error if it lacks them all."""
    if ids:
        graph_ids = f"are such as {read_ids(ids, 0, min(_EXAMPLE_IDS, nodes)).to_pylist()}"
        remedy = "Give the ids exactly as the graph has them"
    else:
        graph_ids = f"are the row numbers 0 to {nodes - 1}"
        remedy = "Give each seed's row number"
    cause = f"ids in {table.name} are not in the graph, whose ids {graph_ids}"
    advice = advise_on_types(ids, examples)
    if not advice and not all(unicodedata.is_normalized("NFC", text or "") for text in examples):
        advice = "Their accents are separate characters, so try them in Unicode's form NFC"
    if not known.any():
        raise DataError(
            f"All the {cause}: for example {examples[:_EXAMPLE_IDS]}. {advice or remedy}."
        )
    warning = f"{(~known).sum():,} {cause}, and were left out: for example {examples}."
    return f"{warning} {advice}." if advice else warning


def _as_row_numbers(table: SeedTable, nodes: int) -> Array:
    """Return the table's ids as row numbers, with -1 for each that is none of the graph's."""
    ids = table.ids
    if is_text(ids):
        ids = pc.if_else(pc.match_substring_regex(ids, _ROW_NUMBER), ids, None)
    elif not (is_number(ids) or ids.type == pa.null()):
        raise DataError(f"{table.name} has ids of type {ids.type}. Give row numbers.")
    values = ids.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    valid = (values >= 0) & (values < nodes) & (values == np.floor(values))
    return np.where(valid, values, -1).astype(np.int64)


def _number_classes(labels: pa.Array, table_name: str) -> tuple[list[Any], Array]:
    """Return the sorted distinct labels, and each label's index among them."""
    classes = pc.unique(labels).sort()
    if len(classes) > MOST_LABELS:
        raise DataError(
            f"{table_name} has {len(classes):,} different labels, and {MOST_LABELS:,} is the most. "
            "Check that its second column holds the labels (--select)."
        )
    return classes.to_pylist(), pc.index_in(labels, classes).to_numpy()


def _heaviest_of_each_pair(rows: Array, class_numbers: Array, weights: Array) -> Array:
    """Return the index of the heaviest entry for each row and class, sorted by row and class."""
    order = np.lexsort((-weights, class_numbers, rows))
    starts_pair = (np.diff(rows[order]) != 0) | (np.diff(class_numbers[order]) != 0)
    return np.asarray(order[np.concatenate([[True], starts_pair])])


def read_labeled(
    given: object, role: str, nodes: int | None, budget: int, *, named: bool
) -> SeedTable:
    """Read the rows of seeds or gold labels that have a label and a weight above 0.

    `role` is ``"seeds"`` or ``"gold"``, `nodes` is the size of the graph if that is known, and
    `named` says that its nodes may have names rather than only row numbers.
    """
    source = as_source(given)
    node_type = source.single_type(f"the {role}")
    may_list_ids = not (source.select or is_list_of_seeds(source.path))
    table = ids_in_memory(as_numpy(source.path), source, role, nodes) if may_list_ids else None
    table = table or read_table(source, role, budget, LABELS, named=named)
    if table.has_named_ids:
        source = replace(source, id=None)
    if table.single_column is not None:
        table = settle_single_column(table, source, nodes)
    by_row_number = table.by_row_number and not is_indexed_by_id(source, table, nodes)
    if not table.by_row_number:
        source.refuse(["id"], f"{role} that have ids of their own")
    labels = table.labels
    if not (is_text(labels) or is_number(labels) or labels.type in (pa.bool_(), pa.null())):
        raise DataError(f"{table.name} has labels of type {labels.type}. Give text or numbers.")
    is_unlabeled, warnings = _find_unlabeled_rows(table, source.unlabeled, nodes)
    keep = (table.weights > 0) & ~is_unlabeled
    if not keep.any():
        what = "seeds" if role == "seeds" else "labels"
        remedy = "Give at least one node a label"
        if table.is_own_list:
            remedy = "Fill in its column label: the column predicted is daskssl's own guess"
        raise DataError(f"{table.name} has no {what}. {remedy}.")
    table = table.filter(keep)
    warnings += warn_of_labels(table.name, role, table.labels, source.unlabeled)
    return replace(
        table,
        ids=with_type(as_text(table.ids), node_type) if node_type else table.ids,
        warnings=(*table.warnings, *warnings),
        by_row_number=by_row_number,
    )


def read_table(
    source: Source, role: str, budget: int, content: Content, *, named: bool
) -> SeedTable:
    """Hand a source to the reader of its form."""
    if source.id is False or source.id == "index":  # The caller settles those, for an array.
        source = replace(source, id=None)
    is_list = is_list_of_seeds(source.path)
    if is_list and not is_list_of_tables(source.path):
        read = partial(read_table, role=role, budget=budget, content=content, named=named)
        return from_several(source, role, read, named=named)
    if is_list or (is_frame(source.path) and (source.select or source.id is not None)):
        return from_tables(source, role, budget, content, ids_are_numbers=not named)
    selection = open_element(source, role)
    if selection is not None:
        return from_element(selection, role, source.unlabeled, budget)
    if not is_path(source.path):
        return from_memory(source.path, role, content)
    path = locate(source.path, role)
    if path.suffix.lower() == ".npy":
        return from_array(str(path), NpyFile.open(path), content)
    return from_tables(source, role, budget, content, ids_are_numbers=not named)


def _find_unlabeled_rows(
    table: SeedTable, unlabeled: Sequence[Any], nodes: int | None
) -> tuple[Array, list[str]]:
    """Flag the rows whose label means "none", and warn if that may not be what the user meant.

    Unless the user names `unlabeled` values, -1 is one where every node has a label, as it is in
    scikit-learn.
    """
    labels = table.labels
    warnings = []
    labels_every_node = len(labels) == nodes or (
        table.by_row_number and len(labels) == table.given_rows
    )
    if not unlabeled and labels_every_node:
        (is_minus_one,) = find_unlabeled(labels, [-1])
        if is_minus_one.any() and len(pc.unique(labels)) == 2:
            warnings.append(
                f"In {table.name}, -1 was read as unlabeled, which leaves one class. If it is a "
                "class, say that only an empty label means none: unlabeled='' (--unlabeled '')."
            )
        return is_minus_one, warnings
    equal = find_unlabeled(labels, unlabeled)
    is_empty = np.array([value == "" for value in unlabeled], bool)  # Those rows are long gone.
    met = equal.any(axis=1) | table.already_unlabeled | is_empty
    if not met.all():
        unmet = unlabeled[int(met.argmin())]
        warnings.append(
            f"No row of {table.name} has the label {unmet!r}, which was to mean "
            f"unlabeled. Its labels are {pc.unique(labels).to_pylist()!r:.200}."
        )
    return np.asarray(equal.any(axis=0)), warnings
