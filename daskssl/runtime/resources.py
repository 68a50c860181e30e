"""Finds the threads or workers at hand, and the memory that each process may use."""

import dask
from dask.system import CPU_COUNT

from daskssl.plan.budget import Resources, parse_memory
from daskssl.runtime.cluster import current_client, describe_workers

_WORKER_SHARE = 0.75  # A worker pauses at 80% of its limit.


def find_resources(memory: object) -> Resources:
    """Without `memory`, a job takes half of the machine, or most of a worker's limit."""
    budget = None if memory is None else parse_memory(memory)
    client = current_client()
    if client is None:
        alone = dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded")
        threads = 1 if alone else dask.config.get("num_workers", None) or CPU_COUNT
        return Resources(_half_of_machine() if budget is None else budget, threads)
    workers = describe_workers(client)
    limits = [int(limit * _WORKER_SHARE) for limit, _ in workers if limit]
    budgets = limits if budget is None else [*limits, budget]
    threads = max(threads for _, threads in workers)
    return Resources(min(budgets or [_half_of_machine()]), threads, len(workers), cluster=True)


def _half_of_machine() -> int:
    from distributed.system import MEMORY_LIMIT  # Knows of containers' limits.

    return MEMORY_LIMIT // 2
