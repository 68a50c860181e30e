"""Opens the rows that an update adds."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskssl.graph.features.kept import KeptFeatures
from daskssl.graph.update.built.rows.ids import require_ids
from daskssl.io.elements.select import open_element
from daskssl.io.features.comparable import warn_of_own_pca
from daskssl.io.features.new_rows import open_new_rows
from daskssl.io.features.open import has_no_rows
from daskssl.io.features.source import Features, NoRows
from daskssl.io.features.stack import as_dense
from daskssl.io.several import is_list_of_inputs, is_list_of_tables
from daskssl.io.source import Source, as_source
from daskssl.store.graph import GraphStore


def open_added(add: Any, store: GraphStore, kept: KeptFeatures, budget: int) -> Features | None:
    """Open the rows to add, with the columns and the form of the kept ones, if there are any."""
    if add is None or has_no_rows(add):
        return None
    given = as_source(add)
    try:
        source = open_new_rows(_as_rows(given, kept.width), store.manifest, budget, overwrite=True)
    except NoRows:
        return None
    require_ids(store, source)
    of_pca = warn_of_own_pca(source, open_element(given, "features"))
    if source.sparse and not kept.sparse:
        source = as_dense(source)
    elif kept.sparse and not source.sparse:
        rows, width = source.shape
        source = replace(source, entries=rows * width, longest_row=width)
    return replace(source, warnings=(*source.warnings, *of_pca))


def _as_rows(given: Source, width: int) -> Source:
    """Make a matrix of a single row, and a list of one input with a type, as a build had it."""
    data = given.path
    if isinstance(data, np.ndarray) and data.shape == (width,) and data.dtype.kind in "biuf":
        return replace(given, path=data[None])
    if given.types and (is_list_of_tables(data) or not is_list_of_inputs(data)):
        return replace(given, path=[Source(data)])
    return given
