"""One job's threads or cluster, its working folder, and its clock."""

import ctypes
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeVar

import dask.threaded
import scipy.linalg  # noqa: F401 (loads the BLAS that the kernels call, so that it gets limited)
from dask.base import compute
from dask.delayed import Delayed, delayed
from threadpoolctl import threadpool_limits

from daskssl.errors import file_errors
from daskssl.plan.budget import Plan
from daskssl.runtime.progress import Bars
from daskssl.runtime.resources import current_client
from daskssl.store.paths import WorkFolder, unique_name
from daskssl.store.scratch import Scratch, forget

T = TypeVar("T")

try:
    _trim: Callable[[int], object] = ctypes.CDLL(None).malloc_trim
except (AttributeError, OSError, TypeError):
    _trim = int


def _tidily(task: Callable[..., T], *args: Any) -> T:
    """Run a task and hand its memory back, which glibc would otherwise keep for each thread."""
    try:
        return task(*args)
    finally:
        _trim(0)


class Run:
    """Maps functions over blocks. Get one from `running`."""

    def __init__(self, plan: Plan, folder: Path, bars: Bars) -> None:
        self.plan, self.folder, self.bars = plan, folder, bars
        self._pool, self._client = ThreadPoolExecutor(plan.threads, "daskssl"), current_client()
        self._workers = sorted(self._client.nthreads()) if self._client else []
        self._seconds: Counter[str] = Counter()
        self.heavy_blocks: list[int] = []
        """Those of a sweep that need the memory of all the threads."""

    @property
    def on_cluster(self) -> bool:
        return self._client is not None

    @property
    def seconds(self) -> dict[str, float]:
        """The time spent in each stage so far."""
        return {stage: round(time / 1e9, 3) for stage, time in self._seconds.items()}

    def replan(self, plan: Plan) -> None:
        """Go on under another plan, now that more of the sizes are known."""
        self._pool.shutdown()
        self.plan, self._pool = plan, ThreadPoolExecutor(plan.threads, "daskssl")

    def room_alone(self, scratch: Scratch) -> int:
        """Return the bytes that a task may take while no other runs and only `scratch` caches."""
        return self.plan.alone + self.plan.cache - scratch.capacity

    def scratch(self, name: str, capacity: int, *, reread: bool = False) -> Scratch:
        """Make a scratch space. Workers cache it only if it is `reread` by the same blocks."""
        (self.folder / name).mkdir()
        capacity = capacity if reread or not self.on_cluster else 0
        return Scratch(self.folder / name, capacity, shared=self.on_cluster)

    def map(
        self,
        stage: str,
        task: Callable[[Any], T],
        items: Iterable[Any],
        *,
        here: bool = False,
        part: tuple[float, float] = (0, 1),
    ) -> list[T]:
        """Return ``task(item)`` for each item, in order.

        An item may be a Dask ``Delayed``, and `task` then gets its value. With `here`, the tasks
        run on this process's threads even on a cluster: that is for data that lives here.
        `part` is the stretch of the stage's progress bar that these tasks cover.
        """
        items = list(items)
        finished = 0

        def advance() -> None:
            nonlocal finished
            finished += 1
            self.bars.show(stage, part[0] + (part[1] - part[0]) * finished / len(items))

        self.bars.show(stage, part[0])
        with self._timing(stage):
            keys = self._keys(stage, len(items))
            if items and isinstance(items[0], Delayed):
                call = delayed(partial(_tidily, task), name=stage)
                calls = [call(x, dask_key_name=key) for key, x in zip(keys, items, strict=True)]
                if self._client:
                    return self._collect(self._client.compute(calls), advance)
                return list(compute(*calls, scheduler="threads", **self._local(keys, advance)))
            jobs = [partial(_tidily, task, item) for item in items]
            if self._client and not here:
                return self._collect(self._client.map(_call, jobs, key=keys), advance)
            return self._on_threads(keys, jobs, advance)

    def steps(self, stage: str, shares: Sequence[float]) -> "Steps":
        """Return a `map` for a stage of several calls, each worth its share of the progress bar."""
        total = sum(shares)
        return Steps(self, stage, pairwise(end / total for end in accumulate(shares, initial=0.0)))

    def sweep(self, stage: str, task: Callable[[int], T], blocks: int) -> list[T]:
        """Like `map` over blocks, for passes that repeat: a block returns to the same worker."""
        with self._timing(stage):
            keys = self._keys(stage, blocks)
            light, results = (
                [b for b in range(blocks) if b not in self.heavy_blocks],
                dict[int, T](),
            )
            for turn in (light, *([block] for block in self.heavy_blocks)):
                results |= zip(turn, self._sweep(task, turn, [keys[b] for b in turn]), strict=True)
                if self.heavy_blocks:
                    self.release_memory()
            return [results[block] for block in range(blocks)]

    def _sweep(self, task: Callable[[int], T], blocks: list[int], keys: list[str]) -> list[T]:
        if not self._client:
            return self._on_threads(keys, [partial(task, block) for block in blocks], None)
        submit, homes = partial(self._client.submit, task, allow_other_workers=True), self._workers
        pairs = zip(blocks, keys, strict=True)
        return self._collect(
            [submit(b, key=key, workers=homes[b % len(homes)]) for b, key in pairs]
        )

    def release_memory(self) -> None:
        """Hand back what sweeps left with the allocator, before a stage of another shape."""
        self._everywhere(_tidily, int)

    def _everywhere(self, function: Callable[..., object], *args: object) -> None:
        function(*args)
        if self._client:
            with suppress(OSError):
                self._client.run(function, *args, on_error="ignore")

    @staticmethod
    def _keys(stage: str, count: int) -> list[str]:
        unique = unique_name()  # Dask would run tasks with equal keys only once.
        return [f"{stage}-{unique}-{i}" for i in range(count)]

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self._seconds[stage] += time.perf_counter_ns() - start

    def _local(self, keys: list[str], advance: Callable[[], None] | None) -> dict[str, Any]:
        wanted = set(keys)

        def after(key: str, *_: object) -> None:
            if advance and key in wanted:
                advance()

        return {"pool": self._pool, "callbacks": [(None, None, None, after, None)]}

    def _on_threads(
        self, keys: list[str], jobs: list[partial[T]], advance: Callable[[], None] | None
    ) -> list[T]:
        graph = {key: (job,) for key, job in zip(keys, jobs, strict=True)}
        return list(dask.threaded.get(graph, keys, **self._local(keys, advance)))

    def _collect(self, futures: list[Any], advance: Callable[[], None] | None = None) -> list[Any]:
        from distributed import as_completed

        try:
            if advance:
                for future in as_completed(futures, loop=self._client.loop):
                    if future.status != "finished":
                        future.result()
                    advance()
            return list(self._client.gather(futures))
        except BaseException:
            self._client.cancel(futures)
            raise


@dataclass(frozen=True)
class Steps:
    run: Run
    stage: str
    parts: Iterator[tuple[float, float]]

    def __call__(self, task: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return self.run.map(self.stage, task, items, part=next(self.parts))


def _call(job: Callable[[], T]) -> T:
    return job()


@contextmanager
def running(plan: Plan, work: WorkFolder, *, progress: bool) -> Iterator[Run]:
    """Run a job in `work`. On the way out tasks stop first, and then their files are removed."""
    with file_errors(work.path), ExitStack() as stack:
        stack.callback(work.remove)
        stack.enter_context(threadpool_limits(1, "blas"))
        bars = Bars(wanted=progress)
        stack.callback(bars.close)
        run = Run(plan, work.path, bars)
        stack.callback(run._everywhere, _tidily, forget, work.path)
        stack.callback(lambda: run._pool.shutdown(cancel_futures=True))
        yield run
