"""Opens rows that are to go with those of a stored graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from daskssl.errors import DataError
from daskssl.io.elements.select import open_element
from daskssl.io.features.open import open_features
from daskssl.io.features.source import Features
from daskssl.io.features.stack import with_columns
from daskssl.io.several import is_list_of_inputs
from daskssl.io.source import Source
from daskssl.io.tables.table import plain_name
from daskssl.store.manifest import Manifest


def open_new_rows(given: Source, manifest: Manifest, budget: int, *, overwrite: bool) -> Features:
    """Open the new rows with the graph's columns, in the graph's order.

    Named columns are taken by name, unless the caller selects others to stand for them.
    """
    source = open_features(given, budget, overwrite=overwrite)
    names = manifest.get("columns")
    if names and source.columns and list(source.columns) != names:
        missing = [name for name in names if name not in source.columns]
        is_anndata = open_element(given, "features") is not None
        is_one_table = not (is_anndata or is_list_of_inputs(given.path))
        if is_one_table and _has_once_in_any_case(source.columns, names):
            missing = []
        if not missing and not is_one_table:
            source = with_columns(source, names)
        elif is_anndata:
            raise DataError(
                f"{source.name} lacks {len(missing):,} of the graph's {len(names):,} columns, such "
                f"as {missing[:5]}. Give both inputs to build_graph or classify in a list, which "
                "uses the columns that they share."
            )
        elif not missing:
            source = open_features(replace(given, select=names), budget, overwrite=overwrite)
        elif not given.select:
            raise DataError(
                f"{source.name} lacks the graph's columns {missing[:5]}. Add them, or name those "
                "that stand for the graph's, in its order (--select)."
            )
    _, width = manifest["source"]["shape"]
    if source.shape[1] != width:
        raise DataError(
            f"{source.name} has {source.shape[1]:,} features a row, and the graph {width:,}. "
            "Give the same columns in the same order (--select)."
        )
    return source


def _has_once_in_any_case(columns: Sequence[str], names: Sequence[str]) -> bool:
    """Whether each name stands for a column of its own, if letter case does not count."""
    counts = Counter(map(plain_name, columns))
    wanted = set(map(plain_name, names))
    return len(wanted) == len(names) and all(counts[name] == 1 for name in wanted)
