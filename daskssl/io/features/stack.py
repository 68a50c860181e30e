"""Stacks several matrices of features, such as shards, or a reference and a query.

Named columns are matched by name, and only those that all the parts have are kept. The stack is
sparse only if every part is.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from dask.base import compute
from dask.delayed import Delayed, delayed

from daskssl.errors import DataError, UsageError
from daskssl.io.features.source import FeatureChunk, Features, Part, single_stream
from daskssl.io.ids import with_type
from daskssl.io.tables.dialect import merge_dialects
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import offsets_of

_SHOWN = 3


@dataclass(frozen=True)
class _Conversion:
    """What makes a part's rows into rows of the stack."""

    first_row: int
    columns: Array | None
    """These of the part's columns are taken, in this order. None stands for all as they are."""
    dense: bool
    node_type: str | None

    def apply(self, number: int, chunk: FeatureChunk) -> FeatureChunk:
        """Return one of the part's chunks as the stack's chunk of this `number`."""
        ids = chunk.ids and partial(self._ids, chunk.ids)
        return FeatureChunk(
            number, self.first_row + chunk.start, partial(self._rows, chunk.read), ids
        )

    def _rows(self, read: Callable[[], Any]) -> Any:
        rows = read()
        if self.columns is not None:
            rows = rows[:, self.columns]
        return rows.toarray() if self.dense and scipy.sparse.issparse(rows) else rows

    def _ids(self, read: Callable[[], pa.Array]) -> pa.Array:
        return with_type(read(), self.node_type)


def stack(name: str, parts: Sequence[Features], types: Sequence[str | None]) -> Features:
    """Describe the rows of all the `parts` in turn. Each part's ids get its type, if it has one."""
    _require_ids_in_all_or_none(parts, types)
    columns, warnings = _shared_columns(parts)
    stacked = _stack(name, parts, types, columns)
    return replace(stacked, warnings=(*stacked.warnings, *warnings))


def with_columns(features: Features, columns: Sequence[str]) -> Features:
    """Describe only some of the named columns, in the given order."""
    _, repeated = _distinct_and_repeated(features.columns)
    if unclear := repeated.intersection(columns):
        raise DataError(
            f"{features.name} has several columns named {min(unclear)!r}, and its columns are in "
            "another order than the graph's. Give them in the same order."
        )
    selected = _stack(features.name, [features], [None], tuple(columns))
    return replace(selected, parts=features.parts, rejects=features.rejects)


def as_dense(features: Features) -> Features:
    """Describe sparse features whose chunks are made dense as they are read."""
    dense = _stack(features.name, [features], [None], features.columns, dense=True)
    return replace(dense, parts=features.parts, rejects=features.rejects)


def _stack(
    name: str,
    parts: Sequence[Features],
    types: Sequence[str | None],
    columns: tuple[str, ...],
    *,
    dense: bool = False,
) -> Features:
    """Describe a stack that has the named `columns`, or all columns if none are named."""
    starts = offsets_of([part.shape[0] for part in parts]).tolist()
    dense = dense or not all(part.sparse for part in parts)
    conversions = [
        _Conversion(start, _positions(part, columns), dense, node_type)
        for part, start, node_type in zip(parts, starts, types, strict=False)
    ]
    id_kind = parts[0].id_kind
    if any(types) or any(part.id_kind != id_kind for part in parts):
        id_kind = "text"
    shaped = Features(
        name,
        (starts[-1], len(columns) or parts[0].shape[1]),
        np.result_type(*(part.dtype for part in parts)),
        parts[0].chunks,
        read_bytes=max(part.read_bytes for part in parts),
        held_bytes=sum(part.held_bytes for part in parts),
        in_driver=any(part.in_driver for part in parts),
        entries=None if dense else sum(part.entries or 0 for part in parts),
        longest_row=max(part.longest_row for part in parts),
        id_kind=id_kind,
        ids_from_index=any(part.ids_from_index for part in parts),
        warnings=tuple(warning for part in parts for warning in part.warnings),
        columns=columns,
        dialect=merge_dialects(part.dialect for part in parts),
        parts=tuple(map(Part, [part.name for part in parts], starts)),
    )
    if any(part.streams for part in parts):
        in_order = partial(_stream, parts, conversions, shaped.row_bytes)
        return replace(shaped, chunks=in_order, streams=partial(single_stream, in_order))
    return replace(shaped, chunks=partial(_chunks, parts, conversions, shaped.row_bytes))


def _require_ids_in_all_or_none(parts: Sequence[Features], types: Sequence[str | None]) -> None:
    without = next((part for part in parts if not part.id_kind), None)
    with_ids = next((part for part in parts if part.id_kind), None)
    if without and with_ids:
        raise DataError(
            f"The rows of {with_ids.name} have ids, and those of {without.name} have none. Give "
            "ids to all or to none."
        )
    if without and any(types):
        raise UsageError(f"types has no effect on {without.name}, which has no ids. Leave it out.")


