"""Measured peaks against the plan."""

import re
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import daskssl
from daskssl.graph.update.built.neighbors import probing
from daskssl.plan.budget import BASELINE, MB, Plan, parse_memory
from daskssl.runtime.run import Run
from tests.samples import blobs, embeddings

pytestmark = pytest.mark.slow


class Peak(NamedTuple):
    """The most that the driver and one task allocated in a stage, and the plan in force."""

    allocated: int
    plan: Plan


@pytest.fixture
def peaks(monkeypatch):
    """Run tasks one at a time, and note each stage's `Peak` once tracemalloc is started."""
    found = {}

    def watch(run_tasks):
        def watched(run, stage, *arguments, **options):
            tracemalloc.reset_peak()
            results = run_tasks(run, stage, *arguments, **options)
            _, allocated = tracemalloc.get_traced_memory()
            name = run.reported_stage(stage)
            if name in found:
                allocated = max(allocated, found[name].allocated)
            found[name] = Peak(allocated, run.plan)
            return results

        return watched

    monkeypatch.setattr(Run, "map", watch(Run.map))
    monkeypatch.setattr(Run, "sweep", watch(Run.sweep))
    with dask.config.set(scheduler="synchronous"):
        yield found
    tracemalloc.stop()


def dense(n, width):
    """Return rows that lie in six of their `width` dimensions."""
    random = np.random.default_rng(0)
    return (blobs(random, n, 6, apart=1)[0] @ random.normal(size=(6, width))).astype("f4")


def edge_table(n):
    """Return 8 n edges between named nodes, whose degrees are skewed."""
    nodes = (n * np.random.default_rng(0).random(16 * n) ** 2).astype(int)
    names = pa.array(nodes).cast(pa.string())
    return pa.table({"source": names[::2], "target": names[1::2]})


