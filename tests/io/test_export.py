"""Results as folders of Parquet files, and as Dask DataFrames."""

import gc
import json
import os
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from daskssl.io import chunked_table, export
from daskssl.labeling.deciding import decide
from daskssl.store import fs
from tests.faults import intercept_batches, write_job

ROWS = 300
PARTS = [f"part-{part:05}.parquet" for part in range(5)]


@pytest.fixture
def graph(load, monkeypatch):
    """A chain, whose last ten nodes are cut off. A result on it has five partitions."""
    links = np.ones(ROWS - 1)
    links[-10] = 0
    chain = scipy.sparse.diags_array([links, links], offsets=[1, -1]).tocsr()
    chain.eliminate_zeros()
    graph = load(chain)
    monkeypatch.setattr(decide, "_MOST_CHUNK_ROWS", 32)
    monkeypatch.setattr(chunked_table, "PARTITION_VALUES", 7 * 64)
    return graph


@pytest.fixture
def result(graph):
    return daskssl.propagate(graph, {0: 7, 101: 8})


def assert_same_rows(found, expected):
    def plain(table):
        return table.astype(object).where(table.notna(), None)

    pd.testing.assert_frame_equal(plain(found), plain(expected), check_index_type=False)


def names_in(folder):
    return sorted(child.name for child in fs.children(fs.locate(folder, "folder")))


def test_a_folder_has_the_rows_of_a_file_in_order(result, scheduler, tmp_path):
    result.export(tmp_path / "one.parquet")
    result.export(tmp_path / "out/many")
    assert names_in(tmp_path / "out") == ["many"]
    assert names_in(tmp_path / "out/many") == ["_SUCCESS", "_daskssl.json", *PARTS]
    expected = pd.read_parquet(tmp_path / "one.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/many"), expected)
    assert len(dd.read_parquet(tmp_path / "out/many")) == ROWS
    assert daskssl.evaluate(tmp_path / "out/many", {1: 7, 100: 7})["accuracy"] == 0.5


@pytest.mark.parametrize("place", ["swapped", "renamed", "current", "memory", "bucket"])
def test_a_smaller_export_leaves_nothing_of_the_last(place, result, tmp_path, monkeypatch, request):
    folder = f"{tmp_path}/out.parquet/"
    if place == "renamed":
        monkeypatch.setattr(fs, "_swap", lambda *_: False)
    elif place == "current":
        Path(folder).mkdir()
        monkeypatch.chdir(folder)
    elif place == "memory":
        folder = f"memory://{tmp_path.name}/out"
    elif place == "bucket":
        folder = f"{request.getfixturevalue('bucket')}/out"
    result.export(folder)
    assert len(pd.read_parquet(folder)) == ROWS
    with pytest.raises(daskssl.UsageError, match="already holds an export"):
        result.export(folder)
    fs.write_bytes(fs.locate(folder, "folder") / ".gitignore", b"*")
    result.export(folder, per_label=2, overwrite=True)
    assert names_in(folder) == [".gitignore", "_SUCCESS", "_daskssl.json", PARTS[0]]
    assert Path.cwd().exists()
    assert_same_rows(pd.read_parquet(folder), result.to_pandas(per_label=2))


@pytest.mark.parametrize("name", ["notes.txt", "part-00005.parquet", "sub/part-00000.parquet"])
@pytest.mark.parametrize("was_exported", [False, True])
def test_a_folder_with_a_users_file_is_never_replaced(result, tmp_path, name, was_exported):
    folder = tmp_path / "out"
    if was_exported:
        result.export(folder)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("mine")
    before = names_in(folder)
    with pytest.raises(daskssl.UsageError, match="never replaced"):
        result.export(folder, overwrite=True)
    assert (names_in(folder), (folder / name).read_text()) == (before, "mine")


def test_sparks_folder_and_a_file_without_a_suffix_are_not_ours(result, tmp_path):
    (tmp_path / "spark").mkdir()
    for name in (f"spark/{PARTS[0]}", "spark/_SUCCESS", "file"):
        (tmp_path / name).touch()
    for name, message in [("spark", "never replaced"), ("file", "is a file")]:
        with pytest.raises(daskssl.UsageError, match=message):
            result.export(tmp_path / name, overwrite=True)


