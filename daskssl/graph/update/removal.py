"""Finds the rows of a stored graph that a list of ids asks to remove.

The list is held in memory, and the graph's own ids stream past it. A removal cannot be undone, so
whatever could name other nodes than were meant is refused.
"""

import unicodedata
from collections.abc import Iterator, Sized
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError, UsageError
from daskssl.io.edges.source import ReadLog
from daskssl.io.edges.tables import read_node_list
from daskssl.io.ids import advise_on_types, as_text, find_rows, read_ids, with_type
from daskssl.io.several import is_plainly_list_of_inputs, split
from daskssl.io.source import ALL_OPTIONS, Source, as_source
from daskssl.io.tables.frames import is_frame
from daskssl.io.tables.rejects import Rejects
from daskssl.io.tables.values import is_blank, matches, plain
from daskssl.kernels.jit import Array
from daskssl.plan.budget import require_room
from daskssl.store.fs import is_path
from daskssl.store.graph import GraphStore

_ID_BYTES = 120
"""A listed id takes this apart from its text: its slots in two hash tables, and its row number."""
_TEXT_COPIES = 5
"""The text is held in chunks, joined, made distinct, and in both hash tables."""
_ROW_NUMBER = r"^\d{1,18}$"
_EXAMPLES = 5


class Removal(NamedTuple):
    """The nodes to remove from a graph."""

    rows: Array
    """These are their row numbers as int64, ascending and distinct."""
    unknown: int
    """So many distinct ids of the list are not in the graph."""
    warnings: list[str]


def removal_inputs(remove: object) -> list[tuple[str, Any]]:
    """Return the files of ids to remove, as `Inputs` takes them. Ids in memory give none."""
    lists = _each_list(remove)
    return [("remove", source) for source in lists if is_path(source.path)]


def find_removed(store: GraphStore, remove: object, budget: int) -> Removal:
    """Look up the ids in `remove`, which must fit in `budget` bytes.

    They are None, one integer, a collection or an array, a DataFrame, or the path, glob or `Source`
    of a list. The ids of a graph without any are its row numbers.
    """
    log = ReadLog(Rejects())
    chunks = []
    needed = 0
    for source in _each_list(remove):
        for chunk in _read_list(source, log, budget):
            needed += _ID_BYTES * len(chunk) + _TEXT_COPIES * chunk.nbytes
            _require_room_for_ids(budget, needed)
            chunks.append(chunk)
    if not any(map(len, chunks)):
        return Removal(np.empty(0, np.int64), 0, log.warnings)

    wanted = pa.concat_arrays(chunks)
    del chunks
    ids = store.graph.ids
    if ids is None or ids.kind == "integer":
        # pandas writes 2 as 2.0 in a column that once had a gap.
        wanted = pc.replace_substring_regex(wanted, r"^(-?\d{1,15})\.0+$", r"\1")
    wanted = wanted.unique()
    rows = _as_row_numbers(wanted, store.graph.nodes) if ids is None else find_rows(ids, wanted)
    unknown = wanted.filter(rows < 0)
    warnings = list(log.warnings)
    if len(unknown):
        warnings.append(_explain_unknown(store, unknown, len(wanted)))
    return Removal(np.unique(rows[rows >= 0]).astype(np.int64), len(unknown), warnings)


def _each_list(remove: object) -> list[Source]:
    """Return a source for each list of ids. Several are given as a list of paths or tables."""
    if remove is None:
        return []
    source = as_source(remove)
    return split(source) if is_plainly_list_of_inputs(source.path) else [source]


def _require_room_for_ids(budget: int, size: int) -> None:
    """Refuse a list of ids that takes more than the budget allows."""
    require_room(budget, size, "look up the ids to remove", "remove them in several updates")


