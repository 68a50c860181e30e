"""Measured peaks against the plan."""

import re
import subprocess
import sys
import tracemalloc

import dask
import numpy as np
import pytest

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
            found[stage] = max(peak, found.get(stage, [0])[0]), run.plan
            return results

        return watched

    monkeypatch.setattr(Run, "map", watch(Run.map))
    monkeypatch.setattr(Run, "sweep", watch(Run.sweep))
    with dask.config.set(scheduler="synchronous"):
        yield found
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("width", "k", "classes", "options"),
    [
        (160, 8, 40, {"search": "approximate", "metric": "cosine"}),
        (4, 40, 2, {"search": "exact"}),
    ],
)
def test_each_stage_stays_under_its_plan(width, k, classes, options, build, limit, peaks):
    random = np.random.default_rng(0)
    x = (blobs(random, 80_000, 6, apart=1)[0] @ random.normal(size=(6, width))).astype("f4")
    seeds = {i: i % classes for i in range(200)}
    limit(40_000, cache=0)
    daskssl.propagate(build(x[:9000], k, **options), seeds)  # Compiles.
    peaks.clear()
    tracemalloc.start()
    daskssl.propagate(build(x, k, **options), seeds)
    assert {"read", "order", "search", "weigh", "symmetrize", "iterate", "save"} <= set(peaks)
    for stage, (peak, made) in peaks.items():
        allowed = made.driver + made.stages.get(stage, made.stages.get("solve"))
        assert peak <= allowed, stage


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
