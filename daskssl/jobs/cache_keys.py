"""The keys by which a job knows that a stage is up to date.

A stage stores a hash of all that its output was made from, and is skipped if it arrives at the same
hash again. The keys of a graph and of a result lie under ``job`` in their own manifests, so that a
key and its data cannot disagree. The others lie in the ledger.

Upgrading daskssl must repeat nothing. So no key holds its version, and **what is hashed here must
never change** for a job file that an earlier release accepted. Everything is therefore plain data,
or literal text. That text looks like Python only because the first release hashed the ``repr`` of
its classes. Some parts are spelled out in the library, which needs them itself and holds them to
the same rule: `Settings.describe`, `ImportRules.job_key`, `PlannedLabeling.identity` and `Inputs`.

A field that is added to one of the dataclasses of options enters its key by itself, but only where
it differs from its default. So the new option is not overlooked, and old jobs keep their keys.
"""

import inspect
from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter
from typing import Any, TypedDict

from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.options import Kernel
from daskssl.graph.settings import Settings
from daskssl.io.inputs import Inputs, stamp_of
from daskssl.labeling.options import Checks, LabelOptions
from daskssl.labeling.planning import PlannedLabeling
from daskssl.labeling.tables import TableOptions
from daskssl.options.graphs import BuildRequest, GraphRequest
from daskssl.store.fs import Location, files_under, stable_digest


class GraphKeys(TypedDict):
    """What a graph's manifest notes."""

    stamp: str
    """This hashes the input files' sizes and times. While it holds, they need not be read."""
    contents: str
    """This hashes the bytes of the input files, and the options for reading them."""
    settings: str


class ResultKeys(TypedDict):
    """What a result's manifest notes."""

    contents: str


_RELEASED_FIELDS: dict[type, tuple[str, ...]] = {
    Settings: ("edges", "weights", "metric", "p", "search", "recall", "keep_features"),
    ImportRules: ("symmetrize", "repeats", "self_loops", "prune"),
    LabelOptions: ("balance", "solver", "tol", "max_iter", "iterations", "top_k"),
    Checks: ("folds", "threshold"),
}
"""The first release's keys cover these fields. Never add to them: see `_added_options`."""


def graph_settings_key(request: GraphRequest) -> str:
    """Return the key of all besides the input files that decides a graph."""
    if isinstance(request, BuildRequest):
        settings = request.settings
        code = _source_code_of(settings.metric)
        return stable_digest(
            settings.describe(), settings.keep_features, code, *_added_options(settings)
        )
    return stable_digest(request.rules.job_key(), *_added_options(request.rules))


def result_keys(
    labeling: PlannedLabeling, checks: Checks, hash_contents: Callable[[Inputs], str]
) -> ResultKeys:
    """Return the key of all that decides a result: the graph, the seeds and the options."""
    method_files = labeling.procedure.inputs
    key = stable_digest(
        labeling.identity(),
        hash_contents(method_files) if method_files else None,
        f"Checks(folds={checks.folds!r}, threshold={checks.threshold!r})",
        *_added_options(labeling.options),
        *_added_options(checks),
    )
    return {"contents": key}


def command_key(labeling: PlannedLabeling, checks: Checks, out: Location) -> str:
    """Return the key by which ``label --save`` knows the result that it saved for a file."""
    return stable_digest(result_keys(labeling, checks, attrgetter("stamp")), str(out))


def gold_key(generation: str, gold_contents: str) -> str:
    """Return the key of the evaluation, which follows from a result and gold labels.

    `generation` is the name of the result's data folder, which is new at each publication.
    """
    return stable_digest(generation, gold_contents)


def table_key(generation: str, table: TableOptions, carried_contents: str | None) -> str:
    """Return the key of an exported table. `generation` is as in `gold_key`."""
    options = {"ranks": table.ranks, "per_label": table.per_label}
    given = options | {"only": table.only, "carry": carried_contents}
    return stable_digest(generation, {k: v for k, v in given.items() if v is not None})


def changes_key(generation: str, only: str | None) -> str:
    """Return the key of the exported changes, which are published with their result."""
    return stable_digest(generation, "changes", only)


def page_key(
    generation: str, gold_contents: str, only: str | None, carried_contents: str | None
) -> str:
    """Return the key of the page, which is `gold_key` unless its lists are selected."""
    key = gold_key(generation, gold_contents)
    return stable_digest(key, only, carried_contents) if only or carried_contents else key


def file_key(file: Location) -> str:
    """Return a key that changes if anybody writes or replaces a file, or any in a folder."""
    files = sorted(files_under(file), key=str) if file.is_dir() else [file]
    return stable_digest(*map(stamp_of, files))


def _source_code_of(metric: object) -> str:
    """Return the code of the module that holds a user's own metric, which is an input too."""
    if isinstance(metric, str):
        return ""
    function: Any = metric.function if isinstance(metric, Kernel) else metric
    try:
        return inspect.getsource(inspect.getmodule(function) or function)
    except (TypeError, OSError):  # It is compiled, or its file is gone.
        return ""


def _added_options(options: Any) -> list[tuple[str, object]]:
    """Return the fields that came after the first release, and differ from their defaults."""
    added = []
    for field in fields(options):
        value = getattr(options, field.name)
        if field.name not in _RELEASED_FIELDS[type(options)] and value != field.default:
            added.append((field.name, value))
    return added
