"""Prints reports as a few lines of text, or as JSON.

Each ``*_lines`` function picks from one kind of report what a person wants to see.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import click

from daskssl.plan.budget import format_bytes

Report = Mapping[str, Any]
Lines = dict[str, object]
"""The text of each line, by its caption."""

# The JSON report has everything. The text stops at what fits on a screen.
_SHOWN_SEED_IDS = 10
_SHOWN_RANKS = 5
_SHOWN_CLASSES = 20

_UPDATE_COUNTS = (
    "added",
    "replaced",
    "removed",
    "unknown_ids",
    "searched_rows",
    "added_edges",
    "removed_edges",
)
_IMPORT_COUNTS = ("repeated_entries", "one_way_edges", "self_loops", "zero_weights", "pruned_edges")


def show(report: Report, lines: Mapping[str, object], *, as_json: bool) -> None:
    """Print `lines` and the report's warnings. With `as_json`, stdout gets only the report."""
    width = max(len(caption) for caption in lines)
    for caption, value in lines.items():
        click.echo(f"{caption:<{width}}  {_printable(value)}", err=as_json)
    for warning in report.get("warnings", []):
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        click.echo(json.dumps(report, indent=2, default=str))


def show_table(rows: Sequence[Mapping[str, object]], *, as_json: bool) -> None:
    """Print rows in aligned columns, headed by their keys. With `as_json`, they go to stderr."""
    if not rows:
        return
    table = [list(rows[0])]
    for row in rows:
        table.append([_printable(value) for value in row.values()])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        click.echo("  ".join(padded).rstrip(), err=as_json)


def _printable(value: object) -> str:
    """Return a value as text. Users' text must not reach a terminal as control characters."""
    if isinstance(value, float):
        return f"{value:.4g}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)


def _as_call(setting: object) -> str:
    """Spell a report's description of an object as a call, such as ``KNN(k=12)``."""
    if not isinstance(setting, Mapping):
        return str(setting)
    arguments = [
        f"{name}={value}" for name, value in setting.items() if name != "kind" and value is not None
    ]
    return f"{setting['kind']}({', '.join(arguments)})"


def _total_time(report: Report) -> str:
    """Return the time of all stages together."""
    return f"{sum(report['seconds'].values()):.1f} s"


def graph_lines(report: Report) -> Lines:
    """Summarize a graph, whether it was built or imported."""
    was_built = "search" in report
    return {
        "nodes": f"{report['nodes']:,} ({report['isolated_nodes']:,} without edges)",
        "edges": f"{report['edges']:,} (at most {report['most_neighbors']:,} at a node)",
        "components": f"{report['components']:,}",
        **(_build_lines(report) if was_built else _import_lines(report)),
        **_update_lines(report),
        "built in": _total_time(report),
    }


def _update_lines(report: Report) -> Lines:
    """Say what the last update of a graph has changed, and why if it rebuilt the graph."""
    update = report.get("update", {})
    counts = [
        f"{update[name]:,} {name.replace('_', ' ')}" for name in _UPDATE_COUNTS if name in update
    ]
    lines: Lines = {"update": ", ".join(counts)} if counts else {}
    if update.get("rebuilt"):
        lines["rebuilt"] = update["reason"]
    return lines


def _build_lines(report: Report) -> Lines:
    """Say how a graph was made from features."""
    settings = report["settings"]
    lines: Lines = {
        "graph": ", ".join(_as_call(settings[name]) for name in ("edges", "weights", "metric")),
        "search": report["search"],
    }
    if report["search"] == "approximate":
        lines["recall"] = f"{report['recall']:.3f} on {report['recall_rows']:,} sampled rows"
    if "gap" in report:  # It is a b-matching.
        lines["cost"] = (
            f"{report['cost']:.8g}, within {report['gap']:.1e} of the optimum over the "
            f"{report['bound_covers']}"
        )
    if "converged" in report:  # Belief propagation found the b-matching.
        ending = "converged" if report["converged"] else "not converged, and repaired"
        lines["beliefs"] = f"{report['bp_sweeps']} sweeps, {ending}"
    if report["sigma"] is not None:
        lines["sigma"] = f"{report['sigma']:.6g}"
    return lines


def _import_lines(report: Report) -> Lines:
    """Say how a graph was imported, and which of its edges were merged or left out."""
    lines: Lines = {"graph": f"imported, symmetrize={report['settings']['symmetrize']}"}
    for name in _IMPORT_COUNTS:
        if report.get(name):
            lines[name.replace("_", " ")] = f"{report[name]:,}"
    return lines


