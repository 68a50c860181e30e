"""Gives each node a label and a status, and writes the result in the user's row order."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daskssl.formats.predictions import STATUSES
from daskssl.kernels.jit import Array
from daskssl.kernels.rows import best_two
from daskssl.labeling.balance import class_weights
from daskssl.runtime.run import Run
from daskssl.solvers.solve import Solution
from daskssl.store.arrays import StoredArray

SEED, PREDICTED, UNREACHED, UNDECIDED = range(len(STATUSES))
_TIE = 1e-6
"""Scores this close, as a share of the best, are equal as far as float32 weights can tell."""
_LISTED = 100
_CHUNK_ROWS = 2**17


@dataclass(frozen=True)
class Outcome:
    """Arrays in the user's order, chunked alike. `label` is a class number, or -1 for none."""

    scores: StoredArray
    label: StoredArray
    score: StoredArray
    status: StoredArray


def decide(
    run: Run, solution: Solution, priors: Array | None, folder: Path
) -> tuple[Outcome, dict[str, Any], Array]:
    """Return the arrays, the counts for the report, and how many predictions each class got."""
    problem = solution.problem
    n, blocks = int(problem.blocks.cuts[-1]), range(len(problem.blocks))
    shape, most = (n, problem.classes), min(run.plan.rows, _CHUNK_ROWS)
    scores = StoredArray.create(folder / "scores", shape, problem.dtype, most)
    columns = {"label": np.int32, "score": np.float64, "status": np.uint8}
    most = scores.chunk_rows
    outcome = Outcome(
        scores, *(StoredArray.create(folder / k, (n,), t, most) for k, t in columns.items())
    )
    span = run.plan.rows // most * most

    weights = np.ones(problem.classes)
    if priors is not None:
        weights = class_weights(
            priors, np.sum(run.map("decide", partial(_mass, solution), blocks), 0)
        )
    found = run.map("decide", partial(_decide, solution, weights, span), blocks)
    run.map("save", partial(_save, solution, outcome, span), range(0, n, span))

    statuses, wins, overruled, examples = zip(*found, strict=True)
    counts = {
        "counts": dict(zip(STATUSES, np.sum(statuses, axis=0).tolist(), strict=True)),
        "overruled_seeds": sum(overruled),
        "overruled_seed_ids": np.sort(np.concatenate(examples))[:_LISTED].tolist(),
    }
    return outcome, counts, np.sum(wins, axis=0)


def _mass(solution: Solution, block: int) -> Array:
    scores, noise = solution.read(block)
    counted = np.isfinite(noise) & ~solution.problem.members(block).seeded
    return np.asarray(scores.sum(axis=0, where=counted[:, None]))


def _decide(
    solution: Solution, weights: Array, span: int, block: int
) -> tuple[Array, Array, int, Array]:
    problem, members = solution.problem, solution.problem.members(block)
    scores, noise = solution.read(block)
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
    best[seeds[kept]] = given[strongest[kept]]
    status[seeds] = SEED

    score = best / np.where(total > 0, total, 1) if problem.classes > 1 else best
    label[status >= UNREACHED], score[status >= UNREACHED] = -1, np.nan
    ranges = -(-int(problem.blocks.cuts[-1]) // span)
    columns = members.rows, scores.astype(problem.dtype), label, score, status
    problem.blocks.vectors.scatter(f"decided-{block}", members.rows // span, ranges, *columns)
    overruled = np.sort(members.rows[seeds[~kept]])
    wins = np.bincount(label[status == PREDICTED], minlength=problem.classes)
    return np.bincount(status, minlength=len(STATUSES)), wins, len(overruled), overruled[:_LISTED]


def _save(solution: Solution, outcome: Outcome, span: int, start: int) -> None:
    blocks = solution.problem.blocks
    arrays = outcome.scores, outcome.label, outcome.score, outcome.status
    size = min(span, outcome.label.shape[0] - start)
    whole = [np.empty((size, *array.shape[1:]), array.dtype) for array in arrays]
    keys = (f"decided-{block}" for block in range(len(blocks)))
    for rows, *parts in blocks.vectors.gather(keys, start // span, 1 + len(arrays)):
        for values, part in zip(whole, parts, strict=True):
            values[rows - start] = part
    for array, values in zip(arrays, whole, strict=True):
        array.write(start, values)
