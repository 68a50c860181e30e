"""Rows whose number is known only at the end: they are written in parts, and then stored whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from daskssl.graph.assemble.segments import Segment, write_arrays
from daskssl.io.ids import to_names
from daskssl.kernels.ingest.names import Names
from daskssl.quality.comparison.sides import RowStates, StoredStates
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.scratch.space import Scratch
from daskssl.store.arrays import StoredArray
from daskssl.store.fs import Location
from daskssl.store.graph import StoredIds


class Part(NamedTuple):
    """What the driver knows of one part."""

    name: str
    rows: int
    id_bytes: int


@dataclass(frozen=True)
class RowParts:
    """Rows with an id, and with a state for each of some named sides."""

    ids: Dataset[Names]
    states: dict[str, Dataset[RowStates]]

    @classmethod
    def open(cls, scratch: Scratch, *sides: str) -> Self:
        states = {side: Dataset(scratch, side, RowStates) for side in sides}
        return cls(Dataset(scratch, "ids", Names), states)

    def write(self, name: str, ids: pa.Array, *states: RowStates) -> Part:
        """Write a part. Its `ids` are text, and its `states` are in the order of the sides."""
        offsets, data = to_names(ids)
        self.ids.write(name, Names(offsets.astype(np.int64), data))
        for dataset, own in zip(self.states.values(), states, strict=True):
            dataset.write(name, own)
        return Part(name, len(ids), len(data))

    def store_ids(self, run: Run, parts: Sequence[Part], kind: str, folder: Location) -> StoredIds:
        """Join the ids of the `parts` into arrays in `folder`."""
        zero = ArrayDataset(self.ids.scratch, "zero")
        zero.write(0, np.zeros(1, np.int64))
        offsets, data = [Segment(zero.ref(), 1)], []
        rows, id_bytes = 0, 0
        for part in parts:
            own_offsets = self.ids.ref(part.name, lambda names: names.offsets)
            offsets.append(Segment(own_offsets, part.rows, shift=id_bytes, skip=1))
            data.append(Segment(self.ids.ref(part.name, lambda names: names.data), part.id_bytes))
            rows += part.rows
            id_bytes += part.id_bytes
        ids = StoredIds(
            StoredArray.create(folder / "id_offsets", (rows + 1,), np.int64),
            StoredArray.create(folder / "id_bytes", (id_bytes,), np.uint8),
            kind,
        )
        write_arrays(run, self.ids.scratch, [(ids.offsets, offsets), (ids.data, data)], "write")
        return ids

    def store_states(
        self, run: Run, parts: Sequence[Part], side: str, folder: Location
    ) -> StoredStates:
        """Join one side's states likewise, into arrays such as ``old_label``."""
        dataset, rows = self.states[side], sum(part.rows for part in parts)
        contents = []
        for field, example in RowStates.absent(0)._asdict().items():
            array = StoredArray.create(folder / f"{side}_{field}", (rows,), example.dtype)
            pick = attrgetter(field)
            contents.append((array, [Segment(dataset.ref(p.name, pick), p.rows) for p in parts]))
        write_arrays(run, dataset.scratch, contents, "write")
        return StoredStates._make(array for array, _ in contents)
