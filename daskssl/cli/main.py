"""The group of all commands, and the commands for whole jobs and whole stores."""

from typing import Any

import click

import daskssl
from daskssl.cli.building import build, import_, match, update
from daskssl.cli.checking import evaluate, explain, predict, report, suggest, suspects, tune
from daskssl.cli.classifying import classify
from daskssl.cli.comparing import compare
from daskssl.cli.display import graph_lines, job_lines, result_lines, show
from daskssl.cli.failures import CommandGroup
from daskssl.cli.flags import command
from daskssl.cli.labeling import label
from daskssl.cli.regression import regress


@command("demo")
def demo(as_json: bool) -> None:
    """Label generated spirals from a few seeds, and print the accuracy."""
    from daskssl.cli.demo import ARMS, ROWS, SEEDS_PER_ARM, run_demo

    click.echo("The first run also compiles the kernels, which takes some seconds.", err=True)
    report = run_demo()
    lines = {
        "data": f"{ROWS:,} points on {ARMS} spirals, {SEEDS_PER_ARM} labeled on each",
        **result_lines(report),
        "accuracy": f"{report['accuracy']:.1%}",
        "baseline": f"{report['nearest_seed_accuracy']:.1%} by copying the nearest seed's label",
    }
    show(report, lines, as_json=as_json)


@command("run")
@click.argument("job")
def run(job: str, as_json: bool, **given: Any) -> None:
    """Run the TOML file JOB, skipping what is up to date and resuming what was interrupted."""
    try:
        report = daskssl.run_job(job, **given, progress=True)
    except daskssl.GateFailed as error:
        if error.report and not as_json:  # The error names only the first gate that failed.
            show(error.report, job_lines(error.report), as_json=False)
        raise
    show(report, job_lines(report), as_json=as_json)


@command("info")
@click.argument("store")
def info(store: str, as_json: bool) -> None:
    """Describe a stored graph or result."""
    from daskssl.store.fs import locate
    from daskssl.store.manifest import read_manifest

    manifest = read_manifest(locate(store, "store"))
    if manifest["kind"] == "graph":
        report = daskssl.open_graph(store).report
        lines = graph_lines(report)
    else:
        report = daskssl.open_result(store).report
        lines = result_lines(report)
    lines["format"] = f"version {manifest['format_version']}"
    show(report, lines, as_json=as_json)


@command("verify")
@click.argument("store")
def verify(store: str, as_json: bool) -> None:
    """Check every chunk of a stored graph or result, and name what is damaged."""
    report = daskssl.verify(store, progress=True)
    verdict = f"whole: {report['chunks']:,} chunks in {report['arrays']} arrays"
    show(report, {report["kind"]: verdict}, as_json=as_json)


_MAKING = [demo, classify, build, import_, update, label, regress]
_CHECKING = [evaluate, compare, tune, report, suspects, suggest, explain, predict]


@click.group(
    cls=CommandGroup,
    commands=[*_MAKING, *_CHECKING, run, info, verify, match],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(daskssl.__version__, prog_name="daskssl")
def main() -> None:
    """Label every row of a large table from a few known labels.

    `classify` goes from features and seeds to labels in one step. For more control, first `build`
    a graph from features or `import` one, and then `label` it.

    Exit codes: 0 done, 1 a bug, 2 usage, 3 bad or damaged data, 4 not converged, 5 quality gate
    failed, 75 try again later.
    """
