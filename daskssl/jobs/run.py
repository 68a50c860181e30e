"""Takes a job through its stages, and publishes its result if that passes the gates."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from daskssl.errors import UsageError, file_errors
from daskssl.graph.handle import Graph, graph_store
from daskssl.io.inputs import Inputs
from daskssl.io.output import check_output
from daskssl.io.source import Source
from daskssl.jobs.cache_keys import gold_key
from daskssl.jobs.changes import (
    Compared,
    changes_to_keep,
    compare_with_published,
    publish,
    published_report,
)
from daskssl.jobs.exports import export_published, warn_of_unexported_changes
from daskssl.jobs.file import Job, read_job
from daskssl.jobs.gates import measure_change, measure_gates, require_passed
from daskssl.jobs.ledger import Ledger
from daskssl.jobs.report import Report, Reporter
from daskssl.jobs.stages import MadeResult, make_graph, make_result
from daskssl.labeling.result import Result, result_store
from daskssl.labeling.running import require_converged
from daskssl.options.execution import Execution
from daskssl.options.graphs import BuildRequest, GraphRequest
from daskssl.options.labeling import LabelRequest
from daskssl.quality.evaluate import measure
from daskssl.quality.gold import Gold
from daskssl.runtime.cluster import takes_client
from daskssl.runtime.lifetime import RunOptions
from daskssl.runtime.warn import warn_of_report
from daskssl.store.fs import PathLike
from daskssl.store.manifest import Target, find_manifest, read_manifest, writing

if TYPE_CHECKING:
    from distributed import Client


@takes_client
def run_job(
    job: PathLike,
    *,
    fresh: bool = False,
    accept_changes: bool = False,
    memory: str | int | None = None,
    client: "Client | None" = None,
    scratch: PathLike | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    worker_timeout: str | float | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run a job file: build or import, label, compare, evaluate, publish and export.

    A stage whose inputs and settings are unchanged is skipped, and an interrupted one is resumed.
    The last result stays as it is unless the new one converges and passes the gates.
    ``docs/operations.md`` describes the file and what is promised.

    Parameters
    ----------
    job : str or os.PathLike
        The path or URL of a TOML file. The paths in it are relative to it.
    fresh : bool, default False
        Whether to repeat the stages that are up to date, as a damaged store calls for.
    accept_changes : bool, default False
        Whether to publish even if more labels change than the file's ``max_changed`` allows.
    memory : str or int, optional
        The most resident memory of a process, such as ``"2GB"``, in place of the file's own.
    client : distributed.Client, optional
        A cluster to run on, in place of the file's ``scheduler`` or ``workers``.
    scratch : str or os.PathLike, optional
        A folder for working files, in place of the file's own.
    scheduler : str, optional
        The address of a Dask cluster to run on, or its scheduler file.
    workers : int, optional
        Start so many worker processes on this machine instead. This or `scheduler` takes the place
        of both keys in the file. If neither is given anywhere, the job runs on the current Dask
        client, or else on threads.
    worker_timeout : str or float, optional
        How long to wait while the cluster has no worker: seconds, or a time such as ``"2h"``.
    progress : bool, default False
        Whether to show progress on standard error: bars on a terminal, and otherwise log lines.

    Returns
    -------
    dict
        The job's report, fit for JSON: its ``exit_code``, ``seconds``, ``warnings``, whether the
        result is ``published``, and the ``stages`` by name. Each of those has its ``status``
        (``"done"`` or ``"skipped"``), ``seconds``, ``peak_bytes``, and any ``report`` of its own.
        ``changes`` is the report of `compare` against the result before, or None without one.

    Raises
    ------
    UsageError
        If the job file has an unknown key or a bad value, or would replace a file of yours.
    DataError
        If an input or a store is missing, malformed or damaged.
    NotConverged
        If the solver reaches ``max_iter``.
    GateFailed
        If the result fails a gate. Like any error from a job that has started, it has the job's
        ``report``.
    TryAgain
        If another run holds a store, an input changed while it was read, or a server or the cluster
        failed.

    Examples
    --------
    >>> import daskssl, numpy, pathlib, tempfile
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> numpy.save(folder / "points.npy", [[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> _ = (folder / "seeds.csv").write_text("id,label\\n0,near\\n4,far\\n")
    >>> _ = (folder / "job.toml").write_text('''
    ...     graph = "graph.zarr"
    ...     build = {features = "points.npy", k = 1}
    ...     label = {seeds = "seeds.csv"}
    ... ''')
    >>> daskssl.run_job(folder / "job.toml")["published"]
    True
    >>> daskssl.open_result(folder / "job.result.zarr").to_pandas()["label"].tolist()
    ['near', 'near', 'near', 'far', 'far']
    >>> daskssl.run_job(folder / "job.toml")["stages"]["build"]["status"]
    'skipped'
    """
    checked = read_job(job)
    given = Execution(memory, scratch, scheduler, workers, worker_timeout)
    execution = checked.execution.overridden_by(given)
    if client is not None:
        if scheduler is not None or workers is not None:
            raise UsageError("client, scheduler and workers each choose a cluster. Give only one.")
        execution = replace(execution, scheduler=None, workers=None)
    run_options = execution.run_options(progress=progress)
    reporter = Reporter(checked.report, progress=progress)
    with reporter.job() as locks:
        runner = _Runner.lock(
            checked, locks, run_options, reporter, fresh=fresh, accept_changes=accept_changes
        )
        reporter.write()  # If the run is killed, yesterday's report must not speak for it.
        with execution.connected(), file_errors(checked.result):
            runner.run()
    return warn_of_report(reporter).report


