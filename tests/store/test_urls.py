"""Stores, inputs and outputs behind URLs. The S3 server is moto's, on loopback."""

import gzip
import io
import itertools
import json
import os
import pickle
import shutil
import sys

import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import daskssl
from daskssl.store import urls
from daskssl.store.fs import children, files_under, locate, remove_tree, write_bytes
from daskssl.store.graph import GraphStore
from tests.faults import move_outputs_to, output, refusing_address, write_job
from tests.samples import blobs

X, _ = blobs(np.random.default_rng(0), 200, 4)
INPUTS = [
    "x.npy",
    "x.npz",
    "coo.npz",
    "parts",
    "parts/*.parquet",
    "x.csv.gz",
    "x.zarr",
    "cells.zarr/X",
    "cells.zip",
]


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def remote(request, tmp_path):
    """The URL of an empty folder."""
    return (
        request.getfixturevalue("bucket") if request.param == "s3" else f"memory://{tmp_path.name}"
    )


def upload(folder, url):
    for file in filter(lambda f: f.is_file(), folder.rglob("*")):
        with fsspec.open(f"{url}/{file.relative_to(folder).as_posix()}", "wb") as stream:
            stream.write(file.read_bytes())


def listing(url):
    fs, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    return {name: fs.cat_file(name) for name in fs.find(path)}


def test_a_url_acts_like_a_path(remote):
    folder = locate(remote, "store") / "odd [name]"
    file = folder / "inner/x.tar.gz"
    assert children(folder) == []
    write_bytes(file, b"0123456789")
    assert children(folder) == [file.parent]
    assert files_under(folder) == [file]
    assert (file.is_file(), file.parent.is_dir(), (folder / "x").exists()) == (True, True, False)
    assert (file.name, file.suffixes, file.stat().st_size) == ("x.tar.gz", [".tar", ".gz"], 10)
    with file.open() as stream:
        stream.seek(-4, io.SEEK_END)
        assert stream.read() == b"6789"
        with pytest.raises(OSError, match="too short"):
            stream.seek(-11, io.SEEK_END)
    remove_tree(folder)
    assert files_under(folder) == []


def test_a_failed_request_is_repeated_and_never_taken_for_a_missing_file(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ConnectionResetError

    file = locate(f"memory://{tmp_path.name}/file", "store")
    write_bytes(file, b"whole")
    monkeypatch.setattr(urls, "PAUSES", (0, 0))
    replies = iter([lambda: b"short"[:2], fail, lambda: b"whole"])
    monkeypatch.setattr(MemoryFileSystem, "cat_file", lambda *_, **__: next(replies)())
    assert file.open().read() == b"whole"
    monkeypatch.setattr(MemoryFileSystem, "info", fail)
    with pytest.raises(daskssl.TryAgain, match="failed 3 times in a row"):
        file.exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_input_reads_as_it_does_from_a_disk(remote, tmp_path, new_store):
    import anndata

    folder = tmp_path / "in"
    (folder / "parts").mkdir(parents=True)
    table = pd.DataFrame(X, columns=list("abcd"))
    np.save(folder / "x.npy", np.asfortranarray(X))
    scipy.sparse.save_npz(folder / "x.npz", scipy.sparse.csr_array(X))
    scipy.sparse.save_npz(folder / "coo.npz", scipy.sparse.coo_array(X))
    table[:90].to_parquet(folder / "parts/9.parquet", index=False)
    table[90:].to_parquet(folder / "parts/10.parquet", index=False)
    (folder / "x.csv.gz").write_bytes(gzip.compress(table.to_csv(index=False).encode()))
    zarr.save_array(folder / "x.zarr", X)
    anndata.AnnData(X).write_zarr(folder / "cells.zarr")
    shutil.make_archive(folder / "cells", "zip", folder / "cells.zarr")
    upload(folder, remote)
    expected = daskssl.build_graph(X, new_store()).to_scipy().toarray()
    for name in INPUTS:
        found = daskssl.build_graph(f"{remote}/{name}", new_store()).to_scipy().toarray()
        np.testing.assert_allclose(found, expected, 1e-4, err_msg=name)
    with pytest.raises(daskssl.DataError, match=r"nothing\.csv: No such file"):
        daskssl.build_graph(f"{remote}/nothing.csv", new_store())


@pytest.mark.slow
def test_a_whole_job_lies_behind_a_url(remote, tmp_path, limit):
    job = write_job(tmp_path / "job", 600, label="method = 'mad'\niterations = 3")
    job.write_text(f'scratch = "work"\n{job.read_text()}page = "page.html"\n')
    limit(400, cache=0)
    upload(job.parent, remote)
    daskssl.run_job(job)
    daskssl.run_job(f"{remote}/job.toml")
    files = listing(remote)
    with fsspec.open(f"{remote}/predictions.parquet") as file:
        assert file.read() == (job.parent / "predictions.parquet").read_bytes()
    assert not [name for name in files if ".daskssl-" in name or ".lock" in name]
    assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in files.values())
    again = daskssl.run_job(f"{remote}/job.toml")["stages"].values()
    assert {stage["status"] for stage in again} == {"skipped"}
    assert daskssl.verify(f"{remote}/graph.zarr")["chunks"] == 12
    assert len(daskssl.predict(f"{remote}/result.zarr", f"{remote}/x.npy")) == 600


