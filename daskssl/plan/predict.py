"""The memory that labeling new rows needs."""

import math

from daskssl.plan.budget import Plan, Resources, fit
from daskssl.plan.build import KEPT_GROUP_BYTES
from daskssl.plan.codes import code_bytes


def plan_predict(
    resources: Resources, *, n: int, row: int, reading: int, probes: int, k: int, classes: int
) -> Plan:
    """Plan labeling `n` new rows. Each batch reads all the graph's features, so few are best.

    A new row takes `row` bytes, probes `probes` IVF lists and has `k` neighbors. Reading a batch
    takes `reading` bytes besides its rows.
    """
    row_prepared_copy_and_codes = 2 * row + code_bytes(row // 4)
    probes_and_their_sort = 32 * probes
    neighbors_and_their_scores = k * (128 + 32 * classes)
    own_scores_and_output = 64 * classes + 256
    each = (
        row_prepared_copy_and_codes
        + probes_and_their_sort
        + neighbors_and_their_scores
        + own_scores_and_output
    )
    kept_group_and_its_conversions = 6 * KEPT_GROUP_BYTES
    prediction_on_disk = 32 + 16 * classes
    return fit(
        resources,
        f"label {n:,} new rows",
        n=n,
        wanted=lambda slots: max(1024, math.ceil(n / slots)),
        driver=lambda _: 0,
        stages=lambda rows: {"predict": 2 * reading + kept_group_and_its_conversions + rows * each},
        disk=n * prediction_on_disk,
        seconds=1e-4 * n,
    )
