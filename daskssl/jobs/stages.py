"""Makes a job's graph and its result, unless their stores show that they are up to date."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from daskssl.errors import DataError, UsageError
from daskssl.graph.handle import Graph
from daskssl.io.inputs import Inputs
from daskssl.io.output import check_output
from daskssl.jobs.cache_keys import GraphKeys, ResultKeys, graph_settings_key, result_keys
from daskssl.jobs.ledger import Ledger
from daskssl.labeling.planning import PlannedLabeling
from daskssl.labeling.result import Result
from daskssl.labeling.running import run_labeling
from daskssl.labeling.selection.realignment import starting_from
from daskssl.options.graphs import GraphRequest
from daskssl.options.labeling import LabelRequest
from daskssl.runtime.lifetime import RunOptions
from daskssl.runtime.progress import log
from daskssl.store.fs import Location
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Target, find_manifest, read_manifest
from daskssl.store.result import ResultStore


class MadeGraph(NamedTuple):
    """What the build or import stage gives."""

    graph: Graph
    skipped: bool


@dataclass(frozen=True)
class MadeResult:
    """What the label stage gives."""

    result: Result
    keys: ResultKeys
    """These go into the manifest when the result is published."""
    labeling: PlannedLabeling
    skipped: bool
    """If so, this is the published result. A new one still lies in working files."""


def make_graph(
    request: GraphRequest, target: Target, run_options: RunOptions, *, fresh: bool
) -> MadeGraph:
    """Build, import or update the graph, unless it has the same inputs and settings already."""
    inputs = Inputs.of(*request.sources())
    stored = _stored_keys(target, fresh=fresh)
    ledger = Ledger(target.path, fresh=fresh)
    untouched = stored.get("stamp") == inputs.stamp
    keys = GraphKeys(
        stamp=inputs.stamp,
        contents=stored["contents"] if untouched else ledger.contents_of(inputs),
        settings=graph_settings_key(request),
    )
    if stored.get("contents") == keys["contents"] and stored.get("settings") == keys["settings"]:
        ledger.note_hashes()  # The manifest keeps the stamp from before the inputs were touched.
        run_options.work_area(target.path, "graph").remove_abandoned()
        return MadeGraph(Graph(target.path), skipped=True)

    def make_from(old: GraphStore | None) -> MadeGraph:
        graph = request.bring_up_to_date(old, target, run_options, inputs, job=keys)
        return MadeGraph(graph, skipped=False)

    if not fresh and find_manifest(target.path):
        generation = target.path / read_manifest(target.path)["data"]
        try:
            return make_from(GraphStore.open(target.path))
        except DataError as error:
            if str(generation) not in str(error):  # The last graph is not at fault.
                raise
            if run_options.progress:
                log(f"Starting without the last graph. {error}")
    return make_from(None)


def make_result(
    request: LabelRequest,
    graph: Graph,
    target: Target,
    run_options: RunOptions,
    ledger: Ledger,
    keep_until: ExitStack,
    *,
    fresh: bool,
    warm_start: bool,
) -> MadeResult:
    """Label the graph, unless the published result has the same graph, seeds and options.

    A new result, and the work that could resume its solve, last until `keep_until` closes. With
    `warm_start`, the solve starts from the published scores where it can, even if the graph has
    been updated since.
    """
    labeling = _plan(request, graph, run_options.memory)
    keys = result_keys(labeling, request.checks, ledger.contents_of)
    work_area = run_options.work_area(target.path, "label")
    stored = _stored_keys(target, fresh=fresh)
    if stored == keys:
        work_area.remove_abandoned()
        published = Result(ResultStore.open(target.path, graph.path))
        return MadeResult(published, keys, labeling, skipped=True)

    def solve(planned: PlannedLabeling) -> MadeResult:
        result = run_labeling(
            planned, request.checks, work_area, progress=run_options.progress, keep_until=keep_until
        )
        return MadeResult(result, keys, planned, skipped=False)

    warm = _start_from_published(labeling, target.path) if stored and warm_start else None
    if warm:
        try:
            return solve(warm)
        except DataError as error:
            if str(target.path) not in str(error):  # The published scores are not at fault.
                raise
            if run_options.progress:
                log(f"Starting without the last scores. {error}")
    return solve(labeling)


def _stored_keys(target: Target, *, fresh: bool) -> dict[str, Any]:
    """Return the cache keys in a store's manifest. With `fresh`, the store counts as empty."""
    if fresh or find_manifest(target.path) is None:
        return {}
    return dict(read_manifest(target.path).get("job", {}))


def _plan(request: LabelRequest, graph: Graph, memory: str | int | None) -> PlannedLabeling:
    """Plan the labeling. That reads the seeds, and lists their bad rows anew."""
    if request.seeds.rejects:
        check_output(request.seeds.rejects, overwrite=True).unlink(missing_ok=True)
    seed_files = Inputs.of(("seeds", request.seeds))
    labeling = request.plan(graph, memory)
    seed_files.require_unchanged()
    return labeling


def _start_from_published(labeling: PlannedLabeling, store: Location) -> PlannedLabeling | None:
    """Return the labeling that starts from the published scores, or None if they do not suit it."""
    with suppress(DataError, UsageError):
        warm = starting_from(labeling, ResultStore.open(store))
        return warm if warm.problem.earlier else None
    return None
