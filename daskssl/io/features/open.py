"""Opens features in whichever form they are given."""

import sys
from dataclasses import replace

from daskssl.errors import DataError
from daskssl.io.elements.select import Selection, open_element
from daskssl.io.features import arrays
from daskssl.io.features.comparable import warn_of_mismatch
from daskssl.io.features.elements import open_matrix
from daskssl.io.features.npy import NpyFile
from daskssl.io.features.source import Features, NoRows
from daskssl.io.features.stack import stack
from daskssl.io.features.tables.open import from_tables
from daskssl.io.features.tables.vectors import as_table_of_vectors
from daskssl.io.formats import FEATURE_FORMATS, candidates
from daskssl.io.several import array_files, is_list_of_inputs, is_list_of_tables, split
from daskssl.io.source import ALL_OPTIONS, Source, as_source
from daskssl.io.tables.frames import is_frame
from daskssl.plan.budget import MOST_NODES
from daskssl.store.fs import is_path, locate


def open_features(given: object, budget: int = sys.maxsize, *, overwrite: bool = False) -> Features:
    """Describe an array, a table, a path, a `Source` or a list of inputs, and check the shape.

    A matrix that has to be loaded whole must fit in `budget` bytes. `overwrite` allows the file for
    a table's bad rows to exist already.
    """
    if isinstance(given, Features):  # They were opened before.
        return given
    source = as_source(given)
    if is_path(source.path):
        features = _from_path(source, budget, overwrite=overwrite)
    elif is_frame(source.path) or is_list_of_tables(source.path):
        features = from_tables(source, budget, overwrite=overwrite)
    elif is_list_of_inputs(source.path):
        features = _from_several("The list of features", split(source), budget)
    else:
        features = open_matrix(source, budget) or _from_array(source, budget)
    _require_real_matrix(features)
    return features


def _from_path(source: Source, budget: int, *, overwrite: bool) -> Features:
    """Open a path in the first declared format that takes it, or else as a table."""
    path = locate(source.path, "features")
    if files := array_files(path):
        return _from_several(str(path), split(replace(source, path=files)), budget)
    for candidate in candidates(FEATURE_FORMATS, path.suffix):
        features: Features | None = candidate.load()(source, budget)
        if features is not None:
            return features
    return from_tables(source, budget, overwrite=overwrite)


def _from_array(source: Source, budget: int) -> Features:
    """Describe an array of any library, or a lone column of vectors."""
    source.refuse(ALL_OPTIONS, "an array")
    table = as_table_of_vectors(source.path)
    return arrays.from_any(source.path) if table is None else from_tables(Source(table), budget)


def _from_several(name: str, sources: list[Source], budget: int) -> Features:
    """Open several inputs, each in whichever form it has, and stack them."""
    sources = [source for source in sources if not has_no_rows(source)] or sources
    types = [source.single_type("an input of features") for source in sources]
    for source in sources:
        source.refuse(["max_bad_rows"], "a list of inputs that are not all files of one table")
    sources = [replace(source, types=None) for source in sources]
    selections = [open_element(source, "features") for source in sources]
    by_gene = [bool(selection and selection.var) for selection in selections]
    if any(by_gene):  # An input without a PCA gives its genes by default, and then all must.
        for number, (source, selection) in enumerate(zip(sources, selections, strict=True)):
            if selection and selection.obs and _takes_default(source, selection):
                sources[number] = replace(source, select="X")
                selections[number] = open_element(sources[number], "features")

    parts: list[Features] = []
    types_of_parts = []
    for number, (source, node_type) in enumerate(zip(sources, types, strict=True), 1):
        try:
            part = open_features(source, budget - sum(part.held_bytes for part in parts))
        except NoRows:
            if not parts and number == len(sources):
                raise
            continue
        types_of_parts.append(node_type)
        if not is_path(source.path):
            part = replace(part, name=f"input {number} ({part.name})")
        parts.append(part)
    stacked = stack(name, parts, types_of_parts)
    of_cells = [selection for selection in selections if selection and selection.obs]
    if len(of_cells) == len(parts) > 1 and stacked.read_bytes <= budget:
        return replace(stacked, warnings=(*stacked.warnings, *warn_of_mismatch(parts, of_cells)))
    return stacked


def has_no_rows(given: object) -> bool:
    """Whether it is a matrix, a table or a ``.npy`` file without rows, or a list of only such."""
    source = as_source(given)
    if isinstance(source.path, list | tuple):
        return all(map(has_no_rows, source.path))
    shape: tuple[int, ...] = getattr(source.path, "shape", ())
    is_empty = len(shape) == 2 and isinstance(shape[0], int) and shape[0] == 0
    return is_empty or _is_empty_shard(source)


def _is_empty_shard(source: Source) -> bool:
    """Whether it is a ``.npy`` file without rows, as a batch with nothing in it leaves."""
    path = locate(source.path, "features") if is_path(source.path) else None
    return path is not None and path.suffix == ".npy" and NpyFile.open(path).shape[:1] == (0,)


def _takes_default(source: Source, selection: Selection) -> bool:
    """Whether neither the path nor ``select`` of a source names the element that was found."""
    in_path = is_path(source.path) and str(locate(source.path, "features")) == str(
        selection.element
    )
    return not (source.select or in_path)


def _require_real_matrix(features: Features) -> None:
    """Refuse anything but a matrix of real numbers, with no more rows than a graph holds."""
    if len(features.shape) != 2 or 0 in features.shape:
        raise DataError(
            f"{features.name} has shape {features.shape}. Give a matrix with one row a point and "
            "at least one column; reshape(n, -1) makes one of images or of a single feature."
        )
    if features.dtype.kind not in "biuf":
        raise DataError(
            f"{features.name} holds {features.dtype} values. Convert them to real numbers."
        )
    if features.shape[0] > MOST_NODES:
        raise DataError(
            f"{features.name} has {features.shape[0]:,} rows, and a graph holds at most "
            f"{MOST_NODES:,}. Split the data."
        )
