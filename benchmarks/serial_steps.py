"""How much of a stage's work lies in steps of a single task, which more workers do not shorten.

    python -m benchmarks.serial_steps FOLDER [knn] [matching] [integers]

Each job runs first on a little data, to load the kernels. It is cut into blocks for many threads,
as it would be on a cluster, but the tasks run one at a time, and are timed by their CPU time.
"""

import sys
import threading
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd

import daskssl
from daskssl.plan import budget
from daskssl.runtime.executors.base import Batch, OnResult
from daskssl.runtime.executors.threads import ThreadExecutor

BLOCKS = 32


def build(folder: Path, rows: int, edges: Any) -> None:
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(rows, 8)).astype("f4"))
    daskssl.build_graph(folder / "x.npy", folder / "graph.zarr", edges=edges, overwrite=True)


def import_integers(folder: Path, nodes: int) -> None:
    """Import ten edges a node, which join nearby nodes whose ids are shuffled."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(nodes)
    (folder / "edges").mkdir(exist_ok=True)
    for part in range(BLOCKS):
        sources = rng.integers(nodes, size=10 * nodes // BLOCKS)
        targets = (sources + rng.integers(1, 100, len(sources))) % nodes
        table = pd.DataFrame({"source": ids[sources], "target": ids[targets]})
        table.to_parquet(folder / f"edges/{part}.parquet")
    daskssl.import_graph(folder / "edges", folder / "graph.zarr", overwrite=True)


JOBS = {
    "knn": (300_000, lambda folder, rows: build(folder, rows, daskssl.KNN())),
    "matching": (50_000, lambda folder, rows: build(folder, rows, daskssl.BMatching())),
    "integers": (500_000, import_integers),
}


def measure(name: str, folder: Path, nodes: int) -> tuple[float, Counter[str]]:
    """Return the CPU seconds of a job's tasks, and by function of those that ran alone."""
    seconds: Counter[str] = Counter()
    one_at_a_time = threading.Lock()
    run_batch = ThreadExecutor.run

    def run_timed(executor: ThreadExecutor, batch: Batch, on_result: OnResult) -> None:
        step = f"{batch.stage}: {name_of(batch.function)}" if len(batch.items) == 1 else ""

        def timed(item: Any) -> Any:
            with one_at_a_time:
                start = time.thread_time()
                result = batch.function(item)
                seconds[step] += time.thread_time() - start
            return result

        run_batch(executor, replace(batch, function=timed), on_result)

    with (
        patch.object(ThreadExecutor, "run", run_timed),
        patch.object(budget, "LARGEST_BLOCK", nodes // BLOCKS),
        dask.config.set(num_workers=BLOCKS),
    ):
        JOBS[name][1](folder, nodes)
    total = seconds.total()
    del seconds[""]
    return total, seconds


def name_of(function: Any) -> str:
    """Return the name of a task's function, from within its wrappers."""
    while hasattr(function, "func"):
        function = function.args[1] if function.func.__name__ == "call_and_trim" else function.func
    return str(getattr(function, "__name__", function))


def main(folder: Path, names: list[str]) -> None:
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        nodes = JOBS[name][0]
        measure(name, folder, nodes // 10)
        total, alone = measure(name, folder, nodes)
        print(f"{name}: {nodes:,} nodes, {total:.2f} s in tasks, {alone.total() / total:.1%} alone")
        for step, seconds in alone.most_common(8):
            print(f"  {step:40} {seconds / total:6.1%} {1e9 * seconds / nodes:8.0f} ns a node")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(JOBS))
