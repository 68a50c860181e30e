"""Decides whether copies crowd out the neighbors of enough rows to be treated apart."""

from functools import partial

import numpy as np

from daskssl.graph.features.hashes import RowHashes
from daskssl.graph.features.sampling import stratified_sample
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run

_SIZABLE_ROWS = 500
_SIZABLE_SHARE = 0.02
"""Crowded rows matter once they reach both bounds. Below, a graph follows the plain definition."""
_CROWDING_SHARE = 1 / 3
"""Copies that take this share of k leave room for only two other rows that have as many copies."""
_LEAST_CROWDING_COPIES = 3
"""However small k is, fewer copies than this do not crowd a row."""
_SAMPLED_ROWS = 4096
"""This many rows estimate a share of 2% to within a tenth of itself."""
_FILTER_SLOTS = 2**18
"""A table of this size stays in the cache, and spares most rows a search among the sample."""


def is_sizable(crowded_rows: float, rows: int) -> bool:
    """Return whether this many `crowded_rows` are a sizable part of all `rows`."""
    return crowded_rows >= max(_SIZABLE_ROWS, _SIZABLE_SHARE * rows)


def copies_crowd_neighbors(run: Run, hashed: RowHashes, k: int) -> bool:
    """Estimate whether a sizable part of the rows have copies for many of their `k` nearest."""
    rows = sum(hashed.part_rows)
    if not is_sizable(rows, rows):  # Even all the rows would be too few to matter.
        return False
    crowding_copies = max(_LEAST_CROWDING_COPIES, int(_CROWDING_SHARE * k))
    task = partial(_crowded_share, hashed)
    # It is a task so that it runs where the hashes are.
    (share,) = run.map("read", task, [crowding_copies], progress_range=(1, 1))
    return is_sizable(share * rows, rows)


def _crowded_share(hashed: RowHashes, crowding_copies: int) -> float:
    """Return the share of a sample of rows that have at least `crowding_copies` among all rows.

    One task streams the hashes twice: to draw the sample, and to count its copies. It compares only
    the first 64 bits of each hash, which is enough for an estimate.
    """
    hashes, part_rows = hashed
    parts = range(len(part_rows))
    sample = stratified_sample(_SAMPLED_ROWS, sum(part_rows), seed=4)
    chunk_starts = offsets_of(part_rows)
    by_chunk = np.split(sample, sample.searchsorted(chunk_starts[1:-1]))
    sampled = [hashes.read(c)[by_chunk[c] - chunk_starts[c], 0] for c in parts]
    distinct, inverse = np.unique(np.concatenate(sampled), return_inverse=True)

    may_be_sampled = np.zeros(_FILTER_SLOTS, bool)
    may_be_sampled[distinct % _FILTER_SLOTS] = True
    counts = np.zeros(len(distinct), np.int64)
    for chunk in parts:
        short_hashes = hashes.read(chunk)[:, 0]
        short_hashes = short_hashes[may_be_sampled[short_hashes % _FILTER_SLOTS]]
        slots = distinct.searchsorted(short_hashes).clip(max=len(distinct) - 1)
        counts += np.bincount(slots[distinct[slots] == short_hashes], minlength=len(distinct))
    # A count includes the row itself, so it is one more than the number of copies.
    return float(np.mean(counts[inverse] > crowding_copies))
