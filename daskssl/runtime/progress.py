"""Progress on standard error, only when asked for: bars on a terminal, and otherwise log lines."""

import sys
import time
from datetime import datetime

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

LINE_SECONDS = 10.0
"""Between the lines of a stage."""


def log(message: str) -> None:
    stamp = datetime.now().astimezone().isoformat(timespec="seconds")
    print(stamp, message, file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Silence:
    def show(self, stage: str, done: float, note: str = "") -> None:
        """Say that the share `done` of a stage, between 0 and 1, is finished."""

    def tick(self) -> None:
        """Called often, also while no task finishes."""

    def close(self) -> None:
        pass


class Bars(Silence):
    def __init__(self, console: Console) -> None:
        self._tasks: dict[str, TaskID] = {}
        self._progress = Progress(
            TextColumn("{task.description:<12}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}"),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def show(self, stage: str, done: float, note: str = "") -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self._progress.add_task(stage, total=1, note=note)
            self._progress.start()
        self._progress.update(self._tasks[stage], completed=done, note=note)

    def close(self) -> None:
        if self._tasks:
            self._progress.stop()


class Lines(Silence):
    """A line when a stage starts, and then one every few seconds with the stage's time left."""

    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, float]] = {}
        self._state, self._printed = ("", 0.0, "", 0.0), time.monotonic()

    def show(self, stage: str, done: float, note: str = "") -> None:
        new, now = stage not in self._starts, time.monotonic()
        if new or (done < 1 and now - self._starts[stage][0] < 0.05):  # Replayed work is no guide.
            self._starts[stage] = now, done
        self._state = stage, done, note, now
        if new:
            self._printed = now
            log(f"{stage}: started")

    def tick(self) -> None:
        (stage, done, note, then), now = self._state, time.monotonic()
        if stage and now - self._printed >= LINE_SECONDS:
            self._printed, (start, head) = now, self._starts[stage]
            left = (then - start) * (1 - done) / (done - head) - (now - then) if done > head else 0
            ending = f"about {_duration(left)} left" if left >= 1 else ""
            spent = f"{stage}: {done:.0%} after {_duration(now - start)}"
            log(", ".join(filter(None, [spent, note, ending])))


def choose_display(*, wanted: bool) -> Silence:
    if not wanted:
        return Silence()
    console = Console(stderr=True)
    return Bars(console) if console.is_terminal or console.is_jupyter else Lines()
