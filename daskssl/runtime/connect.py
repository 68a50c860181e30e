"""Joins a cluster or starts one, for the commands and for job files."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from daskssl.errors import TryAgain, UsageError, require_count
from daskssl.store.urls import redact

CONNECT_SECONDS = 30


def is_scheduler_file(scheduler: str) -> bool:
    return "://" not in scheduler and (scheduler.endswith(".json") or ":" not in scheduler)


@contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[None]:
    """Make the cluster at an address or in a scheduler file current, or one of local processes."""
    if scheduler is None and workers is None:
        yield
        return
    if scheduler is not None and workers is not None:
        raise UsageError("scheduler joins a cluster and workers starts one. Give one of them.")
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if scheduler is not None:
            _join(stack, scheduler)
        else:
            count = require_count("workers", workers)
            stack.callback(_restore, dict(os.environ))  # Nannies set their workers' variables here.
            cluster = LocalCluster(
                n_workers=count,
                threads_per_worker=max(1, CPU_COUNT // count),
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(Client(stack.enter_context(cluster)))
        yield


def _restore(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


def _join(stack: ExitStack, scheduler: str) -> None:
    from distributed import Client

    address, deadline = scheduler, time.monotonic() + CONNECT_SECONDS
    while is_scheduler_file(scheduler):  # Its scheduler may have been started a moment ago.
        with suppress(OSError, ValueError, KeyError, TypeError):
            address = json.loads(Path(scheduler).read_text())["address"]
            break
        if time.monotonic() > deadline:
            raise TryAgain(
                f"{scheduler} is not a scheduler's file. Start `dask scheduler --scheduler-file` "
                "with that path, or give an address such as tcp://host:8786."
            )
        time.sleep(0.2)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise (TryAgain if isinstance(error, OSError) else UsageError)(
            redact(f"No Dask scheduler answers at {address} ({error}). ")
            + "Check the address, or leave out --scheduler to run on this machine's threads."
        ) from error
    stack.callback(_close, client)
    stack.enter_context(client.as_current())


def _close(client: Any) -> None:
    with suppress(TimeoutError):
        client.close(timeout=5)
