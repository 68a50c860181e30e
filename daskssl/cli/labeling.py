"""The command that spreads labels."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from daskssl.cli.display import plan_lines, result_lines, show
from daskssl.cli.flags import command
from daskssl.defaults import BALANCES
from daskssl.errors import NotConverged, UsageError
from daskssl.options.execution import Execution
from daskssl.options.given import fill, make_carry
from daskssl.store.fs import Location, locate

if TYPE_CHECKING:
    from daskssl.cli.saving import SaveTarget
    from daskssl.labeling.options import Checks
    from daskssl.labeling.planning import PlannedLabeling
    from daskssl.labeling.result import Result
    from daskssl.options.labeling import LabelRequest


@command("label")
@click.argument("graph")
def label(
    graph: str,
    start: str | None,
    save: str | None,
    out: str,
    ranks: int | None,
    per_label: int | None,
    overwrite: bool,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Spread the seeds' labels over GRAPH, and write a prediction for every node."""
    from daskssl.cli.saving import check_store, saving
    from daskssl.io.output import refuse_inputs
    from daskssl.jobs.cache_keys import command_key
    from daskssl.labeling.result import result_store
    from daskssl.labeling.running import require_converged
    from daskssl.labeling.selection.realignment import starting_from
    from daskssl.labeling.tables import TableOptions, require_room_to_list
    from daskssl.options.labeling import LabelRequest

    given["balance"] = parse_balance(given["balance"])
    request = LabelRequest.from_options(given)
    execution = fill(Execution, given)
    if ranks and per_label:
        raise UsageError("--ranks and --per-label ask for different tables. Give one of them.")
    store = locate(save, "--save") if save else None
    only, carry = given["only"], make_carry(given)
    _check_outputs(request, out, store, overwrite=overwrite)
    refuse_inputs(out, [given["carry"]])
    execution.check_scratch()

    with ExitStack() as until_exported:
        with execution.connected():
            labeling = _plan(request, graph, execution, overwrite=overwrite, dry_run=dry_run)
            if start is not None:
                labeling = starting_from(labeling, result_store(start))
            TableOptions(only=only, carry=carry).check(
                labeling.graph.manifest, labeling.graph.graph.ids
            )
            if per_label:
                require_room_to_list(labeling.describe(), per_label)
            key = command_key(labeling, request.checks, locate(out, "--out")) if store else ""
            if dry_run:
                if store:
                    check_store(store, key, overwrite=overwrite)
                summary = labeling.describe()
                show(summary, plan_lines(summary), as_json=as_json)
                return
            target = None
            if store:
                target = until_exported.enter_context(saving(store, key, overwrite=overwrite))
            result = _solve(labeling, request.checks, execution, target, until_exported)
            result.export(
                out, ranks=ranks, per_label=per_label, only=only, carry=carry, overwrite=overwrite
            )
        if target:
            target.note_exported()
    show(result.report, result_lines(result.report) | {"written to": out}, as_json=as_json)
    try:
        require_converged(labeling, result)
    except NotConverged as error:
        raise NotConverged(f"{error} The partial result is in {out}.") from None


def parse_balance(text: str) -> str | dict[str, float]:
    """Return the library's ``balance`` for a name, or for priors such as ``cat=0.9,dog=0.1``."""
    if text.lower() in BALANCES:
        return text.lower()
    try:
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        return {label.strip(): float(prior) for label, prior in pairs}
    except ValueError as error:
        raise UsageError(
            f"--balance is {text!r}. Give {', '.join(BALANCES)}, or priors as in cat=0.9,dog=0.1."
        ) from error


def _check_outputs(
    request: "LabelRequest", out: str, store: Location | None, *, overwrite: bool
) -> None:
    """Refuse at once an output that could not be written after the solve, or is an input."""
    from daskssl.io.export import check_export
    from daskssl.io.output import refuse_inputs, require_writable
    from daskssl.store.manifest import check_target

    check_export(out, overwrite=overwrite)
    if store:
        # Whether a result that is there is this command's own shows only once the seeds are read.
        check_target(store, "result", overwrite=True)
        require_writable(store)
    inputs = [request.seeds.path, *request.method_files]
    refuse_inputs(out, inputs)
    if request.seeds.rejects:
        refuse_inputs(request.seeds.rejects, inputs)


def _plan(
    request: "LabelRequest", graph: str, execution: Execution, *, overwrite: bool, dry_run: bool
) -> "PlannedLabeling":
    """Plan the labeling. That reads the seeds, and lists their bad rows if that is asked for."""
    from daskssl.cli.rejects import read_with_rejects

    labeling, reword = read_with_rejects(
        lambda seeds: replace(request, seeds=seeds).plan(graph, execution.memory),
        request.seeds,
        overwrite=overwrite,
        dry_run=dry_run,
    )
    warnings = reword(labeling.seeds.warnings)
    return replace(labeling, seeds=replace(labeling.seeds, warnings=warnings))


def _solve(
    labeling: "PlannedLabeling",
    checks: "Checks",
    execution: Execution,
    target: "SaveTarget | None",
    keep_until: ExitStack,
) -> "Result":
    """Carry out a planned labeling and save it to any `target`, unless that has it already.

    The work that could resume the solve lasts until `keep_until` closes.
    """
    from daskssl.labeling.result import Result
    from daskssl.labeling.running import run_labeling
    from daskssl.store.result import ResultStore

    work_area = execution.run_options(progress=True).work_area(labeling.graph.path, "label")
    if target and target.has_result:
        click.echo(f"Finishing the export from {target.store}.", err=True)
        work_area.remove_abandoned()
        return Result(ResultStore.open(target.store, labeling.graph.path))
    result = run_labeling(labeling, checks, work_area, progress=True, keep_until=keep_until)
    if target:
        target.save(result)
    return result
