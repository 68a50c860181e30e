"""Where the rows lie in scratch while their neighbors are sought, and how tasks read them.

A row's place in this order is its *search position*, or here just its position. The finished graph
is stored in a slightly different order. Consecutive positions form three nested units::

    |                        block                        |      block ...
    |           group           |          group          |
    | IVF list | IVF list | ... | IVF list | IVF list | ...

An *IVF list* (inverted-file list) is about a hundred rows that lie close together. A *group* of
IVF lists is the least that a task reads. A *block* is the rows whose neighbors one task seeks.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np

from daskssl.graph.metrics.base import Metric
from daskssl.kernels.jit import Array
from daskssl.kernels.search.balls import Balls, enclose
from daskssl.kernels.search.neighbors import Points, make_keys, without_lists
from daskssl.runtime.partition import cut_by_capacity, offsets_of
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.scratch.space import Scratch


@dataclass(frozen=True)
class BlockMap:
    """Which positions and IVF lists each group and each block holds."""

    group_starts: Array
    """Group g holds the positions ``group_starts[g]:group_starts[g + 1]``."""
    group_first_lists: Array
    """Group g holds the IVF lists ``group_first_lists[g]:group_first_lists[g + 1]``."""
    block_first_groups: Array
    """Block b holds the groups ``block_first_groups[b]:block_first_groups[b + 1]``."""

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.group_starts[-1])

    @property
    def ivf_list_count(self) -> int:
        return int(self.group_first_lists[-1])

    @property
    def groups(self) -> range:
        return range(len(self.group_starts) - 1)

    @property
    def blocks(self) -> range:
        return range(len(self.block_first_groups) - 1)

    @property
    def largest_group(self) -> int:
        """The most rows in a group."""
        return int(np.diff(self.group_starts).max())

    @property
    def block_starts(self) -> Array:
        """The cuts of the blocks, in positions."""
        return np.asarray(self.group_starts[self.block_first_groups])

    def bounds(self, block: int) -> tuple[int, int]:
        """Return the position of a block's first row, and that after its last."""
        groups = self.groups_of(block)
        return int(self.group_starts[groups.start]), int(self.group_starts[groups.stop])

    def group_bounds(self, group: int) -> tuple[int, int]:
        """Return the position of a group's first row, and that after its last."""
        return int(self.group_starts[group]), int(self.group_starts[group + 1])

    def groups_of(self, block: int) -> range:
        """Return the numbers of a block's groups."""
        return range(self.block_first_groups[block], self.block_first_groups[block + 1])

    def ivf_lists_of(self, block: int) -> range:
        """Return the numbers of a block's IVF lists."""
        groups = self.groups_of(block)
        return range(self.group_first_lists[groups.start], self.group_first_lists[groups.stop])

    def ivf_lists_of_group(self, group: int) -> range:
        """Return the numbers of a group's IVF lists."""
        return range(self.group_first_lists[group], self.group_first_lists[group + 1])

    def group_cuts_within(self, block: int) -> Array:
        """Return the cuts of a block's groups, counted from the block's first row."""
        groups = self.groups_of(block)
        starts = self.group_starts[groups.start : groups.stop + 1]
        return np.asarray(starts - starts[0])

    def locate_group(self, group: int) -> tuple[int, int]:
        """Return the block that holds a group, and the group's number within that block."""
        block = int(self.block_first_groups.searchsorted(group, side="right")) - 1
        return block, group - int(self.block_first_groups[block])

    def groups_by_nearness(self, group: float) -> list[int]:
        """Return all the groups, starting with those nearest to `group` in the order."""
        nearest_first: list[int] = np.argsort(np.abs(np.arange(len(self.groups)) - group)).tolist()
        return nearest_first

    def rows_in_group(self, group: int, positions: Array) -> Array:
        """Return the ascending `positions` that lie in a group, counted from its start."""
        start, stop = self.group_bounds(group)
        first, last = positions.searchsorted([start, stop])
        return np.asarray(positions[first:last] - start)

    def recut(self, most_rows: int) -> "BlockMap":
        """Return the same groups in blocks of at most `most_rows`."""
        block_first_groups = cut_into_blocks(self.group_starts, most_rows)
        return BlockMap(self.group_starts, self.group_first_lists, block_first_groups)


def cut_into_blocks(group_starts: Array, most_rows: int) -> Array:
    """Cut the groups into the fewest blocks of at most `most_rows`, as even as they can be.

    That is the cut at the least capacity which needs no more blocks than the greatest does.
    """

    def cut(capacity: int) -> Array:
        return cut_by_capacity(len(group_starts) - 1, group_starts.item, capacity)

    fewest_cuts = len(cut(most_rows))
    capacities = range(most_rows + 1)
    least = bisect_left(capacities, True, key=lambda capacity: len(cut(capacity)) <= fewest_cuts)
    return cut(least)


