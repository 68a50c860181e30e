"""Measured peaks against the plan."""

import re
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import dask
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import daskssl
from daskssl.plan import budget as plan
from daskssl.runtime.run import Run
from tests.samples import blobs


@pytest.fixture
def peaks(monkeypatch):
    """By stage, the most that the driver and one task allocated, and the plan in force."""
    found = {}

    def watch(real):
        def watched(run, stage, *arguments, **options):
            tracemalloc.reset_peak()
            results = real(run, stage, *arguments, **options)
            peak = tracemalloc.get_traced_memory()[1]
            stage = run._stage or stage
            found[stage] = max(peak, found.get(stage, [0])[0]), run.plan
            return results

        return watched

    monkeypatch.setattr(Run, "map", watch(Run.map))
    monkeypatch.setattr(Run, "sweep", watch(Run.sweep))
    with dask.config.set(scheduler="synchronous"):
        yield found
    tracemalloc.stop()


def dense(n, width):
    random = np.random.default_rng(0)
    return (blobs(random, n, 6, apart=1)[0] @ random.normal(size=(6, width))).astype("f4")


def edge_table(n, _):
    ends = pa.array((n * np.random.default_rng(0).random(16 * n) ** 2).astype(int)).cast(
        pa.string()
    )
    return pa.table({"source": ends[::2], "target": ends[1::2]})


def sparse_rows(n, width):
    return scipy.sparse.random_array((n // 5, width), density=0.02, format="csr", rng=0)


@pytest.mark.parametrize(
    ("make", "width", "options", "classes", "labeling"),
    [
        (
            dense,
            160,
            {"edges": daskssl.KNN(8), "search": "approximate", "metric": "cosine"},
            40,
            {},
        ),
        (dense, 4, {"edges": daskssl.KNN(40), "search": "exact"}, 2, {"method": daskssl.Poisson()}),
        (dense, 32, {"edges": daskssl.BMatching(8), "weights": daskssl.LLR()}, 200, {"top_k": 4}),
        (dense, 2, {"edges": daskssl.Epsilon(0.15)}, 5, {"method": daskssl.MADDL({(0, 1): 1})}),
        (sparse_rows, 2000, {"weights": daskssl.LLR(), "metric": "manhattan"}, 3, {}),
        (edge_table, 0, {"prune": 5}, 3, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_stage_stays_under_its_plan(
    make, width, options, classes, labeling, new_store, limit, peaks
):
    def job(given):
        graph = (daskssl.build_graph if width else daskssl.import_graph)(
            given, new_store(), **options
        )
        seeds = {i: i % classes for i in range(400)}
        with suppress(daskssl.NotConverged):
            daskssl.propagate(graph, seeds, max_iter=10, **labeling)

    small, large = make(6000, width), make(60_000, width)
    limit(30_000, cache=0)
    job(small)  # Compiles.
    peaks.clear()
    tracemalloc.start()
    job(large)
    assert {"read", "symmetrize", "write", "iterate", "save"} <= set(peaks)
    for stage, (peak, made) in peaks.items():
        alone = stage in ("order", "repair") and made.largest
        assert peak <= made.driver + max(made.stages.get(stage, made.task), alone), stage


def test_folds_and_new_rows_stay_under_their_plans(new_store, limit, peaks):
    def job(x):
        graph, seeds = daskssl.build_graph(x, new_store()), {i: i % 10 for i in range(len(x) // 3)}
        peaks.clear()
        result = daskssl.propagate(graph, seeds, daskssl.LGC(1), folds=5)
        daskssl.predict(result, x, new_store().with_suffix(".parquet"))

    small, large = dense(3000, 16), dense(40_000, 16)
    limit(20_000, cache=0)
    job(small)
    tracemalloc.start()
    job(large)
    held_out = 48 * 10 * len(large) // 3
    for stage in ("folds", "iterate", "predict"):
        peak, made = peaks[stage]
        assert peak <= made.driver + made.task + held_out, stage


WATCH = """
import re, sys
from daskssl.cli.main import main
try:
    main()
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_process_stays_near_the_least_budget_on_data_larger_than_its_room(tmp_path):
    random = np.random.default_rng(0)
    x = blobs(random, 200_000, 5, apart=1)[0].astype("f4") @ random.normal(size=(5, 200)).astype(
        "f4"
    )
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "seeds.tsv").write_text("".join(f"{i}\t{i % 10}\n" for i in range(500)))

    def run(*arguments):
        command = [sys.executable, "-c", WATCH, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    for job in ("build x.npy g.zarr", "label g.zarr --seeds seeds.tsv --out p.parquet"):
        refusal = run(*job.split(), "--memory", "1MB").stderr
        budget = plan.parse_memory(re.search(r"at least (\S+B)", refusal)[1]) + 50 * plan.MB
        assert budget - plan.BASELINE < x.nbytes
        done = run(*job.split(), "--memory", str(budget))
        assert done.returncode == 0, done.stderr
        assert int(done.stdout.split()[-1]) * 1024 <= budget
