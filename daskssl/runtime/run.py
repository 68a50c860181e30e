"""What the driver of a stage works with: it maps tasks over blocks, and makes scratch spaces.

A `Run` only joins its parts. It asks the journal which tasks are done, has the executor run the
others, and tells the meter and the progress display.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any, TypeVar

from daskssl.errors import Error
from daskssl.plan.budget import Plan
from daskssl.runtime.checkpoint.journal import Journal, Step
from daskssl.runtime.executors.base import Batch, Executor
from daskssl.runtime.executors.distributed import DistributedExecutor
from daskssl.runtime.executors.finishing import OnceOnly
from daskssl.runtime.executors.heap import call_and_trim, trim_heap
from daskssl.runtime.executors.threads import ThreadExecutor
from daskssl.runtime.meter import Meter
from daskssl.runtime.progress import Display
from daskssl.runtime.resident.blocks import ResidentBlocks
from daskssl.runtime.scratch import cache
from daskssl.runtime.scratch.space import Scratch, ScratchSpaces, WorkLost
from daskssl.store.fs import Location, unique_name

T = TypeVar("T")


class Run:
    """One build, solve or other computation. Get one from `lifetime.execute_run`.

    A run resumes by replay, so its driver must take the same steps whenever tasks return the same
    results. It may not read scratch or the clock, and passes anything random through `remember`.
    """

    def __init__(
        self,
        plan: Plan,
        folder: Location,
        journal: Journal,
        cluster: DistributedExecutor | None,
        display: Display,
    ) -> None:
        self.plan = plan
        self.folder = folder
        """The working folder, which holds the scratch spaces and the journal."""
        self.on_cluster = cluster is not None
        self._journal = journal
        self._threads = ThreadExecutor()
        self._executor: Executor = cluster or self._threads
        self._cluster = cluster
        self._resident: ResidentBlocks | None = None
        self._display = display
        self._meter = Meter(self._executor.worker_bytes, on_tick=display.tick)
        self._spaces = ScratchSpaces(folder, shared=self.on_cluster)
        self._name_numbers = count()
        self._attempt_name: str | None = None
        self._part_stage = ""
        self._shown_range = 0.0, 1.0

    # Running tasks

    def map(
        self,
        stage: str,
        task: Callable[[Any], T],
        items: Iterable[Any],
        *,
        in_driver: bool = False,
        repeat_on_resume: bool = False,
        progress_range: tuple[float, float] = (0, 1),
    ) -> list[T]:
        """Return ``task(item)`` for each item, in order.

        A map over one item is how a serial step becomes a task. It then runs where the data and the
        planned memory are, not in the driver, and is journaled, so a resumed run skips it.

        Parameters
        ----------
        stage
            The name under which progress, time and memory are reported.
        task
            It may run more than once, and must return plain data, which the journal keeps.
        items
            They may be Dask ``Delayed`` objects, and `task` then gets their values.
        in_driver
            Run on this process's threads even on a cluster, for data that lives here.
        repeat_on_resume
            Keep the tasks out of the journal, since what they write does not outlast the process.
        progress_range
            The part of the stage's progress bar that these tasks cover.
        """
        items = list(items)
        journal = Journal() if repeat_on_resume else self._journal
        executor = self._threads if in_driver else self._executor
        step = journal.begin_step(f"{stage} of {len(items)}", len(items))

        def show_progress() -> None:
            if self._part_stage:  # One map is only a little of the part, whose driver shows more.
                return
            low, high = progress_range
            self.show(stage, low + (high - low) * len(step.results) / max(1, len(items)))

        def on_result(number: int, result: T) -> None:
            step.record(number, result)
            show_progress()

        show_progress()
        with self._meter.during(self.reported_stage(stage)):
            to_do = {i: item for i, item in enumerate(items) if i not in step.results}
            if to_do:
                self._save_resident()  # These tasks may read any block, and so do it from files.
                # The running tasks may each add what they hold, and as much again to the cache.
                harmless_bytes = 0 if self.on_cluster else self.plan.budget - 2 * self.plan.need
                trimming_task = partial(call_and_trim, harmless_bytes, task)
                executor.run(Batch(stage, trimming_task, to_do), on_result)
        return step.results_in_order()

    def steps(self, stage: str, shares: Sequence[float]) -> "Steps":
        """Return a `map` for a stage of several calls, each worth its share of the progress bar."""
        total = sum(shares)
        return Steps(self, stage, pairwise(end / total for end in accumulate(shares, initial=0.0)))

    def sweep(
        self,
        stage: str,
        task: Callable[[int], T],
        blocks: int,
        *,
        alone: Sequence[int] = (),
        overwrites: bool = False,
    ) -> list[T]:
        """Return ``task(block)`` for every block, in a pass that will be repeated.

        Unlike in `map`, blocks may stay on the workers (see `keep_on_workers`), freed memory is
        kept for the next pass, and showing progress is left to the caller. The blocks in `alone`
        need the memory of all the threads, and run one at a time after the others.

        A sweep on threads may say that it `overwrites` what it reads. No checkpoint is then made
        until it has ended.
        """
        step = self._journal.begin_step(f"{stage} of {blocks}", blocks)
        if overwrites and len(step.results) < blocks:
            self._journal.hold_checkpoints()
        groups = [[block for block in range(blocks) if block not in alone]]
        groups += [[block] for block in alone]
        executor = self._resident or self._executor
        with self._meter.during(self.reported_stage(stage)), ExitStack() as stack:
            if overwrites:
                task = stack.enter_context(self._finishing(task, step))
            if self._resident and len(step.results) < blocks:
                if self._resident.checkpoint_is_due():
                    self._save_resident()
                self._journal.suspended = True
            for group in groups:
                to_do = {block: block for block in group if block not in step.results}
                if to_do:
                    executor.run(Batch(stage, task, to_do), step.record)
                if alone:
                    self.release_memory()
        return step.results_in_order()

    @contextmanager
    def _finishing(self, task: Callable[[int], T], step: Step) -> Iterator[Callable[[int], T]]:
        """Yield a sweep's task. After a signal, try to end the sweep for the last checkpoint."""
        once = OnceOnly(task)
        try:
            yield once
        except (KeyboardInterrupt, SystemExit):
            self._threads.close()
            missing = [block for block in range(step.tasks) if block not in step.results]
            with suppress(OSError, Error):
                once.finish(missing, step.record)
            raise

    def keep_on_workers(self, blocks: int) -> None:
        """On a cluster, keep as futures what this part's sweeps over so many blocks write and read.

        That goes for the spaces that are `reread`. In a sweep, a task then sees of those only what
        its own block wrote, what was delivered to it, and what was there at the last `map`.
        """
        if self._cluster is not None:
            self._save_resident()
            self._resident = ResidentBlocks(
                self._cluster, self.folder, blocks, self.plan.groups or blocks, self.plan.threads
            )

    def _save_resident(self) -> None:
        """Make a checkpoint of what the workers hold, if anything."""
        if self._resident and self._resident.has_backlog:
            start = time.perf_counter()
            self._resident.save()
            self._journal.suspended = False
            self._journal.checkpoint()
            self._resident.delete_obsolete()
            self._journal.seconds += time.perf_counter() - start

    def stop(self) -> None:
        """Wait for the tasks that this process has started, and drop the others."""
        if self._resident:
            self._resident.close()
        self._meter.close()
        self._threads.close()

    # Resuming

    @property
    def resumed(self) -> bool:
        """Whether this run continues from a checkpoint of an earlier one."""
        return self._journal.resumed

    def leaves_work_after(self, error: BaseException) -> bool:
        """Return whether this run's work stays for the next one if it ends with `error`."""
        return self._journal.outlasts(error)

    def remember(self, value: T) -> T:
        """Return `value`, or what stood in its place in the run that is being resumed."""
        step = self._journal.begin_step("a value", 1)
        if not step.results:
            step.record(0, value)
        remembered: T = step.results[0]
        return remembered

    @contextmanager
    def checking_inputs(self, check: Callable[[], object] | None) -> Iterator[None]:
        """Call `check`, which raises if an input has changed, before any work counts as done.

        That is before each checkpoint within the block, and at its end.
        """
        self._journal.check_inputs = check
        yield
        # After an error the check stays in force, for the last checkpoint of the interrupted run.
        if check is not None:
            check()
        self._journal.check_inputs = None

    # The plan and memory

    def adopt_plan(self, plan: Plan) -> None:
        """Go on under a plan. A resumed run keeps its earlier blocks, on however many workers."""
        self.plan = self.remember(plan)
        # Locally the earlier number of threads can be kept, but a worker runs all of its own.
        more_threads = self.on_cluster and plan.threads > self.plan.threads
        if plan.budget < self.plan.budget or more_threads:
            raise WorkLost.at(self.folder, "its blocks are too large for this run's memory")
        self._threads.set_threads(self.plan.threads)

    def start_part(self, plan: Plan, stage: str = "") -> None:
        """Free the scratch spaces so far, and start another part of the run under its own plan.

        With a `stage`, all the part's time and progress are reported under that name.
        """
        if self._resident:
            self._resident.close()
            self._resident.delete_obsolete()
            self._resident = None
            self._journal.suspended = False
        emptied = self._spaces.drop_all()
        if emptied:
            self.forget_cached(*emptied)
        self._part_stage = stage
        if stage:
            self.show(stage, 0)
        self.adopt_plan(plan)

    def lone_task_bytes(self, scratch: Scratch) -> int:
        """Return the bytes that a task may take while no other runs and only `scratch` caches."""
        return self.plan.alone + self.plan.cache - scratch.capacity

    def release_memory(self) -> None:
        """Hand back what sweeps left with the allocator, before a stage of another shape."""
        self._executor.run_in_every_process(trim_heap)

    # Scratch

    def new_name(self) -> str:
        """Return a name that is new in this run, and the same again when the run is replayed."""
        return f"n{next(self._name_numbers)}"

    def scratch(self, name: str, capacity: int, *, reread: bool = False) -> Scratch:
        """Make a scratch space, of which each process may cache `capacity` bytes.

        On a cluster, a worker seldom reads what it wrote itself. So workers hold a space only if it
        is `reread` by the same blocks, in sweeps.
        """
        if self._attempt_name is None:
            # Tasks of an abandoned attempt in the same working folder may still write late.
            self._attempt_name = self.remember(unique_name())
        if self.on_cluster and not reread:
            capacity = 0
        return self._spaces.create(f"{name}-{self._attempt_name}{self.new_name()}", capacity)

    def shelf(self, name: str) -> Scratch:
        """Make a scratch space that caches nothing, and outlasts this part of the run."""
        scratch = self.scratch(name, 0)
        self._spaces.keep(scratch)
        return scratch

    def forget_cached(self, *folders: Location) -> None:
        """Free what is cached of some scratch spaces or working folders."""
        cache.forget(*folders)
        self.release_memory()

    # Reporting

    def reported_stage(self, stage: str) -> str:
        """Return the name under which a stage is reported: that of its part, if it has one."""
        return self._part_stage or stage

    def show(self, stage: str, done: float, note: str = "") -> None:
        """Show that the share `done` of a stage, between 0 and 1, is finished."""
        low, high = self._shown_range
        self._display.show(self.reported_stage(stage), low + (high - low) * done, note)

    @contextmanager
    def showing_within(self, low: float, high: float) -> Iterator[None]:
        """Let all progress within the block cover only a range of its stage's bar."""
        outer, self._shown_range = self._shown_range, (low, high)
        try:
            yield
        finally:
            self._shown_range = outer

    def costs(self) -> dict[str, Any]:
        """Return what every report says of the run so far."""
        return {
            "seconds": self._meter.seconds,
            "peak_bytes": self._meter.peaks,
            "checkpoint_seconds": round(self._journal.seconds, 3),
            "resumed_tasks": self._journal.replayed_tasks,
        }


@dataclass(frozen=True)
class Steps:
    """A `Run.map` for one stage, each call of which fills the next range of its progress bar."""

    run: Run
    stage: str
    ranges: Iterator[tuple[float, float]]

    def __call__(self, task: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return self.run.map(self.stage, task, items, progress_range=next(self.ranges))