@dataclass(frozen=True)
class Layout(BlockMap, ABC):
    """The rows that take part in the search. This object is only their map, so it is light.

    The points that it reads have no neighbor lists, and must not be changed.
    """

    scratch: Scratch
    metric: Metric

    in_place: ClassVar[bool]
    """Whether the rows are still in the user's order, so that near positions mean nothing."""

    def read_keys(self, block: int) -> Array:
        """Return the keys of a block's points, without reading their coordinates."""
        return make_keys(self.read_row_numbers(block), np.arange(*self.bounds(block)))

    def read_points(self, block: int) -> Points:
        """Return a block's points."""
        return self.read_block(block)[0]

    @abstractmethod
    def read_block(self, block: int) -> tuple[Points, Balls]:
        """Return a block's points, and balls that enclose them: its IVF lists, if it has any."""

    @abstractmethod
    def read_group(self, group: int) -> tuple[Points, Balls]:
        """Return a group's points, and balls that enclose them."""

    @abstractmethod
    def read_balls(self, group: int) -> Balls:
        """Return only a group's balls, which tell whether its points are worth reading."""

    @abstractmethod
    def read_row_numbers(self, block: int) -> Array:
        """Return the user's row number at each position of a block."""

    @abstractmethod
    def read_centroids(self) -> Array:
        """Return the centers of all IVF lists, of which there are at most about 16 √n."""

    @abstractmethod
    def drop_rows(self) -> None:
        """Free the coordinates, once no stage will read them again."""


class Group(NamedTuple):
    """A group of IVF lists, as it lies in scratch."""

    keys: Array
    x: Array
    offsets: Array
    """The cuts of the IVF lists, which with `centers` and `radii` make their `Balls`."""
    centers: Array
    radii: Array


class IvfDatasets(NamedTuple):
    """Dense rows in IVF lists. Each dataset has a part for each block."""

    groups: Dataset[Group]
    """A part has a record for each of the block's groups."""
    centroids: ArrayDataset
    """The centers of the IVF lists again, in the type of the rows."""
    row_numbers: ArrayDataset
    balls: Dataset[Balls]
    """The groups' balls again, so that one small read gets them without the rows."""

    @classmethod
    def create(cls, scratch: Scratch) -> Self:
        """Name datasets that are yet to be written."""
        return cls(
            groups=Dataset(scratch, "groups", Group),
            centroids=ArrayDataset(scratch, "centroids"),
            row_numbers=ArrayDataset(scratch, "row-numbers"),
            balls=Dataset(scratch, "balls", Balls),
        )

    def write_block(
        self, block: int, start: int, row_numbers: Array, x: Array, list_sizes: list[Array]
    ) -> None:
        """Write a block that begins at the position `start`. Each group has its `list_sizes`."""
        keys = make_keys(row_numbers, start + np.arange(len(x)))
        group_cuts = offsets_of([sizes.sum() for sizes in list_sizes])
        groups = []
        balls = []
        for (first, last), sizes in zip(pairwise(group_cuts), list_sizes, strict=True):
            ivf_lists = enclose(x[first:last], offsets_of(sizes))
            groups.append(Group(keys[first:last], x[first:last], *ivf_lists))
            balls.append(ivf_lists)
        self.groups.write_many(block, groups)
        self.balls.write_many(block, balls)
        self.centroids.write(block, np.concatenate([b.centers.astype(x.dtype) for b in balls]))
        self.row_numbers.write(block, row_numbers)


@dataclass(frozen=True)
class IvfLayout(Layout):
    """Dense rows in a locality order, as `order.order_rows` leaves them."""

    datasets: IvfDatasets

    in_place: ClassVar[bool] = False

    def read_block(self, block: int) -> tuple[Points, Balls]:
        """Read all of a block's groups, and join their points and their IVF lists."""
        groups = self.datasets.groups.read_many(block, len(self.groups_of(block)))
        keys = np.concatenate([group.keys for group in groups])
        x = np.concatenate([group.x for group in groups])
        ivf_lists = Balls(
            offsets=offsets_of(np.concatenate([np.diff(group.offsets) for group in groups])),
            centers=np.concatenate([group.centers for group in groups]),
            radii=np.concatenate([group.radii for group in groups]),
        )
        return without_lists(x, keys), ivf_lists

    def read_group(self, group: int) -> tuple[Points, Balls]:
        record = self.datasets.groups.read(*self.locate_group(group))
        ivf_lists = Balls(record.offsets, record.centers, record.radii)
        return without_lists(record.x, record.keys), ivf_lists

    def read_balls(self, group: int) -> Balls:
        return self.datasets.balls.read(*self.locate_group(group))

    def read_row_numbers(self, block: int) -> Array:
        return self.datasets.row_numbers.read(block)

    def read_centroids(self) -> Array:
        return np.concatenate([self.datasets.centroids.read(block) for block in self.blocks])

    def drop_rows(self) -> None:
        self.datasets.groups.drop(self.blocks)
        self.datasets.balls.drop(self.blocks)
