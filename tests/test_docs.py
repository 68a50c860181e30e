"""The examples that users copy."""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from tests.samples import blobs

ROOT = Path(__file__).parents[1]


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, truth = blobs(np.random.default_rng(0), 1000, 8, apart=2)
    np.save("features.npy", x)
    pd.DataFrame({"id": range(40), "label": truth[:40]}).to_csv("seeds.csv", index=False)
    pd.DataFrame({"id": range(1000), "label": truth}).to_csv("gold.csv", index=False)
    return truth


def run_examples(page):
    """Run a page's Python, its daskssl commands and its job files, and return what they print."""
    commands = []
    for kind, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        if kind == "python":
            for made in ("graph.zarr", "predictions.parquet") * (page == "README.md"):
                Path(made).rename(f"by-commands-{made}")
            exec(code, {})
        elif kind == "toml":
            Path("job.toml").write_text(code)
            code = "daskssl run job.toml"
        for line in re.findall("^daskssl (.*)", code, re.M):
            commands.append(CliRunner().invoke(main, shlex.split(line), catch_exceptions=False))
            assert commands[-1].exit_code == 0, commands[-1].output
    return [command.stdout for command in commands]


@pytest.mark.parametrize("page", ["README.md", "docs/operations.md"])
def test_the_examples_label_the_rows(page, truth):
    assert run_examples(page)
    assert (pd.read_parquet("predictions.parquet")["label"].astype(int) == truth).mean() > 0.9


def test_the_tutorial_goes_as_it_says(truth):
    printed = run_examples("docs/tutorial.md")
    assert next(text for text in printed if "doubt" in text).splitlines()[1].startswith("img0 ")
    assert len(pd.read_csv("new.csv")) == 97


def test_the_estimators_example_runs(capsys):
    run_examples("docs/checking.md")
    assert capsys.readouterr().out.startswith("[2 2 7 8 2 0 1 2 6 3]")


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "storage/FORMAT.md"):
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [heading.replace(" ", "-") for heading in headings], (page, anchor)


@pytest.mark.parametrize(
    "module",
    [
        "graph.build",
        "graph.importing",
        "graph.matching.bipartite",
        "estimator",
        "labeling.predict",
        "labeling.propagate",
        "quality.explain",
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
