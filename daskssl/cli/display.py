"""Reports as a few lines of text, or as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import click

from daskssl.plan.budget import format_bytes

Report = Mapping[str, Any]


def show(report: Report, lines: Mapping[str, object], *, as_json: bool) -> None:
    """Print `lines` for people, and the warnings. With `as_json` the report alone gets stdout."""
    width = max(map(len, lines))
    for name, value in lines.items():
        click.echo(f"{name:<{width}}  {_cell(value)}", err=as_json)
    for warning in report.get("warnings", []):
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        click.echo(json.dumps(report, indent=2))


def _cell(value: object) -> str:
    """Users' text must not reach a terminal as control characters."""
    if isinstance(value, float):
        return f"{value:.4g}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)


def show_table(rows: list[dict[str, Any]], *, err: bool) -> None:
    cells = (
        [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)] if rows else []
    )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip(), err=err)


def setting(value: object) -> str:
    if not isinstance(value, Mapping):
        return str(value)
    given = ", ".join(f"{k}={v}" for k, v in value.items() if k != "kind" and v is not None)
    return f"{value['kind']}({given})"


def _seconds(report: Report) -> str:
    return f"{sum(report['seconds'].values()):.1f} s"


def graph_lines(report: Report) -> dict[str, object]:
    settings = report["settings"]
    lines: dict[str, object] = {
        "nodes": f"{report['nodes']:,} ({report['isolated_nodes']:,} without edges)",
        "edges": f"{report['edges']:,} (at most {report['most_neighbors']:,} at a node)",
        "components": f"{report['components']:,}",
    }
    if "search" in report:
        parts = (settings["edges"], settings["weights"], settings["metric"])
        lines["graph"] = ", ".join(map(setting, parts))
        lines["search"] = report["search"]
        if report["search"] == "approximate":
            lines["recall"] = f"{report['recall']:.3f} on {report['recall_rows']:,} sampled rows"
        if "gap" in report:
            lines["cost"] = (
                f"{report['cost']:.8g}, within {report['gap']:.1e} of the optimum over the "
                f"{report['bound_covers']}"
            )
        if "converged" in report:
            ending = "converged" if report["converged"] else "not converged, and repaired"
            lines["beliefs"] = f"{report['bp_sweeps']} sweeps, {ending}"
        if report["sigma"] is not None:
            lines["sigma"] = f"{report['sigma']:.6g}"
    else:
        lines["graph"] = f"imported, symmetrize={settings['symmetrize']}"
        counts = {
            name: report.get(name)
            for name in (
                "repeated_entries",
                "one_way_edges",
                "self_loops",
                "zero_weights",
                "pruned_edges",
            )
        }
        lines |= {name.replace("_", " "): f"{count:,}" for name, count in counts.items() if count}
    return lines | {"built in": _seconds(report)}


def result_lines(report: Report) -> dict[str, object]:
    ending = "converged" if report["converged"] else "not converged"
    lines: dict[str, object] = {
        "method": setting(report["method"]),
        "classes": f"{len(report['classes']):,}",
        "solver": f"{report['solver']}: {report['iterations']:,} iterations, "
        f"residual {report['residual']:.1e}, {ending}",
        **{status: f"{count:,}" for status, count in report["counts"].items()},
    }
    if held := report["held_out"]:
        low, high = held["interval"]
        lines["held out"] = (
            f"{held['accuracy']:.1%} of {held['seeds']:,} seeds right; the accuracy is likely "
            f"between {low:.1%} and {high:.1%}"
        )
    if report["top_k"]:
        lines["dropped"] = f"{report['dropped_mass']:.1%} of a node's scores, on average"
    if report["overruled_seeds"]:
        ids = report["overruled_seed_ids"][:10]
        lines["overruled"] = f"{report['overruled_seeds']:,} seeds got another label, such as {ids}"
    return lines | {"labeled in": _seconds(report)}


def job_lines(report: Report) -> dict[str, object]:
    lines: dict[str, object] = {}
    for name, stage in report["stages"].items():
        peak = format_bytes(stage["peak_bytes"])
        lines[name] = f"{stage['status']}, {stage['seconds']:.1f} s, at most {peak}"
        for gate, about in stage.get("gates", {}).items():
            lines[gate] = f"{about['found']:.2%}, and the gate is at {about['least']:.2%}"
    return lines


def evaluation_lines(report: Report) -> dict[str, object]:
    hint = "needs ranked labels: run `label` with --ranks"
    ranks = f"(over the first {report['ranks']} labels of each row)"
    lines: dict[str, object] = {
        "rows": f"{report['rows']:,} ({report['seed_rows']:,} seeds left out)",
        "accuracy": f"{report['accuracy']:.2%}",
        "coverage": f"{report['coverage']:.2%}, with accuracy {report['accuracy_labeled']:.2%}",
        "macro-F1": f"{report['macro_f1']:.4f}",
        "MRR": hint if report["mrr"] is None else f"{report['mrr']:.5f} {ranks}",
        "PRBEP": hint if report["prbep"] is None else f"{report['prbep']:.4f} {ranks}",
    }
    if report["l1_loss_by_rank"]:
        losses = (f"{loss:.3f}" for loss in report["l1_loss_by_rank"][:5] if loss is not None)
        lines["L1 loss by rank"] = ", ".join(losses)
    largest = sorted(report["classes"].items(), key=lambda item: -item[1]["support"])[:20]
    for name, figures in largest:
        shown = ", ".join(f"{key} {figures[key]:.3f}" for key in ("precision", "recall", "f1"))
        lines[f"class {name!r:.30}"] = f"{shown}; {figures['support']:,} rows"
    return lines


def plan_lines(report: Report) -> dict[str, object]:
    plan = report["plan"]
    stages = ", ".join(f"{k} {format_bytes(v)}" for k, v in plan["stage_bytes"].items())
    lines = {
        "nodes": f"{report['nodes']:,}" if report["nodes"] else "known once the edges are read",
        **({"search": report["search"]} if "search" in report else {}),
        "blocks": f"{plan['blocks']:,} of about {plan['block_rows']:,} rows, "
        f"{plan['threads']} at a time in a process",
        "budget": format_bytes(plan["budget_bytes"]),
        "memory": f"{stages}; and up to {format_bytes(plan['cache_bytes'])} of cached blocks",
        "disk": f"about {format_bytes(plan['disk_bytes'])} at the peak, if nothing is cached",
    }
    return {name: text for name, text in lines.items() if report["nodes"] or name != "blocks"}
