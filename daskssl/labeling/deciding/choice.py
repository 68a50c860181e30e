"""Chooses a row's label from its scores, and says how sure that is."""

from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array
from daskssl.kernels.rows import best_two
from daskssl.labeling.validation.calibration import confidence, top_shares
from daskssl.methods.common.scores import BlockScores, SharedError
from daskssl.methods.common.seeds import Members
from daskssl.store.result import (
    NO_LABEL,
    PREDICTED,
    SEED,
    UNDECIDED,
    UNREACHED,
    DecisionRule,
)

TIE = 1e-6
"""Scores this close, as a share of the best, are equal as far as float32 edge weights can tell."""
_EXACT_TIE = 1e-12
"""The same for differences that were solved exactly, in float64."""
_PRECISE = 1e-3
"""A row whose scores are known to this share of the best may have its tie broken."""
_CLEAR_LEAD = 1e-2
"""The share by which an unbalanced score must lead to break a tie."""
NOVEL = 0.95
"""Under a threshold, a row of more novelty is undecided: the calibration has seen few like it."""


class _Leaders(NamedTuple):
    """The two best balanced scores of each row."""

    column: Array
    """The column of the best."""
    best: Array
    second: Array
    tolerance: Array
    """Scores that differ by no more than this cannot be told apart."""


def choose_labels(
    found: BlockScores, classes: Array, balanced: Array, members: Members, companions: Array | None
) -> tuple[Array, Array, Array]:
    """Return each row's label and status, and the places of the overruled seeds.

    A row gets its best class if that leads by more than the scores may be off. A seed is overruled
    if it gets another label than its own.
    """
    column, best, second, _ = best_two(balanced, np.ones(balanced.shape[1]))
    tolerance = best * np.minimum(TIE + 2 * found.relative_error, 1)
    leaders = _Leaders(column, best, second, tolerance)
    status = np.where(best - second > tolerance, PREDICTED, UNDECIDED).astype(np.uint8)
    status[~(members.reached if found.scored is None else found.scored)] = UNREACHED
    if found.shared_error:
        status[_leads_its_group(found.shared_error, balanced, leaders, status)] = PREDICTED
    _break_ties(found.values, balanced, leaders, status)
    if companions is not None:
        _accept_companions(companions, classes, balanced, leaders, status)
    label = classes[np.arange(len(balanced)), leaders.column]

    # A seed keeps the strongest of its own labels, unless another is clearly ahead of it.
    given = score_of(members.seed_classes, found.classes, balanced, members.seed_rows)
    ranked = np.lexsort((-members.seed_values, -given, members.seed_rows))
    seed_places, firsts = np.unique(members.seed_rows[ranked], return_index=True)
    strongest = ranked[firsts]
    kept = best[seed_places] - given[strongest] <= tolerance[seed_places]
    label[seed_places[kept]] = members.seed_classes[strongest[kept]]

    if found.method_labels is not None:
        decided = found.method_labels != NO_LABEL
        label[decided] = found.method_labels[decided]
        status[decided] = PREDICTED
        kept |= decided[seed_places]
    status[seed_places] = SEED
    label[(status == UNREACHED) | (status == UNDECIDED)] = NO_LABEL
    return label, status, seed_places[~kept]


def _contenders(balanced: Array, leaders: _Leaders, places: Array) -> Array:
    """Return which scores cannot be told from the best, in the rows at some `places` of a block."""
    return np.asarray(balanced[places] >= (leaders.best - leaders.tolerance)[places, None])


def _leads_its_group(
    shared: SharedError, balanced: Array, leaders: _Leaders, status: Array
) -> Array:
    """Return the undecided rows whose contenders all share one error, so that their order holds."""
    leads = leaders.best - leaders.second > _EXACT_TIE * leaders.best
    places = np.flatnonzero(shared.rows & (status == UNDECIDED) & leads)
    in_other_group = shared.groups != shared.groups[leaders.column[places], None]
    contested = (_contenders(balanced, leaders, places) & in_other_group).any(axis=1)
    return np.asarray(places[~contested])


def _break_ties(unbalanced: Array, balanced: Array, leaders: _Leaders, status: Array) -> None:
    """Let the unbalanced scores decide precise ties, by changing `leaders.column` and `status`.

    Balancing itself can make a tie, as it must for a lone unlabeled node.
    """
    precise = leaders.tolerance < _PRECISE * leaders.best
    tied = np.flatnonzero((status == UNDECIDED) & precise)
    rivals = np.where(_contenders(balanced, leaders, tied), unbalanced[tied], 0)
    leaders.column[tied], best, second, _ = best_two(rivals, np.ones(rivals.shape[1]))
    status[tied[best - second > _CLEAR_LEAD * best]] = PREDICTED


def _accept_companions(
    companions: Array, classes: Array, balanced: Array, leaders: _Leaders, status: Array
) -> None:
    """Settle precise ties among labels that go together, by changing `leaders.column` and `status`.

    The neighbors of a seed with two labels have both, and the other follows as the second rank.
    """
    precise = leaders.tolerance < _PRECISE * leaders.best
    tied = np.flatnonzero((status == UNDECIDED) & precise)
    contenders = _contenders(balanced, leaders, tied)
    first = contenders.argmax(axis=1)
    groups = companions[classes[tied]]
    same_group = groups == groups[np.arange(len(tied)), first, None]
    together = (same_group | ~contenders).all(axis=1)
    leaders.column[tied[together]] = first[together]
    status[tied[together]] = PREDICTED


def score_of(wanted_classes: Array, classes: Array | None, scores: Array, places: Array) -> Array:
    """Return the score of one wanted class in each of the rows at some `places` of a block.

    If rows keep only their best scores, `classes` has each score's class, and any other scores 0.
    """
    if classes is None:
        return np.asarray(scores[places, wanted_classes])
    return np.asarray(scores[places].sum(axis=1, where=classes[places] == wanted_classes[:, None]))


def apply_confidence(
    rule: DecisionRule,
    balanced: Array,
    dropped_share: Array | None,
    novelty: Array,
    label: Array,
    status: Array,
    uncalibrated: Array | bool = False,
) -> tuple[Array, Array]:
    """Return each row's confidence and margin, and under a threshold unlabel some in place.

    Those are the rows of lower confidence, and the novel ones. Seeds have no confidence, and nor
    have the `uncalibrated` rows. `dropped_share` is as in `top_shares`.
    """
    shares = top_shares(balanced, dropped_share)
    chance = confidence(rule.calibration, shares)
    if rule.reliability is not None:
        chance = chance * rule.reliability[label]
    confidences = chance.astype(np.float32)
    margin = shares.margin.astype(np.float32)
    without_rival = (label == NO_LABEL) | (len(rule.weights) < 2)
    margin[without_rival] = np.nan
    confidences[without_rival | (status == SEED) | uncalibrated] = np.nan
    if rule.threshold is not None:
        accepted = (confidences >= np.float64(rule.threshold)) & ~(novelty > NOVEL)
        unsure = (status == PREDICTED) & ~accepted
        label[unsure] = NO_LABEL
        status[unsure] = UNDECIDED
    return confidences, margin
