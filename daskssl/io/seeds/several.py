"""Joins the seeds of a list of inputs that are not just the files of one table."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from daskssl.errors import DataError
from daskssl.io.ids import as_text, with_type
from daskssl.io.seeds.reviews import Marks, respell
from daskssl.io.seeds.table import SeedTable, find_unlabeled
from daskssl.io.several import is_plainly_list_of_inputs, split
from daskssl.io.source import Source
from daskssl.io.tables.dialect import merge_dialects


def is_list_of_seeds(given: object) -> bool:
    """Whether it is a list of inputs, among which may be mappings and arrays of labels."""
    if not isinstance(given, list | tuple):
        return False
    others = [item for item in given if not isinstance(item, Mapping | np.ndarray)]
    if others:
        return is_plainly_list_of_inputs(others)
    return any(isinstance(item, Mapping) for item in given)


def from_several(
    source: Source, role: str, read: Callable[[Source], SeedTable], *, named: bool
) -> SeedTable:
    """Read each input with `read`, and apply its ``types`` and ``unlabeled``.

    The list's own ``types`` is left to the caller, as that of any other input is. Unless the nodes
    are `named`, their ids are row numbers, so an array that goes by row may come before tables.
    """
    tables: list[SeedTable] = []
    met = np.zeros(len(source.unlabeled), bool)
    reviews = 0
    for part in split(replace(source, types=None)):
        table = read(part)
        if table.single_column is not None:
            raise DataError(
                f"{table.name} is a single column. Among several inputs, give each row an id and a "
                "label; or list the files by their plain paths."
            )
        equal = find_unlabeled(table.labels, part.unlabeled)
        if part.unlabeled == source.unlabeled:
            met |= equal.any(axis=1) | table.already_unlabeled
        if table.by_row_number:
            part.refuse(["types"], "an array that goes by row")
            ids = pa.array(table.ids.to_numpy() + sum(earlier.given_rows for earlier in tables))
        else:
            ids = with_type(as_text(table.ids), part.single_type(f"the {role}"))
        marks = table.row_marks()
        if table.is_own_list:  # Read by itself, it was not known to follow anything.
            marks = marks._replace(review=np.maximum(marks.review, 1))
        marks = marks.after(reviews)
        reviews = max(reviews, int(marks.review.max(initial=0)))
        table = replace(table, ids=ids, marks=marks).filter(np.asarray(~equal.any(axis=0)))
        if table.is_own_list:
            table = replace(table, labels=respell(table.labels, [each.labels for each in tables]))
        tables.append(table)
    name = f"the list of {role}"
    by_row = [table.by_row_number for table in tables]
    if any(by_row) and not all(by_row):
        if named or any(by_row[1:]):
            raise DataError(
                f"Some inputs in {name} have ids, and others go by row. Make them alike."
            )
        tables[0] = replace(tables[0], ids=as_text(tables[0].ids), given_rows=len(tables[0].ids))
    return SeedTable(
        name,
        pa.concat_arrays([table.ids for table in tables]),
        _joined_labels(name, tables),
        np.concatenate([table.weights for table in tables]),
        sum(table.given_rows for table in tables),
        tuple(warning for table in tables for warning in table.warnings),
        by_row_number=all(by_row),
        already_unlabeled=met,
        has_named_ids=all(table.has_named_ids for table in tables),
        dialect=merge_dialects(table.dialect for table in tables),
        marks=Marks.join([table.row_marks() for table in tables]),
    )


def _joined_labels(name: str, tables: list[SeedTable]) -> pa.Array:
    """Concatenate the labels in a type that holds them all. An input without any has no say."""
    filled = [pa.table({"label": table.labels}) for table in tables if len(table.labels)]
    if not filled:
        return pa.array([])
    try:
        return pa.concat_tables(filled, promote_options="permissive")["label"].combine_chunks()
    except pa.ArrowException as error:
        raise DataError(
            f"The inputs in {name} differ in their types ({error}). Make them alike."
        ) from error
