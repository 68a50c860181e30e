"""Copies arrays from scratch into a store.

Stages leave an array in *segments*, one for each of their blocks, and those do not line up with
the chunks of the Zarr array. This is a rechunking: each task writes whole chunks, which no other
task touches, and fills them from the segments that overlap them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayRef
from daskssl.runtime.scratch.space import Scratch
from daskssl.store.arrays import StoredArray


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of an array that is to be stored: ``ref[skip:skip + length] + shift``."""

    ref: ArrayRef
    length: int
    shift: int = 0
    """This turns offsets within a block, such as its ``indptr``, into offsets within the whole."""
    skip: int = 0
    """This leaves out leading rows, such as the 0 with which a block's ``indptr`` starts."""

    def read_unshifted(self, scratch: Scratch) -> Array:
        """Return the segment's rows, to which `shift` has yet to be added."""
        return self.ref.read(scratch)[self.skip : self.skip + self.length]


class _Copy(NamedTuple):
    """The work of one task, which writes the whole chunks in the rows ``start:stop`` of `array`."""

    array: StoredArray
    start: int
    stop: int
    segments: list[tuple[int, Segment]]
    """The segments that overlap those rows, each with the row of `array` at which it begins."""


def write_arrays(
    run: Run,
    scratch: Scratch,
    contents: Sequence[tuple[StoredArray, Sequence[Segment]]],
    stage: str,
    progress_range: tuple[float, float] = (0, 1),
) -> None:
    """Fill each stored array with the concatenation of its segments, which lie in `scratch`.

    The work counts under `stage`, and covers the given range of its progress bar.
    """
    copies = [copy for array, segments in contents for copy in _divide_array(array, segments)]
    run.map(stage, partial(_write_chunks, scratch), copies, progress_range=progress_range)


def _divide_array(array: StoredArray, segments: Sequence[Segment]) -> Iterator[_Copy]:
    """Give each task the chunks that start within one segment, so that it holds about a block."""
    offsets = offsets_of([segment.length for segment in segments])
    next_chunk_starts = offsets + (-offsets % array.chunk_rows)
    cuts = np.unique(np.minimum(next_chunk_starts, array.shape[0]))
    for start, stop in pairwise(cuts.tolist()):
        overlapping = np.flatnonzero((offsets[:-1] < stop) & (offsets[1:] > start)).tolist()
        yield _Copy(array, start, stop, [(int(offsets[i]), segments[i]) for i in overlapping])


def _write_chunks(scratch: Scratch, copy: _Copy) -> None:
    """Assemble a task's rows from the segments that overlap them, and write them to the store."""
    array = copy.array
    values = np.empty((copy.stop - copy.start, *array.shape[1:]), array.dtype)
    for offset, segment in copy.segments:
        start = max(copy.start, offset)
        stop = min(copy.stop, offset + segment.length)
        overlap = segment.read_unshifted(scratch)[start - offset : stop - offset]
        np.add(overlap, segment.shift, out=values[start - copy.start : stop - copy.start])
    array.write(copy.start, values)
    array.start_sync(copy.start, copy.stop)  # The disk works during the next steps.
