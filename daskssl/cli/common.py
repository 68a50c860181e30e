"""The options that commands share, and how failures become exit codes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from daskssl.errors import Error, UsageError

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the report as JSON, and nothing else, on stdout."
)


def job_options(command: Command) -> Command:
    options = [
        click.option("--memory", metavar="SIZE", help="Most memory of a process, such as 2GB."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        click.option("--scratch", metavar="FOLDER", help="For working files. [default: by GRAPH]"),
        click.option("--overwrite", is_flag=True, help="Replace an earlier output."),
        click.option("--dry-run", is_flag=True, help="Check the inputs, show the plan, and stop."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


class Commands(click.Group):
    """Expected failures end in a message and their exit code. Only bugs show a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # The report repeats them.
                return super().invoke(ctx)
        except Error as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    from distributed import Client

    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {address} ({error}). Check the address, or leave out "
            "--scheduler to run on this machine's threads."
        ) from error
    with client:
        yield
