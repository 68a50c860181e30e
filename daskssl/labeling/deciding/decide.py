"""Gives each node a label and a status, and writes the result in the user's row order."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskssl.io.predictions import STATUSES
from daskssl.kernels.jit import Array
from daskssl.labeling.deciding.choice import apply_confidence, choose_labels, score_of
from daskssl.labeling.findings import Findings
from daskssl.labeling.novelty import NoveltyCurve
from daskssl.labeling.ranking import best_columns
from daskssl.plan.budget import TASK_OVERHEAD, Plan
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset
from daskssl.runtime.shuffle import Shuffle
from daskssl.store.arrays import StoredArray
from daskssl.store.fs import Location
from daskssl.store.result import (
    NO_LABEL,
    PREDICTED,
    UNDECIDED,
    UNREACHED,
    DecisionRule,
    RowResults,
    every_class,
)

_LISTED_SEEDS = 100
_MOST_CHUNK_ROWS = 2**17
_WRITTEN_SCORE_BYTES = 20  # A score in float64, with its class or its logit.
_WRITTEN_ROW_BYTES = 64  # A row's label, status, confidence and the like.


@dataclass(frozen=True)
class Decided:
    """The result's arrays, and the counts for its report."""

    rows: RowResults
    counts: dict[str, int]
    """The number of rows of each status."""
    predicted_by_class: list[int]
    overruled_seeds: int
    """The number of seeds that got another label than their own."""
    overruled_rows: Array
    """The lowest of their row numbers, up to `_LISTED_SEEDS`."""
    dropped_mass: float
    """The mean share of a reached row's scores that `top_k` left out."""
    undecided_by_cause: dict[str, int]
    labeled_unreached: int
    """The number of rows that got a label although no seed reaches them."""


class _DecidedRows(NamedTuple):
    """Rows of the arrays of `RowResults`. One that a result lacks has no columns here."""

    row_numbers: Array
    scores: Array
    label: Array
    score: Array
    unit: Array
    status: Array
    confidence: Array
    margin: Array
    dummy: Array
    classes: Array
    novelty: Array
    reached: Array
    graph_logits: Array


class _BlockCounts(NamedTuple):
    """A block's share of the counts in `Decided`."""

    by_status: Array
    predicted_by_class: Array
    overruled_seeds: int
    overruled_rows: Array
    dropped_mass: float
    tied: int
    unconverged: int
    labeled_unreached: int


@dataclass(frozen=True)
class Criteria:
    """What turns a node's findings into its row of the result."""

    rule: DecisionRule
    novelty: NoveltyCurve
    companions: Array | None
    """If any seed has several labels: the group of each class, among those that go together."""


def decide(
    run: Run, findings: Findings, criteria: Criteria, top_k: int | None, folder: Location
) -> Decided:
    """Label each block's rows, shuffle them into the user's order, and write them into `folder`."""
    system = findings.system
    n, blocks = system.blocks.rows, range(len(system.blocks))
    out = RowResults.create(
        folder,
        criteria.rule,
        (n, top_k or system.columns.primary),
        system.dtype,
        most_chunk_rows=min(run.plan.rows, _MOST_CHUNK_ROWS),
        optional=[*findings.optional_arrays, *(["classes"] if top_k else [])],
    )
    target_rows = rows_to_write_at_once(run.plan, out.scores)
    decided = Dataset(findings.scratch, "decided", _DecidedRows)
    shuffle = Shuffle(decided, sources=blocks, targets=math.ceil(n / target_rows))
    task = partial(_decide_block, findings, criteria, out, shuffle, target_rows)
    found = run.map("decide", task, blocks)
    write = partial(_write_rows, shuffle, target_rows, out)
    # The result's folder does not outlast the process, so a resumed run writes it again.
    run.map("save", write, range(shuffle.targets), repeat_on_resume=True)

    by_status = np.sum([block.by_status for block in found], axis=0).tolist()
    overruled = np.sort(np.concatenate([block.overruled_rows for block in found]))
    tied = sum(block.tied for block in found)
    unconverged = sum(block.unconverged for block in found)
    return Decided(
        out,
        counts=dict(zip(STATUSES, by_status, strict=True)),
        predicted_by_class=np.sum([block.predicted_by_class for block in found], axis=0).tolist(),
        overruled_seeds=sum(block.overruled_seeds for block in found),
        overruled_rows=overruled[:_LISTED_SEEDS],
        dropped_mass=sum(block.dropped_mass for block in found) / (n - by_status[UNREACHED]),
        undecided_by_cause={
            "tied": tied,
            "unconverged": unconverged,
            "threshold": by_status[UNDECIDED] - tied - unconverged,
        },
        labeled_unreached=sum(block.labeled_unreached for block in found),
    )


