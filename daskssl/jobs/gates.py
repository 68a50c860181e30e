"""The quality gates that a job's result must pass before it is published."""

from collections.abc import Mapping

from daskssl.errors import GateFailed
from daskssl.jobs.changes import Compared
from daskssl.jobs.report import Report
from daskssl.store.fs import Location


def measure_gates(gates: Mapping[str, float], result: Report, evaluation: Report | None) -> Report:
    """Return for each gate's measure the ``least`` that is allowed, and what was ``found``.

    `result` is the result's report, and `evaluation` is that against any gold labels. Without
    those, the accuracy is that of the held-out seeds, or None if none could be held out. If they
    have not beaten the majority baseline, the gate also has that as its ``unbeaten_baseline``.
    """
    held_out = None if evaluation else result["held_out"]
    if evaluation:
        accuracy = evaluation["accuracy"]
    elif held_out:
        accuracy = held_out["accuracy"]
    else:
        accuracy = None
    unseeded = result["nodes"] - result["counts"]["seed"]
    coverage = result["counts"]["predicted"] / unseeded if unseeded else 1.0
    found = {"accuracy": accuracy, "coverage": coverage}
    measured = {name: {"least": least, "found": found[name]} for name, least in gates.items()}
    if "accuracy" in measured and held_out and not held_out.get("beats_baseline", True):
        measured["accuracy"]["unbeaten_baseline"] = held_out["majority_baseline"]
    return measured


def measure_change(most: float, compared: Compared | None, *, accepted: bool) -> Report:
    """Return the ``most`` that may change, the share ``found``, and why it may be ``waived``.

    `compared` is None if the result is the published one, which has passed or been accepted before.
    """
    gate: Report = {"most": most, "found": None}
    if compared is None:
        return gate | {"waived": "the result is published already"}
    if compared.changes:
        gate["found"] = compared.changes.report["changed_share"]
    elif compared.failure:
        gate["failure"] = compared.failure
    else:
        return gate | {"waived": "there is no earlier result"}
    return gate | {"waived": "the changes were accepted"} if accepted else gate


def require_passed(measured: Report, store: Location) -> None:
    """Raise `GateFailed` at the first gate that is not met. What was not measured counts as 0."""
    for measure, gate in measured.items():
        if "most" in gate:
            _require_few_changes(gate, store)
            continue
        found = gate["found"]
        if "unbeaten_baseline" in gate and found >= gate["least"] > 0:
            raise GateFailed(
                f"The held-out accuracy is {found:.2%}, but giving every seed the commonest label "
                f"would score {gate['unbeaten_baseline']:.2%}. That majority baseline is not "
                f"clearly beaten, so min_accuracy is not met, nothing was published and {store} is "
                "as it was. Add seeds of the rarer classes, or give gold labels."
            )
        if (found or 0) >= gate["least"]:
            continue
        cause = "could not be measured" if found is None else f"is {found:.2%}"
        raise GateFailed(
            f"The {measure} {cause}, and min_{measure} asks for {gate['least']:.2%}, so nothing "
            f"was published and {store} is as it was. Check the seeds and the inputs, or lower the "
            "gate."
        )


def _require_few_changes(gate: Report, store: Location) -> None:
    """Raise `GateFailed` if too many labels have changed, or if it is not known how many."""
    if "waived" in gate:
        return
    kept = f"so nothing was published and {store} is as it was"
    remedy = "run the job once with --accept-changes (accept_changes=True)"
    if "failure" in gate:
        raise GateFailed(
            f"max_changed needs a comparison with the published result. That failed, {kept}. "
            f"{gate['failure']} To publish it all the same, {remedy}."
        )
    if gate["found"] > gate["most"]:
        raise GateFailed(
            f"{gate['found']:.2%} of the rows changed label, and max_changed allows "
            f"{gate['most']:.2%}, {kept}. Check the seeds and the inputs against the report's "
            f"changes. If those are right, {remedy}."
        )
