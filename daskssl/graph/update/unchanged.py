"""Reports an update that has found nothing to change."""

from typing import Any

from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Draft, Target

_NO_COSTS = {"seconds": {}, "peak_bytes": {}, "checkpoint_seconds": 0, "resumed_tasks": 0}


def republish(
    store: GraphStore, target: Target, update: dict[str, Any], warnings: list[str], **notes: Any
) -> None:
    """Put `update` and the `warnings` in the graph's report, and the `notes` in its manifest.

    The arrays stay, and so the results on them stay valid.
    """
    manifest = {key: value for key, value in store.manifest.items() if key != "checksum"}
    report = manifest["report"] | _NO_COSTS | {"update": update, "warnings": warnings}
    Draft(target, target.path / store.generation).commit(**manifest | {"report": report} | notes)
