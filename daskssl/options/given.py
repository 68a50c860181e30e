"""Makes the library's objects from the flat values that a command or a job's section was given."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from daskssl.errors import UsageError, require_choice
from daskssl.io.source import Source
from daskssl.options.option import flag_of

Given = Mapping[str, Any]
"""The value of each option by its name. One that the user left out is None, or is absent."""

T = TypeVar("T")


def pick(given: Given, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the named options that have a value."""
    return {name: given[name] for name in names if given.get(name) is not None}


def field_names(dataclass: type) -> list[str]:
    """Return the names of a dataclass's fields, which are the names of its options."""
    return [field.name for field in fields(dataclass)]


def fill(dataclass: type[T], given: Given, **converted: Any) -> T:
    """Make a dataclass from the options that are named as its fields.

    The `converted` values take the place of options that cannot be passed on as they were given.
    """
    return dataclass(**(pick(given, field_names(dataclass)) | converted))


def make_source(path: object, given: Given) -> Source:
    """Return a path together with the options for reading it."""
    converted: dict[str, Any] = {"path": path}
    id_column = given.get("id_column")
    if id_column is not None:
        converted["id"] = False if id_column == "none" else id_column
    return fill(Source, given, **converted)


def list_seeds(seeds: str | list[Given], given: Given) -> Any:
    """Return the path of the seeds, or a list of inputs if a command or a job names several."""
    if not isinstance(seeds, list):
        return [seeds, *given["more_seeds"]] if given.get("more_seeds") else seeds
    return [make_source(each["path"], each) if len(each) > 1 else each["path"] for each in seeds]


def make_carry(given: Given) -> Source | None:
    """Return the table whose columns are to be carried into an output, if there is one."""
    columns = given.get("carry_columns")
    if given.get("carry") is not None:
        return make_source(given["carry"], {"select": columns})
    if columns is not None:
        raise UsageError("carry_columns (--carry-columns) needs a table. Add carry (--carry).")
    return None


def make_chosen(option: str, classes: Mapping[str, type], given: Given) -> Any:
    """Make the dataclass that `option` chooses among `classes`, by default the first.

    For example, ``edges="knn"`` and ``k=5`` give ``KNN(k=5)``. A parameter that only the other
    classes have would be ignored, so it is refused.
    """
    choice = (given.get(option) or next(iter(classes))).lower()
    require_choice(option, choice, classes)
    parameters = {name: field_names(dataclass) for name, dataclass in classes.items()}
    values = pick(given, (name for names in parameters.values() for name in names))
    for name in values:
        if name not in parameters[choice]:
            owners = " or ".join(other for other in classes if name in parameters[other])
            raise UsageError(
                f"{flag_of(name)} has no effect on {choice}. Leave it out, or choose "
                f"{flag_of(option)} {owners}."
            )
    for field in fields(classes[choice]):
        is_required = field.default is MISSING and field.default_factory is MISSING
        if is_required and field.name not in values:
            raise UsageError(f"{flag_of(option)} {choice} needs {flag_of(field.name)}. Add it.")
    return classes[choice](**values)
