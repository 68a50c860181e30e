"""Stores, inputs and outputs behind URLs. The S3 server is moto's, on loopback."""

import gzip
import itertools
import json
import os
import pickle
import shutil
import sys

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import daskssl
from daskssl.store import urls
from tests.faults import write_job
from tests.samples import blobs

X, TRUTH = blobs(np.random.default_rng(0), 200, 4)
SEEDS = {i: int(TRUTH[i]) for i in range(20)}


@pytest.fixture(params=["s3", "memory"])
def remote(request, tmp_path):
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


@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_input_reads_as_it_does_from_a_disk(remote, tmp_path, new_store):
    (folder := tmp_path / "in" / "parts").mkdir(parents=True)
    folder, table = folder.parent, pd.DataFrame(X, columns=list("abcd"))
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
    for (
        name
    ) in "x.npy x.npz coo.npz parts parts/*.parquet x.csv.gz x.zarr cells.zarr/X cells.zip".split():  # noqa: SIM905
        found = daskssl.build_graph(f"{remote}/{name}", new_store()).to_scipy().toarray()
        np.testing.assert_allclose(found, expected, 1e-4, err_msg=name)
    with pytest.raises(daskssl.DataError, match=r"nothing\.csv: No such file"):
        daskssl.build_graph(f"{remote}/nothing.csv", new_store())


def test_a_whole_job_lies_behind_a_url(remote, tmp_path, limit):
    job = write_job(tmp_path / "job", 600, label="method = 'mad'")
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
    assert daskssl.verify(f"{remote}/graph.zarr")["chunks"] == 10
    assert len(daskssl.predict(f"{remote}/result.zarr", f"{remote}/x.npy")) == 600


def test_a_lost_object_is_an_error(remote):
    graph = daskssl.build_graph(X, f"{remote}/g.zarr")
    with pytest.raises(daskssl.UsageError, match="already holds"):
        daskssl.build_graph(X, f"{remote}/g.zarr")
    (graph._stored.weights.path / "c/0").unlink()
    for read in (graph.to_scipy, lambda: daskssl.verify(graph.path)):
        with pytest.raises(daskssl.DataError, match="weights/c/0 is damaged: the chunk is missing"):
            read()


def test_passing_errors_are_ridden_out_and_lasting_ones_resumed(bucket, s3, job_on_s3, monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", (0.01,) * 3)
    requests, local = itertools.count(), daskssl.run_job(job_on_s3)
    expected = listing(f"{bucket}/predictions.parquet")
    s3.fails = lambda _: next(requests) % 25 == 0
    daskssl.run_job(job_on_s3, fresh=True)
    s3.fails = None
    assert (s3.failed > 5, listing(f"{bucket}/predictions.parquet")) == (True, expected)

    s3.fails = lambda request: (
        request["REQUEST_METHOD"] == "PUT" and "/weights/c" in request["PATH_INFO"]
    )
    with pytest.raises(daskssl.TryAgain, match="weights/c/0 failed 4 times"):
        daskssl.run_job(job_on_s3, fresh=True)
    s3.fails = None
    assert (
        daskssl.open_result(f"{bucket}/result.zarr").report["counts"]
        == local["stages"]["label"]["report"]["counts"]
    )
    assert daskssl.run_job(job_on_s3, fresh=True)["stages"]["build"]["report"]["resumed_tasks"]
    assert listing(f"{bucket}/predictions.parquet") == expected


@pytest.fixture
def job_on_s3(bucket, tmp_path):
    job = write_job(tmp_path / "job", 600)
    text = job.read_text()
    for name in ("graph.zarr", "result.zarr", "predictions.parquet"):
        text = text.replace(f'"{name}"', f'"{bucket}/{name}"')
    job.write_text(text)
    return job


@pytest.mark.parametrize("start", ["http://me:hunter2", "http://hunter2", "s3://me:a/hunter2"])
def test_secrets_in_a_url_are_never_shown(start, tmp_path, monkeypatch):
    monkeypatch.setattr(urls, "PAUSES", ())
    with pytest.raises(daskssl.Error) as failure:
        daskssl.build_graph(f"{start}@127.0.0.1:9/x.npy?token=hunter2", tmp_path / "g")
    assert "127.0.0.1:9/x.npy" in str(failure.value)
    assert "hunter2" not in str(failure.value)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(daskssl.UsageError, match=r"daskssl\[s3\]"):
        daskssl.open_graph("s3://bucket/graph.zarr")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_store_is_unpickled(build, tmp_path):
    zarr.save_array(theirs := tmp_path / "x.zarr", X, zarr_format=2)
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
