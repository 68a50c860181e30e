"""What an update says of itself: its entry in the report, and its warnings."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from daskssl.graph.features.sampling import stratified_sample
from daskssl.graph.search.ivf import IvfIndex
from daskssl.graph.search.stored import OUTLYING, are_mostly_outlying, open_index
from daskssl.graph.update.built.rows.changes import Changes
from daskssl.kernels.jit import Array
from daskssl.runtime.partition import offsets_of
from daskssl.runtime.run import Run
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Manifest

_TESTED_ROWS = 32
"""This many fresh rows tell whether most are outlying."""
_TESTING_PROBES = 12
"""This many probes find some of a row's nearest, and spare reading all of the store."""
_APART = 1.02
"""A row lies apart if its nearest node is this many times as far as a node's k-th usually is."""
_MOST_APART, _FEW_APART = 0.95, 10
"""More than this share of the tested rows, and more than this many, do not lie apart by chance."""
_MOST_DRIFT = 1.0
"""Once as many rows have come and gone as there are, the IVF lists were fitted to other data."""


@dataclass(frozen=True)
class Work:
    """How the neighbors were found."""

    searched_rows: int
    rebuilt_because: str | None = None
    changed_share: float | None = None
    """This is that of the `Changes`. It is None if the rows were laid out afresh."""
    is_recall_short: bool = False
    """Whether the recall after an approximate update is surely below its target."""


def add_update_report(fields: Manifest, old: GraphStore, work: Work, **counts: int) -> None:
    """Add the entry ``update``, and any advice to rebuild, to the report among `fields`."""
    report = fields["report"]
    before = old.manifest["report"].get("update", {})
    drift = 0.0
    if work.changed_share is not None:
        drift = before.get("drift", 0) + work.changed_share
    advice = _advise(report, fields["settings"]["recall"], work.is_recall_short, drift)
    entry: dict[str, Any] = {
        **counts,
        "searched_rows": work.searched_rows,
        "rebuilt": work.rebuilt_because is not None,
        "drift": drift,
        "rebuild_advised": advice is not None,
    }
    if work.rebuilt_because:
        entry["reason"] = work.rebuilt_because
    if advice:
        report["warnings"].append(advice)
    report["update"] = entry


def describe_no_update(old: GraphStore) -> dict[str, Any]:
    """Return the entry ``update`` of a graph that stays as it is, without the counts."""
    before = old.manifest["report"].get("update", {})
    return {
        "searched_rows": 0,
        "rebuilt": False,
        "drift": before.get("drift", 0.0),
        "rebuild_advised": before.get("rebuild_advised", False),
    }


def _advise(report: dict[str, Any], target: float, is_short: bool, drift: float) -> str | None:
    """Say why a rebuild is worthwhile, if it is. Under exact search it would change nothing."""
    if report["search"] != "approximate":
        return None
    if is_short:
        cause = f"The recall has fallen to {report['recall']:.3f}, below the target of {target:g}."
    elif drift > _MOST_DRIFT:
        cause = (
            f"The rows that came and went since the last build are {drift:.0%} of the graph's, so "
            "its IVF lists fit less well, and updates need more probes."
        )
    else:
        return None
    return f"{cause} A rebuild is worthwhile: build with overwrite=True. A job does so by itself."


def warn_of_strangers(run: Run, old: GraphStore, changes: Changes, name: str) -> list[str]:
    """Warn if most fresh rows lie far from all old ones. Messages call their source `name`.

    Embeddings of another model do, since two models' axes have nothing to do with each other.
    Where even neighbors are far apart, such rows lie only a little further, but all of them do.
    """
    if not changes.fresh_rows or not old.manifest["radius"]:
        return []
    task = partial(_measure_nearest, old, changes)
    count = min(_TESTED_ROWS, changes.fresh_rows)
    (distances,) = run.map("match", task, [count], progress_range=(1, 1))
    outlying = int(np.sum(distances > OUTLYING * old.manifest["radius"]))
    apart = int(np.sum(distances > _APART * old.manifest["radius"]))
    if not (are_mostly_outlying(outlying, count) or apart > max(_FEW_APART, _MOST_APART * count)):
        return []
    return [
        f"{apart} of {count} sampled new rows of {name} lie further from every old row than "
        "rows do from their neighbors, so few labels will reach them. Unless they are a new kind "
        "of data, they come from another embedding model or were scaled otherwise. If so, remove "
        "them, or make all features anew and build the graph again."
    ]


def _measure_nearest(old: GraphStore, changes: Changes, count: int) -> Array:
    """Return how far each of `count` sampled fresh rows is from its nearest old one."""
    index = open_index(old)
    if index.probes:
        index = replace(index, index=IvfIndex(recall=0, probes_of_new_rows=_TESTING_PROBES))
    cuts = offsets_of(changes.fresh_by_chunk)
    sample = stratified_sample(count, changes.fresh_rows, seed=5)
    parts = [
        changes.fresh.read(chunk).matrix(index.metric.width)[rows - cuts[chunk]]
        for chunk, rows in enumerate(np.split(sample, sample.searchsorted(cuts[1:-1])))
        if len(rows)
    ]
    x = scipy.sparse.vstack(parts, "csr") if index.metric.sparse else np.concatenate(parts)
    return np.asarray(index.query(x, 1).distances[:, 0])
