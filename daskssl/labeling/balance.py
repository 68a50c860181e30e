"""Class balancing: each class's scores are scaled until their total matches a prior.

Unbalanced harmonic scores tend to give nearly every node to one class. The default prior is
proportional to a class's seeds plus 30: with few seeds their proportions are mostly chance and it
is nearly uniform, and with many it follows them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskssl.errors import UsageError, require_choice, require_number

BALANCES = ("auto", "none", "uniform")
_IMAGINED_SEEDS = 30


def choose_priors(
    balance: object, classes: list[Any], counts: NDArray[Any], *, several_labels: bool
) -> NDArray[Any] | None:
    """Return priors that sum to one, or None for no balancing. `counts` is the seeds by class."""
    if isinstance(balance, Mapping):
        # A label from a text file or the command line is text even where it spells a number.
        by_text = {str(label): label for label in classes}
        balance = {by_text.get(str(label), label): prior for label, prior in balance.items()}
        unknown = [label for label in balance if label not in by_text.values()]
        missing = [label for label in classes if label not in balance]
        if unknown or missing:
            cause = (
                f"names {unknown[0]!r}, which no seed has" if unknown else f"lacks {missing[0]!r}"
            )
            raise UsageError(f"balance {cause}. Give a prior for each of {classes!r:.200}.")
        priors = np.array(
            [require_number(f"The prior of {c!r}", balance[c], above=0) for c in classes]
        )
    else:
        require_choice("balance", balance, BALANCES)
        if balance == "none" or (balance == "auto" and several_labels):
            return None
        priors = counts + _IMAGINED_SEEDS if balance == "auto" else np.ones(len(classes))
    return np.asarray(priors / priors.sum()) if len(classes) > 1 else None


def class_weights(priors: NDArray[Any] | None, mass: NDArray[Any]) -> NDArray[Any]:
    """Return each class's factor. One that reaches no unlabeled node gets the least of them."""
    present = mass > 1e-290
    if priors is None or not present.any():
        return np.ones(len(mass))
    weights = priors / np.where(present, mass, 1)
    return np.asarray(np.where(present, weights, weights[present].min()))
