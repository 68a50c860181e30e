"""The options that commands share, and how failures become exit codes."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields
from typing import Any, TypeVar

import click

from daskssl.errors import Error, UsageError
from daskssl.formats.source import SEPARATORS, Source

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
    return _with(options, command)


def reading_options(
    what: str, columns: str, *, unlabeled: bool = False
) -> Callable[[Command], Command]:
    """The flags for the fields of a `Source`, which `source_of` collects."""
    options = [
        click.option("--select", metavar="COLUMNS", help=f"Of {what}: {columns}."),
        click.option("--separator", help=f"{', '.join(SEPARATORS)}. [default: from the file]"),
        click.option("--header/--no-header", default=None, help="[default: from the file]"),
        click.option("--encoding", help="[default: UTF-8, UTF-16 or Windows-1252]"),
        click.option("--decimal", type=choice(".,"), help="[default: from the file]"),
        click.option("--max-bad-rows", type=int, default=0, help="To leave out, with --rejects."),
        click.option("--rejects", metavar="FILE", help="A table to list the bad rows in."),
    ]
    if unlabeled:
        text = "A label that means none. May be repeated."
        options.insert(1, click.option("--unlabeled", metavar="LABEL", multiple=True, help=text))
    return lambda command: _with(options, command)


def source_of(path: str, given: Mapping[str, Any]) -> Source:
    options = {f.name: given[f.name] for f in fields(Source) if f.name in given}
    return Source(path, **options | {"select": given["select"] and given["select"].split(",")})


def _with(options: list[Any], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def choice(choices: Iterable[str]) -> "click.Choice[str]":
    return click.Choice(list(choices), case_sensitive=False)


def make_option(flag: str, kinds: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    """Make the kind of option that `flag` chose from its own flags, and refuse those of others."""
    chosen, takes = given[flag], {key: [f.name for f in fields(k)] for key, k in kinds.items()}
    values = {n: given[n] for names in takes.values() for n in names if given[n] is not None}
    for name in values:
        if name not in takes[chosen]:
            owners = " or ".join(key for key in kinds if name in takes[key])
            raise UsageError(
                f"{_flag(name)} has no effect on {chosen}. Leave it out, or choose "
                f"--{flag} {owners}."
            )
    for field in fields(kinds[chosen]):
        if field.default is MISSING and field.name not in values:
            raise UsageError(f"--{flag} {chosen} needs {_flag(field.name)}. Add it.")
    return kinds[chosen](**values)


def _flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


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
