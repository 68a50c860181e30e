"""A budget, and the search for the block size that fits it."""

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
ENTRY_BYTES = 48
"""One directed edge while a range of rows is sorted and symmetrized."""
MOST_NODES = 2**31 - 1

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
    largest: int = 0
    """Bytes that a task needs which runs while no other does."""

    @property
    def task(self) -> int:
        return max(self.stages.values())

    @property
    def entries(self) -> int:
        """The directed edges that a task can sort."""
        return max(1, (self.stages["symmetrize"] - TASK_OVERHEAD) // ENTRY_BYTES)

    @property
    def need(self) -> int:
        return self.driver + self.alone

    @property
    def alone(self) -> int:
        """Bytes that a task may take while no other runs."""
        return max(self.threads * self.task, self.largest)

    @property
    def cache(self) -> int:
        """Bytes left for keeping blocks in memory."""
        return max(0, _room(self.budget) - self.need)

    def budget_with(self, task: int) -> int:
        """The budget at which every thread could hold a task of that size."""
        return budget_for(self.driver + self.threads * (task + TASK_OVERHEAD))

    def summary(self) -> dict[str, object]:
        """The plan as reports and ``--dry-run`` show it."""
        peaks = {
            stage: budget_for(self.driver + self.threads * size)
            for stage, size in self.stages.items()
        }
        peaks |= {"alone": budget_for(self.driver + self.largest)} if self.largest else {}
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


def budget_for(arrays: int) -> int:
    return BASELINE + math.ceil(arrays / USABLE) + 1


def fit(
    resources: Resources,
    job: str,
    *,
    n: int,
    wanted: Callable[[int], int],
    driver: Callable[[int], int],
    stages: Callable[[int], dict[str, int]],
    disk: int,
    seconds: float,
    largest: int = 0,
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
            return Plan(
                resources.budget, threads, slots, rows, blocks, driver(rows), tasks, disk, largest
            )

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
    enough = format_bytes(budget_for(int(least)))
    where = f" on each worker with {resources.threads} threads" if resources.cluster else ""
    raise BudgetError(
        f"A memory budget of {format_bytes(resources.budget)} is too small to {job}. "
        f"It needs at least {enough}{where}: pass memory='{enough}' or more."
    )


def require_room(budget: int, size: int, job: str, remedy: str) -> None:
    """Refuse a single step that needs `size` bytes while nothing else runs."""
    if size > max(_room(budget), TASK_OVERHEAD):  # A smaller step is within any job's least budget.
        enough = format_bytes(budget_for(size))
        raise BudgetError(
            f"A memory budget of {format_bytes(budget)} is too small to {job}. "
            f"It needs at least {enough}: pass memory='{enough}' or more, or {remedy}."
        )
