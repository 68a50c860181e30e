import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from tests.samples import blobs

LABEL = "label g.zarr --seeds seeds.tsv --out p.csv"


def run(line, code=0):
    done = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return done


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, truth = blobs(np.random.default_rng(0), 500, 8, apart=1.5)
    np.save("x.npy", x)
    (tmp_path / "seeds.tsv").write_text("".join(f"{i}\tc{truth[i]}\n" for i in range(30)))
    return np.char.add("c", truth.astype(str))


def test_build_label_info(truth):
    assert "500" in run("build x.npy g.zarr").stdout
    assert "converged" in run(LABEL).stdout
    assert (pd.read_csv("p.csv")["label"] == truth).mean() > 0.9
    assert "KNN(k=12, symmetrize=mean)" in run("info g.zarr").stdout
    assert json.loads(run("info g.zarr --json").stdout) == daskssl.open_graph("g.zarr").report


def test_flags_reach_the_library():
    flags = "--edges knn -k 5 --symmetrize max --weights binary --metric cosine --search exact"
    settings = json.loads(run(f"build x.npy g.zarr {flags} --memory 1GB --json").stdout)["settings"]
    assert settings["edges"] == {"kind": "KNN", "k": 5, "symmetrize": "max"}
    assert (settings["weights"], settings["metric"]) == ({"kind": "Binary"}, "cosine")
    flags = "--method MAD --mu2 1 --no-normalize-seeds --balance c0=1,c1=1,c2=2,c3=4 --iterations 3"
    report = json.loads(run(f"{LABEL} {flags} --json").stdout)
    assert (report["method"]["mu2"], report["method"]["normalize_seeds"]) == (1, False)
    assert (report["priors"], report["iterations"]) == ([0.125, 0.125, 0.25, 0.5], 3)


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        (
            "--edges b-matching -k 4 --solver bp",
            "edges",
            {"kind": "BMatching", "b": 4, "solver": "bp"},
        ),
        ("--edges epsilon --radius 3.5 --weights llr", "weights", {"kind": "LLR"}),
        ("--metric minkowski -p 3", "p", 3),
        ("--metric scipy.spatial.distance:cdist", "metric", "function cdist"),
        ("--kernel sklearn.metrics.pairwise:rbf_kernel", "metric", "kernel rbf_kernel"),
    ],
)
def test_every_kind_of_graph_has_its_flags(flags, key, value):
    assert json.loads(run(f"build x.npy g.zarr {flags} --json").stdout)["settings"][key] == value
    assert "500" in run("info g.zarr").stdout


def test_import_label_evaluate(truth, tmp_path):
    w = daskssl.build_graph("x.npy", "built.zarr").to_scipy().tocoo()
    pd.DataFrame({"a": w.row, "b": w.col, "w": w.data}).to_csv("edges.csv.gz", index=False)
    pd.DataFrame({"id": range(500), "label": truth}).to_csv("gold.csv", index=False)
    (tmp_path / "pairs.tsv").write_text("c0\tc1\n")
    assert "edges are read" in run("import edges.csv.gz g.zarr --dry-run").stdout
    assert "pruned edges" in run("import edges.csv.gz g.zarr --select a,b,w --prune 8").stdout
    run(f"{LABEL} --method maddl --similarity pairs.tsv --mu4 0.001 --top-k 2")
    assert "first 2 labels" in run("evaluate p.csv --gold gold.csv").stdout
    assert json.loads(run("evaluate p.csv --gold gold.csv --json").stdout)["accuracy"] > 0.9
    run(f"{LABEL} --per-label 3 --overwrite")
    assert len(pd.read_csv("p.csv")) == 12


def test_match_writes_the_pairs():
    np.save("y.npy", np.load("x.npy")[::-1])
    assert json.loads(run("match x.npy y.npy --out m.tsv --json").stdout)["cost"] == 0
    assert list(pd.read_csv("m.tsv", sep="\t")["right"]) == list(range(500))[::-1]


