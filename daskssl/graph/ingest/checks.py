"""Looks through the edges that were read for signs that their nodes are not the ones meant.

Each check is a pass over the distinct names or over the integer codes, and never over the text of
the edges. Those on codes run only where a reader has raised a suspicion.
"""

import re
import unicodedata
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskssl.graph.assemble.edge_shuffle import LEAST_WEIGHT
from daskssl.graph.ingest.dictionary import Codes, Encoding
from daskssl.graph.ingest.reading import StagedEdges
from daskssl.io.ids import to_names
from daskssl.io.source import TYPE_MARK
from daskssl.io.tables.values import matches
from daskssl.runtime.run import Run
from daskssl.runtime.scratch.dataset import Dataset, Part

_WHOLE_FLOAT = (
    rf"^([^{TYPE_MARK}]+{TYPE_MARK})?(-?\d{{1,15}}\.0+|-?\d(?:\.\d+)?[eE]\+(?:0\d|1[0-4]))$"
)
"""pandas writes 2 as ``2.0`` in a column that once had a gap, and R 100000 as ``1e+05``."""
_UNUSUAL_LETTER = r"[\p{Mn}\x{1161}-\x{11C2}\x{FF01}-\x{FF5E}]"
"""These are the accents and Hangul of decomposed text, as macOS writes it, and full-width forms."""
_CAPITAL = r"\p{Lu}.|.\p{Lu}"
"""A single letter does not count, since ``A`` beside ``a`` is seldom a slip."""
_MOST_SAMPLED_NAMES = 2**14
"""Of the names in each unusual spelling, only about this many are looked up in the usual one."""
_SHOWN_PAIRS = 3
_RARE_COMPONENTS = 0.01
"""With at most this many further components for each edge, an edge that stands alone is rare."""
_MOST_READER_WARNINGS = 20
"""A folder of many files could otherwise fill the report with one warning for each."""


def warn_of_input(staged: StagedEdges, source_name: str) -> list[str]:
    """Return the warnings that reading gave rise to, apart from that about rejected rows."""
    warnings = [warning for log in staged.logs for warning in log.warnings][:_MOST_READER_WARNINGS]
    if staged.raised_weights:
        warnings.append(
            f"{staged.raised_weights:,} weights are below {LEAST_WEIGHT:.1e}, the least that a "
            "graph stores, and were raised to it. Rescale the weights if their ratios matter."
        )
    if 0 < staged.listed_nodes < staged.nodes:
        warnings.append(
            f"{staged.nodes - staged.listed_nodes:,} nodes of {source_name} are not in the list of "
            "nodes, and were added after it."
        )
    return warnings


