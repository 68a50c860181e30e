"""How failures and signals become messages and exit codes. Only a bug shows a traceback."""

import json
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from daskssl.errors import Error

_GRACE = 4.0
"""The seconds that running tasks get to end. A checkpoint is made meanwhile."""
_STOPPED = "Interrupted. Run the same command again, without any --fresh, to resume."


class _Signalled(KeyboardInterrupt):
    exit_code = 130


@contextmanager
def _stopping_promptly() -> Iterator[None]:
    """A compiled task cannot be interrupted, so the process ends without it if need be."""
    timers: list[threading.Timer] = []

    def leave(code: int) -> None:
        os.write(2, f"{_STOPPED}\n".encode())
        os._exit(code)

    def stop(number: int, _: object) -> None:
        if not timers:
            timers.append(threading.Timer(_GRACE, leave, [128 + number]))
            timers[0].daemon = True
            timers[0].start()
            (error := _Signalled()).exit_code = 128 + number
            raise error

    wanted = (signal.SIGINT, signal.SIGTERM) * (
        threading.current_thread() is threading.main_thread()
    )
    before = {number: signal.signal(number, stop) for number in wanted}
    try:
        yield
    except Exception:
        if not timers:
            raise
        leave(*timers[0].args)  # A library turned the interruption into an error of its own.
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for timer in timers:
            timer.cancel()


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _stopping_promptly(), warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # The report repeats them.
                return super().invoke(ctx)
        except (Error, KeyboardInterrupt) as error:
            click.echo(f"Error: {error}" if isinstance(error, Error) else _STOPPED, err=True)
            if (report := getattr(error, "report", None)) and ctx.meta.get("as_json"):
                click.echo(json.dumps(report, indent=2))
            ctx.exit(getattr(error, "exit_code", 130))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)