def result_lines(report: Report) -> Lines:
    """Summarize the result of a labeling."""
    lines: Lines = {
        "method": _as_call(report["method"]),
        "classes": f"{len(report['classes']):,}",
        "solver": _solver_line(report),
    }
    for status, count in report["counts"].items():
        lines[status] = f"{count:,}"
    held_out = report["held_out"]
    if held_out:
        low, high = held_out["interval"]
        on_seeds = held_out.get("accuracy_on_seeds", held_out["accuracy"])
        lines["held out"] = (
            f"{on_seeds:.1%} of {held_out['seeds']:,} seeds right; the accuracy is "
            f"likely between {low:.1%} and {high:.1%}"
        )
    if held_out and "majority_baseline" in held_out:  # Results of daskssl 0.1.0 lack it.
        lines["baseline"] = (
            f"{held_out['majority_baseline']:.1%} have the commonest label; the balanced accuracy "
            f"is {held_out['balanced_accuracy']:.1%}"
        )
    if ranking := report.get("held_out_ranking"):
        lines["ranking"] = (
            f"{ranking['seeds']:,} held-out seeds have a median rank of "
            f"{ranking['median_rank']:,.0f} among {ranking['candidates']:,} rows; average "
            f"precision {ranking['average_precision']:.4f}, and {ranking['baseline']:.4f} by chance"
        )
    for name, part in report.get("blend", {}).get("parts", {}).items():
        alone = "" if part["accuracy"] is None else f", {part['accuracy']:.1%} right by itself"
        lines[f"  {name}"] = f"weight {part['weight']:.2f}{alone}"
    if report.get("labeled_unreached") and not report.get("held_out_ranking"):
        lines["off the graph"] = f"{report['labeled_unreached']:,} predicted rows reach no seed"
    if report.get("balancing", {}).get("by") == "held-out seeds":
        lines["balanced"] = "by held-out seeds, since the other rows' class shares differ"
    if report["top_k"]:
        lines["dropped"] = f"{report['dropped_mass']:.1%} of a node's scores, on average"
    for key in ("corrected_seeds", "checked_seeds", "unlabeled_seed_rows"):
        if report.get(key):  # Older results lack these.
            lines[key.replace("_", " ")] = f"{report[key]:,}"
    if report["overruled_seeds"]:
        ids = report["overruled_seed_ids"][:_SHOWN_SEED_IDS]
        lines["overruled"] = f"{report['overruled_seeds']:,} seeds got another label, such as {ids}"
    lines["labeled in"] = _total_time(report)
    return lines


def _solver_line(report: Report) -> str:
    """Say how far a solve came."""
    ending = "converged" if report["converged"] else "not converged"
    return (
        f"{report['solver']}: {report['iterations']:,} iterations, "
        f"residual {report['residual']:.1e}, {ending}"
    )


def regression_lines(report: Report) -> Lines:
    """Summarize the result of a regression."""
    lines: Lines = {"method": _as_call(report["method"]), "solver": _solver_line(report)}
    for status, count in report["counts"].items():
        lines[status] = f"{count:,}"
    if held := report["held_out"]:
        lines["held out"] = (
            f"RMSE {held['rmse']:.3g} and MAE {held['mae']:.3g} on {held['seeds']:,} seeds"
        )
        lines["baseline"] = (
            f"RMSE {held['baseline_rmse']:.3g} and MAE {held['baseline_mae']:.3g} by the mean"
        )
    lines["solved in"] = _total_time(report)
    return lines


def classification_lines(report: Report) -> Lines:
    """Summarize a result together with the graph that was built for it."""
    graph = graph_lines(report["graph"])
    return {caption: graph[caption] for caption in ("nodes", "graph", "built in")} | result_lines(
        report
    )


def job_lines(report: Report) -> Lines:
    """Summarize a job, with a line for each stage and each gate."""
    lines: Lines = {}
    for name, stage in report["stages"].items():
        peak = format_bytes(stage["peak_bytes"])
        lines[name] = f"{stage['status']}, {stage['seconds']:.1f} s, at most {peak}"
        if stage["status"] == "done":
            lines |= _update_lines(stage.get("report") or {})
        for measure, gate in stage.get("gates", {}).items():
            lines[measure] = _gate_line(gate)
    if changes := report.get("changes"):
        counts = changes["counts"]
        lines["changes"] = (
            f"{_changed_line(changes)}; {counts['added']:,} added, {counts['removed']:,} removed"
        )
    return lines