def warn_of_spellings(run: Run, encoding: Encoding) -> list[str]:
    """Point out ids that differ only in letter case, Unicode form or the spelling of a number.

    Case only counts beside an id that is all in lower case. In titles, tagged words and hashes it
    often tells nodes apart.
    """
    parts = [chunk.part for chunk in encoding.chunks if chunk.new_names]
    sample = partial(_unusual_names, encoding, _MOST_SAMPLED_NAMES // len(parts) + 1)
    samples = run.map("names", sample, parts, progress_range=(1, 1))
    unusual = {_usual_spelling(name): name for names in samples for name in names}
    wanted = [usual for usual, name in unusual.items() if usual != name]
    if not wanted:
        return []
    found = run.map("names", partial(_names_among, encoding, wanted), parts, progress_range=(1, 1))
    pairs = [f"{usual!a} and {unusual[usual]!a}" for names in found for usual in names]
    if not pairs:
        return []
    return [
        "Some ids differ only in letter case, Unicode form or how a number is written, and each "
        f"spelling is a node of its own: {'; '.join(pairs[:_SHOWN_PAIRS])}. If they are one node, "
        "write them alike: numbers as integers, and text in one case and in Unicode's form NFKC."
    ]


def _unusual_names(encoding: Encoding, most: int, part: Part) -> list[str]:
    """Return an even sample of a chunk's new names that may have a more usual spelling."""
    names = encoding.read_new_names(part)
    data = to_names(names).data
    is_ascii = data.max() < 128
    patterns = []  # Tests of the bytes spare most chunks the far slower regular expressions.
    if (data == ord(".")).any() or (data == ord("+")).any():
        patterns.append(_WHOLE_FLOAT)
    if not is_ascii:
        patterns.append(_UNUSUAL_LETTER)
    if not is_ascii or ((data >= ord("A")) & (data <= ord("Z"))).any():
        patterns.append(_CAPITAL)
    sample = []
    for pattern in patterns:
        rows = np.flatnonzero(matches(names, pattern))
        sample += names.take(rows[:: len(rows) // most + 1]).to_pylist()
    return sample


def _usual_spelling(name: str) -> str:
    """Return a whole number as an integer, and other text in form NFKC or else in lower case."""
    number = re.fullmatch(_WHOLE_FLOAT, name)
    if number and float(number[2]).is_integer():
        return f"{number[1] or ''}{float(number[2]):.0f}"
    normalized = unicodedata.normalize("NFKC", name)
    return name.lower() if normalized == name else normalized


def _names_among(encoding: Encoding, wanted: list[str], part: Part) -> list[str]:
    """Return the first few of a chunk's new names that are `wanted`."""
    names = encoding.read_new_names(part)
    return list(names.filter(pc.is_in(names, pa.array(wanted)))[:_SHOWN_PAIRS].to_pylist())


def warn_of_two_kinds(run: Run, staged: StagedEdges) -> list[str]:
    """Give a reader's warning about two kinds of node, if some node stands in both columns."""
    warning = next((log.two_kinds for log in staged.logs if log.two_kinds), None)
    if warning is None:
        return []
    task = partial(_do_columns_overlap, staged.ends, staged.nodes)
    # One task goes through all the parts, where the staged edges are.
    (overlap,) = run.map("send", task, [list(staged.sizes)], progress_range=(0, 0))
    return [warning] if overlap else []


def _do_columns_overlap(ends: Dataset[Codes], nodes: int, parts: list[str]) -> bool:
    """Whether any node is the source of one edge and the target of another, or of the same."""
    is_source = np.zeros(nodes, bool)
    is_target = np.zeros(nodes, bool)
    for part in parts:
        codes = ends.fields(part).values
        is_source[codes[::2]] = True
        is_target[codes[1::2]] = True
    return bool((is_source & is_target).any())


def find_lone_first_edge(run: Run, staged: StagedEdges) -> str | None:
    """Return a reader's warning about a header, if the first edge's nodes have no other neighbors.

    The edge may repeat, as a header does in each file.
    """
    warning = next((log.stray_header for log in staged.logs if log.weighted), None)
    if warning is None:
        return None
    parts = list(staged.sizes)
    # Even one edge is read by a task, since the staged edges lie with the workers.
    (pair,) = run.map("send", partial(_first_edge, staged.ends), parts[:1], progress_range=(0, 0))
    task = partial(_has_other_neighbors, staged.ends, pair)
    return None if any(run.map("send", task, parts, progress_range=(0, 0))) else warning


def _first_edge(ends: Dataset[Codes], part: str) -> list[int]:
    """Return the codes of the first edge in a chunk."""
    return [int(code) for code in ends.fields(part).pair_sample[:1].ravel()]


def _has_other_neighbors(ends: Dataset[Codes], pair: list[int], part: str) -> bool:
    """Whether a chunk has an edge with just one end in the `pair`."""
    in_pair = np.isin(ends.fields(part).values, pair, kind="sort")
    return bool((in_pair[::2] != in_pair[1::2]).any())


def are_lone_edges_rare(graph_counts: dict[str, int]) -> bool:
    """Whether a graph has few components besides a main one and that of a lone edge."""
    further_components = graph_counts["components"] - graph_counts["isolated_nodes"] - 2
    return further_components <= _RARE_COMPONENTS * graph_counts["edges"]
