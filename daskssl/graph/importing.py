"""From a list or a matrix of edges to a stored graph."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from daskssl.errors import DataError, require_choice, require_count
from daskssl.formats.edge_lists import read_node_list
from daskssl.formats.edges import EdgeSource
from daskssl.formats.open_edges import open_edges
from daskssl.formats.rejects import start_rejects, write_rejects
from daskssl.formats.source import Source, as_source
from daskssl.graph import symmetrize as joining
from daskssl.graph.dictionary import Dictionary
from daskssl.graph.handle import Graph, announce
from daskssl.graph.locality import relocate
from daskssl.graph.options import REPEATS, SELF_LOOPS, SYMMETRIZATIONS
from daskssl.graph.parcels import Parcels, read_parcels
from daskssl.graph.prune import prune as prune_spans
from daskssl.graph.write import Piece, write_graph
from daskssl.kernels.bits import fingerprint
from daskssl.kernels.jit import Array
from daskssl.plan.budget import Plan, Resources
from daskssl.plan.building import plan_import, plan_reading
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run, running
from daskssl.store.graphs import Draft, check_target, drafting
from daskssl.store.paths import PathLike, WorkFolder, local_path
from daskssl.store.scratch import Scratch


def import_graph(
    edges: Any,
    store: PathLike,
    *,
    nodes: Any = None,
    symmetrize: str = "max",
    repeats: str = "sum",
    self_loops: str = "drop",
    prune: int | None = None,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Graph:
    """Store a graph that you already have.

    The report counts ``repeated_entries``, ``one_way_edges``, ``self_loops`` and ``zero_weights``.

    Parameters
    ----------
    edges
        A table of two nodes and perhaps a weight: a file, folder or glob of text or Parquet, a
        `Source`, or a DataFrame. Its nodes keep their names, in the order in which they first come.
        Or a square sparse matrix of similarities, whose nodes are its row numbers: SciPy, pydata
        ``sparse``, ``.npz``, Matrix Market, or an AnnData store's ``obsp``.
    store
        The folder to write.
    nodes
        A table whose ``id`` or first column lists the nodes. It sets their order and adds those
        without edges, or names the rows of a matrix.
    symmetrize
        How the weights of an edge's two directions combine, a missing one counting as 0. With
        ``"max"``, an edge keeps its weight whether it is listed in one direction or in both.
    repeats
        What an edge weighs that is listed several times in one direction: the ``"sum"`` or the
        ``"max"``; or ``"refuse"``.
    self_loops
        ``"drop"`` or ``"refuse"``.
    prune
        Keep only the edges that are among this many heaviest of either end.
    memory, scratch, overwrite, progress
        As in `build_graph`.

    Examples
    --------
    >>> import pandas, tempfile
    >>> table = pandas.DataFrame({"from": ["ada", "bo"], "to": ["bo", "cy"], "weight": [1, 9]})
    >>> graph = import_graph(table, tempfile.mkdtemp())
    >>> graph.ids().tolist(), graph.to_scipy().toarray()[1].tolist()
    (['ada', 'bo', 'cy'], [1.0, 0.0, 9.0])
    """
    rules, path = Rules(symmetrize, repeats, self_loops, prune), local_path(store, "store")
    given, resources = as_source(edges), find_resources(memory)
    source, plan = _open(given, resources, overwrite=overwrite)
    listing = source.ids if nodes is None else partial(read_node_list, as_source(nodes))
    with (
        drafting(path, overwrite=overwrite) as draft,
        running(plan, WorkFolder(scratch, path), progress=progress) as run,
    ):
        size = source.text_bytes or 16 * (source.nodes or 0) * bool(listing)
        dictionary = Dictionary.planned(run.scratch("import", 0), plan, size)
        parcels = read_parcels(run, dictionary, source, listing, given.max_bad_rows)
        warnings = write_rejects(given, (log.rejects for log in parcels.logs), overwrite=overwrite)
        sizes = {
            "entries": sum(parcels.sizes.values()),
            "parcel": max(parcels.sizes.values(), default=0),
        }
        run.replan(plan_import(resources, n=parcels.nodes, **sizes))
        _import(run, draft, dictionary, source, parcels, rules, warnings)
    return announce(Graph(path))


@dataclass(frozen=True)
class Rules:
    symmetrize: str
    repeats: str
    self_loops: str
    prune: int | None

    def __post_init__(self) -> None:
        require_choice("symmetrize", self.symmetrize, SYMMETRIZATIONS)
        require_choice("repeats", self.repeats, REPEATS)
        require_choice("self_loops", self.self_loops, SELF_LOOPS)
        if self.prune is not None:
            object.__setattr__(self, "prune", require_count("prune", self.prune))


def _open(given: Source, resources: Resources, *, overwrite: bool) -> tuple[EdgeSource, Plan]:
    """Return the plan for the reading. That for the rest is checked now if the sizes are known."""
    start_rejects(given, overwrite=overwrite)
    source = open_edges(given, resources.budget)
    if source.nodes:
        plan_import(resources, n=source.nodes, entries=source.entries or 0, parcel=0)
    disk = 3 * source.text_bytes + 40 * (source.entries or 0)
    return source, plan_reading(resources, reading=source.reading, disk=disk)


def preview_import(
    edges: Any, store: PathLike, *, memory: object, overwrite: bool
) -> dict[str, Any]:
    """Make the checks of `import_graph`, and as much of its plan as can be known unread."""
    resources = find_resources(memory)
    source, plan = _open(as_source(edges), resources, overwrite=overwrite)
    check_target(local_path(store, "store"), overwrite=overwrite)
    if source.nodes:
        plan = plan_import(resources, n=source.nodes, entries=source.entries or 0, parcel=0)
    return {"nodes": source.nodes, "plan": plan.summary()}


def _import(
    run: Run,
    draft: Draft,
    dictionary: Dictionary,
    source: EdgeSource,
    parcels: Parcels,
    rules: Rules,
    warnings: list[str],
) -> None:
    n, scratch, named = parcels.nodes, dictionary.scratch, source.nodes is None
    if named:
        run.map("names", dictionary.store_rows, [parcels.numbered], part=(1, 1))
    spans, counts, digest = _join(run, _Sender(scratch, named), parcels, rules)
    if rules.repeats == "refuse" and counts["repeated_entries"]:
        raise DataError(
            f"{source.name} repeats an edge {counts['repeated_entries']:,} times. Remove the "
            "repeats, or pass repeats='sum' or 'max' (--repeats)."
        )
    if rules.self_loops == "refuse" and counts["self_loops"]:
        raise DataError(
            f"{source.name} has {counts['self_loops']:,} edges from a node to itself. Remove them, "
            "or pass self_loops='drop' (--self-loops)."
        )
    if rules.prune:
        before, spans = sum(s.entries for s in spans), prune_spans(run, scratch, spans, rules.prune)
        counts["pruned_edges"] = (before - sum(span.entries for span in spans)) // 2
    starts = range(0, n, run.plan.rows)
    order = run.map("order", partial(_as_given, scratch, n, run.plan.rows), starts, part=(0, 0))
    spans, order, cells = relocate(run, scratch, spans, order)
    kinds = set().union(*(log.id_kinds for log in parcels.logs))
    ids = parcels.numbered and (
        kinds.pop() if len(kinds) == 1 else "text",
        *parcels.numbered.pieces(),
    )
    graph, sizes = write_graph(run, scratch, draft, spans, order, cells, ids or None)
    report = sizes | counts | {"warnings": warnings + _warnings(source, parcels)}
    draft.commit(
        graph,
        settings=asdict(rules),
        source={"kind": "edges" if named else "matrix", "shape": [n, n], "fingerprint": digest},
        report=report | {"plan": run.plan.summary(), "seconds": run.seconds},
    )


def _warnings(source: EdgeSource, parcels: Parcels) -> list[str]:
    warnings = [warning for log in parcels.logs for warning in log.warnings][:20]
    if parcels.faint:
        warnings.append(
            f"{parcels.faint:,} weights are below {joining.LIGHTEST:.1e}, the least that a graph "
            "stores, and were raised to it. Rescale the weights if their ratios matter."
        )
    if 0 < parcels.listed < parcels.nodes:
        warnings.append(
            f"{parcels.nodes - parcels.listed:,} nodes of {source.name} are not in the list of "
            "nodes, and were added after it."
        )
    return warnings


@dataclass(frozen=True)
class _Sender:
    scratch: Scratch
    named: bool

    def ends(self, parcel: str, step: int = 1) -> Array:
        (numbers,) = self.scratch.get(f"numbers-{parcel}", 1)
        numbers = numbers.reshape(-1, 2)[::step]
        return self.scratch.get("rows", 1)[0].take(numbers) if self.named else numbers

    def send(self, edges: joining.Edges, item: tuple[int, str, int]) -> tuple[Array, int, int, int]:
        """Return the entries by range, the counts of loops and of zeros, and a fingerprint."""
        source, parcel, start = item
        ends, (weights,) = self.ends(parcel), self.scratch.get(f"weights-{parcel}", 1)
        digest = fingerprint(np.column_stack([ends, weights.view(np.int32)]), start)
        loops, zeros = ends[:, 0] == ends[:, 1], weights == 0
        keep = ~(loops | zeros)
        sent = edges.send(source, ends[:, 0][keep], ends[:, 1][keep], weights[keep])
        return sent, int((loops & ~zeros).sum()), int(zeros.sum()), digest


def _join(
    run: Run, sender: _Sender, parcels: Parcels, rules: Rules
) -> tuple[list[joining.Span], dict[str, int], str]:
    """Hubs tend to come first in a list, so a sample of the edges cuts the ranges."""
    scratch, sizes, plan = sender.scratch, parcels.sizes, run.plan
    if not sizes:
        sizes = {"none": 0}
        scratch.put("numbers-none", [np.empty(0, np.int32)])
        scratch.put("weights-none", [np.empty(0, np.float32)])
    starts, step = joining.even_ranges(parcels.nodes, plan.rows), max(1, plan.entries // 400)
    if 2 * sum(sizes.values()) > plan.entries:
        sample = np.sort(
            np.concatenate(run.map("send", partial(sender.ends, step=step), sizes)), None
        )
        starts = _cut_by_sample(sample, 300, parcels.nodes, plan.rows)
    edges = joining.Edges(scratch, starts, len(sizes))
    items = zip(range(len(sizes)), sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False)
    sent, loops, zeros, hashes = zip(
        *run.map("send", partial(sender.send, edges), items), strict=True
    )
    scratch.drop(
        ["rows", *(f"{name}-{parcel}" for name in ("numbers", "weights") for parcel in sizes)]
    )
    spans = joining.symmetrize(run, edges, np.sum(sent, axis=0), rules.symmetrize, rules.repeats)
    counts = {
        "self_loops": sum(loops),
        "zero_weights": sum(zeros),
        "repeated_entries": sum(span.repeated for span in spans),
        "one_way_edges": sum(span.one_way for span in spans),
    }
    return spans, counts, f"{sum(hashes) % 2**64:016x}"


def _cut_by_sample(sample: Array, most: int, nodes: int, rows: int) -> Array:
    cuts = [0]
    while cuts[-1] < nodes:
        beyond = sample.searchsorted(cuts[-1]) + most
        full = int(sample[beyond]) if beyond < len(sample) else nodes
        cuts.append(min(max(full, cuts[-1] + 1), cuts[-1] + rows, nodes))
    return np.array(cuts)


def _as_given(scratch: Scratch, n: int, rows: int, start: int) -> Piece:
    order = np.arange(start, min(n, start + rows), dtype=np.int32)
    scratch.put(f"order-{start}", [order])
    return Piece(f"order-{start}", len(order))