def sparse_rows(n):
    return scipy.sparse.random_array((n // 5, 2000), density=0.02, format="csr", rng=0)


class Case(NamedTuple):
    """An input of any size, and the options with which it becomes a graph and is labeled."""

    make_input: object
    graph_options: dict
    classes: int
    label_options: dict
    make_graph: object = daskssl.build_graph


CASES = {
    "approximate": Case(
        partial(dense, width=160),
        {"edges": daskssl.KNN(8), "search": "approximate", "metric": "cosine"},
        classes=40,
        label_options={},
    ),
    "joins": Case(
        lambda n: embeddings(np.random.default_rng(0), n, 100, dimensions=20),
        {"search": "approximate"},
        classes=2,
        label_options={},
    ),
    "exact-filtered": Case(
        partial(dense, width=33), {"search": "exact"}, classes=2, label_options={}
    ),
    "exact-poisson": Case(
        partial(dense, width=4),
        {"edges": daskssl.KNN(40), "search": "exact"},
        classes=2,
        label_options={"method": daskssl.Poisson()},
    ),
    "matching-llr-top-k": Case(
        partial(dense, width=32),
        {"edges": daskssl.BMatching(8), "weights": daskssl.LLR()},
        classes=200,
        label_options={"top_k": 4},
    ),
    "epsilon-maddl": Case(
        partial(dense, width=2),
        {"edges": daskssl.Epsilon(0.15)},
        classes=5,
        label_options={"method": daskssl.MADDL({(0, 1): 1})},
    ),
    "sparse-llr": Case(
        sparse_rows, {"weights": daskssl.LLR(), "metric": "manhattan"}, classes=3, label_options={}
    ),
    "import": Case(
        edge_table, {"prune": 5}, classes=3, label_options={}, make_graph=daskssl.import_graph
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_stage_stays_under_its_plan(case, new_store, limit, peaks):
    def make_and_label(given):
        graph = case.make_graph(given, new_store(), **case.graph_options)
        seeds = {row: row % case.classes for row in range(400)}
        with suppress(daskssl.NotConverged):
            daskssl.propagate(graph, seeds, max_iter=10, **case.label_options)

    limit(30_000, cache=0)
    make_and_label(case.make_input(6000))  # Compiling and importing must not be counted.
    large = case.make_input(60_000)
    peaks.clear()
    tracemalloc.start()
    make_and_label(large)
    assert {"read", "symmetrize", "write", "iterate", "save"} <= set(peaks)
    for stage, (allocated, plan) in peaks.items():
        task = plan.stages.get(stage, plan.task)
        if stage in ("order", "repair"):  # These have a task that runs alone.
            task = max(task, plan.largest)
        assert allocated <= plan.driver + task, stage


def test_folds_and_new_rows_stay_under_their_plans(new_store, limit, peaks):
    classes = 10

    def label_and_predict(x):
        graph = daskssl.build_graph(x, new_store())
        seeds = {row: row % classes for row in range(len(x) // 3)}
        peaks.clear()
        result = daskssl.propagate(graph, seeds, daskssl.LGC(1), folds=5)
        daskssl.predict(result, x, new_store().with_suffix(".parquet"))

    limit(20_000, cache=0)
    label_and_predict(dense(3000, 16))  # Compiling and importing must not be counted.
    large = dense(40_000, 16)
    tracemalloc.start()
    label_and_predict(large)
    held_out_scores = 48 * classes * len(large) // 3
    for stage in ("folds", "iterate", "predict"):
        allocated, plan = peaks[stage]
        assert allocated <= plan.driver + plan.task + held_out_scores, stage


@pytest.mark.parametrize(
    "make_features",
    [
        partial(dense, width=200),
        partial(dense, width=3000),
        lambda n: scipy.sparse.random_array((n, 500_000), density=1e-4, format="csr", rng=0),
    ],
    ids=["dense", "wide", "sparse"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_blend_stays_under_its_plan(make_features, new_store, limit, peaks):
    classes = 10

    def prepare(n):
        graph = daskssl.build_graph(dense(n, 8), new_store())
        by_id = daskssl.Source(make_features(n), id="index")
        method = daskssl.Blend(by_id, np.random.default_rng(0).dirichlet([1] * classes, n))
        return partial(daskssl.propagate, graph, {i: i % classes for i in range(n // 10)}, method)

    limit(20_000, cache=0)
    prepare(1000)()  # Compiling and importing must not be counted.
    label = prepare(40_000)
    peaks.clear()
    tracemalloc.start()
    label()
    assert {"read", "join", "blend", "decide"} <= set(peaks)
    for stage, (allocated, plan) in peaks.items():
        assert allocated <= plan.driver + plan.task, stage
    assert peaks["blend"].plan.task < 300 * MB  # The square of the widths is far more.


def with_copies(n):
    x = dense(n, 40)
    x[: n // 10] = x[0]
    return x


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make_rows", "search", "keeps_lists"),
    [
        (lambda n: dense(n, 160), "approximate", True),
        (CASES["joins"].make_input, "approximate", True),
        (lambda n: dense(n, 33), "exact", False),
        (with_copies, "auto", True),
        (sparse_rows, "exact", True),
    ],
    ids=["approximate", "joins", "recovered", "copies", "sparse"],
)
def test_an_update_stays_under_its_plan(
    make_rows,
    search,
    keeps_lists,
    build,
    limit,
    peaks,
    monkeypatch,
):
    def prepare(n):
        x = make_rows(n)
        old = x.shape[0] * 19 // 20
        with monkeypatch.context() as patch:
            if not keeps_lists:
                patch.setattr("daskssl.graph.stages.keep_lists", lambda *_: {})
            graph = build(x[:old], search=search)
        return lambda: daskssl.update_graph(graph, add=x[old:], remove=range(0, old, 300))

    monkeypatch.setattr(probing, "cost_of_exact_join", lambda *_: 0)  # Join wherever it helps.
    limit(30_000, cache=0)
    prepare(15_000)()  # Compiling and importing must not be counted.
    update = prepare(60_000)
    peaks.clear()
    tracemalloc.start()
    assert not update().report["update"]["rebuilt"]
    assert {"match", "carry", "search"} <= set(peaks)
    for stage, (allocated, plan) in peaks.items():
        task = plan.task if stage == "search" else plan.stages.get(stage, plan.task)
        assert allocated <= plan.driver + max(task, plan.largest), stage


RUN_AND_PRINT_PEAK = """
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
    latent, _ = blobs(random, 200_000, 5, apart=1)
    x = latent.astype("f4") @ random.normal(size=(5, 200)).astype("f4")
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "seeds.tsv").write_text("".join(f"{i}\t{i % 10}\n" for i in range(500)))

    def run(*arguments):
        command = [sys.executable, "-c", RUN_AND_PRINT_PEAK, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    for line in ("build x.npy g.zarr", "label g.zarr --seeds seeds.tsv --out p.parquet"):
        refusal = run(*line.split(), "--memory", "1MB").stderr
        budget = parse_memory(re.search(r"at least (\S+B)", refusal)[1]) + 50 * MB
        assert budget - BASELINE < x.nbytes
        done = run(*line.split(), "--memory", str(budget))
        assert done.returncode == 0, done.stderr
        assert int(done.stdout.split()[-1]) * 1024 <= budget
