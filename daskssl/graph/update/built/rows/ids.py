"""The ids of an updated graph, in which every row that stays has the id that it had.

A graph without ids goes by its row numbers. A removal would shift those, so they then become stored
ids. Such a graph notes its ``next_id``, so that it can go on numbering rows that come without one,
and never gives a removed row's number to another.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.errors import DataError
from daskssl.graph.assemble.segments import Segment
from daskssl.graph.assemble.write import NodeIds
from daskssl.graph.features.scan import ScannedFeatures
from daskssl.io.features.source import Features
from daskssl.io.ids import advise_on_types, as_text, find_rows, from_names, read_ids, to_names
from daskssl.io.tables.values import matches
from daskssl.kernels.ingest.names import Names
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import cut_by_rows, offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.store.graph import GraphStore

_INTEGER = r"^(0|-?[1-9]\d{0,18})$"
"""Such a text is the same again once it has been an int64, if it is within that range."""
_LARGEST_ID = 2**63 - 1
_TYPED_EXAMPLES = 5


def next_id_of(store: GraphStore) -> int | None:
    """Return the number of the next row without an id, or None if the ids are the user's own."""
    if store.graph.ids is None:
        return store.graph.nodes
    next_id: int | None = store.manifest["source"].get("next_id")
    return next_id


def require_ids(store: GraphStore, source: Features) -> None:
    """Refuse rows without ids for a graph whose rows were named by the user."""
    if source.id_kind is None and next_id_of(store) is None:
        examples = read_ids(store.graph.ids, 0, 2).to_pylist()
        raise DataError(
            f"{source.name} has no ids, and the rows of {store.path} have, such as {examples}. "
            "Give a table with a column of ids, and name it if it is not called id (--id-column)."
        )


def _has_integer_ids(store: GraphStore) -> bool:
    return store.graph.ids is None or store.graph.ids.kind == "integer"


@dataclass(frozen=True)
class Lookup:
    """Which of the added rows replace a row of the graph."""

    old_rows: ArrayDataset
    """For each added row of a chunk, this has the row that it replaces, or -1."""
    new_names: Dataset[Names]
    """These are the ids of the chunk's other rows."""
    new_by_chunk: list[int]
    largest: int
    """This is the largest of the ids that are integers."""


def look_up(
    run: Run,
    store: GraphStore,
    added: ScannedFeatures | None,
    removed: ArrayDataset,
    doubted: str | None,
) -> Lookup:
    """Find the ids of the `added` rows among those of the graph that are not `removed`.

    `doubted` is the name of the added input, if its ids may merely count its rows.
    """
    old_rows = ArrayDataset(removed.scratch, "replaced-rows")
    new_names = Dataset(removed.scratch, "added-names", Names)
    found = []
    if added:
        task = partial(_look_up_chunk, store, added, removed, doubted, old_rows, new_names)
        found = run.map("match", task, added.chunks, progress_range=(0, 0.2))
    return Lookup(
        old_rows,
        new_names,
        new_by_chunk=[new_rows for new_rows, _ in found],
        largest=max((largest for _, largest in found), default=-1),
    )


def _look_up_chunk(
    store: GraphStore,
    added: ScannedFeatures,
    removed: ArrayDataset,
    doubted: str | None,
    rows_output: ArrayDataset,
    names_output: Dataset[Names],
    chunk: int,
) -> tuple[int, int]:
    """Write which rows one chunk replaces, and the ids of the others.

    Returns the number of the latter, and the largest id that is an integer.
    """
    texts = _read_added_ids(store, added, chunk)
    is_integer = _spell_integers(texts)
    if added.ids and added.ids.kind == "integer":
        is_integer = np.ones(len(texts), bool)
    if _has_integer_ids(store) and not is_integer.all():
        raise DataError(
            f"A new row has the id {texts[int(is_integer.argmin())].as_py()!r}, and the ids of "
            f"{store.path} are integers. Give integers, or build the graph again from all the rows."
        )
    numbers = pc.if_else(is_integer, texts, "-1").cast(pa.int64()).to_numpy()
    if added.ids is None:
        rows = np.full(len(texts), -1)
    elif store.graph.ids is None:
        rows = np.where((numbers >= 0) & (numbers < store.graph.nodes), numbers, -1)
    else:
        rows = find_rows(store.graph.ids, texts)
    rows[np.isin(rows, removed.read())] = -1
    if doubted and is_integer.all():
        first_row = sum(added.chunk_rows[:chunk]) + sum(added.left_out_rows[:chunk])
        _refuse_counted_ids(store, doubted, numbers, first_row, rows >= 0)
    rows_output.write(chunk, rows)
    names_output.write(chunk, _stored_form(texts.filter(rows < 0)))
    return int(np.sum(rows < 0)), int(numbers.max(initial=-1))


