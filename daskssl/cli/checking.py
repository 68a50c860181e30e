"""The commands that question a result, or label new rows from it."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

import daskssl
from daskssl import exports
from daskssl.cli.display import Lines, evaluation_lines, show, show_table
from daskssl.cli.flags import command
from daskssl.defaults import CONFLICTS
from daskssl.errors import UsageError
from daskssl.options.execution import Execution
from daskssl.options.given import fill, list_seeds, make_carry, make_source
from daskssl.options.option import flag_of

if TYPE_CHECKING:
    import pyarrow as pa

    from daskssl.io.source import Source


@command("evaluate")
@click.argument("predictions")
def evaluate(predictions: str, gold: str, memory: str | None, as_json: bool, **given: Any) -> None:
    """Measure PREDICTIONS, or a saved result, against true labels, leaving out the seeds."""
    report = daskssl.evaluate(predictions, make_source(gold, given), memory=memory)
    show(report, evaluation_lines(report), as_json=as_json)


@command("tune")
@click.argument("graph")
def tune(
    graph: str,
    seeds: str,
    methods: tuple[str, ...],
    folds: int,
    top_k: int | None,
    conflicts: str,
    as_json: bool,
    **given: Any,
) -> None:
    """Compare methods and balancing on held-out seeds, and print the flags for `label`."""
    if "maddl" in methods:
        raise UsageError("MADDL needs a similarity, which only Python's tune can give it.")
    execution = fill(Execution, given)
    with execution.connected():
        tuning = daskssl.tune(
            graph,
            make_source(list_seeds(seeds, given), given),
            [exports.load(exports.METHODS[name])() for name in methods] or None,
            folds=folds,
            top_k=top_k,
            conflicts=conflicts,
            memory=execution.memory,
            scratch=execution.scratch,
            progress=True,
        )
    report = tuning.report
    show_table(_tuning_table(report["settings"], report["chosen"]), as_json=as_json)
    report["flags"] = _label_flags(report["settings"][report["chosen"]])
    if top_k:
        report["flags"] += f" --top-k {top_k}"
    if conflicts != CONFLICTS[0]:
        report["flags"] += f" --conflicts {conflicts}"
    chose_default = report["chosen"] == 0
    reason = "no other is clearly better" if chose_default else "clearly better than the default"
    show(report, {"chosen": f"{report['flags']} ({reason})"}, as_json=as_json)


def _tuning_table(settings: list[dict[str, Any]], chosen: int) -> list[Lines]:
    """Return a row for each setting that was tried, the best first."""
    marks = {0: "default", chosen: "chosen"}
    measure = "accuracy" if "accuracy" in settings[0] else "average_precision"
    best_first = sorted(range(len(settings)), key=lambda number: -settings[number][measure])
    rows: list[Lines] = []
    for number in best_first:
        setting = settings[number]
        figures: Lines
        if measure == "accuracy":
            low, high = setting["interval"]
            figures = {
                "accuracy": f"{setting['accuracy']:.1%}",
                "interval": f"{low:.0%} to {high:.0%}",
            }
        else:
            figures = {
                "average precision": f"{setting[measure]:.4f}",
                "median rank": f"{setting['median_rank']:,.0f}",
            }
        rows.append(figures | {"setting": _label_flags(setting), "": marks.get(number)})
    return rows


def _label_flags(setting: Mapping[str, Any]) -> str:
    """Return the flags of `label` for a tuned setting, without those that state a default."""
    parameters = dict(setting["method"])
    class_name = parameters.pop("kind")
    with_defaults = exports.load(class_name)()
    flags = [f"--method {class_name.lower()}"]
    for name, value in parameters.items():
        if value != getattr(with_defaults, name):
            flags.append(f"{flag_of(name)} {value:g}")
    flags.append(f"--balance {setting['balance']}")
    return " ".join(flags)


@command("predict")
@click.argument("result")
@click.argument("features")
def predict(
    result: str,
    features: str,
    graph: str | None,
    out: str,
    ranks: int,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Label the new rows in FEATURES from a saved RESULT, without building again."""
    execution = fill(Execution, given)
    # `predict` returns no report, so its warnings are caught to make one.
    with execution.connected(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        counts = daskssl.predict(
            daskssl.open_result(result, graph=graph),
            make_source(features, given),
            out,
            ranks=ranks,
            memory=execution.memory,
            scratch=execution.scratch,
            overwrite=overwrite,
            progress=True,
        )
    messages = [str(warning.message) for warning in caught if warning.category is UserWarning]
    lines = {status: f"{count:,}" for status, count in counts.items()}
    lines["written to"] = out
    show({"counts": counts, "warnings": messages}, lines, as_json=as_json)


@command("explain")
@click.argument("result")
@click.argument("id")
def explain(
    result: str, id: str, graph: str | None, count: int, as_json: bool, **given: Any
) -> None:
    """Show the neighbors and the seeds behind the label of one row of a saved RESULT.

    A neighbor's share is its part of the row's weight. Its support is its own score for the row's
    best class. The seeds' shares add up to the row's score.
    """
    report = daskssl.explain(daskssl.open_result(result, graph=graph), id, neighbors=count, **given)
    lines: Lines = {}
    for name in ("id", "label", "status", "held_out_label", "confidence", "margin", "novelty"):
        if report[name] is not None:
            lines[name.replace("_", " ")] = report[name]
    for name in ("reached", "by_features", "by_graph"):  # Only a blend has these.
        if report.get(name) is not None:
            lines[name.replace("_", " ")] = report[name]
    scores = (f"{entry['label']!r} {entry['score']:.4g}" for entry in report["scores"])
    lines["scores"] = ", ".join(scores)
    lines["edges"] = report["edges"]
    if report["seeds_note"]:
        lines["seeds"] = report["seeds_note"]
    show(report, lines, as_json=as_json)

    columns = ("id", "label", "status", "weight", "share", "support")
    rows = [{name: neighbor[name] for name in columns} for neighbor in report["neighbors"]]
    show_table(rows, as_json=as_json)
    if report["seeds"]:
        click.echo(err=as_json)
        show_table(_seeds_table(report["seeds"], report["other_seeds"]), as_json=as_json)


def _seeds_table(seeds: list[dict[str, Any]], others: dict[str, Any]) -> list[Lines]:
    """Return a row for each seed behind a score, and one for all the others."""
    rows: list[Lines] = [
        {
            "seed": seed["id"],
            "share": seed["share"],
            "of the score": f"{seed['fraction']:.1%}",
            "strongest path": " > ".join(map(str, seed["path"] or [])),
        }
        for seed in seeds
    ]
    if others["count"]:
        rows.append(
            dict.fromkeys(rows[0])
            | {"seed": f"{others['count']:,} others", "share": others["share"]}
        )
    return rows


@command("suspects")
@click.argument("result")
def suspects(
    result: str,
    graph: str | None,
    count: int,
    out: str | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Rank the seeds that are probably wrong, in a RESULT that was saved with --folds."""
    from daskssl.quality.suspects import suspect_table

    table = suspect_table(daskssl.open_result(result, graph=graph), count, *_selection(given, out))
    _write_or_show("suspects", table, out, overwrite=overwrite, as_json=as_json)


@command("suggest")
@click.argument("result")
def suggest(
    result: str,
    graph: str | None,
    count: int,
    out: str | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """List the rows to label next, from a saved RESULT or, before any seeds, from a graph.

    Fill in the list's column label, and give it as more seeds.
    """
    from daskssl.quality.suggest import suggestion_table

    source = daskssl.open_result(result, graph=graph) if graph else result
    table = suggestion_table(source, count, *_selection(given, out), given["memory"])
    _write_or_show("suggestions", table, out, overwrite=overwrite, as_json=as_json)


def _selection(given: Mapping[str, Any], out: str | None) -> tuple[str | None, "Source | None"]:
    """Return the type to list and the table to carry, which must not be the output."""
    from daskssl.io.output import refuse_inputs

    if out:
        refuse_inputs(out, [given["carry"]])
    return given["only"], make_carry(given)


def _write_or_show(
    name: str, table: "pa.Table", out: str | None, *, overwrite: bool, as_json: bool
) -> None:
    """Write a table to `out`, or without one print it. The report has its rows under `name`."""
    from daskssl.io.output import write_tables

    rows = table.to_pylist()
    lines: Lines = {name: len(rows)}
    if out:
        write_tables(out, [table], overwrite=overwrite)
        lines["written to"] = out
    else:
        show_table(rows, as_json=as_json)
    show({name: rows}, lines, as_json=as_json)


@command("report")
@click.argument("result")
def report(
    result: str,
    graph: str | None,
    out: str,
    gold: str | None,
    memory: str | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Write one self-contained HTML page about a saved RESULT."""
    saved = daskssl.open_result(result, graph=graph)
    gold_source = make_source(gold, given) if gold else gold
    only, carry = _selection(given, out)
    daskssl.write_report(
        saved, out, gold=gold_source, only=only, carry=carry, memory=memory, overwrite=overwrite
    )
    show(saved.report, {"written to": out}, as_json=as_json)
