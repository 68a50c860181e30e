"""How the rows that are to be searched differ from those that the stored graph keeps."""

from dataclasses import dataclass

import numpy as np

from daskssl.graph.copies.groups import COPY_CUTS
from daskssl.graph.features.scan import ChunkRows
from daskssl.kernels.jit import Array
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.store.graph import GraphStore

NOWHERE = -1
"""This stands in a table for a row that has no place on the other side."""


@dataclass(frozen=True)
class Changes:
    """The rows of an updated graph: the kept ones that stay as they are, and the fresh ones."""

    row_of_kept: ArrayDataset
    """This table has the new row number at each position of the kept features, or `NOWHERE`."""
    staying_rows: int
    gone_rows: int
    fresh: Dataset[ChunkRows]
    """These have their new row numbers. A chunk without any has no part."""
    fresh_by_chunk: list[int]
    renumbered_rows: int = 0
    """So many rows that were matched by their contents have another row number now."""

    @property
    def fresh_rows(self) -> int:
        return sum(self.fresh_by_chunk)

    @property
    def fresh_chunks(self) -> list[int]:
        return [chunk for chunk, rows in enumerate(self.fresh_by_chunk) if rows]

    @property
    def changed_share(self) -> float:
        """The rows that came or went, as a share of those that there are now."""
        return (self.fresh_rows + self.gone_rows) / (self.fresh_rows + self.staying_rows)


def read_kept_positions(store: GraphStore) -> Array:
    """Return where each row's features are kept, or `NOWHERE`. A copy has its original's."""
    kept_rows = store.arrays["feature_rows"].read()
    positions = np.full(store.graph.nodes, NOWHERE, np.int32)
    positions[kept_rows] = np.arange(len(kept_rows), dtype=np.int32)
    del kept_rows
    if COPY_CUTS in store.arrays:
        cuts = store.arrays[COPY_CUTS].read()
        order = store.graph.order.read()
        positions[order] = np.repeat(positions[order[cuts[:-1]]], np.diff(cuts))
    return positions
