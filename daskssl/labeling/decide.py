"""Gives each node a label and a status, and writes the result in the user's row order."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daskssl.formats.predictions import STATUSES
from daskssl.kernels.jit import Array
from daskssl.kernels.rows import best_two
from daskssl.runtime.run import Run
from daskssl.solvers.solution import Solution
from daskssl.store.arrays import StoredArray

SEED, PREDICTED, UNREACHED, UNDECIDED = range(len(STATUSES))
_TIE = 1e-6
"""Scores this close, as a share of the best, are equal as far as float32 weights can tell."""
_LISTED = 100
_CHUNK_ROWS = 2**17


class Weighing(NamedTuple):
    """How a method's scores become those that users see."""

    weights: Array
    """The factors that balance the classes."""
    relative: bool
    """Whether a score is shown as its share of the row's total."""

    def shown(self, scores: Array) -> Array:
        scores = scores * self.weights
        total = scores.sum(axis=1, keepdims=True)
        return np.asarray(scores / np.where(total > 0, total, 1) if self.relative else scores)


@dataclass(frozen=True)
class Outcome:
    """Arrays in the user's order, chunked alike. `label` is a class number, or -1 for none."""

    scores: StoredArray
    label: StoredArray
    score: StoredArray
    status: StoredArray
    dummy: StoredArray | None
    weighing: Weighing

    @property
    def arrays(self) -> list[StoredArray]:
        return [self.scores, self.label, self.score, self.status, *filter(None, [self.dummy])]


def decide(
    run: Run, solution: Solution, weighing: Weighing, folder: Path
) -> tuple[Outcome, dict[str, Any]]:
    """Return the arrays, and the counts for the report."""
    problem = solution.problem
    n, blocks = int(problem.blocks.cuts[-1]), range(len(problem.blocks))
    shape, most = (n, problem.classes), min(run.plan.rows, _CHUNK_ROWS)
    scores = StoredArray.create(folder / "scores", shape, problem.dtype, most)

    def column(name: str, dtype: type) -> StoredArray:
        return StoredArray.create(folder / name, (n,), dtype, scores.chunk_rows)

    columns = column("label", np.int32), column("score", np.float64), column("status", np.uint8)
    dummy = column("dummy", np.float64) if problem.dummy else None
    outcome = Outcome(scores, *columns, dummy, weighing)
    span = run.plan.rows // scores.chunk_rows * scores.chunk_rows
    found = run.map("decide", partial(_decide, solution, weighing, span), blocks)
    run.map("save", partial(_save, solution, outcome, span), range(0, n, span))

    statuses, wins, overruled, examples = zip(*found, strict=True)
    return outcome, {
        "counts": dict(zip(STATUSES, np.sum(statuses, axis=0).tolist(), strict=True)),
        "predicted_by_class": np.sum(wins, axis=0).tolist(),
        "overruled_seeds": sum(overruled),
        "overruled_seed_ids": np.sort(np.concatenate(examples))[:_LISTED].tolist(),
    }


def unlabeled_mass(run: Run, solution: Solution) -> Array:
    """Return each class's total score on the unlabeled nodes."""
    blocks = range(len(solution.problem.blocks))
    return np.asarray(np.sum(run.map("decide", partial(_mass, solution), blocks), axis=0))


def _mass(solution: Solution, block: int) -> Array:
    scores, noise, _, _ = solution.read(block)
    counted = np.isfinite(noise) & ~solution.problem.members(block).seeded
    return np.asarray(scores.sum(axis=0, where=counted[:, None]))


def _decide(
    solution: Solution, weighing: Weighing, span: int, block: int
) -> tuple[Array, Array, int, Array]:
    problem, members, weights = solution.problem, solution.problem.members(block), weighing.weights
    scores, noise, dummy, decided = solution.read(block)
    scores = np.ascontiguousarray(scores)
    label, best, second, total = best_two(scores, weights)
    blur = best * np.minimum(_TIE + 2 * noise, 1)
    status = np.where(best - second > blur, PREDICTED, UNDECIDED).astype(np.uint8)
    status[~members.reached] = UNREACHED

    # Balancing itself can make a tie, as it must for a lone unlabeled node. Raw scores break it.
    tied = np.flatnonzero((status == UNDECIDED) & (blur < 1e-3 * best))
    rivals = scores[tied] * (scores[tied] * weights >= (best - blur)[tied, None])
    label[tied], top, next_, _ = best_two(rivals, np.ones(len(weights)))
    status[tied[top - next_ > 1e-2 * top]] = PREDICTED

    # A seed keeps the strongest of its own labels, unless another is clearly ahead of it.
    given = scores[members.seed_rows, members.seed_classes] * weights[members.seed_classes]
    ranked = np.lexsort((-members.seed_values, -given, members.seed_rows))
    seeds, first = np.unique(members.seed_rows[ranked], return_index=True)
    strongest = ranked[first]
    kept = best[seeds] - given[strongest] <= blur[seeds]
    label[seeds[kept]] = members.seed_classes[strongest[kept]]
    if decided is not None:
        label[decided >= 0], status[decided >= 0] = decided[decided >= 0], PREDICTED
        kept |= decided[seeds] >= 0
    status[seeds] = SEED

    score = scores[np.arange(len(label)), label] * weights[label]
    score /= np.where(total > 0, total, 1) if weighing.relative else 1
    label[status >= UNREACHED], score[status >= UNREACHED] = -1, np.nan
    ranges = -(-int(problem.blocks.cuts[-1]) // span)
    columns = [members.rows, scores.astype(problem.dtype), label, score, status]
    if dummy is not None:
        columns.append(np.where(members.reached, dummy, np.nan))
    problem.blocks.vectors.scatter(f"decided-{block}", members.rows // span, ranges, *columns)
    overruled = np.sort(members.rows[seeds[~kept]])
    wins = np.bincount(label[status == PREDICTED], minlength=problem.classes)
    return np.bincount(status, minlength=len(STATUSES)), wins, len(overruled), overruled[:_LISTED]


def _save(solution: Solution, outcome: Outcome, span: int, start: int) -> None:
    blocks = solution.problem.blocks
    arrays = outcome.arrays
    size = min(span, outcome.label.shape[0] - start)
    whole = [np.empty((size, *array.shape[1:]), array.dtype) for array in arrays]
    keys = (f"decided-{block}" for block in range(len(blocks)))
    for rows, *parts in blocks.vectors.gather(keys, start // span, 1 + len(arrays)):
        for values, part in zip(whole, parts, strict=True):
            values[rows - start] = part
    for array, values in zip(arrays, whole, strict=True):
        array.write(start, values)
