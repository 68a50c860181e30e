"""The examples that users copy."""

import doctest
import io
import logging
import os
import re
import runpy
import shlex
import subprocess
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from tools.examples import Example, lines_agree, read_examples

ROOT = Path(__file__).parents[1]

GUIDES = ["README.md", "docs/embeddings.md", "docs/edge-lists.md", "docs/regression.md"]
"""These make their own files."""
AFTER_THE_TUTORIAL = [
    "docs/b-matching.md",
    "docs/blend.md",
    "docs/checking.md",
    "docs/formats.md",
    "docs/graphs.md",
    "docs/memory.md",
    "docs/methods.md",
    "docs/new-rows.md",
    "docs/operations.md",
    "docs/reference.md",
    "docs/updating.md",
]
"""These use the files that the tutorial's first two examples leave."""


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    import_module("daskssl.runtime.progress")  # It sets up the logger.
    logger = logging.getLogger("daskssl")
    for name in ("handlers", "propagate"):  # An example sets these, and later tests need them back.
        monkeypatch.setattr(logger, name, getattr(logger, name))


def run_command(line):
    """Run one line of shell, and return what it prints. Python runs in this process, for speed."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "daskssl":
        failure = re.search(r"# Exits with (\d+)", line)
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == (int(failure[1]) if failure else 0), done.output
        return done.output if failure else done.stdout
    if program == "cd":
        os.chdir(*arguments)
        return ""
    if program == "python" and arguments[0].startswith("pipelines/"):
        with mock.patch("sys.argv", arguments):
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        return ""
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_examples(page, first=None):
    """Run a page's examples, or its `first` few, and check the output that it shows for them.

    Returns what each call of the command daskssl printed.
    """
    examples = read_examples(ROOT / page)[:first]
    runs_its_job = any("daskssl run" in example.code for example in examples)
    variables = {"__name__": "__main__"}
    printed_by_daskssl = []
    for example in examples:
        printed = io.StringIO()
        if example.language == "python":
            with redirect_stdout(printed):
                exec(example.code, variables)
        elif example.language == "toml":
            Path("job.toml").write_text(example.code)
            if not runs_its_job:
                printed_by_daskssl.append(run_command("daskssl run job.toml"))
        else:
            for line in example.code.splitlines():
                text = run_command(line)
                printed.write(text)
                if line.startswith("daskssl"):
                    printed_by_daskssl.append(text)
        example.check(printed.getvalue())
    return printed_by_daskssl


def modules_with_examples():
    """Return the name of every module of daskssl that has a doctest."""
    paths = sorted((ROOT / "daskssl").rglob("*.py"))
    return [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in paths
        if re.search(r"^ *>>> ", path.read_text("utf-8"), re.M)
    ]


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_prints_what_it_shows(page, empty_folder):
    run_examples(page)


@pytest.mark.parametrize("page", AFTER_THE_TUTORIAL)
def test_a_page_prints_what_it_shows_in_the_tutorials_folder(page, empty_folder):
    run_examples("docs/tutorial.md", first=2)
    run_examples(page)


def test_the_tutorial_goes_as_it_says(empty_folder):
    printed = run_examples("docs/tutorial.md")
    assert next(text for text in printed if "doubt" in text).splitlines()[1].startswith("img0 ")


def test_the_guide_to_cells_labels_the_query(empty_folder):
    run_examples("docs/cells.md")
    labels = pd.read_csv("types.csv")["label"]
    assert labels[:240].tolist() == ["B"] * 60 + ["T"] * 120 + ["monocyte"] * 60


def test_the_nightly_guide_runs_the_job_of_the_pipeline(empty_folder):
    run_examples("docs/nightly.md")
    assert (ROOT / "pipelines/nightly/job.toml").read_text().endswith(Path("job.toml").read_text())


@pytest.mark.slow
def test_the_guide_to_clusters_runs_on_workers(empty_folder):
    run_examples("docs/clusters.md")
    assert len(pd.read_parquet("predictions")) == 1797


def test_the_examples_of_every_page_are_run():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    pages = [path.name for path in ROOT.glob("docs/*.md") if read_examples(path)]
    not_run = [page for page in pages if f'"docs/{page}"' not in tests]
    assert not_run == ["performance.md"]  # The benchmarks take hours.


def test_shown_output_may_differ_only_by_rounding():
    assert lines_agree("accuracy  98.0% of 1,600 in … s", "accuracy 97.9% of 1,600 in 0.7 s")
    assert not lines_agree("accuracy 98.0%", "accuracy 94.0%")
    assert not lines_agree("img1000 seven", "img1001 seven")
    with pytest.raises(AssertionError, match="should print"):
        Example("sh", "daskssl", shown="first\nsecond\n").check("second\nfirst\n")


def test_every_link_leads_somewhere():
    others = ("README.md", "pipelines/README.md", "storage/FORMAT.md")
    for page in (*ROOT.glob("docs/*.md"), *(ROOT / name for name in others)):
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page, anchor)


@pytest.mark.parametrize("module", modules_with_examples())
def test_docstring_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    failed, tried = doctest.testmod(import_module(module))
    assert tried > 0
    assert failed == 0


def test_the_reference_names_everything_public():
    page = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in daskssl.__all__ if f"`{name}" not in page] == []
