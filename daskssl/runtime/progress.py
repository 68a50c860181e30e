"""Progress bars on standard error, shown only when asked for and only on a terminal."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)


class Bars:
    """One bar for each stage."""

    def __init__(self, *, wanted: bool) -> None:
        console = Console(stderr=True)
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
        self._visible = wanted and console.is_terminal

    def show(self, stage: str, done: float, note: str = "") -> None:
        """Set a stage's bar to the share `done`, between 0 and 1."""
        if self._visible:
            if stage not in self._tasks:
                self._tasks[stage] = self._progress.add_task(stage, total=1, note=note)
                self._progress.start()
            self._progress.update(self._tasks[stage], completed=done, note=note)

    def close(self) -> None:
        if self._tasks:
            self._progress.stop()