def test_a_failed_export_leaves_the_last_one_whole(result, tmp_path, monkeypatch):
    def fail_after_the_tasks(run_batch, batch, on_result):
        run_batch(batch, on_result)
        raise KeyboardInterrupt

    result.export(tmp_path / "out/table", per_label=2)
    intercept_batches(monkeypatch, fail_after_the_tasks)
    with pytest.raises(KeyboardInterrupt):
        result.export(tmp_path / "out/table", overwrite=True)
    assert names_in(tmp_path / "out") == ["table"]
    assert len(pd.read_parquet(tmp_path / "out/table")) == 4


def test_parts_that_were_being_moved_in_are_not_marked_whole(result, tmp_path, monkeypatch):
    def move_only_the_first(source, target):
        if source.name != "0":
            raise KeyboardInterrupt
        fs.move_file(source, target)

    folder = f"memory://{tmp_path.name}/out"
    result.export(folder, ranks=2)
    with monkeypatch.context() as patch:
        patch.setattr(export, "move_file", move_only_the_first)
        with pytest.raises(KeyboardInterrupt):
            result.export(folder, overwrite=True)
    assert set(names_in(folder)) - {PARTS[0]} == {"_daskssl.json"}
    result.export(folder)
    assert len(pd.read_parquet(folder)) == ROWS


def test_a_link_to_a_folder_stays_a_link(result, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    result.export(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert len(pd.read_parquet(tmp_path / "real")) == ROWS


def test_the_dask_dataframe_equals_the_pandas_one_and_outlives_its_result(graph, scheduler):
    result = daskssl.propagate(graph, {0: 7, 101: 8})
    expected = result.to_pandas(ranks=2)
    frame = result.to_dask(ranks=2)
    del result
    gc.collect()
    assert frame.npartitions > 4
    assert all((part.compute().dtypes == frame.dtypes).all() for part in frame.partitions)
    assert_same_rows(frame.compute(), expected)
    assert frame.loc[295].compute()["status"].tolist() == ["unreached"]
    assert frame["label"].count().compute() == ROWS - 10


def test_the_commands_write_folders(graph, tmp_path):
    (tmp_path / "seeds.csv").write_text("id,label\n0,1\n101,2\n")
    for command, flag in [("label", "--seeds"), ("regress", "--values")]:
        arguments = [command, graph.path, flag, tmp_path / "seeds.csv", "--out", tmp_path / command]
        done = CliRunner().invoke(main, list(map(str, arguments)))
        assert done.exit_code == 0, done.output
        assert pd.read_parquet(tmp_path / command)["id"].tolist() == list(range(ROWS))


def test_a_job_exports_its_folder_again_only_if_a_part_has_gone(tmp_path):
    job = write_job(tmp_path, 300)
    job.write_text(job.read_text().replace("predictions.parquet", "predictions"))
    statuses = [daskssl.run_job(job)["stages"]["export"]["status"] for _ in range(2)]
    (tmp_path / "predictions" / PARTS[0]).unlink()
    statuses.append(daskssl.run_job(job)["stages"]["export"]["status"])
    assert statuses == ["done", "skipped", "done"]
    assert json.loads((tmp_path / "predictions/_daskssl.json").read_text())["parts"] == 1


def test_workers_export_and_save_what_they_can_see(result, cluster, tmp_path, monkeypatch):
    from distributed import Client

    def note_process(run_batch, batch, on_result):
        stages.append((batch.stage, type(run_batch.args[0]).__name__))
        run_batch(batch, on_result)

    intercept_batches(monkeypatch, note_process)
    unseen = f"memory://{os.getpid()}{tmp_path.name}"
    for home, executor in [(tmp_path, "DistributedExecutor"), (unseen, "ThreadExecutor")]:
        stages = []
        with Client(cluster):
            result.export(f"{home}/out")
            result.save(f"{home}/saved")
        assert set(stages) == {("export", executor), ("save", executor)}
        saved = daskssl.open_result(f"{home}/saved")
        pd.testing.assert_frame_equal(saved.to_pandas(), result.to_pandas())
