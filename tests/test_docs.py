"""The examples that users copy."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskssl
from tests.samples import blobs

ROOT = Path(__file__).parents[1]


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, truth = blobs(np.random.default_rng(0), 1000, 8, apart=2)
    np.save("features.npy", x)
    pd.DataFrame({"id": range(40), "label": truth[:40]}).to_csv("seeds.csv", index=False)
    return truth


def test_the_readmes_python_runs(truth):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    exec(code, {})
    assert (pd.read_parquet("predictions.parquet")["label"].astype(int) == truth).mean() > 0.9


@pytest.mark.parametrize(
    "module",
    [
        "graph.build",
        "graph.importing",
        "graph.matching.bipartite",
        "labeling.propagate",
        "quality.evaluate",
    ],
)
def test_docstring_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    failed, tried = doctest.testmod(import_module(f"daskssl.{module}"))
    assert failed == 0 < tried


def test_the_reference_names_everything_public():
    page = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in daskssl.__all__ if f"`{name}" not in page] == []
