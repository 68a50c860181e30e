"""Each script in pipelines/, run as a user would run it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.neighbors import kneighbors_graph

from tests.samples import blobs, write_fraud_files

pytestmark = pytest.mark.slow

X, TRUTH = blobs(np.random.default_rng(0), 400, 8)
IDS = [f"{i:04}" for i in range(400)]
LABELS = np.array(["cat", "dog", "émeu", "007"])[TRUTH]


@pytest.fixture(autouse=True)
def seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"ID": IDS, "Label": LABELS})[:40]
    table.to_csv("seeds.csv", sep=";", index=False, encoding="cp1252", lineterminator="\r\n")


def run(script, *arguments):
    command = [sys.executable, Path(__file__).parents[1] / "pipelines" / script, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def accuracy(table):
    return (table.set_index("id")["label"][IDS] == LABELS).mean()


def test_embeddings_in_a_folder_of_parquet_files():
    Path("parts").mkdir()
    for start in (0, 200):
        table = pd.DataFrame({"id": IDS, "embedding": list(X.astype("f4"))})
        table[start : start + 200].to_parquet(f"parts/{start}.parquet")
    run("label_embeddings.py", "parts", "seeds.csv", "out")
    assert accuracy(pd.read_parquet("out/predictions.parquet")) > 0.95


def test_a_sharded_edge_list():
    edges = pd.DataFrame(np.array(IDS)[np.column_stack(kneighbors_graph(X, 6).nonzero())])
    for part in range(3):
        edges[part::3].to_csv(f"e{part}.tsv.gz", sep="\t", header=False, index=False)
    run("label_edge_list.py", "e*.tsv.gz", "seeds.csv", "out")
    assert accuracy(pd.read_parquet("out/by_node.parquet")) > 0.95
    assert set(pd.read_parquet("out/by_label.parquet")["label"]) == set(LABELS)


def test_an_anndata_store():
    known = pd.Categorical(np.where(np.arange(400) < 40, LABELS, "unknown"))
    obs = pd.DataFrame({"type": known}, pd.Index(IDS, object))
    anndata.AnnData(obs=obs, obsm={"X_pca": X}).write_zarr("cells.zarr")
    run("label_cells.py", "cells.zarr", "type", "out")
    assert accuracy(pd.read_csv("out/cell_types.csv", dtype=str)) > 0.95


def test_a_reference_and_a_query_with_the_same_barcodes():
    obs = pd.DataFrame({"type": LABELS[:200]}, pd.Index(IDS[:200], object))
    anndata.AnnData(obs=obs, obsm={"X_pca": X[:200]}).write_h5ad("reference.h5ad")
    anndata.AnnData(obs=obs[[]], obsm={"X_pca": X[200:]}).write_h5ad("query.h5ad")
    run("label_cells.py", "reference.h5ad", "type", "out", "query.h5ad")
    assert (pd.read_parquet("out/obs.parquet")["predicted_label"] == LABELS[200:]).mean() > 0.95


def test_fraud_rings():
    unknown_bad = write_fraud_files(np.random.default_rng(0))
    run("rank_fraud.py", "logins.csv", "payments.csv", "known.csv", "out", "scores.csv")
    assert pd.read_csv("out/review.csv")["id"][:10].isin(unknown_bad).mean() >= 0.8
    assert "The top of the list" in Path("out/report.html").read_text("utf-8")


def test_the_slides_grid():
    page = run("slides_grid.py", "--splits", "1", "--sets", "BCI", "--picture", "rings.png")
    assert "| GTAM | b-matching, LLR |" in page
    assert Path("rings.png").stat().st_size > 10_000


def test_the_mad_papers_experiments():
    counts = np.random.default_rng(0).poisson(0.1 + np.eye(4).repeat(10, axis=1)[TRUTH])
    scipy.sparse.save_npz("counts.npz", scipy.sparse.csr_array(counts))
    pd.Series(LABELS).to_csv("gold.tsv", sep="\t", header=False)
    page = run("mad_experiments.py", "counts.npz", "gold.tsv", "-k", "20", "--trials", "1")
    (row,) = (line.split("|") for line in page.splitlines() if line.startswith("| MAD"))
    assert float(row[-3]) > 90
    assert "| 10,000 |" in page


@pytest.mark.skipif(sys.platform == "win32", reason="runs shell scripts")
@pytest.mark.parametrize("script", ["cron.sh", "slurm.sh", "cluster.sh", "jobqueue.py --local"])
def test_the_nightly_job(script):
    folder = shutil.copytree(Path(__file__).parents[1] / "pipelines/nightly", Path("nightly"))
    (folder / "in/embeddings").mkdir(parents=True)
    pd.DataFrame({"id": IDS, "embedding": list(X)}).to_parquet(folder / "in/embeddings/0.parquet")
    (folder / "in/seeds").mkdir()
    shutil.copy("seeds.csv", folder / "in/seeds")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(f"./{script}".split(), cwd=folder, env=os.environ | {"PATH": path}, check=True)
    assert accuracy(pd.read_parquet(folder / "out/predictions.parquet")) > 0.95
    assert (folder / "out/report.html").exists()