def _read_list(source: Source, log: ReadLog, budget: int) -> Iterator[pa.Array]:
    """Yield the ids of one list as text."""
    given = source.path
    if isinstance(given, str) and not given.strip():
        raise UsageError("remove is an empty path. Give the path of a list of ids, or None.")
    if is_frame(given) and isinstance(given, Sized) and not len(given):
        return
    if is_path(given) or is_frame(given):
        yield from read_node_list(source, log, removing=True)
        return
    node_type = source.single_type("the ids to remove")
    replace(source, types=None).refuse(ALL_OPTIONS, "the ids to remove, which are in memory")
    if isinstance(given, Sized) and getattr(given, "ndim", 1) > 0:
        _require_room_for_ids(budget, _ID_BYTES * len(given))
    column = _as_column(given)
    if len(column):
        yield with_type(as_text(_checked(column)), node_type)


def _as_column(given: Any) -> pa.Array:
    """Return ids in memory as one Arrow array."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return plain(given)
    if isinstance(given, Integral | np.generic) or getattr(given, "ndim", 1) == 0:
        given = np.atleast_1d(given)
    elif isinstance(given, range):
        given = np.arange(given.start, given.stop, given.step)
    elif isinstance(given, dict | bytes) or not hasattr(given, "__iter__"):
        raise UsageError(
            f"remove is a {type(given).__name__}. Give a list of ids, or the path of a file of "
            "them."
        )
    elif not hasattr(given, "dtype"):
        given = list(given)
    if getattr(given, "ndim", 1) != 1:
        raise UsageError(f"remove has the shape {given.shape}. Give one dimension of ids.")
    try:
        return plain(pa.array(given, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError) as error:
        if all(isinstance(item, str | Integral) and not isinstance(item, bool) for item in given):
            return pa.array([str(item) for item in given])
        raise DataError(
            f"remove does not hold ids ({error}). Give each id as text or as an integer."
        ) from error


def _checked(column: pa.Array) -> pa.Array:
    """Refuse values that are no ids, and make integers of floats that are whole."""
    if column.type == pa.bool_():
        raise UsageError(
            "remove holds booleans, and a mask is not a list of ids. Give the ids that it selects, "
            "as in graph.ids()[mask]."
        )
    if pa.types.is_nested(column.type):
        raise UsageError(
            f"remove holds values such as {column[0].as_py()!r:.80}. Give one id for each node. "
            "Single edges cannot be removed."
        )
    blank = np.flatnonzero(is_blank(column))
    if len(blank):
        raise DataError(f"remove has no id at index {blank[0]:,}. Drop the missing values.")
    if not pa.types.is_floating(column.type):
        return column
    values = column.to_numpy()
    is_exact = (values == np.floor(values)) & (np.abs(values) < _exact_limit(values.dtype))
    if not is_exact.all():
        index = int(np.argmin(is_exact))
        raise DataError(
            f"remove has the float {values[index]} at index {index:,}, which is not a whole number "
            "or may have lost digits. Give the ids as integers or as text."
        )
    return pa.array(values.astype(np.int64))


def _exact_limit(dtype: np.dtype[Any]) -> int:
    """Return the size below which a type of float holds every integer."""
    return int(2 ** (np.finfo(dtype).nmant + 1))


def _as_row_numbers(texts: pa.Array, nodes: int) -> Array:
    """Return ids as row numbers, with -1 for each that is none of the graph's."""
    numbers = pc.if_else(matches(texts, _ROW_NUMBER), texts, "-1").cast(pa.int64()).to_numpy()
    return np.where(numbers < nodes, numbers, -1)


def _explain_unknown(store: GraphStore, unknown: pa.Array, listed: int) -> str:
    """Return the warning about the `unknown` ids among the distinct ones that were `listed`."""
    ids = store.graph.ids
    examples = unknown[:_EXAMPLES].to_pylist()
    if ids is None:
        graph_ids = f"are the row numbers 0 to {store.graph.nodes - 1}"
    else:
        graph_ids = f"are such as {read_ids(ids, 0, min(_EXAMPLES, ids.count)).to_pylist()}"
    remedy = "Unless they were removed before, write them exactly as the graph has them"
    if not all(unicodedata.is_normalized("NFC", example) for example in examples):
        remedy = "Their accents are separate characters, so try them in Unicode's form NFC"
    remedy = advise_on_types(ids, examples) or remedy
    return (
        f"{len(unknown):,} of the {listed:,} ids to remove are not in the graph, whose ids "
        f"{graph_ids}: for example {examples!r:.300}. {remedy}."
    )
