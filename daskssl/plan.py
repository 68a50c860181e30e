"""The memory plan: sizes and a budget in, block sizes or a refusal out.

Everything here is arithmetic on integers, in bytes. A process holds `BASELINE`, whatever the
driver keeps, one task a thread, and a cache of blocks that takes what is left. Each stage
states what one task needs for a block of a given size, copies made by I/O included, and the
plan picks the largest useful size at which the hungriest stage fits. The plan never looks at the
machine, so equal inputs give equal blocks.
"""

import bisect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

from daskssl.errors import BudgetError, UsageError

MB = 10**6
BASELINE = 350 * MB
"""The interpreter with every library loaded and every kernel compiled."""
USABLE = 0.85
"""The share of the rest that arrays may take. The allocator's gaps take the remainder."""
TASK_OVERHEAD = 20 * MB
"""A thread's BLAS buffers, and the copies of a Zarr chunk in transit."""
PIECE_SECONDS = 50e-6
"""What one block's piece for another costs. There are blocks² of them, and threads do not help."""
LARGEST_BLOCK = 2**20
"""In rows. Larger blocks gain nothing."""
MOST_NODES = 2**31 - 1
MOST_COARSE_CELLS = 1024

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "t": 1000**4}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def parse_memory(memory: object) -> int:
    """Return a budget such as ``"2GB"``, ``"1.5 GiB"`` or ``2e9`` in bytes."""
    if isinstance(memory, Integral | float) and 0 < float(memory) < math.inf:
        return int(memory)
    match = re.fullmatch(r"(\d+\.?\d*) ?([kmgt]i?)?b?", str(memory).strip().lower())
    if not match:
        raise UsageError(f"memory is {memory!r}. Give a size such as '2GB' or '700MB'.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def format_bytes(size: float) -> str:
    """Round up, so that a quoted least budget is enough."""
    if size >= 10_000 * MB:
        return f"{math.ceil(size / (100 * MB)) / 10:g}GB"
    return f"{math.ceil(size / MB)}MB"


@dataclass(frozen=True)
class Resources:
    """What a job may use: `processes` of `threads` each, and `budget` bytes in each process."""

    budget: int
    threads: int
    processes: int = 1
    cluster: bool = False


@dataclass(frozen=True)
class Plan:
    """How a job fits its budget."""

    budget: int
    threads: int
    """Tasks at a time in one process."""
    slots: int
    """Tasks at a time in all processes."""
    rows: int
    """In a block."""
    blocks: int
    driver: int
    stages: dict[str, int]
    """Bytes that one task of each stage needs."""
    disk: int

    @property
    def task(self) -> int:
        return max(self.stages.values())

    @property
    def need(self) -> int:
        return self.driver + self.threads * self.task

    @property
    def cache(self) -> int:
        """Bytes left for keeping blocks in memory."""
        return max(0, _room(self.budget) - self.need)

    def budget_with(self, task: int) -> int:
        """The budget at which every thread could hold a task of that size."""
        return _budget_for(self.driver + self.threads * (task + TASK_OVERHEAD))

    def summary(self) -> dict[str, object]:
        """The plan as reports and ``--dry-run`` show it."""
        peaks = {
            stage: _budget_for(self.driver + self.threads * size)
            for stage, size in self.stages.items()
        }
        return {
            "blocks": self.blocks,
            "block_rows": self.rows,
            "threads": self.threads,
            "budget_bytes": self.budget,
            "stage_bytes": peaks,
            "cache_bytes": self.cache,
            "disk_bytes": self.disk,
        }


def _room(budget: int) -> int:
    return int((budget - BASELINE) * USABLE)


def _budget_for(arrays: int) -> int:
    return BASELINE + math.ceil(arrays / USABLE) + 1


def _fit(
    resources: Resources,
    job: str,
    *,
    n: int,
    wanted: Callable[[int], int],
    driver: Callable[[int], int],
    stages: Callable[[int], dict[str, int]],
    disk: int,
    seconds: float,
) -> Plan:
    """Pick the rows of a block: `wanted(slots)`, or as near as fits.

    More threads leave each a smaller block. Their number is the one at which a pass that takes one
    thread about `seconds` ends soonest. A budget that needs over √n / 8 blocks is refused.
    """
    smallest = min(LARGEST_BLOCK, math.ceil(n / max(32, math.isqrt(n) // 8)))
    plans, least = [], math.inf
    for threads in [resources.threads] if resources.cluster else range(1, resources.threads + 1):
        slots = threads * resources.processes
        sizes = range(smallest, max(smallest, min(wanted(slots), n, LARGEST_BLOCK)) + 1)

        def plan(rows: int, threads: int = threads, slots: int = slots) -> Plan:
            tasks = {stage: size + TASK_OVERHEAD for stage, size in stages(rows).items()}
            blocks = math.ceil(n / rows)
            return Plan(resources.budget, threads, slots, rows, blocks, driver(rows), tasks, disk)

        # Some tables shrink as blocks grow, so the need may fall a little before it rises.
        leanest = min(
            (smallest << i for i in range(8) if smallest << i in sizes), key=lambda r: plan(r).need
        )
        least = min(least, plan(leanest).need)
        sizes = sizes[leanest - smallest :]
        fitting = bisect.bisect_right(sizes, _room(resources.budget), key=lambda r: plan(r).need)
        if not fitting:
            break
        plans.append(plan(sizes[fitting - 1]))
    if plans:
        return min(
            plans, key=lambda p: seconds / p.slots + PIECE_SECONDS * max(0, p.blocks**2 - 64)
        )
    enough = format_bytes(_budget_for(int(least)))
    where = f" on each worker with {resources.threads} threads" if resources.cluster else ""
    raise BudgetError(
        f"A memory budget of {format_bytes(resources.budget)} is too small to {job}. "
        f"It needs at least {enough}{where}: pass memory='{enough}' or more."
    )


def require_room(budget: int, size: int, job: str, remedy: str) -> None:
    """Refuse a single step that needs `size` bytes while nothing else runs."""
    if size > max(_room(budget), TASK_OVERHEAD):  # A smaller step is within any job's least budget.
        enough = format_bytes(_budget_for(size))
        raise BudgetError(
            f"A memory budget of {format_bytes(budget)} is too small to {job}. "
            f"It needs at least {enough}: pass memory='{enough}' or more, or {remedy}."
        )


def cell_rows(n: int, k: int) -> int:
    """Small cells mean few comparisons. Their number stays near 16 √n, as all are compared."""
    return max(100, 3 * k, math.isqrt(n) // 16)


def count_groups(n: int, rows: int) -> int:
    """The cells of the first level, which should fit in a block of `rows`."""
    return max(1, min(max(math.isqrt(n) // 5, 3 * n // rows), n // 1000))


def page_rows(n: int, rows: int) -> int:
    """A larger group is cut into several pages."""
    return min(rows, 4 * n // count_groups(n, rows))


def count_queries(n: int, k: int) -> int:
    """The rows whose exact neighbors steer and check approximate search."""
    return min(n, max(128, min(max(1024, n // 1000), 2048, 2**15 // k)))


PROBES_A_ROUND = 128
"""For each row. The probes of one round wait on disk."""
PROBES_HELD = 16
"""For each row of a block, in memory."""
ENTRY_BYTES = 48
"""One directed edge while a range of rows is sorted and symmetrized."""


def _storing(n: int, entries: int) -> dict[str, int]:
    return {
        "symmetrize": entries * ENTRY_BYTES,
        "write": max(4 * n + 16 * min(n, 2**20), 24 * entries),
    }


def plan_build(
    resources: Resources,
    *,
    n: int,
    width: int,
    itemsize: int,
    k: int,
    reading: int,
    sampled: bool = True,
) -> Plan:
    """Plan a kNN graph.

    `reading` is what the source holds in memory during one read. Only a search that may turn out
    approximate is `sampled`.
    """
    row, lists = width * itemsize, 16 * k
    cells = 5 * n // (4 * cell_rows(n, k)) + 1
    queries = count_queries(n, k) * sampled
    sample = queries * max(2 * row + 8 * width + 4 * lists, (k + 1) * (row + 64) // 2)
    products = 4 * (width + 2) * (min(n, 6 * cell_rows(n, k)) + 192) + 3 * MB

    def stages(rows: int) -> dict[str, int]:
        groups, page = count_groups(n, rows), page_rows(n, rows)
        centroids = cells * (row + 4 * width + 256) * sampled
        ranking = cells * (row + 8 * width) * sampled
        holding = rows * (row + lists + 16 + 8 * width // 50)
        probing = rows * 24 * PROBES_HELD + page * (2 * row + 2 * lists + 64)
        searching = holding + rows * 2 * lists + max(holding + rows * row, probing)
        return {
            "read": reading + rows * (3 * row + 32),
            "order": groups * (70 * row + 32 * width) + rows * (2 * row + 96) + page * 2 * row,
            "sample": products + sample + max(ranking, page * (2 * row + queries // 2)),
            "search": centroids + products + searching,
            "regroup": 12 * n + rows * 2 * lists,
            "weigh": 4 * n + rows * 80 * k,
        } | _storing(n, rows * 3 * k)

    return _fit(
        resources,
        f"build a graph of {n:,} rows with {width:,} features and k = {k}",
        n=n,
        wanted=lambda slots: max(4096, math.ceil(1.1 * n / (2 * slots))),
        driver=lambda rows: (
            2 * sample + 48 * cells + 16 * count_groups(n, rows) * math.ceil(n / rows)
        ),
        stages=stages,
        disk=n * (max(2 * row + 32, row + 6 * lists) + 32),
        seconds=1e-7 * n * (width + 100),
    )


def _plan_shuffle(
    resources: Resources, verb: str, n: int, entries: int, stages: Callable[[int], dict[str, int]]
) -> Plan:
    """`stages` takes the entries that a block may hold: three times its share."""
    return _fit(
        resources,
        f"{verb} a graph of {n:,} nodes and {entries:,} entries",
        n=n,
        wanted=lambda slots: max(4096, math.ceil(n / slots)),
        driver=lambda rows: 8 * math.ceil(n / rows) ** 2,
        stages=lambda rows: stages(rows * (3 * math.ceil(entries / n) + 2)),
        disk=40 * entries + 32 * n,
        seconds=1e-7 * entries,
    )


def plan_import(resources: Resources, *, n: int, entries: int) -> Plan:
    return _plan_shuffle(resources, "store", n, entries, lambda held: _storing(n, held))


def plan_reorder(resources: Resources, *, n: int, entries: int, hub: int) -> Plan:
    """Plan putting rows back in the user's order. The fullest row has `hub` entries."""

    def stages(held: int) -> dict[str, int]:
        return {"reorder": 4 * n + (held + hub) * ENTRY_BYTES}

    return _plan_shuffle(resources, "reorder", n, entries, stages)


@dataclass(frozen=True)
class SolveSizes:
    """What the solver's memory depends on. `entries` counts each edge in both directions."""

    n: int
    entries: int
    hub: int
    """The most edges at one node."""
    cells: int
    columns: int
    seeds: int
    itemsize: int

    @property
    def padded_bytes(self) -> int:
        """A row's share of the clumps' moves: two for each of up to 7/8 clumps, padded to lanes."""
        return 28 * math.ceil(self.columns / 16) * self.itemsize

    @property
    def row_bytes(self) -> int:
        """Nine vectors in and out of a sweep, or the float64 arrays that judge the scores."""
        return self.columns * max(9 * self.itemsize, 40) + self.padded_bytes + 120

    @property
    def entry_bytes(self) -> int:
        """An edge while it is prepared, or with the boundary row that it may bring."""
        return max(56, 14 + (self.columns + 1) * self.itemsize)

    def block_bytes(self, rows: int) -> int:
        """The share of a block of `rows` average rows. A block may exceed it by one row."""
        return rows * self.row_bytes + math.ceil(rows * self.entries / self.n) * self.entry_bytes

    @property
    def edge_bytes(self) -> int:
        """All that lasts through a solve."""
        return (5 + self.itemsize) * self.entries + 96 * self.n + 32 * self.seeds

    def vector_bytes(self, boundary: int) -> int:
        """Two generations of conjugate gradients, the scores, and two reviews of them."""
        vectors = (11 * self.n + 7 * boundary) * self.columns * self.itemsize
        return vectors + (2 * self.padded_bytes + 16) * self.n


def plan_solve(resources: Resources, sizes: SolveSizes) -> Plan:
    """Plan a propagation.

    Boundary rows grow with the number of blocks, so blocks are as large as fits, unless somewhat
    smaller ones leave room to keep the edges and the vectors, or else the edges, in memory.
    """
    n, columns = sizes.n, sizes.columns
    cells = min(MOST_COARSE_CELLS, sizes.cells)
    coarse = cells * (cells + 4 * columns) * 8
    island = 16 * min(n, 1024) ** 2
    fixed = n // 4 + 32 * sizes.seeds + coarse + island + sizes.hub * sizes.entry_bytes
    worth_a_thread = math.ceil(100_000 * n / (sizes.entries + n))

    def plan(split: int) -> Plan:
        return _fit(
            resources,
            f"spread {columns - 1:,} labels over {n:,} nodes and {sizes.entries // 2:,} edges",
            n=n,
            wanted=lambda slots: max(worth_a_thread, math.ceil(n / slots)) // split + 1,
            driver=lambda rows: 160 * sizes.seeds + 4 * coarse,
            stages=lambda rows: {"solve": fixed + sizes.block_bytes(rows + 1)},
            disk=sizes.edge_bytes + sizes.vector_bytes(min(sizes.entries, 3 * n)),
            seconds=2e-9 * sizes.entries * (columns + 4),
        )

    plans = [plan(split) for split in (1, 2, 4, 8, 16)]
    wishes = [(sizes.edge_bytes // resources.processes, 2)]
    if not resources.cluster:
        wishes.insert(0, (sizes.edge_bytes + sizes.vector_bytes(n), 4))
    for wish, more_blocks in wishes:
        for option in plans:
            if option.cache >= wish and option.blocks <= more_blocks * plans[0].blocks:
                return option
    return plans[0]