def test_a_lost_object_is_an_error(remote):
    graph = daskssl.build_graph(X, f"{remote}/g.zarr")
    with pytest.raises(daskssl.UsageError, match="already holds"):
        daskssl.build_graph(X, f"{remote}/g.zarr")
    (GraphStore.open(graph.path).graph.weights.path / "c/0").unlink()
    for read in (graph.to_scipy, lambda: daskssl.verify(graph.path)):
        with pytest.raises(daskssl.DataError, match="weights/c/0 is damaged: the chunk is missing"):
            read()


@pytest.mark.slow
def test_transient_errors_are_ridden_out_and_persistent_ones_resumed(
    bucket, s3, tmp_path, monkeypatch
):
    def is_upload_of_weights(request):
        return request["REQUEST_METHOD"] == "PUT" and "/weights/c" in request["PATH_INFO"]

    monkeypatch.setattr(urls, "PAUSES", (0.01,) * 3)
    job = write_job(tmp_path / "job", 600)
    counts = daskssl.run_job(job)["stages"]["label"]["report"]["counts"]
    expected = [output(job)]
    move_outputs_to(job, bucket)

    requests = itertools.count()
    s3.fails = lambda _: next(requests) % 25 == 0
    daskssl.run_job(job)
    s3.fails = None
    assert s3.failed > 5
    assert list(listing(f"{bucket}/predictions.parquet").values()) == expected

    s3.fails = is_upload_of_weights
    with pytest.raises(daskssl.TryAgain, match="weights/c/0 failed 4 times"):
        daskssl.run_job(job, fresh=True)
    s3.fails = None
    assert daskssl.open_result(f"{bucket}/result.zarr").report["counts"] == counts
    assert daskssl.run_job(job, fresh=True)["stages"]["build"]["report"]["resumed_tasks"]
    assert list(listing(f"{bucket}/predictions.parquet").values()) == expected


@pytest.mark.parametrize("start", ["http://me:hunter2", "http://hunter2", "s3://me:a/hunter2"])
def test_secrets_in_a_url_are_never_shown(start, tmp_path, monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", ())
    with refusing_address() as address, pytest.raises(daskssl.Error) as failure:
        daskssl.build_graph(f"{start}@{address}/x.npy?token=hunter2", tmp_path / "g")
    assert f"{address}/x.npy" in str(failure.value)
    assert "hunter2" not in str(failure.value)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(daskssl.UsageError, match=r"daskssl\[s3\]"):
        daskssl.open_graph("s3://bucket/graph.zarr")


class Trap:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_store_is_unpickled(build, tmp_path):
    theirs = tmp_path / "x.zarr"
    zarr.save_array(theirs, X, zarr_format=2)
    about = json.loads((theirs / ".zarray").read_text()) | {"compressor": {"id": "pickle"}}
    (theirs / ".zarray").write_text(json.dumps(about))
    (theirs / "0.0").write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    with pytest.raises(daskssl.DataError, match="pickle codec"):
        build(theirs)
    file = next(build(X).path.glob("*/order/zarr.json"))
    file.write_text(file.read_text().replace("crc32c", "numcodecs.pickle"))
    with pytest.raises(daskssl.DataError, match="order is damaged"):
        daskssl.open_graph(file.parents[2])
    assert not (tmp_path / "ran").exists()
