"""The table that seeds of every form become, and the rules for its weights and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.io.seeds.reviews import Marks
from daskssl.io.tables.dialect import DialectReport
from daskssl.io.tables.values import is_text, to_numbers
from daskssl.kernels.jit import Array

_LEAST_WEIGHT = 1e-30
_LARGEST_WEIGHT = 1e30
"""Between these bounds, a seed's scores neither vanish nor overflow in float32."""


@dataclass(frozen=True)
class SeedTable:
    """Rows of an id, a label and a weight, in the types that they were given in."""

    name: str
    """Messages call it this."""
    ids: pa.Array
    labels: pa.Array
    weights: Array
    given_rows: int
    """The input had this many rows. Those without a label may have been left out here."""
    warnings: tuple[str, ...] = ()
    by_row_number: bool = False
    """The input had an entry for each node, so the ids are row numbers even if nodes have names."""
    already_unlabeled: Array | bool = False
    """This flags those of the source's ``unlabeled`` values whose rows the reader left out."""
    dialect: DialectReport = field(default_factory=list)
    """This says how text files were read. It is empty for all other inputs."""
    single_column: str | None = None
    """If the input was a single column, this is its name, which may be empty."""
    has_named_ids: bool = False
    """The ids are from the column that the source's ``id`` names."""
    index_counts_rows: bool = False
    """The ids are only the 0, 1, 2 that pandas gives a Series by default."""
    is_list: bool = False
    """The input only listed ids, so the one label is none of the user's."""
    marks: Marks | None = None
    """Only tables have these."""
    is_own_list: bool = False
    """The input was only lists that `suggest` or `suspects` wrote."""

    def row_marks(self) -> Marks:
        """Return the marks of the rows, which are all blank if the input could have none."""
        return Marks.none(len(self.ids)) if self.marks is None else self.marks

    def filter(self, keep: Array) -> "SeedTable":
        """Return the table of the flagged rows."""
        return replace(
            self,
            ids=self.ids.filter(keep),
            labels=self.labels.filter(keep),
            weights=self.weights[keep],
            marks=None if self.marks is None else self.marks.take(keep),
        )


def is_bad_weight(weights: Array) -> Array:
    """Flag the weights that are neither 0, which means no seed, nor within the bounds."""
    in_bounds = (weights >= _LEAST_WEIGHT) & (weights <= _LARGEST_WEIGHT)
    return np.asarray(~(in_bounds | (weights == 0)))


def explain_weight(given_weights: pa.Array, row: int) -> str:
    """Say what is wrong with one of the weights, showing it as it was given."""
    return (
        f"the weight is {given_weights[row].as_py()!r}. Give 0 or a number from 1e-30 to 1e30, "
        "without a thousands separator; if it has a decimal comma, say so (--decimal)"
    )


def find_unlabeled(labels: pa.Array, unlabeled: Sequence[Any]) -> Array:
    """Return a matrix whose row i flags the labels that equal ``unlabeled[i]``.

    Text is compared with text exactly. All else is compared as numbers, so that the option ``"0"``
    from a command line meets the label 0.0, and ``"false"`` meets False.
    """
    equal = np.zeros((len(unlabeled), len(labels)), bool)
    for flags, value in zip(equal, unlabeled, strict=True):
        if is_text(labels) and isinstance(value, str):
            flags[:] = pc.equal(labels, value).fill_null(False).to_numpy(zero_copy_only=False)
        else:
            spelled = {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
            flags[:] = to_numbers(labels) == to_numbers(pa.array([spelled]))
    return equal
