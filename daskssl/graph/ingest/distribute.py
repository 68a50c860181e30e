"""Cuts the rows of an import into blocks, and scatters the edges of each chunk to them.

Hubs tend to come first in an edge list and so get the lowest row numbers, which would overload
the first of equally long blocks. So, as in a sample sort, a sample of the edges decides the cuts.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.errors import DataError
from daskssl.graph.assemble.row_blocks import RowBlocks
from daskssl.graph.ingest.dictionary import PAIR_SAMPLE_STEP, Codes
from daskssl.graph.ingest.packed_edges import PackedEdges, unpack_weights
from daskssl.graph.ingest.reading import StagedEdges
from daskssl.graph.ingest.rules import ImportRules
from daskssl.kernels.ingest.fingerprint import combine_fingerprints, fingerprint
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import cut_by_capacity, cut_by_rows
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import ArrayDataset, Dataset
from daskssl.runtime.waves import cut_into_waves, each_wave

_SAMPLES_IN_FULL_BLOCK = 400
"""The sample is so dense that a block which just fills a task has this many sampled ends."""
_SAMPLES_PER_BLOCK = 300
"""A block is given only this many, which leaves a margin for the error of the sample."""
_SPARSE_STEP = 8 * PAIR_SAMPLE_STEP
"""A step above this is close enough to a multiple of the step of a chunk's stored sample."""


class ScatteredEdges(NamedTuple):
    """The edges of an import on their way to the blocks, and what was noticed among them."""

    shuffle: PackedEdges
    sent: Array
    """This counts the entries that each block was sent."""
    self_loops: int
    zero_weights: int
    fingerprint: str
    """This hashes all the edges as they were given, including those that were left out."""


class _Chunk(NamedTuple):
    """A chunk as a source of the shuffle."""

    source: int
    part: str
    first_edge: int
    """The earlier chunks hold this many edges."""


class _ChunkSummary(NamedTuple):
    """One chunk's share of a `ScatteredEdges`."""

    sent: Array
    self_loops: int
    zero_weights: int
    fingerprint: int


@dataclass(frozen=True)
class _ChunkReader:
    """Reads the ends of a chunk's edges as row numbers, in two columns."""

    ends: Dataset[Codes]
    row_number_by_code: ArrayDataset | None
    """This is None if the ends are row numbers already."""

    def read_ends(self, part: str, step: int = 1) -> Array:
        """Return the ends of every edge, or of about every `step`-th."""
        stored = self.ends.fields(part)
        if step > _SPARSE_STEP:
            ends = stored.pair_sample[:: step // PAIR_SAMPLE_STEP]
        else:
            ends = stored.values.reshape(-1, 2)[::step]
        if self.row_number_by_code is None:
            return ends
        return self.row_number_by_code.read().take(ends)


def scatter_edges(
    run: Run, staged: StagedEdges, row_number_by_code: ArrayDataset | None
) -> ScatteredEdges:
    """Scatter all edges but self-loops and zero-weight edges, and free the `staged` ones.

    `row_number_by_code` translates the ends of an edge list. It is freed too.
    """
    if not staged.sizes:
        staged = _with_an_empty_chunk(staged)
    reader = _ChunkReader(staged.ends, row_number_by_code)
    cuts = _cut_into_blocks(run, staged, reader)
    shuffle = PackedEdges.create(run, staged.ends.scratch, cuts, len(staged.sizes), "edges")

    sources = []
    first_edge = 0
    for source, (part, size) in enumerate(staged.sizes.items()):
        sources.append(_Chunk(source, part, first_edge))
        first_edge += size
    scatter = partial(_scatter_chunk, reader, staged.weights, shuffle)
    summaries = []
    for wave in each_wave(run, cut_into_waves(sources, run.plan.slots)):
        summaries += run.map("send", scatter, wave)
        staged.ends.drop(chunk.part for chunk in wave)
        staged.weights.drop(chunk.part for chunk in wave)

    if row_number_by_code is not None:
        row_number_by_code.drop()
    return ScatteredEdges(
        shuffle=shuffle,
        sent=np.sum([summary.sent for summary in summaries], axis=0),
        self_loops=sum(summary.self_loops for summary in summaries),
        zero_weights=sum(summary.zero_weights for summary in summaries),
        fingerprint=combine_fingerprints(summary.fingerprint for summary in summaries),
    )


def symmetrize_by_rules(
    run: Run, scattered: ScatteredEdges, rules: ImportRules, source_name: str
) -> tuple[RowBlocks, dict[str, int]]:
    """Symmetrize and refuse as the rules say. Returns the matrix and the report's counts."""
    matrix = scattered.shuffle.symmetrize(run, scattered.sent, rules.symmetrize, rules.repeats)
    if rules.repeats == "refuse" and matrix.repeated_entries:
        raise DataError(
            f"{source_name} repeats an edge {matrix.repeated_entries:,} times. Remove the "
            "repeats, or pass repeats='sum' or 'max' (--repeats)."
        )
    if rules.self_loops == "refuse" and scattered.self_loops:
        raise DataError(
            f"{source_name} has {scattered.self_loops:,} edges from a node to itself. Remove them, "
            "or pass self_loops='drop' (--self-loops)."
        )
    return matrix, {
        "self_loops": scattered.self_loops,
        "zero_weights": scattered.zero_weights,
        "repeated_entries": matrix.repeated_entries,
        "one_way_edges": matrix.one_way_edges,
    }


def _with_an_empty_chunk(staged: StagedEdges) -> StagedEdges:
    """Give a graph without edges one empty chunk, since a shuffle needs at least one source."""
    staged.ends.write("empty", Codes.of(np.empty(0, np.int32)))
    staged.weights.write("empty", np.empty(0, np.float32))
    return replace(staged, sizes={"empty": 0})


def _cut_into_blocks(run: Run, staged: StagedEdges, reader: _ChunkReader) -> Array:
    """Return the cuts of blocks whose rows, and very likely whose entries, fit in a task."""
    plan = run.plan
    if 2 * staged.entries <= plan.entries:  # Even both directions of all the edges would fit.
        return cut_by_rows(staged.nodes, plan.rows)
    step = max(1, plan.entries // _SAMPLES_IN_FULL_BLOCK)
    samples = run.map(
        "send", partial(reader.read_ends, step=step), staged.sizes, progress_range=(0, 0)
    )
    # With a narrower type, each search would convert the whole sample.
    sampled_rows = np.sort(np.concatenate(samples, dtype=np.int64), axis=None)

    def samples_before(row: int) -> int:
        return int(sampled_rows.searchsorted(row))

    return cut_by_capacity(staged.nodes, samples_before, _SAMPLES_PER_BLOCK, most_rows=plan.rows)


def _scatter_chunk(
    reader: _ChunkReader, chunk_weights: ArrayDataset, shuffle: PackedEdges, chunk: _Chunk
) -> _ChunkSummary:
    """Fingerprint a chunk's edges, and scatter all but self-loops and zero-weight edges."""
    ends = reader.read_ends(chunk.part)
    weights = unpack_weights(chunk_weights.read(chunk.part), len(ends))
    own_fingerprint = fingerprint(np.column_stack([ends, weights.view(np.int32)]), chunk.first_edge)
    rows, columns = ends.T
    is_zero = weights == 0
    is_loop = (rows == columns) & ~is_zero
    kept = ~(is_loop | is_zero)
    sent = shuffle.scatter(chunk.source, rows[kept], columns[kept], weights[kept])
    return _ChunkSummary(sent, int(is_loop.sum()), int(is_zero.sum()), own_fingerprint)
