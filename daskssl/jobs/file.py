"""Reads a job file, and checks all that can be checked before any work."""

import glob
import os
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from daskssl.defaults import FOLDS
from daskssl.errors import UsageError, file_errors, require_number
from daskssl.io.export import check_export
from daskssl.io.output import PAGE_SUFFIXES, check_output
from daskssl.io.source import Source
from daskssl.jobs.report import REPORT_SUFFIXES
from daskssl.jobs.schema import check_keys, is_list_of_tables
from daskssl.labeling.tables import TableOptions
from daskssl.options.declarations import SECTIONS, keys_of
from daskssl.options.execution import Execution
from daskssl.options.given import Given, fill, make_carry, make_source
from daskssl.options.graphs import BuildRequest, GraphRequest, ImportRequest
from daskssl.options.labeling import LabelRequest
from daskssl.options.option import PATH, TOP, Option
from daskssl.plan.budget import parse_memory
from daskssl.runtime.cluster import parse_timeout
from daskssl.runtime.connect import is_scheduler_file
from daskssl.store.fs import Location, locate
from daskssl.store.urls import redact

Sections = dict[str, dict[str, Any]]
"""The keys and values of the top and of each section. A section that is left out is empty."""


@dataclass(frozen=True)
class Export:
    """The files that a job writes from its published result."""

    out: Location | None = None
    """The table of predictions goes here."""
    page: Location | None = None
    changes: Location | None = None
    """The table of the rows that differ from the result before goes here."""
    table: TableOptions = field(default_factory=TableOptions)

    @classmethod
    def from_options(cls, given: Given) -> Self:
        """Check the ``[export]`` section, and that its files could be written."""
        export = fill(cls, given, table=fill(TableOptions, given, carry=make_carry(given)))
        for table in filter(None, (export.out, export.changes)):
            check_export(table, overwrite=True)
        if export.page:
            check_output(export.page, overwrite=True, suffixes=PAGE_SUFFIXES)
        return export

    @property
    def files(self) -> list[Location]:
        """The paths that are to be written."""
        return [file for file in (self.out, self.changes, self.page) if file]


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a job file describes, checked, and with all its paths made absolute."""

    graph: Location
    result: Location
    report: Location | None
    execution: Execution
    graph_request: GraphRequest | None
    """Without one, the graph must exist already."""
    label_request: LabelRequest | None
    warm_start: bool
    gold: Source | None
    gates: dict[str, float]
    """The result is published only if each of these measures is at least as large."""
    max_changed: float | None
    """Nor is it published if a larger share of the labels differ from the published ones."""
    export: Export
    rejects: list[Location]
    """These files will list the bad rows of the inputs."""


def read_job(given: object) -> Job:
    """Read and check the job file at a path or URL. Any `UsageError` names that file."""
    path = locate(given, "The job file")
    with file_errors(path):
        data = path.read_bytes()
    try:
        table = _parse_toml(data)
        _spell_out_lists(table)
        check_keys(table)
        return _make_job(path, _split_sections(table, path))
    except UsageError as error:
        raise UsageError(f"{path}: {redact(str(error))}") from None


def _parse_toml(data: bytes) -> dict[str, Any]:
    """Parse TOML in UTF-8, with or without a byte order mark."""
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(
            f"it is not TOML in UTF-8 ({error}). Put text in quotes, and a path with "
            "backslashes in single ones."
        ) from error


def _spell_out_lists(table: dict[str, Any]) -> None:
    """Turn each list of paths into the list of tables that it is short for."""
    for name in SECTIONS:
        section = table.get(name)
        if not isinstance(section, dict):
            continue
        for key, option in keys_of(name).items():
            if option.table_keys and isinstance(section.get(key), list):
                section[key] = [{"path": v} if isinstance(v, str) else v for v in section[key]]


def _split_sections(table: dict[str, Any], job_file: Location) -> Sections:
    """Part the top's own keys from the sections, and make the paths in all of them absolute."""
    sections = {TOP: {key: value for key, value in table.items() if key not in SECTIONS}}
    sections |= {name: dict(table.get(name, {})) for name in SECTIONS}
    for option, table, key in _path_keys(sections):
        table[key] = _resolve(table[key], option.name, job_file)
    return sections


def _path_keys(sections: Sections) -> Iterator[tuple[Option, dict[str, Any], str]]:
    """Yield each key that holds a path: its declaration, the table that has it, and its name."""
    for name, values in sections.items():
        options = keys_of(name)
        for key, value in values.items():
            if options[key].table_keys and is_list_of_tables(value):
                for table in value:
                    declared = {inner: options.get(inner, options[key]) for inner in table}
                    yield from ((o, table, k) for k, o in declared.items() if o.kind is PATH)
            elif options[key].kind is PATH:
                yield options[key], values, key