def _gate_line(gate: Report) -> str:
    """Say what a gate found and asked for, and any baseline that keeps it from being met."""
    found = "not measured" if gate["found"] is None else f"{gate['found']:.2%}"
    if "most" in gate:
        line = f"{found}, and the gate allows {gate['most']:.2%}"
        return f"{line}; {gate['waived']}" if "waived" in gate else line
    line = f"{found}, and the gate is at {gate['least']:.2%}"
    if "unbeaten_baseline" in gate:
        line += f"; the majority baseline of {gate['unbeaten_baseline']:.2%} is not clearly beaten"
    return line


def comparison_lines(report: Report) -> Lines:
    """Summarize what `compare` counted."""
    counts = report["counts"]
    lines: Lines = {
        "rows": f"{report['old_rows']:,} before, {report['new_rows']:,} now",
        "changed": _changed_line(report),
    }
    for name in ("newly_labeled", "no_longer_labeled"):
        if report[name]:
            lines[f"  {name.replace('_', ' ')}"] = f"{report[name]:,}"
    return lines | {"added": f"{counts['added']:,}", "removed": f"{counts['removed']:,}"}


def _changed_line(report: Report) -> str:
    """Say how many of the rows that two results share have changed label."""
    changed, unchanged = report["counts"]["changed"], report["counts"]["unchanged"]
    share = report["changed_share"]
    return f"{changed:,} of {changed + unchanged:,} rows have another label ({share:.2%})"


def evaluation_lines(report: Report) -> Lines:
    """Summarize what `evaluate` measured, overall and for the largest classes."""
    hint = "needs ranked labels: run `label` with --ranks"
    ranks = f"(over the first {report['ranks']} labels of each row)"
    lines: Lines = {
        "rows": f"{report['rows']:,} ({report['seed_rows']:,} seeds left out)",
        "accuracy": f"{report['accuracy']:.2%}",
        "coverage": f"{report['coverage']:.2%}, with accuracy {report['accuracy_labeled']:.2%}",
        "macro-F1": f"{report['macro_f1']:.4f}",
        "MRR": hint if report["mrr"] is None else f"{report['mrr']:.5f} {ranks}",
        "PRBEP": hint if report["prbep"] is None else f"{report['prbep']:.4f} {ranks}",
    }
    if report["average_precision"] is not None:
        sought = f"for {report['ranked_class']!r:.30} among {report['ranked_rows']:,} rows"
        at_k = {
            f"precision at {k}": f"{share:.2%}" for k, share in report["precision_at_k"].items()
        }
        ranking: Lines = {
            "average precision": f"{report['average_precision']:.4f} {sought}",
            **at_k,
        }
        if sum(figures["predicted"] > 0 for figures in report["classes"].values()) == 1:
            return {"rows": lines["rows"]} | ranking  # The one label says only what was reached.
        lines |= ranking
    if report["l1_loss_by_rank"]:
        losses = report["l1_loss_by_rank"][:_SHOWN_RANKS]
        lines["L1 loss by rank"] = ", ".join(f"{loss:.3f}" for loss in losses if loss is not None)
    classes = report["classes"]
    largest_first = sorted(classes, key=lambda label: -classes[label]["support"])
    for label in largest_first[:_SHOWN_CLASSES]:
        figures = classes[label]
        shown = ", ".join(f"{name} {figures[name]:.3f}" for name in ("precision", "recall", "f1"))
        lines[f"class {label!r:.30}"] = f"{shown}; {figures['support']:,} rows"
    return lines


def plan_lines(report: Report) -> Lines:
    """Summarize the plan that a dry run made. That of an edge list lacks the number of nodes."""
    plan = report["plan"]
    nodes = report["nodes"]
    lines: Lines = {"nodes": f"{nodes:,}" if nodes else "known once the edges are read"}
    if "search" in report:
        lines["search"] = report["search"]
    if nodes:
        lines["blocks"] = (
            f"{plan['blocks']:,} of about {plan['block_rows']:,} rows, "
            f"{plan['threads']} at a time in a process"
        )
    stages = ", ".join(f"{name} {format_bytes(size)}" for name, size in plan["stage_bytes"].items())
    lines["budget"] = format_bytes(plan["budget_bytes"])
    lines["memory"] = f"{stages}; and up to {format_bytes(plan['cache_bytes'])} of cached blocks"
    lines["disk"] = f"about {format_bytes(plan['disk_bytes'])} at the peak, if nothing is cached"
    return lines
