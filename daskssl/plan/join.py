"""The memory plan for matching the rows of two results or graphs by their ids."""

import math

from daskssl.plan.budget import MB, Plan, Resources, fit

_HASH_TABLE_BYTES = 24 * MB
"""The ids are cut into as many partitions as it takes for each one's table to fit a task."""
_ID_COPIES = 4
"""A chunk's ids are held as they are stored, as text, by partition, and as a selection."""
_ROW_BYTES = 160
"""A row takes this for its offsets and numbers, and both sides' labels while they are sorted."""
_ROW_DISK_BYTES = 64
_WANTED_ROWS = 2**18
_SECONDS_PER_ROW = 2e-7


def plan_join(resources: Resources, *, rows: int, other_rows: int, id_bytes: int) -> Plan:
    """Plan a join of two lists of ids, which take `id_bytes` together as text."""
    all_rows = rows + other_rows
    row_number_by_code = 4 * all_rows
    row_bytes = _ROW_BYTES + _ID_COPIES * math.ceil(id_bytes / all_rows)

    def stages(chunk_rows: int) -> dict[str, int]:
        return {"names": _HASH_TABLE_BYTES, "join": row_number_by_code + chunk_rows * row_bytes}

    return fit(
        resources,
        f"match {rows:,} ids with {other_rows:,}",
        n=max(rows, other_rows),
        wanted=lambda _slots: _WANTED_ROWS,
        driver=lambda _chunk_rows: 0,
        stages=stages,
        disk=2 * id_bytes + all_rows * _ROW_DISK_BYTES,
        seconds=_SECONDS_PER_ROW * all_rows,
    )
