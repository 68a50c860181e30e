"""The memory plans for importing a graph, updating it, and putting its rows back in order.

An import has two plans, because the size of an edge list is unknown until it has been read:
`plan_reading` sizes the chunks that it is read in, and `plan_import` the blocks of the rest. An
update has `plan_merge` in place of the second.
"""

import math
from collections.abc import Callable
from functools import partial

from daskssl.plan.assemble import assembly_stages, order_by_edges_bytes
from daskssl.plan.budget import ENTRY_BYTES, MB, MOST_WAVES, Plan, Resources, fit

_CHUNK_UNIT_BYTES = 256
"""A plan counts rows. In the plan for reading, each "row" stands for so many bytes of a chunk."""
_MOST_CHUNK_UNITS = 2**20
_PARSER_BYTES = 50 * MB
"""This covers the parser's buffers, and the last read, by which a chunk may overshoot."""
_READING_SECONDS = 10
"""This guess only has to make the plan prefer more threads to larger chunks."""

HASHED_ID_BYTES = 30
"""An integer id takes this in a hash table: three slots, and itself twice while the list grows."""

_SCATTERED_EDGE_BYTES = 64
"""An edge of a chunk takes this while it is fingerprinted, filtered and scattered."""
_MOVED_ENTRY_BYTES = 24
"""An entry takes this while its row moves to its position in the locality order."""
_MERGED_ENTRY_BYTES = 44
"""An entry takes this while stored rows are filtered and joined with a block of new ones."""
_ENTRY_DISK_BYTES = 40
"""An entry takes this on the disk: as rows in scratch, again in the store, and while they move."""
_LEAST_WAVE_ENTRIES = 2**18
"""A block is not given fewer entries than this merely to spare the disk."""
_MOST_WAVE_BLOCKS = 256
"""Nor are more blocks made for that than these, since each pair of them costs time."""
_LEAST_BLOCK_ROWS = 4096
"""A graph is not cut finer than this merely to keep all threads busy."""
_SECONDS_PER_ENTRY = 1e-7


def plan_reading(resources: Resources, *, reading: int, disk: int) -> Plan:
    """Plan reading edges, whose number may be unknown.

    `reading` is the bytes that the source holds during a read, and `disk` the bytes of scratch.
    """

    def stages(units: int) -> dict[str, int]:
        chunk = units * _CHUNK_UNIT_BYTES
        return {"read": reading + _PARSER_BYTES + chunk}

    return fit(
        resources,
        "read edges",
        n=_MOST_CHUNK_UNITS,
        wanted=lambda _slots: _MOST_CHUNK_UNITS,
        driver=lambda _units: 0,
        stages=stages,
        disk=disk,
        seconds=_READING_SECONDS,
    )


def scratch_bytes_for_reading(text_bytes: int, entries: int) -> int:
    """Estimate the disk that an import needs, from its bytes of names and its stated entries."""
    names_and_their_codes = 3 * text_bytes
    return names_and_their_codes + entries * _ENTRY_DISK_BYTES


def chunk_bytes(reading_plan: Plan) -> int:
    """Return the bytes that one chunk of edges may take, under a plan from `plan_reading`."""
    return reading_plan.rows * _CHUNK_UNIT_BYTES


def room_for_numbering(reading_plan: Plan) -> int:
    """Return the bytes for the table of integer ids, in a task that runs alone beside one chunk."""
    chunk_and_its_numbers = chunk_bytes(reading_plan) // 4  # It was sized for ids as text.
    return reading_plan.alone + reading_plan.cache - chunk_and_its_numbers


def plan_import(resources: Resources, *, n: int, entries: int, chunk_entries: int) -> Plan:
    """Plan storing the `entries` that were read. The largest chunk holds `chunk_entries`."""
    stages = partial(_import_stages, n, chunk_entries)
    blocks = _blocks_for_waves(resources, entries)
    return _plan_shuffle(resources, "store", n, entries, stages, order_by_edges_bytes(n), blocks)


def plan_merge(
    resources: Resources, *, n: int, entries: int, chunk_entries: int, removed: int, prunes: bool
) -> Plan:
    """Plan updating an imported graph. The driver holds the row numbers of the `removed` nodes.

    `n` counts the old nodes and the new, and `entries` the stored edges and those that were read.
    """
    new_positions = 4 * n
    row_numbers = 4 * n

    def stages(block_entries: int) -> dict[str, int]:
        sizes = _import_stages(n, chunk_entries, block_entries)
        sizes["merge"] = new_positions + block_entries * _MERGED_ENTRY_BYTES
        if prunes:
            sizes["prune"] = row_numbers + block_entries * ENTRY_BYTES
        return sizes

    blocks = _blocks_for_waves(resources, entries)
    largest = order_by_edges_bytes(n)
    return _plan_shuffle(resources, "update", n, entries, stages, largest, blocks, 8 * removed)


def _import_stages(n: int, chunk_entries: int, block_entries: int) -> dict[str, int]:
    """Return what one task of each stage needs after the reading."""
    row_number_by_code = 4 * n
    new_positions = 4 * n
    return {
        "send": row_number_by_code + chunk_entries * _SCATTERED_EDGE_BYTES,
        "order": new_positions + block_entries * _MOVED_ENTRY_BYTES,
        **assembly_stages(n, block_entries),
    }


def _blocks_for_waves(resources: Resources, entries: int) -> int:
    """Return so many blocks that each wave gives every thread two, and few wait at its end."""
    slots = resources.threads * resources.processes
    return min(2 * slots * MOST_WAVES, _MOST_WAVE_BLOCKS, entries // _LEAST_WAVE_ENTRIES)


def plan_reorder(resources: Resources, *, n: int, entries: int, hub: int) -> Plan:
    """Plan putting a stored graph's rows back in the user's order.

    The longest row has `hub` entries, which may come on top of a block's share.
    """
    row_numbers = 4 * n

    def stages(block_entries: int) -> dict[str, int]:
        return {"reorder": row_numbers + (block_entries + hub) * ENTRY_BYTES}

    return _plan_shuffle(resources, "reorder", n, entries, stages)


def _plan_shuffle(
    resources: Resources,
    verb: str,
    n: int,
    entries: int,
    stages: Callable[[int], dict[str, int]],
    largest: int = 0,
    least_blocks: int = 1,
    held: int = 0,
) -> Plan:
    """Plan a shuffle of a graph's entries to blocks of rows.

    ``stages(block_entries)`` gives the bytes of a task of each stage, and `largest` those of a
    task that runs alone. `verb` says in a refusal what was to be done. There is a block for each
    thread, or `least_blocks` if those are more. The driver holds `held` bytes throughout.
    """
    # A block has room for three times its share, since each edge goes to both of its ends and
    # some blocks are denser than others.
    entries_per_row = 3 * math.ceil(entries / n) + 2

    def counts_by_source_and_target(rows: int) -> int:
        return 8 * math.ceil(n / rows) ** 2

    entries_on_disk = entries * _ENTRY_DISK_BYTES
    node_arrays_on_disk = 32 * n
    return fit(
        resources,
        f"{verb} a graph of {n:,} nodes and {entries:,} entries",
        n=n,
        wanted=lambda slots: max(_LEAST_BLOCK_ROWS, math.ceil(n / max(slots, least_blocks))),
        driver=lambda rows: held + counts_by_source_and_target(rows),
        stages=lambda rows: stages(rows * entries_per_row),
        disk=entries_on_disk + node_arrays_on_disk,
        seconds=_SECONDS_PER_ENTRY * entries,
        largest=largest,
    )
