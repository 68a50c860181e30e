import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import dask
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import daskssl
from daskssl.runtime import cluster as clusters
from daskssl.runtime.run import Run
from tests.faults import BUILD, IMPORT, litter, write_job

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def labels(folder):
    return pd.read_parquet(f"{folder}/predictions.parquet")["label"]


@contextmanager
def shell_cluster(file, workers):
    """Yield the scheduler's process."""
    quiet = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    commands = [
        ["scheduler", "--port", "0"],
        *[["worker", "--nthreads", "1", "--no-nanny"]] * workers,
    ]
    with ExitStack() as stack:
        processes = []
        for command in commands:
            line = [
                Path(sys.executable).with_name("dask"),
                *command,
                *quiet,
                "--scheduler-file",
                file,
            ]
            processes.append(stack.enter_context(subprocess.Popen(line, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].kill)
        with Client(scheduler_file=file) as client:
            client.wait_for_workers(workers, timeout=120)
        yield processes[0]


@pytest.fixture
def own_cluster():
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),  # Always restart them.
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("graph", [BUILD + "search = 'approximate'", IMPORT])
def test_a_worker_may_die_in_each_stage(graph, own_cluster, tmp_path, limit, monkeypatch):
    """It dies once its task has written, and before the scheduler hears of that."""
    limit(800)
    job, real = write_job(tmp_path / "job", graph=graph, label="folds = 2"), Run._run
    stages = daskssl.run_job(job)["stages"]
    expected, marks = (job.parent / "predictions.parquet").read_bytes(), tmp_path / "marks"
    marks.mkdir()

    def fatal(mark, task):
        result = task()
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            return result
        os.kill(os.getpid(), signal.SIGKILL)

    def run_fatally(run, jobs, keys, finish, remote):
        if remote:
            jobs = {
                i: partial(fatal, marks / keys[i].split("-")[0], task) for i, task in jobs.items()
            }
        real(run, jobs, keys, finish, remote)

    monkeypatch.setattr(Run, "_run", run_fatally)
    daskssl.run_job(job, fresh=True)
    every = {
        name for stage in stages.values() for name in stage.get("report", {}).get("seconds", ())
    }
    assert {mark.name for mark in marks.iterdir()} >= every - {"folds"}
    assert ((job.parent / "predictions.parquet").read_bytes(), litter(job)) == (expected, [])


def test_a_job_outlives_its_workers_and_resumes_on_others(own_cluster, job, limit, monkeypatch):
    limit(500)
    daskssl.run_job(job)
    expected, real, sweeps = labels(job.parent), Run.sweep, []

    def sweep(*arguments):
        if len(sweeps := sweep.calls) in (8, 12, 16):
            own_cluster.cluster.scale({8: 1, 12: 2, 16: 0}[len(sweeps)])
        sweeps.append(own_cluster.cluster.sync(own_cluster.cluster._correct_state))
        return real(*arguments)

    sweep.calls = sweeps
    monkeypatch.setattr(Run, "sweep", sweep)
    monkeypatch.setattr(clusters, "PATIENCE", 12)
    with pytest.raises(daskssl.TryAgain, match="no worker"):
        daskssl.run_job(job, fresh=True)
    monkeypatch.setattr(clusters, "PATIENCE", 120)
    own_cluster.cluster.scale(1)
    assert daskssl.run_job(job, fresh=False)["stages"]["label"]["report"]["resumed_tasks"] > 30
    assert labels(job.parent).equals(expected)


def test_workers_are_checked_before_any_work(cluster, job, monkeypatch):
    with Client(cluster) as client:
        with monkeypatch.context() as patch:
            patch.setattr(clusters, "code_version", lambda: "9.9")
            with pytest.raises(daskssl.UsageError, match=r"worker tcp.*client has daskssl 9\.9"):
                daskssl.run_job(job)
        before = client.run(lambda dask_worker: dask_worker.state.executed_count)
        with pytest.raises(daskssl.UsageError, match="does not see memory://"):
            daskssl.build_graph(job.parent / "x.npy", "memory://unseen/graph.zarr")
        assert client.run(lambda dask_worker: dask_worker.state.executed_count) == before


def test_no_scheduler_means_try_again(job, monkeypatch):
    monkeypatch.setattr("daskssl.runtime.connect.CONNECT_SECONDS", 0.3)
    for scheduler in ("tcp://127.0.0.1:9", str(job.parent / "scheduler.json")):
        with pytest.raises(daskssl.TryAgain, match="scheduler"):
            daskssl.run_job(job, scheduler=scheduler)


def test_local_workers_give_the_labels_of_threads(job):
    daskssl.run_job(job)
    expected = labels(job.parent)
    command = [sys.executable, "-m", "daskssl", "run", job, "--workers", "2", "--fresh"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert labels(job.parent).equals(expected)


def test_a_cluster_from_the_shell_with_the_stores_on_s3(bucket, tmp_path):
    job = write_job(tmp_path / "job", 9000, label="method = 'mad'")
    file = tmp_path / "scheduler.json"
    daskssl.run_job(job)
    text = job.read_text()
    for name in ("graph.zarr", "result.zarr", "predictions.parquet"):
        text = text.replace(f'"{name}"', f'"{bucket}/{name}"')
    job.write_text(text)
    with shell_cluster(file, 2):
        subprocess.run(
            [sys.executable, "-m", "daskssl", "run", job, "--scheduler", file], check=True
        )
    assert labels(bucket).equals(labels(job.parent))
    assert daskssl.open_result(f"{bucket}/result.zarr").report["plan"]["blocks"] > 1


def test_a_scheduler_that_falls_silent_ends_the_job(job, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE", 4)
    with shell_cluster(tmp_path / "scheduler.json", 1) as scheduler:

        def stop_it(*arguments, real=Run.sweep):
            scheduler.send_signal(signal.SIGSTOP)
            return real(*arguments)

        monkeypatch.setattr(Run, "sweep", stop_it)
        with pytest.raises(daskssl.TryAgain, match="gone or silent"):
            daskssl.run_job(job, scheduler=str(tmp_path / "scheduler.json"))


def test_a_job_changes_no_global_setting(job):
    def settings():
        return (
            dict(os.environ),
            dask.config.get("scheduler", None),
            signal.getsignal(signal.SIGTERM),
        )

    run_job = daskssl.run_job  # threadpoolctl sets a variable of its own when it is imported.
    before = settings()
    run_job(job, workers=1)
    assert settings() == before