def _spell_integers(texts: pa.Array) -> Array:
    """Flag the texts that are the usual spelling of an int64."""
    digits = pc.utf8_lpad(pc.utf8_ltrim(texts, "-"), len(str(_LARGEST_ID)), "0")
    fits = pc.less_equal(digits, str(_LARGEST_ID)).to_numpy(zero_copy_only=False)
    return np.asarray(matches(texts, _INTEGER) & fits)


def _refuse_counted_ids(
    store: GraphStore, name: str, numbers: Array, first_row: int, replaces: Array
) -> None:
    """Refuse to replace rows by the `numbers` of an unnamed index, if it may be a batch's own.

    It may if it counts from 0 or 1, and in any case if the graph goes by its row numbers.
    """
    offsets = numbers - np.arange(first_row, first_row + len(numbers))
    counts_rows = (offsets == 0).all() or (offsets == 1).all()
    is_numbered = next_id_of(store) is not None
    if not (replaces.any() and (counts_rows or is_numbered)):
        return
    as_new = "drop the index, or pass id=False (--id-column none)"
    if not is_numbered:
        as_new = "give them ids that the graph lacks"
    raise DataError(
        f"{name} would replace the rows {numbers[replaces][:3].tolist()} of {store.path}, going by "
        f"an index that may merely count its own rows. If they are new rows, {as_new}. To replace "
        "rows, put their ids in a column named id, or list them in remove (--remove) as well."
    )


def warn_of_missing_types(store: GraphStore, added: ScannedFeatures, name: str) -> list[str]:
    """Warn if the graph has some of the first added ids, but with a type before them."""
    examples = _read_added_ids(store, added, 0)[:_TYPED_EXAMPLES].to_pylist()
    advice = advise_on_types(store.graph.ids, examples)
    return [f"The rows of {name} were added as new ones. {advice}."] if advice else []


def _read_added_ids(store: GraphStore, added: ScannedFeatures, chunk: int) -> pa.Array:
    """Return the ids that a chunk came with, or else the next numbers, as text."""
    if added.ids:
        ends, data = added.ids.ends[chunk], added.ids.data[chunk]
        return from_names(Names(ends.ref.read(added.scratch), data.ref.read(added.scratch)))
    next_id = next_id_of(store) or 0
    if next_id + added.all_rows > _LARGEST_ID:
        raise DataError(
            f"The ids of {store.path} reach {next_id - 1}, so no numbers are left for rows without "
            "ids. Give a table with a column of ids."
        )
    cuts = offsets_of(np.add(added.chunk_rows, added.left_out_rows)) + next_id
    return as_text(pa.array(np.arange(cuts[chunk], cuts[chunk + 1])))


def _stored_form(texts: pa.Array) -> Names:
    offsets, data = to_names(texts)
    return Names(offsets.astype(np.int64), data)


def carry_ids(run: Run, store: GraphStore, removed: ArrayDataset, lookup: Lookup) -> NodeIds:
    """Return the ids of the rows that stay, followed by those of the new ones."""
    staying = Dataset(removed.scratch, "staying-names", Names)
    bounds = list(pairwise(cut_by_rows(store.graph.nodes, run.plan.rows).tolist()))
    parts = [(staying, start) for start, _ in bounds]
    parts += [(lookup.new_names, chunk) for chunk in range(len(lookup.new_by_chunk))]
    task = partial(_keep_staying_ids, store, removed, staying)
    run.map("match", task, bounds, progress_range=(0.2, 0.3))
    sizes = run.map("match", _measure_names, parts, progress_range=(0.3, 0.3))

    ends = []
    data = []
    bytes_before = 0
    for (dataset, part), (count, size) in zip(parts, sizes, strict=True):
        offsets = dataset.ref(part, lambda names: names.offsets)
        ends.append(Segment(offsets, count, shift=bytes_before, skip=1))
        data.append(Segment(dataset.ref(part, lambda names: names.data), size))
        bytes_before += size
    return NodeIds("integer" if _has_integer_ids(store) else "text", ends, data)


def _keep_staying_ids(
    store: GraphStore, removed: ArrayDataset, output: Dataset[Names], bounds: tuple[int, int]
) -> None:
    """Write the ids of those old rows within the `bounds` that are not removed."""
    start, stop = bounds
    stays: Array = ~np.isin(np.arange(start, stop), removed.read())
    texts = as_text(read_ids(store.graph.ids, start, stop))
    output.write(start, _stored_form(texts.filter(stays)))


def _measure_names(part: tuple[Dataset[Names], int]) -> tuple[int, int]:
    """Return the number of names in a part of a dataset, and their bytes."""
    dataset, number = part
    offsets = dataset.fields(number).offsets
    return len(offsets) - 1, int(offsets[-1])
