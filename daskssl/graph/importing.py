"""From a sparse matrix of edge weights to a stored graph."""

from functools import partial
from typing import Any

import numpy as np

from daskssl.errors import require_choice
from daskssl.formats.matrices import Matrix, open_matrix
from daskssl.graph import symmetrize as joining
from daskssl.graph.handle import Graph, announce
from daskssl.graph.options import SYMMETRIZATIONS
from daskssl.graph.write import Piece, write_graph
from daskssl.kernels.bits import fingerprint
from daskssl.kernels.jit import Array
from daskssl.plan.budget import TASK_OVERHEAD
from daskssl.plan.building import ENTRY_BYTES, plan_import
from daskssl.runtime.resources import find_resources
from daskssl.runtime.run import Run, running
from daskssl.store.graphs import Draft, drafting
from daskssl.store.paths import PathLike, WorkFolder, local_path
from daskssl.store.scratch import Scratch


def import_graph(
    edges: Any,
    store: PathLike,
    *,
    symmetrize: str = "max",
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Graph:
    """Store a graph that you already have.

    Entries that repeat are added up, as in SciPy. Zeros are no edges, and self-loops are dropped.
    The report counts ``repeated_entries``, ``one_way_edges`` and ``self_loops``.

    Parameters
    ----------
    edges
        A square SciPy or pydata ``sparse`` matrix of similarities. A node's id is its row number.
    store
        The folder to write.
    symmetrize
        How the weights of an edge's two directions combine, a missing one counting as 0. With
        ``"max"``, an edge keeps its weight whether it is listed in one direction or in both.
    memory, scratch, overwrite, progress
        As in `build_graph`.

    Examples
    --------
    >>> import scipy.sparse, tempfile
    >>> path = scipy.sparse.coo_array(([1.0, 9.0], ([0, 1], [1, 2])), shape=(3, 3))
    >>> import_graph(path, tempfile.mkdtemp()).to_scipy().toarray()[1].tolist()
    [1.0, 0.0, 9.0]
    """
    require_choice("symmetrize", symmetrize, SYMMETRIZATIONS)
    matrix, path = open_matrix(edges), local_path(store, "store")
    plan = plan_import(find_resources(memory), n=matrix.nodes, entries=matrix.entries)
    with (
        drafting(path, overwrite=overwrite) as draft,
        running(plan, WorkFolder(scratch, path), progress=progress) as run,
    ):
        _import(run, draft, matrix, symmetrize)
    return announce(Graph(path))


def _import(run: Run, draft: Draft, matrix: Matrix, rule: str) -> None:
    n, scratch = matrix.nodes, run.scratch("import", run.plan.cache)
    step = max(1, (run.plan.stages["symmetrize"] - TASK_OVERHEAD) // (2 * ENTRY_BYTES))
    edges = joining.Edges(scratch, n, run.plan.rows, max(1, -(-matrix.entries // step)))
    found = run.map("read", partial(_send, matrix, edges, step), range(edges.sources), here=True)
    sent, loops, faint, hashes = zip(*found, strict=True)
    spans = joining.symmetrize(run, edges, np.sum(sent, axis=0), rule)
    order = run.map("order", partial(_as_given, scratch, n, edges.rows), range(0, n, edges.rows))
    graph, counts = write_graph(run, scratch, draft, spans, order, np.array([0, n]))
    warnings = []
    if sum(faint):
        warnings.append(
            f"{sum(faint):,} weights are below {joining.LIGHTEST:.1e}, the least that a graph "
            "stores, and were raised to it. Rescale the matrix if their ratios matter."
        )
    report = counts | {
        "self_loops": sum(loops),
        "repeated_entries": sum(span.repeated for span in spans),
        "one_way_edges": sum(span.one_way for span in spans),
        "warnings": warnings,
    }
    draft.commit(
        graph,
        settings={"symmetrize": rule},
        source={"kind": "matrix", "shape": [n, n], "fingerprint": f"{sum(hashes) % 2**64:016x}"},
        report=report | {"plan": run.plan.summary(), "seconds": run.seconds},
    )


def _send(
    matrix: Matrix, edges: joining.Edges, step: int, source: int
) -> tuple[Array, int, int, int]:
    rows, columns, weights = matrix.read(source * step, (source + 1) * step)
    digest = fingerprint(np.column_stack([rows, columns, weights]), source * step)
    present = weights > 0
    keep = present & (rows != columns)
    rows, columns, weights = rows[keep], columns[keep], weights[keep]
    loops, faint = int(present.sum()) - len(rows), int((weights < joining.LIGHTEST).sum())
    return edges.send(source, rows, columns, weights), loops, faint, digest


def _as_given(scratch: Scratch, n: int, rows: int, start: int) -> Piece:
    order = np.arange(start, min(n, start + rows), dtype=np.int32)
    scratch.put(f"order-{start}", [order])
    return Piece(f"order-{start}", len(order))
