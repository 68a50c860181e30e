"""The command that goes from features to labels in one step."""

from typing import Any

import click

from daskssl.cli.display import classification_lines, show
from daskssl.cli.flags import command
from daskssl.cli.labeling import parse_balance
from daskssl.errors import NotConverged
from daskssl.options.execution import Execution
from daskssl.options.given import fill, list_seeds, make_carry
from daskssl.store.fs import locate


@command("classify")
@click.argument("features", nargs=-1, required=True)
def classify(
    features: tuple[str, ...],
    seeds: str,
    store: str | None,
    save: str | None,
    out: str,
    ranks: int | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Label every row of FEATURES from a few seeds, and estimate how well.

    It builds the usual graph, and labels it by the blend of graph and features. The options for
    reading apply to FEATURES, but for --unlabeled. For other settings, use `build` and `label`.
    """
    from daskssl.classification import ClassifyRequest
    from daskssl.io.export import check_export
    from daskssl.io.output import refuse_inputs, require_writable
    from daskssl.io.source import Source
    from daskssl.labeling.options import Checks, LabelOptions
    from daskssl.labeling.running import require_converged
    from daskssl.labeling.selection.carried import Carried
    from daskssl.methods.blend import Blend
    from daskssl.options.graphs import make_features
    from daskssl.store.manifest import check_target

    all_seeds = list_seeds(seeds, given)
    request = ClassifyRequest(
        make_features(features, given | {"unlabeled": None}),
        Source(all_seeds, unlabeled=given["unlabeled"]),
        Blend(probabilities=given["probabilities"]),
        given["metric"] and given["metric"].lower(),
        fill(LabelOptions, given, balance=parse_balance(given["balance"])),
        fill(Checks, given),
    )
    beside = check_export(out, overwrite=overwrite)
    for output in filter(None, [out, given["rejects"]]):
        refuse_inputs(output, [*features, all_seeds, given["probabilities"], given["carry"]])
    carry = make_carry(given)
    if carry:  # A missing file or column shows now, and not after the build.
        Carried.open(carry, ids=None, nodes=0, only=None)
    if save:
        check_target(locate(save, "--save"), "result", overwrite=overwrite)
        require_writable(locate(save, "--save"))
    execution = fill(Execution, given)
    execution.check_scratch()

    with execution.connected():
        run_options = execution.run_options(progress=True)
        labeling, result = request.carry_out(store, beside, run_options, overwrite=overwrite)
        if save:
            result.save(save, overwrite=overwrite)
        result.export(out, ranks=ranks, carry=carry, overwrite=overwrite)
    show(result.report, classification_lines(result.report) | {"written to": out}, as_json=as_json)
    try:
        require_converged(labeling, result)
    except NotConverged as error:
        raise NotConverged(f"{error} The partial result is in {out}.") from None