def _resolve(path: str, key: str, job_file: Location) -> Location:
    """Return the place that a key names. A relative path starts from the job file's folder."""
    is_absolute = "://" in path or path.startswith("~") or Path(path).is_absolute()
    return locate(path if is_absolute else job_file.parent / path, key)


def _make_job(job_file: Location, sections: Sections) -> Job:
    """Turn the sections into the library's objects, which check their own values."""
    _require_sensible_stages(sections)
    top = sections[TOP]
    label = sections["label"]
    evaluate = sections["evaluate"]
    execution = _make_execution(top, job_file)
    graph_request = _make_graph_request(sections)
    gates = _make_gates(evaluate)
    if "accuracy" in gates and "gold" not in evaluate:
        label.setdefault("folds", FOLDS)  # The gate then applies to held-out seeds.
    top.setdefault("result", job_file.parent / f"{job_file.name.removesuffix('.toml')}.result.zarr")
    _require_paths_apart(sections)
    if "report" in top:
        check_output(top["report"], overwrite=True, suffixes=REPORT_SUFFIXES)
    return Job(
        graph=top["graph"],
        result=top["result"],
        report=top.get("report"),
        execution=execution,
        graph_request=graph_request,
        label_request=LabelRequest.from_options(label) if label else None,
        warm_start=label.get("warm_start", keys_of("label")["warm_start"].default),
        gold=make_source(evaluate["gold"], evaluate) if "gold" in evaluate else None,
        gates=gates,
        max_changed=_share(evaluate, "max_changed") if "max_changed" in evaluate else None,
        export=Export.from_options(sections["export"]),
        rejects=[table[key] for _, table, key in _path_keys(sections) if key == "rejects"],
    )


def _require_sensible_stages(sections: Sections) -> None:
    """Refuse a job that makes two graphs, does nothing, or uses a result that it does not make."""
    if sections["build"] and sections["import"]:
        raise UsageError("[build] and [import] each make the graph. Keep one of them.")
    makes_graph = sections["build"] or sections["import"]
    uses_result = sections["evaluate"] or sections["export"]
    if not sections["label"] and (uses_result or not makes_graph):
        raise UsageError("[label] is missing. Add it, with the seeds' path.")


def _make_execution(top: Given, job_file: Location) -> Execution:
    """Check the job's memory, and find any scheduler file relative to the job file."""
    execution = fill(Execution, top)
    if execution.memory is not None:
        parse_memory(execution.memory)
    if execution.worker_timeout is not None:
        parse_timeout(execution.worker_timeout)
    if execution.scheduler and is_scheduler_file(execution.scheduler):
        scheduler_file = _resolve(execution.scheduler, "scheduler", job_file)
        return replace(execution, scheduler=str(scheduler_file))
    return execution


def _make_graph_request(sections: Sections) -> GraphRequest | None:
    """Return the request of the ``[build]`` or the ``[import]`` section, if there is either."""
    if sections["build"]:
        return BuildRequest.from_options(sections["build"])
    if sections["import"]:
        return ImportRequest.from_options(sections["import"])
    return None


def _make_gates(evaluate: Given) -> dict[str, float]:
    """Return the least share that each ``min_MEASURE`` key allows, by its measure."""
    keys = [key for key in keys_of("evaluate") if key.startswith("min_") and key in evaluate]
    return {key.removeprefix("min_"): _share(evaluate, key) for key in keys}


def _share(evaluate: Given, key: str) -> float:
    """Return the value of a gate's key, which must lie between 0 and 1."""
    share = require_number(key, evaluate[key], least=0)
    if share > 1:
        example = 0.9 if key.startswith("min_") else 0.1
        raise UsageError(
            f"{key} is {evaluate[key]}. Give a share between 0 and 1, such as {example}."
        )
    return share


class _UsedPath(NamedTuple):
    """A path that a job reads or writes."""

    key: str
    text: str
    """Links are followed, and a final slash keeps ``a/bc`` from seeming to lie in ``a/b``."""
    is_output: bool

    def covers(self, other: "_UsedPath") -> bool:
        """Return whether the other path is this one, lies below it, or matches it as a glob."""
        if other.text.startswith(self.text):
            return True
        return glob.has_magic(self.text) and Path(other.text).match(self.text)


def _require_paths_apart(sections: Sections) -> None:
    """Refuse to write where the job reads, or to write two things in one place."""
    paths = []
    for option, table, key in _path_keys(sections):
        # Working files get a folder of their own within `scratch`, so that may hold anything.
        if key != "scratch":
            value = table[key]
            real = os.path.realpath(value) if isinstance(value, Path) else value
            paths.append(_UsedPath(option.name, f"{real}/", option.is_output))
    for written in (path for path in paths if path.is_output):
        for other in paths:
            if other is not written and other.covers(written):
                raise UsageError(
                    f"{written.key} is {written.text.removesuffix('/')}, which is or lies in "
                    f"{other.key}. Choose another path."
                )
