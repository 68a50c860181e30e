"""Brings a stored graph's neighbor lists to the layout of the updated rows."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from daskssl.graph.features.layout import Layout
from daskssl.graph.search.kept_lists import KeptLists
from daskssl.graph.update.built.rows.changes import NOWHERE, Changes
from daskssl.kernels.jit import Array
from daskssl.kernels.search.neighbors import NOBODY, NeighborLists, make_keys
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset


class _Radii(NamedTuple):
    surrogates: Array


@dataclass(frozen=True)
class Carried:
    """The neighbor lists before the search. Each dataset has a part for each block."""

    lists: Dataset[NeighborLists]
    searchers: ArrayDataset
    """These rows of the block are fresh or have lost a neighbor, and so are to be searched."""
    radii: Dataset[_Radii]
    """Each group has a record, with the distance within which its other rows take a neighbor."""
    searchers_by_block: tuple[int, ...] = ()

    @classmethod
    def create(cls, layout: Layout) -> Self:
        """Name datasets that are yet to be written."""
        scratch = layout.scratch
        lists = Dataset(scratch, "carried", NeighborLists)
        return cls(lists, ArrayDataset(scratch, "searchers"), Dataset(scratch, "radii", _Radii))

    def write_block(self, layout: Layout, block: int, lists: NeighborLists, searches: Array) -> int:
        """Write a block's lists, and count the incomplete ones, which `searches` marks."""
        self.lists.write(block, lists)
        self.searchers.write(block, np.flatnonzero(searches))
        radii = np.where(searches, 0, lists.distances[:, -1])
        bounds = pairwise(layout.group_cuts_within(block))
        self.radii.write_many(block, (_Radii(radii[start:stop]) for start, stop in bounds))
        return int(searches.sum())

    def read_radii(self, layout: Layout, group: int) -> Array:
        return self.radii.read(*layout.locate_group(group)).surrogates

    def drop(self) -> None:
        for dataset in (self.lists, self.searchers, self.radii):
            dataset.drop(range(len(self.searchers_by_block)))


def carry_lists(run: Run, layout: Layout, changes: Changes, kept: KeptLists) -> Carried:
    """Give each row that stays its kept neighbors, as far as those stay too."""
    step = run.steps("carry", [1, 4])
    key_of_kept = ArrayDataset(layout.scratch, "key-of-kept")
    kept_positions = ArrayDataset(layout.scratch, "kept-positions")
    step(partial(_write_tables, layout, changes, kept_positions), [key_of_kept])
    carried = Carried.create(layout)
    task = partial(_carry_block, layout, kept, key_of_kept, kept_positions, carried)
    counts = step(task, layout.blocks)
    key_of_kept.drop()
    kept_positions.drop(layout.blocks)
    return replace(carried, searchers_by_block=tuple(counts))


def find_keys(layout: Layout, changes: Changes) -> Array:
    """Return the key in `layout` of each kept row, or `NOBODY` for one that is gone."""
    row_numbers = np.concatenate([layout.read_row_numbers(block) for block in layout.blocks])
    position_of_row = np.empty(row_numbers.max() + 1, np.int32)
    position_of_row[row_numbers] = np.arange(layout.rows, dtype=np.int32)
    del row_numbers
    row_of_kept = changes.row_of_kept.read()
    keys = make_keys(row_of_kept, position_of_row[row_of_kept])
    keys[row_of_kept == NOWHERE] = NOBODY
    return keys


def _write_tables(
    layout: Layout, changes: Changes, positions_output: ArrayDataset, keys_output: ArrayDataset
) -> None:
    """Write the key of each kept row, and for each block where its rows are kept."""
    keys = find_keys(layout, changes)
    keys_output.broadcast(keys)
    kept_positions = np.full(layout.rows + 1, NOWHERE, np.int32)  # Gone rows write to the last.
    kept_positions[keys.astype(np.int32)] = np.arange(len(keys), dtype=np.int32)
    for block in layout.blocks:
        positions_output.write(block, kept_positions[slice(*layout.bounds(block))])


def _carry_block(
    layout: Layout,
    kept: KeptLists,
    key_of_kept: ArrayDataset,
    kept_positions: ArrayDataset,
    output: Carried,
    block: int,
) -> int:
    """Write one block's lists, and return how many of its rows are to be searched."""
    positions = kept_positions.read(block)
    is_fresh = positions == NOWHERE
    # A fresh row borrows the list of a row before it, so that the positions still ascend.
    positions = np.where(is_fresh, np.maximum.accumulate(positions).clip(0), positions)
    keys = key_of_kept.read().take(kept.neighbors.take(positions))
    distances = kept.distances.take(positions)
    keys[is_fresh] = NOBODY

    searches = keys.max(axis=1) == NOBODY
    shortened = np.where(keys[searches] == NOBODY, np.inf, distances[searches])
    order = np.argsort(shortened, axis=1, kind="stable")
    distances[searches] = np.take_along_axis(shortened, order, axis=1)
    keys[searches] = np.take_along_axis(keys[searches], order, axis=1)
    return output.write_block(layout, block, NeighborLists(distances, keys), searches)
