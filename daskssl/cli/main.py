"""The commands."""

from dataclasses import fields
from typing import Any

import click

import daskssl
from daskssl.cli.common import Commands, cluster, job_options, json_option
from daskssl.cli.display import graph_lines, plan_lines, result_lines, show
from daskssl.errors import NotConverged, UsageError
from daskssl.graph.metrics import METRICS
from daskssl.graph.options import KNN, SEARCHES, SYMMETRIZATIONS, Binary, Gaussian
from daskssl.labeling.balance import BALANCES
from daskssl.methods.walk import HEURISTICS
from daskssl.solvers.options import MAX_ITER, SOLVERS, TOL, choose_stopping

_METHODS = {name.lower(): name for name in ("GRF", "LGC", "Adsorption", "MAD")}


def _choice(choices: Any) -> "click.Choice[str]":
    return click.Choice(list(choices), case_sensitive=False)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(daskssl.__version__, prog_name="daskssl")
def main() -> None:
    """Label every row of a large table from a few known labels.

    First `build` a graph from the features, then `label` it from the seeds.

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
@click.argument("features")
@click.argument("graph")
@click.option("--edges", type=_choice(["knn"]), default="knn", expose_value=False)
@click.option("-k", type=int, default=KNN.k, help="Neighbors a row.")
@click.option("--symmetrize", type=_choice(SYMMETRIZATIONS), default=KNN.symmetrize)
@click.option("--weights", type=_choice(["gaussian", "binary"]), default="gaussian")
@click.option("--sigma", type=float, help="Gaussian width. [default: from the data]")
@click.option("--metric", type=_choice(METRICS), default="euclidean")
@click.option("--search", type=_choice(SEARCHES), default="auto")
@click.option("--recall", type=float, default=0.98, help="Target of approximate search.")
@job_options
def build(features: str, graph: str, as_json: bool, **given: Any) -> None:
    """Build GRAPH from FEATURES, a .npy file or a Zarr array with one row a node."""
    from daskssl.graph.build import Settings, preview_build

    if given["weights"] == "binary" and given["sigma"] is not None:
        raise UsageError("--sigma has no effect on binary weights. Leave it out.")
    settings = {
        "edges": KNN(given["k"], given["symmetrize"]),
        "weights": Binary() if given["weights"] == "binary" else Gaussian(given["sigma"]),
        **{name: given[name] for name in ("metric", "search", "recall")},
    }
    how = {name: given[name] for name in ("memory", "overwrite")}
    with cluster(given["scheduler"]):
        if given["dry_run"]:
            report = preview_build(features, graph, Settings(**settings), **how)
            return show(report, plan_lines(report), as_json=as_json)
        how |= {"scratch": given["scratch"], "progress": True}
        report = daskssl.build_graph(features, graph, **settings, **how).report
    show(report, graph_lines(report), as_json=as_json)


@main.command()
@click.argument("graph")
@click.option("--seeds", required=True, metavar="FILE", help="Rows of id, label, optional weight.")
@click.option("--out", required=True, metavar="FILE", help="A .parquet, .tsv or .csv to write.")
@click.option("--method", type=_choice(_METHODS), help="[default: grf; lgc for a single class]")
@click.option("--mu", type=float, help="Of LGC. [default: 0.05]")
@click.option("--mu1", type=float, help="Of MAD: agreement with seeds. [default: 1]")
@click.option("--mu2", type=float, help="Of MAD: agreement with neighbors. [default: 0.01]")
@click.option("--mu3", type=float, help="Of MAD: shrinkage. [default: 0.01]")
@click.option("--beta", type=float, help="Of Adsorption and MAD. [default: 2]")
@click.option("--heuristic", type=_choice(HEURISTICS), help="Likewise. [default: paper]")
@click.option(
    "--normalize-seeds/--no-normalize-seeds", default=None, help="Likewise. [default: on]"
)
@click.option("--balance", default="auto", help="auto, none, uniform, or priors: cat=0.9,dog=0.1")
@click.option("--solver", type=_choice(SOLVERS), default="auto")
@click.option("--tol", type=float, help=f"Relative residual to reach. [default: {TOL:g}]")
@click.option("--max-iter", type=int, help=f"[default: {MAX_ITER}]")
@click.option("--iterations", type=int, help="Make exactly this many Jacobi sweeps instead.")
@job_options
def label(graph: str, seeds: str, out: str, as_json: bool, **given: Any) -> None:
    """Spread the seeds' labels over GRAPH, and write a prediction for every node."""
    from daskssl.formats.predictions import check_output
    from daskssl.labeling.propagate import plan_job

    method, balance = _method(given), _balance(given["balance"])
    stopping = {name: given[name] for name in ("solver", "tol", "max_iter", "iterations")}
    check_output(out, overwrite=given["overwrite"])
    failure = None
    with cluster(given["scheduler"]):
        if given["dry_run"]:
            job = plan_job(
                graph, seeds, method, balance, choose_stopping(**stopping), given["memory"]
            )
            return show(job.describe(), plan_lines(job.describe()), as_json=as_json)
        how = {"memory": given["memory"], "scratch": given["scratch"], "progress": True}
        try:
            result = daskssl.propagate(graph, seeds, method, balance=balance, **stopping, **how)
        except NotConverged as error:
            result, failure = error.result, error
    result.export(out, overwrite=given["overwrite"])
    show(result.report, result_lines(result.report) | {"written to": out}, as_json=as_json)
    if failure:
        raise NotConverged(f"{failure} The partial result is in {out}.")


@main.command()
@click.argument("store")
@json_option
def info(store: str, as_json: bool) -> None:
    """Describe a stored graph."""
    report = daskssl.open_graph(store).report
    lines = graph_lines(report) | {"format": f"version {report['format_version']}"}
    show(report, lines, as_json=as_json)


def _method(given: dict[str, Any]) -> Any:
    kinds = {key: getattr(daskssl, name) for key, name in _METHODS.items()}
    takes = {key: [field.name for field in fields(kind)] for key, kind in kinds.items()}
    options = {name: given[name] for key in kinds for name in takes[key] if given[name] is not None}
    for name in options:
        if name not in takes[given["method"] or "grf"]:
            owners = " or ".join(key for key in kinds if name in takes[key])
            raise UsageError(
                f"--{name.replace('_', '-')} has no effect on {given['method'] or 'grf'}. "
                f"Leave it out, or choose --method {owners}."
            )
    return kinds[given["method"]](**options) if given["method"] else None


def _balance(text: str) -> str | dict[str, float]:
    if text.lower() in BALANCES:
        return text.lower()
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {label.strip(): float(prior) for label, prior in pairs}
    except ValueError as error:
        raise UsageError(
            f"--balance is {text!r}. Give {', '.join(BALANCES)}, or priors as in cat=0.9,dog=0.1."
        ) from error
