"""The command that shows what changed between two results."""

from typing import Any

import click

import daskssl
from daskssl.cli.display import comparison_lines, show, show_table
from daskssl.cli.flags import command
from daskssl.options.execution import Execution
from daskssl.options.given import fill

# The JSON report has everything. The text stops at what fits on a screen.
_SHOWN_ROWS = 10
_NO_LABEL = "(no label)"


@command("compare")
@click.argument("old")
@click.argument("new")
def compare(
    old: str, new: str, out: str | None, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Find the rows that changed label, came or went between OLD and NEW.

    Each is a saved result, or a table of predictions.
    """
    from daskssl.io.export import check_export
    from daskssl.io.output import refuse_inputs
    from daskssl.quality.comparison.counts import busiest_classes

    if out:
        refuse_inputs(out, [old, new])
        check_export(out, overwrite=overwrite)
    execution = fill(Execution, given)
    with execution.connected():
        comparison = daskssl.compare(
            old, new, memory=execution.memory, scratch=execution.scratch, progress=True
        )
        if out:
            comparison.export(out, overwrite=overwrite)
    report = comparison.report
    lines = comparison_lines(report)
    if out:
        lines["written to"] = out
    show(report, lines, as_json=as_json)
    for entries in (report["transitions"][:_SHOWN_ROWS], busiest_classes(report, _SHOWN_ROWS)):
        if entries:
            click.echo(err=as_json)
            show_table([_with_labels_named(entry) for entry in entries], as_json=as_json)


def _with_labels_named(entry: dict[str, Any]) -> dict[str, Any]:
    """Spell out the lack of a label, which would print as nothing."""
    return {name: _NO_LABEL if value is None else value for name, value in entry.items()}
