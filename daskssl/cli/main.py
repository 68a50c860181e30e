"""The command group, and the commands that start no job of the user's."""

from typing import Any

import click

import daskssl
from daskssl.cli.building import build, import_, match
from daskssl.cli.common import Commands, json_option, reading_options, source_of
from daskssl.cli.display import evaluation_lines, graph_lines, result_lines, show
from daskssl.cli.labeling import label


@click.group(
    cls=Commands,
    commands=[build, import_, label, match],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(daskssl.__version__, prog_name="daskssl")
def main() -> None:
    """Label every row of a large table from a few known labels.

    First `build` a graph from features or `import` one, then `label` it from the seeds.

    Exit codes: 0 done, 1 a bug, 2 usage, 3 bad or damaged data, 4 not converged.
    """


@main.command()
@json_option
def demo(as_json: bool) -> None:
    """Label generated spirals from a few seeds, and print the accuracy."""
    from daskssl.cli import demo

    click.echo("The first run also compiles the kernels, which takes some seconds.", err=True)
    report = demo.run_demo()
    lines = {
        "data": f"{demo.ROWS:,} points on {demo.ARMS} spirals, {demo.SEEDS_AN_ARM} labeled on each",
        **result_lines(report),
        "accuracy": f"{report['accuracy']:.1%}",
        "baseline": f"{report['nearest_seed_accuracy']:.1%} by copying the nearest seed's label",
    }
    show(report, lines, as_json=as_json)


@main.command()
@click.argument("predictions")
@click.option("--gold", required=True, metavar="FILE", help="Rows of id and true label.")
@reading_options("GOLD", "id,label", unlabeled=True)
@click.option("--memory", metavar="SIZE", help="Most memory of the process, such as 2GB.")
@json_option
def evaluate(predictions: str, gold: str, memory: str | None, as_json: bool, **given: Any) -> None:
    """Measure PREDICTIONS against true labels, leaving out the seeds."""
    report = daskssl.evaluate(predictions, source_of(gold, given), memory=memory)
    show(report, evaluation_lines(report), as_json=as_json)


@main.command()
@click.argument("store")
@json_option
def info(store: str, as_json: bool) -> None:
    """Describe a stored graph."""
    report = daskssl.open_graph(store).report
    lines = graph_lines(report) | {"format": f"version {report['format_version']}"}
    show(report, lines, as_json=as_json)