def test_not_converging_exits_4_and_keeps_the_partial_result():
    run("build x.npy g.zarr")
    done = run(f"{LABEL} --max-iter 2 --json", code=4)
    assert "did not converge" in done.stderr
    assert json.loads(done.stdout)["converged"] is False
    assert len(pd.read_csv("p.csv")) == 500


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("build x.npy g.zarr", 2, "--overwrite"),
        ("build x.npy h.zarr -k 500", 2, "at most 499"),
        ("build x.npy h.zarr --memory 50MB", 2, "at least"),
        ("build x.npy h.zarr --weights binary --sigma 1", 2, "no effect"),
        ("build seeds.tsv h.zarr --id-column 0", 3, "which hold the features"),
        ("build x.npy h.zarr --separator tab", 2, "no effect on a .npy file"),
        ("build x.npy h.zarr --edges epsilon", 2, "needs --radius"),
        ("build x.npy h.zarr --radius 1", 2, "--edges epsilon"),
        ("build x.npy h.zarr --metric nowhere:f", 2, "cannot be imported"),
        ("label g.zarr --seeds seeds.tsv --out seeds.tsv --overwrite", 2, "also an input"),
        ("import seeds.tsv h --max-bad-rows 1 --rejects seeds.tsv --overwrite", 2, "also an input"),
        (f"{LABEL} --method maddl", 2, "needs --similarity"),
        (f"{LABEL} --method poisson --beta 3", 2, "no effect on poisson"),
        ("info x.npy", 3, "not a daskssl store"),
        (f"{LABEL} --mu2 1", 2, "--method mad"),
        (f"{LABEL} --balance some", 2, "cat=0.9"),
        ("label g.zarr --seeds seeds.tsv --out seeds.tsv", 2, "already exists"),
        ("label g.zarr --seeds seeds.tsv --out p.xlsx", 2, ".parquet"),
        ("label g.zarr --seeds seeds.tsv --out x.npy/p.csv", 2, "not a folder"),
        ("label g.zarr --seeds none.tsv --out p.csv", 3, "none.tsv"),
    ],
)
def test_failures_have_a_message_and_their_exit_code(line, code, message, tmp_path):
    run("build x.npy g.zarr")
    done = run(line, code)
    assert (message in done.stderr, done.stdout) == (True, "")
    assert {file.name for file in tmp_path.iterdir()} == {"x.npy", "seeds.tsv", "g.zarr"}


def test_a_dry_run_shows_the_real_plan_and_writes_nothing(tmp_path):
    for line in ("build x.npy g.zarr", LABEL):
        before = set(tmp_path.rglob("*"))
        assert {"blocks", "memory", "disk"} <= set(run(f"{line} --dry-run").stdout.split())
        planned = json.loads(run(f"{line} --dry-run --json").stdout)["plan"]
        assert set(tmp_path.rglob("*")) == before
        assert planned.items() <= json.loads(run(f"{line} --json").stdout)["plan"].items()


def test_a_scheduler_address_runs_the_job_there(cluster):
    where = f"--scheduler {cluster.scheduler_address} --json"
    for line in ("build x.npy g.zarr", LABEL):
        assert json.loads(run(f"{line} {where}").stdout)["plan"]["budget_bytes"] == 1.5e9


def test_the_demo_beats_its_baseline():
    report = json.loads(run("demo --json").stdout)
    assert report["accuracy"] > 0.95 > 0.7 > report["nearest_seed_accuracy"]


def test_help_loads_no_heavy_library():
    code = "import sys, daskssl.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "dask", "zarr", "pyarrow", "scipy"} & set(loaded)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_bars_show_on_a_terminal_only():
    command = [sys.executable, "-m", "daskssl", "build", "x.npy", "g.zarr", "--overwrite"]
    env = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    logged = subprocess.run(command, capture_output=True, check=True, env=env).stderr
    assert (b" symmetrize: started\n" in logged, b"\x1b" in logged) == (True, False)
    ours, theirs = os.openpty()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with pytest.raises((OSError, EOFError)):  # noqa: PT012
            while part := os.read(ours, 4096):
                shown += part
            raise EOFError
    os.close(ours)
    assert b"symmetrize" in shown
    assert b"100%" in shown


def test_a_saved_result_answers_questions(truth, tmp_path):
    (tmp_path / "seeds.tsv").write_text("".join(f"{i}\t{truth[i + (i < 3)]}\n" for i in range(90)))
    run("build x.npy g.zarr")
    assert "seeds right" in run(f"{LABEL} --threshold 0.6 --save r.zarr").stdout
    assert "seeds right" in run("info r.zarr").stdout
    assert "whole" in run("verify r.zarr").stdout
    assert "--method grf --balance auto" in run("tune g.zarr --seeds seeds.tsv").stdout
    assert "suggested" in run("suspects r.zarr").stdout
    run("suggest r.zarr -n 7 --out next.csv")
    assert len(pd.read_csv("next.csv")) == 7
    assert json.loads(run("explain r.zarr 200 --json").stdout) == daskssl.explain("r.zarr", 200)
    assert (
        sum(json.loads(run("predict r.zarr x.npy --out n.csv --json").stdout)["counts"].values())
        == 500
    )
    run("report r.zarr --out r.html")
    assert "already exists" in run("report r.zarr --out r.html", 2).stderr
    assert json.loads(run(f"{LABEL} --start r.zarr --overwrite --json").stdout)["warm_start"]
    next(tmp_path.glob("g.zarr/*/order/c/0")).unlink()
    assert "order" in json.loads(run("verify g.zarr --json", 3).stdout)["damaged"][0]