@dataclass(frozen=True, kw_only=True)
class _Runner:
    """Runs the stages of a job whose stores are locked."""

    job: Job
    run_options: RunOptions
    reporter: Reporter
    fresh: bool
    accept_changes: bool
    graph_target: Target | None
    """This is None if the job makes no graph."""
    result_target: Target | None
    """This is None if the job labels nothing."""
    ledger: Ledger

    @classmethod
    def lock(
        cls,
        job: Job,
        locks: ExitStack,
        run_options: RunOptions,
        reporter: Reporter,
        *,
        fresh: bool,
        accept_changes: bool,
    ) -> "_Runner":
        """Lock the stores that the job writes, and check that its files may be replaced."""
        graph_target = None
        if job.graph_request:
            graph_target = locks.enter_context(writing(job.graph, "graph", overwrite=True))
            # The published result needs the old graph. `_remove_old_graphs` knows for how long.
            graph_target = replace(graph_target, tidy=False)
        result_target = None
        if job.label_request:
            result_target = locks.enter_context(writing(job.result, "result", overwrite=True))
        with file_errors(job.result):
            ledger = Ledger(job.result, fresh=fresh)
            for file in (*job.export.files, *job.rejects):
                ledger.require_replaceable(file)
        return cls(
            job=job,
            run_options=run_options,
            reporter=reporter,
            fresh=fresh,
            accept_changes=accept_changes,
            graph_target=graph_target,
            result_target=result_target,
            ledger=ledger,
        )

    def run(self) -> None:
        """Run each stage that the job has, in order."""
        job = self.job
        self._require_later_inputs()
        if job.graph_request and self.graph_target:
            graph = self._make_graph(job.graph_request, self.graph_target)
        else:
            graph = Graph(job.graph)
        if job.label_request and self.result_target:
            store = graph_store(graph)
            job.export.table.check(store.manifest, store.graph.ids)
            gold_contents = self._label_and_publish(job.label_request, graph, self.result_target)
            if job.export.files:
                with self.reporter.stage("export") as stage:
                    wrote_any = export_published(
                        job, self.result_target, self.ledger, gold_contents, self.run_options.memory
                    )
                    stage.finish(skipped=not wrote_any)

    def _label_and_publish(self, request: LabelRequest, graph: Graph, target: Target) -> str:
        """Label, evaluate and publish. Return the hash of the gold labels, which the page needs.

        The solve's work is kept to the end, so that an interruption before then does not repeat it.
        """
        with ExitStack() as until_published:
            made, compared = self._label(request, graph, target, until_published)
            gold_files = Inputs.of(("gold", self.job.gold))
            gold_contents = self.ledger.contents_of(gold_files)
            new_evaluation = None
            if self.job.gold or self.job.gates or self.job.max_changed is not None:
                new_evaluation = self._evaluate(made, compared, gold_files, gold_contents)
            self._publish(made, compared, target)
            self.ledger.note_hashes()
            if new_evaluation:
                key = gold_key(self._published_generation(), gold_contents)
                self.ledger.note_evaluation(key, new_evaluation)
        return gold_contents

    def _require_later_inputs(self) -> None:
        """Find now, rather than after hours, that an input of a later stage is missing."""
        request = self.job.label_request
        if request:
            tables = [("features", file) for file in request.method_files]
            Inputs.of(("seeds", request.seeds), ("gold", self.job.gold), *tables)
            Inputs.of(("carry", self.job.export.table.carry))

    def _make_graph(self, request: GraphRequest, target: Target) -> Graph:
        """Run the build or the import stage."""
        name = "build" if isinstance(request, BuildRequest) else "import"
        with self.reporter.stage(name) as stage:
            graph, skipped = make_graph(request, target, self.run_options, fresh=self.fresh)
            stage.report = graph.report
            stage.finish(skipped=skipped)
        self._remove_old_graphs()
        return graph

    def _label(
        self, request: LabelRequest, graph: Graph, target: Target, keep_until: ExitStack
    ) -> tuple[MadeResult, Compared | None]:
        """Run the label stage, which fails if the solver does not converge.

        A new result is also compared with the published one.
        """
        with self.reporter.stage("label") as stage:
            made = make_result(
                request,
                graph,
                target,
                self.run_options,
                self.ledger,
                keep_until,
                fresh=self.fresh,
                warm_start=self.job.warm_start,
            )
            stage.report = made.result.report
            require_converged(made.labeling, made.result)
            compared = None if made.skipped else self._compare(made.result, keep_until)
            stage.finish(skipped=made.skipped)
        return made, compared

    def _compare(self, result: Result, keep_until: ExitStack) -> Compared:
        """Compare a new result with the published one, and put the counts into the report."""
        store, report = result_store(result), self.reporter.report
        compared = compare_with_published(store, self.job.result, self.run_options, keep_until)
        report["changes"] = compared.changes.report if compared.changes else None
        report["warnings"] += compared.warnings
        return compared

    def _evaluate(
        self, made: MadeResult, compared: Compared | None, gold_files: Inputs, gold_contents: str
    ) -> Report | None:
        """Run the evaluate stage, and check the gates. Return the evaluation if it is a new one."""
        gold = self.job.gold
        with self.reporter.stage("evaluate") as stage:
            earlier = None
            if made.skipped:
                key = gold_key(self._published_generation(), gold_contents)
                earlier = self.ledger.find_evaluation(key)
            if gold:
                stage.report = earlier or self._measure(made.result, gold)
                gold_files.require_unchanged()
            stage.gates = measure_gates(self.job.gates, made.result.report, stage.report)
            if self.job.max_changed is not None:
                stage.gates["changed"] = measure_change(
                    self.job.max_changed, compared, accepted=self.accept_changes
                )
            require_passed(stage.gates, self.job.result)
            stage.finish(skipped=earlier is not None)
        return None if earlier else stage.report

    def _measure(self, result: Result, gold: Source) -> Report:
        """Measure the result against the gold labels, and list their bad rows anew."""
        if gold.rejects:
            check_output(gold.rejects, overwrite=True).unlink(missing_ok=True)
        return measure(result, Gold(gold, self.run_options.memory))

    def _publish(self, made: MadeResult, compared: Compared | None, target: Target) -> None:
        """Run the publish stage: replace the stored result, and remove what only it needed."""
        with self.reporter.stage("publish") as stage:
            report = self.reporter.report
            if compared is not None:
                changes = changes_to_keep(compared.changes, target.path, fresh=self.fresh)
                if changes and changes is compared.changes:
                    report["warnings"] += warn_of_unexported_changes(self.job, self.ledger)
                publish(result_store(made.result), changes, target, made.keys)
            report["published"] = True
            report["changes"] = published_report(target.path)
            stage.finish(skipped=made.skipped)
            target.clear()
            self._remove_old_graphs()

    def _published_generation(self) -> str:
        """Return the name of the published result's data folder."""
        return str(read_manifest(self.job.result)["data"])

    def _remove_old_graphs(self) -> None:
        """Remove all generations of the graph but the newest, and that of the published result."""
        if self.graph_target:
            published = find_manifest(self.job.result) or {}
            its_graph = published.get("graph", {}).get("manifest", {})
            self.graph_target.clear(its_graph.get("data", ""))
