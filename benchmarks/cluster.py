"""Runs one job on clusters of one and of two single-threaded worker processes, on loopback.

    python benchmarks/cluster.py

The job builds and labels Fashion-630k from a .npy file. The cost of an empty task is measured too.
"""

import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
from distributed import Client, LocalCluster
from measure import print_header, print_row

import daskssl


def job(folder: Path, name: str, seeds: dict[int, int]) -> tuple[float, float]:
    start = time.perf_counter()
    store = folder / "graph.zarr"
    graph = daskssl.build_graph(folder / name, store, search="approximate", overwrite=True)
    built = time.perf_counter()
    daskssl.propagate(graph, seeds)
    return built - start, time.perf_counter() - built


def on_cluster(folder: Path, workers: int, seeds: dict[int, int]) -> tuple[float, float, float]:
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, memory_limit="4GB", **options
        ) as cluster,
        Client(cluster) as client,
    ):
        job(folder, "warm-up.npy", {0: 0, 1: 1})
        build, label = min((job(folder, "x.npy", seeds) for _ in range(2)), key=sum)
        start = time.perf_counter()
        client.gather([client.submit(abs, i) for i in range(1000)])
        return build, label, time.perf_counter() - start


def main() -> None:
    x, y = datasets.fashion_630k()
    seeds = {int(row): int(y[row]) for row in datasets.draw_seeds(y)}
    print_header("Workers", "Build s", "Label s", "Both s", "Speed-up", "ms an empty task")
    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name, "x.npy"), x)
        np.save(Path(name, "warm-up.npy"), x[:60_000])
        totals = []
        for workers in (1, 2):
            build, label, empty = on_cluster(Path(name), workers, seeds)
            totals.append(build + label)
            times = (f"{value:.1f}" for value in (build, label, totals[-1]))
            print_row([workers, *times, f"{totals[0] / totals[-1]:.2f}", f"{empty:.1f}"])


if __name__ == "__main__":
    main()