def _shared_columns(parts: Sequence[Features]) -> tuple[tuple[str, ...], list[str]]:
    """Return the names of the stack's columns, if it has any, and a warning of those left out."""
    first = parts[0]
    unnamed = next((part for part in parts if not part.columns), None)
    if unnamed:
        for part in parts:
            if part.shape[1] != first.shape[1]:
                raise DataError(
                    f"{first.name} has {first.shape[1]:,} features a row, and {part.name} has "
                    f"{part.shape[1]:,}. Give the same columns in all."
                )
        named = next((part for part in parts if part.columns), None)
        if named:
            raise DataError(
                f"The columns of {named.name} have names, and those of {unnamed.name} have none, "
                "so they cannot be matched. Name the columns in all or in none."
            )
        return (), []
    if all(part.columns == first.columns for part in parts):
        return first.columns, []

    shared, _ = _distinct_and_repeated(first.columns)
    for part in parts[1:]:
        shared &= _distinct_and_repeated(part.columns)[0]
        if not shared:
            raise DataError(
                f"{first.name} and {part.name} have no column in common with all the inputs: they "
                f"begin {list(first.columns[:_SHOWN])} and {list(part.columns[:_SHOWN])}. Name the "
                "columns alike, such as by gene symbols in all or by Ensembl ids in all."
            )
    losses = [
        f"{len(lost):,} of the {len(part.columns):,} of {part.name}, such as {lost[:_SHOWN]}"
        for part in parts
        if (lost := [name for name in part.columns if name not in shared])
    ]
    warning = (
        f"Only the {len(shared):,} columns that every input has exactly once were used. That left "
        f"out {'; and '.join(losses[:_SHOWN])}."
    )
    return tuple(name for name in first.columns if name in shared), [warning] if losses else []


def _distinct_and_repeated(names: Sequence[str]) -> tuple[set[str], set[str]]:
    """Return the names that come once, and those that come more often."""
    repeated = {name for name, count in Counter(names).items() if count > 1}
    return set(names) - repeated, repeated


def _positions(part: Features, columns: tuple[str, ...]) -> Array | None:
    """Return where a part has the stack's columns, or None if they are just its own."""
    if part.columns == columns:
        return None
    position = {name: number for number, name in enumerate(part.columns)}
    return np.array([position[name] for name in columns])


def _rows_to_ask(part: Features, row_bytes: int, chunk_rows: int) -> int:
    """Return how many of a part's rows take no more room than `chunk_rows` of the stack's."""
    return max(1, min(chunk_rows, chunk_rows * row_bytes // part.row_bytes))


def _stream(
    parts: Sequence[Features], conversions: Sequence[_Conversion], row_bytes: int, chunk_rows: int
) -> Iterator[FeatureChunk]:
    """Yield the chunks of all the parts in order."""
    number = 0
    for part, conversion in zip(parts, conversions, strict=True):
        for maybe_delayed in part.chunks(_rows_to_ask(part, row_bytes, chunk_rows)):
            (chunk,) = compute(maybe_delayed, traverse=False)
            yield conversion.apply(number, chunk)
            number += 1


def _chunks(
    parts: Sequence[Features], conversions: Sequence[_Conversion], row_bytes: int, chunk_rows: int
) -> list[Any]:
    """List the chunks of all the parts. Small parts share one, so many shards make few chunks."""
    groups: list[list[Any]] = []
    room = 0.0  # This share of the last chunk is free for further whole parts.
    for part, conversion in zip(parts, conversions, strict=True):
        rows = _rows_to_ask(part, row_bytes, chunk_rows)
        share = part.shape[0] / rows
        for chunk in part.chunks(rows):
            if isinstance(chunk, Delayed):
                groups.append([delayed(conversion.apply)(len(groups), chunk)])
                room = 0
            elif share <= room:
                groups[-1].append(conversion.apply(len(groups) - 1, chunk))
                room -= share
            else:
                groups.append([conversion.apply(len(groups), chunk)])
                room = 1 - share
    return [group[0] if len(group) == 1 else _merged(group) for group in groups]


def _merged(chunks: list[FeatureChunk]) -> FeatureChunk:
    """Return one chunk with the rows of several consecutive ones."""
    ids = chunks[0].ids and partial(_merged_ids, chunks)
    return replace(chunks[0], read=partial(_merged_rows, chunks), ids=ids)


def _merged_rows(chunks: list[FeatureChunk]) -> Any:
    rows = [chunk.read() for chunk in chunks]
    return scipy.sparse.vstack(rows, "csr") if scipy.sparse.issparse(rows[0]) else np.vstack(rows)


def _merged_ids(chunks: list[FeatureChunk]) -> pa.Array:
    return pa.concat_arrays([chunk.ids() for chunk in chunks])
