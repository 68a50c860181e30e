"""A job's report, which is written whether the job ends well or not."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from daskssl.errors import Busy, Error
from daskssl.io.output import output
from daskssl.jobs.ledger import refuse_foreign_file
from daskssl.runtime.meter import Meter
from daskssl.runtime.progress import log
from daskssl.store.fs import Location

Report = dict[str, Any]
REPORT_SUFFIXES = (".json",)
_EXIT_BUG = 1
_EXIT_INTERRUPTED = 130


@dataclass
class Stage:
    """What a stage has to say. It fills this in as it goes, so that a failure loses nothing."""

    status: str = "failed"
    report: Report | None = None
    """This is the report of the graph, the result or the evaluation."""
    gates: Report | None = None
    """Each gate's measure has the ``least`` or ``most`` that is allowed, and what was ``found``."""

    def finish(self, *, skipped: bool) -> None:
        """Note that the stage has ended well, perhaps because it was up to date."""
        self.status = "skipped" if skipped else "done"

    def describe(self, seconds: float, sampled_peak: int) -> Report:
        """Return the stage's entry in the job's report. `sampled_peak` is this process's own."""
        entry: Report = {"status": self.status}
        peaks = [sampled_peak]
        if self.report is not None:
            entry["report"] = self.report
            if self.status == "done":  # The peaks of a skipped stage are an earlier run's.
                peaks += self.report.get("peak_bytes", {}).values()
        if self.gates is not None:
            entry["gates"] = self.gates
        return entry | {"seconds": seconds, "peak_bytes": max(peaks)}


class Reporter:
    """Collects a job's report, and writes it to `file` if there is one."""

    def __init__(self, file: Location | None, *, progress: bool) -> None:
        self._file = file
        self._progress = progress
        self.report: Report = {
            "generator": "daskssl",
            "exit_code": None,
            "error": None,
            "started": datetime.now().astimezone().isoformat(timespec="seconds"),
            "seconds": 0,
            "published": False,
            "changes": None,
            "warnings": [],
            "stages": {},
        }

    def write(self) -> None:
        """Replace the file by the report as it stands."""
        if self._file:
            with output(self._file, overwrite=True, suffixes=REPORT_SUFFIXES) as stream:
                stream.write(json.dumps(self.report, indent=2).encode())

    @contextmanager
    def job(self) -> Iterator[ExitStack]:
        """Enclose the whole job, and write the report when it ends. A failure gets it too.

        This yields a stack for the stores' locks, which are thus held until the report is written.
        """
        start = time.perf_counter()
        if self._file:
            refuse_foreign_file(self._file)
        with ExitStack() as locks:
            try:
                yield locks
            except (Exception, KeyboardInterrupt) as error:
                self.report["seconds"] = round(time.perf_counter() - start, 3)
                self._report_failure(error)
                raise
            self.report["seconds"] = round(time.perf_counter() - start, 3)
            self.report["exit_code"] = 0
            self.write()

    def _report_failure(self, error: BaseException) -> None:
        """Put the failure into the report, and the report into the failure and the file."""
        if isinstance(error, KeyboardInterrupt):
            self.report["exit_code"] = getattr(error, "exit_code", _EXIT_INTERRUPTED)
            self.report["error"] = "Interrupted."
        else:
            self.report["exit_code"] = getattr(error, "exit_code", _EXIT_BUG)
            self.report["error"] = str(error)
        vars(error)["report"] = self.report  # Not only daskssl's own exceptions get one.
        if not isinstance(error, Busy):  # The file belongs to the run that holds the lock.
            with suppress(Error):
                self.write()

    @contextmanager
    def stage(self, name: str) -> Iterator[Stage]:
        """Enclose a stage, and measure it. It counts as failed unless it calls `Stage.finish`."""
        stage = Stage()
        meter = Meter()
        if self._progress:
            log(f"[{name}] started")
        try:
            with meter.during(name):
                yield stage
        finally:
            meter.close()
            self.report["stages"][name] = stage.describe(meter.seconds[name], meter.peaks[name])
        if stage.report:
            self.report["warnings"] += stage.report.get("warnings", [])
        if self._progress:
            log(f"[{name}] {stage.status} after {meter.seconds[name]:.1f} s")
