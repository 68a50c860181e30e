"""Time and peak memory by stage."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

_INTERVAL = 0.05


class Meter:
    """Samples this process's resident memory, and whatever `others` reports, until it is closed."""

    def __init__(self, others: Callable[[], int] = int, tick: Callable[[], object] = int) -> None:
        self._others, self._tick, self._process = others, tick, psutil.Process()
        self._nanoseconds: Counter[str] = Counter()
        self._stage, self._closed = "", threading.Event()
        self.peaks: dict[str, int] = {}
        threading.Thread(target=self._watch, name="daskssl-meter", daemon=True).start()

    @property
    def seconds(self) -> dict[str, float]:
        return {stage: round(time / 1e9, 3) for stage, time in self._nanoseconds.items()}

    @contextmanager
    def during(self, stage: str) -> Iterator[None]:
        start, self._stage = time.perf_counter_ns(), stage
        try:
            yield
        finally:
            self._nanoseconds[stage] += time.perf_counter_ns() - start
            if stage not in self.peaks:
                self._sample(stage)

    def _sample(self, stage: str) -> None:
        size = max(self._process.memory_info().rss, self._others())
        self.peaks = self.peaks | {stage: max(size, self.peaks.get(stage, 0))}

    def _watch(self) -> None:
        while not self._closed.wait(_INTERVAL):
            if self._stage:
                self._sample(self._stage)
            self._tick()

    def close(self) -> None:
        self._closed.set()