def rows_to_write_at_once(plan: Plan, scores: StoredArray) -> int:
    """Return the rows of a task that writes a result: whole chunks, and as many as fit.

    Each such task reads from every block, so they should be few.
    """
    row_bytes = math.prod(scores.shape[1:]) * _WRITTEN_SCORE_BYTES + _WRITTEN_ROW_BYTES
    room = (plan.need - plan.driver) // plan.threads - TASK_OVERHEAD
    rows = max(plan.rows, min(room // row_bytes, math.ceil(scores.shape[0] / (4 * plan.slots))))
    return rows // scores.chunk_rows * scores.chunk_rows


def _decide_block(
    findings: Findings,
    criteria: Criteria,
    out: RowResults,
    shuffle: Shuffle[_DecidedRows],
    target_rows: int,
    block: int,
) -> _BlockCounts:
    """Decide a block's rows, and send each to the task that writes its part of `out`."""
    members, found, closeness = findings.read(block)
    rule, novelty = criteria.rule, criteria.novelty.apply(closeness, members.reached)
    values, size = found.values, len(found.values)
    if found.classes is None:
        classes, balanced = every_class(values), values * rule.weights
    else:
        classes, balanced = found.classes, values * rule.weights[found.classes]
    label, status, overruled = choose_labels(found, classes, balanced, members, criteria.companions)
    undecided = status == UNDECIDED
    unknown = int((undecided & np.isinf(found.relative_error)).sum())
    confidences, margin = apply_confidence(
        rule, balanced, found.dropped_share, novelty, label, status
    )

    total = np.abs(balanced).sum(axis=1)
    if found.dropped_share is not None:  # A row's total includes what its sweeps have cut off.
        total /= 1 - found.dropped_share
    unit = np.where(total > 0, total, 1) if rule.relative else np.ones(size)
    score = score_of(label, found.classes, balanced, np.arange(size)) / unit
    score[label == NO_LABEL] = np.nan

    absent = np.empty((size, 0))
    dropped_mass = 0.0
    if out.classes:
        best = best_columns(balanced, out.classes.shape[1])
        values, classes, balanced = (
            np.take_along_axis(array, best, axis=1) for array in (values, classes, balanced)
        )
        kept_share = np.abs(balanced).sum(axis=1)[total > 0] / total[total > 0]
        dropped_mass = float((1 - kept_share).sum())
    rows = _DecidedRows(
        members.row_numbers,
        values.astype(out.scores.dtype),
        label,
        score,
        unit,
        status,
        confidences,
        margin,
        dummy=absent if found.dummy is None else np.where(members.reached, found.dummy, np.nan),
        classes=classes if out.classes else absent,
        novelty=novelty,
        reached=members.reached if out.reached else absent,
        graph_logits=absent if found.graph_logits is None else found.graph_logits,
    )
    shuffle.scatter(block, members.row_numbers // target_rows, rows)

    return _BlockCounts(
        np.bincount(status, minlength=len(STATUSES)),
        np.bincount(label[status == PREDICTED], minlength=len(rule.weights)),
        len(overruled),
        np.sort(members.row_numbers[overruled])[:_LISTED_SEEDS],
        dropped_mass,
        tied=int(undecided.sum()) - unknown,
        unconverged=unknown,
        labeled_unreached=int(np.sum((status == PREDICTED) & ~members.reached)),
    )


def _write_rows(
    shuffle: Shuffle[_DecidedRows], target_rows: int, out: RowResults, target: int
) -> None:
    """Gather a range of the user's rows from all blocks, and write its chunks of every array."""
    start = target * target_rows
    size = min(target_rows, out.scores.shape[0] - start)
    buffers: dict[StoredArray, Array] = {}
    for rows in shuffle.gather(target):
        for array, values in _destinations(out, rows):
            if array not in buffers:
                buffers[array] = np.empty((size, *array.shape[1:]), array.dtype)
            buffers[array][rows.row_numbers - start] = values
    for array, values in buffers.items():
        array.write(start, values)


def _destinations(out: RowResults, rows: _DecidedRows) -> list[tuple[StoredArray, Array]]:
    """Pair each array of a result with its values for some rows."""
    pairs = [
        (out.scores, rows.scores),
        (out.label, rows.label),
        (out.score, rows.score),
        (out.unit, rows.unit),
        (out.status, rows.status),
        (out.confidence, rows.confidence),
        (out.margin, rows.margin),
        (out.dummy, rows.dummy),
        (out.classes, rows.classes),
        (out.novelty, rows.novelty),
        (out.reached, rows.reached),
        (out.graph_logits, rows.graph_logits),
    ]
    return [(array, values) for array, values in pairs if array is not None]
