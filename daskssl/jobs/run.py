"""Takes a job through its stages, and publishes its result if that passes the gates."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Any

from daskssl.errors import Busy, Error, GateFailed, file_errors
from daskssl.formats.inputs import Inputs
from daskssl.formats.outputs import check_output, output, write_tables
from daskssl.graph.handle import Graph, announce
from daskssl.jobs.file import JobFile, read_job
from daskssl.jobs.ledger import Ledger, require_ours
from daskssl.jobs.options import chosen
from daskssl.jobs.stages import graph_inputs, make_graph, make_result, plan_labeling
from daskssl.labeling.propagate import require_converged
from daskssl.labeling.result import Result
from daskssl.labeling.saving import open_labeled, save_labeled
from daskssl.quality.evaluate import measure
from daskssl.quality.page import write_report
from daskssl.runtime.connect import connected
from daskssl.runtime.lifetime import Means
from daskssl.runtime.meter import Meter
from daskssl.runtime.progress import log
from daskssl.store.manifests import Target, find_manifest, read_manifest, writing
from daskssl.store.paths import PathLike, digest

Report = dict[str, Any]


def run_job(
    job: PathLike,
    *,
    fresh: bool = False,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Report:
    """Run a job file: build or import, label, evaluate, publish and export.

    A stage whose inputs and settings are unchanged is skipped, and an interrupted one is resumed.
    ``docs/operations.md`` describes the file and what is promised.

    Parameters
    ----------
    job
        A TOML file. The paths in it are relative to it.
    fresh
        Whether to repeat the stages that are up to date, as a damaged store calls for.
    memory, scratch, scheduler, workers
        These take the place of the file's own.
    progress
        As in `build_graph`.

    Returns
    -------
    dict
        The ``stages``, each with its ``status``, ``seconds``, ``peak_bytes`` and own ``report``.

    Raises
    ------
    GateFailed
        If the result is below a gate. Like any `Error` from a job that started, it has a
        ``report``.
    TryAgain
        If another run holds a store, or a server or the cluster failed.
    """
    file, given = read_job(job), {"memory": memory, "scratch": scratch}
    how = file.means | chosen(given, *given)
    if scheduler is None and workers is None:
        scheduler, workers = how.get("scheduler"), how.get("workers")
    running = _Running(file, Means(how.get("memory"), how.get("scratch"), progress), fresh=fresh)
    with running.reporting() as stack:
        running.lock(stack)
        with connected(scheduler, workers), file_errors(file.result):
            running.run()
    return announce(running).report


class _Running:
    def __init__(self, file: JobFile, means: Means, *, fresh: bool) -> None:
        self.file, self.means, self.fresh = file, means, fresh
        self.graphs: Target | None = None
        self.results: Target | None = None
        started = datetime.now().astimezone().isoformat(timespec="seconds")
        self.report: Report = {"generator": "daskssl", "exit_code": None, "error": None}
        self.report |= {
            "started": started,
            "seconds": 0,
            "published": False,
            "warnings": [],
            "stages": {},
        }

    def lock(self, stack: ExitStack) -> None:
        """The graph that the published result refers to stays until another is published."""
        file = self.file
        if file.build or file.imports:
            graphs = stack.enter_context(writing(file.graph, "graph", overwrite=True))
            self.graphs = replace(graphs, tidy=False)
        if file.label:
            self.results = stack.enter_context(writing(file.result, "result", overwrite=True))
        with file_errors(file.result):
            self.ledger = Ledger(file.result)
            for place in filter(None, [file.out, file.page, *file.rejects]):
                self.ledger.require_own(place)
        self.write()  # If the run is killed, yesterday's report must not speak for it.

    def confirm(self) -> None:
        for target in filter(None, [self.graphs, self.results]):
            target.lease.confirm()

    def write(self) -> None:
        if self.file.report:
            with output(self.file.report, overwrite=True, suffixes=[".json"]) as stream:
                stream.write(json.dumps(self.report, indent=2).encode())

    @contextmanager
    def reporting(self) -> Iterator[ExitStack]:
        """Yield a stack for the locks, which are held until the report is written."""
        start, report = time.perf_counter(), self.report
        if self.file.report:
            require_ours(self.file.report)
        with ExitStack() as locks:
            try:
                yield locks
            except (Exception, KeyboardInterrupt) as error:
                stopped = isinstance(error, KeyboardInterrupt)
                report["exit_code"] = getattr(error, "exit_code", 130 if stopped else 1)
                report["error"] = "Interrupted." if stopped else str(error)
                report["seconds"] = round(time.perf_counter() - start, 3)
                vars(error)["report"] = report
                if not isinstance(error, Busy):  # The report is then another run's.
                    with suppress(Error):
                        self.write()
                raise
            report |= {"exit_code": 0, "seconds": round(time.perf_counter() - start, 3)}
            self.write()

    @contextmanager
    def stage(self, name: str) -> Iterator[Report]:
        about = self.report["stages"][name] = dict[str, Any](status="failed")
        meter = Meter()
        self.say(f"[{name}] started")
        try:
            with meter.during(name):
                yield about
        finally:
            meter.close()
            done = about.get("report", {}) if about["status"] == "done" else {}
            peak = max([meter.peaks[name], *done.get("peak_bytes", {}).values()])
            about |= {"seconds": meter.seconds[name], "peak_bytes": peak}
        self.report["warnings"] += about.get("report", {}).get("warnings", [])
        self.say(f"[{name}] {about['status']} after {about['seconds']:.1f} s")

    def say(self, message: str) -> None:
        if self.means.progress:
            log(message)

    def run(self) -> None:
        file = self.file
        Inputs.of(("seeds", file.label and file.label.seeds), ("gold", file.gold))
        for name in ("similarity", "probabilities"):
            Inputs.of(("features", getattr(file.label and file.label.method, name, None)))
        graph_inputs(file)
        if self.graphs:
            with self.stage("build" if file.build else "import") as about:
                graph, skipped = make_graph(file, self.graphs, self.means, fresh=self.fresh)
                about |= {"status": _status(skipped), "report": graph.report}
            self.tidy()
        else:
            graph = Graph(file.graph)
        if self.results:
            with ExitStack() as until_published:
                self.label(graph, self.results, until_published)
            self.export(Result(open_labeled(file.result, graph.path)))

    def tidy(self) -> None:
        if self.graphs:
            published = find_manifest(self.file.result) or {}
            self.graphs.clear(published.get("graph", {}).get("manifest", {}).get("data", ""))

    def label(self, graph: Graph, results: Target, until: ExitStack) -> None:
        label, means = self.file.label, self.means
        assert label
        with self.stage("label") as about:
            job, note = plan_labeling(label, graph, means)
            result, skipped = make_result(label, job, note, results, means, until, fresh=self.fresh)
            about["report"] = result.report
            require_converged(job, result)
            about["status"] = _status(skipped)
        self.evaluate(result, find_manifest(results.path) if skipped else None)
        with self.stage("publish") as about:
            save_labeled(result._labeled, results, job=note) if not skipped else results.clear()
            self.tidy()
            self.report["published"], about["status"] = True, _status(skipped)

    def evaluate(self, result: Result, published: Report | None) -> None:
        gold, gates = self.file.gold, self.file.gates
        if not (gold or gates):
            return
        with self.stage("evaluate") as about:
            counts, held = result.report["counts"], result.report["held_out"]
            unseeded = result.report["nodes"] - counts["seed"]
            found = {"coverage": counts["predicted"] / unseeded if unseeded else 1.0}
            found["accuracy"], earlier = held and held["accuracy"], None
            if gold:
                if gold.rejects:
                    check_output(gold.rejects, overwrite=True).unlink(missing_ok=True)
                inputs = Inputs.of(("gold", gold))
                self.gold = inputs.contents()
                earlier = published and self.ledger.find(
                    "gold", digest(published["data"], self.gold)
                )
                about["report"] = earlier or measure(result, gold, self.means.memory)
                inputs.require_unchanged()
                found["accuracy"] = about["report"]["accuracy"]
            about["gates"] = {name: {"least": gates[name], "found": found[name]} for name in gates}
            for name, least in gates.items():
                if not (found[name] or 0) >= least:
                    raise GateFailed(_failure(name, found[name], least, self.file))
            about["status"] = _status(bool(earlier))

    def export(self, result: Result) -> None:
        name = read_manifest(self.file.result)["data"]
        file, ledger, gold = self.file, self.ledger, self.file.gold and self.gold
        if gold and ledger.find("gold", digest(name, gold)) is None:
            ledger.note("gold", digest(name, gold), self.report["stages"]["evaluate"]["report"])
        if not (file.out or file.page):
            return
        with self.stage("export") as about:
            skipped = True
            if file.out and not ledger.has_file(file.out, key := digest(name, file.table)):
                tables = result._tables(file.table.get("ranks"), file.table.get("per_label"))
                write_tables(file.out, chain(tables, iter(self.confirm, None)), overwrite=True)
                ledger.note_file(file.out, key)
                skipped = False
            if file.page and not ledger.has_file(file.page, key := digest(name, gold)):
                self.confirm()
                truth = file.gold and replace(file.gold, max_bad_rows=0, rejects=None)
                write_report(
                    result, file.page, gold=truth, memory=self.means.memory, overwrite=True
                )
                ledger.note_file(file.page, key)
                skipped = False
            about["status"] = _status(skipped)


def _status(skipped: bool) -> str:
    return "skipped" if skipped else "done"


def _failure(name: str, found: float | None, least: float, file: JobFile) -> str:
    cause = "could not be measured" if found is None else f"is {found:.2%}"
    return (
        f"The {name} {cause}, and min_{name} asks for {least:.2%}, so nothing was published and "
        f"{file.result} is as it was. Check the seeds and the inputs, or lower the gate."
    )
