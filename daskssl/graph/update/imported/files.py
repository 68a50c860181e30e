"""Keeps a job's imported graph up to date with its files, reading only the new ones if it can.

The manifest's ``edge_files`` has a note for each file that went into the graph. A file is known by
its contents and by how it is read, so one that was touched, renamed or moved is still the same. If
all of them are still there, the others are new, and are tried as an update. That is published only
if it is sure to give the nodes, edges and weights of a fresh import.
"""

import hashlib
from collections import Counter
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypedDict

import numpy as np

from daskssl.errors import file_errors
from daskssl.graph.handle import Graph
from daskssl.graph.ingest.importing import PlannedImport, prepare_import
from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.ingest.sources import EdgeSources
from daskssl.graph.update.imported.updating import NotExact, PlannedUpdate, keep_as_it_is
from daskssl.graph.update.removal import Removal
from daskssl.io.edges.tables import is_weighted
from daskssl.io.inputs import Inputs, stamp_of
from daskssl.io.source import Source, as_source
from daskssl.io.tables.reader import find_files
from daskssl.runtime.lifetime import RunOptions, execute_run
from daskssl.runtime.run import Run
from daskssl.store.fs import Location, stable_digest
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Target

_NO_REMOVAL = Removal(np.empty(0, np.int64), 0, [])


class FileNote(TypedDict):
    """What a manifest keeps of one input file."""

    role: str
    name: str
    """This is the last part of its path, and only serves messages."""
    stamp: str
    """While this holds, the file need not be hashed again."""
    contents: str
    """This hashes its bytes, and all else that decides what they mean."""


class _File(NamedTuple):
    role: str
    path: Location
    source: Source


def import_or_update(
    edges: object,
    nodes: object,
    rules: ImportRules,
    stored: GraphStore | None,
    target: Target,
    options: RunOptions,
    inputs: Inputs,
    **notes: Any,
) -> Graph:
    """Bring the locked `target` to the graph that importing the edges would give.

    `stored` is the graph that is there, or None to import in any case. The other arguments are as
    in `prepare_import` and `PlannedImport.carry_out`.
    """
    planned = prepare_import(edges, nodes, rules, memory=options.memory, overwrite=target.overwrite)
    old_notes: list[FileNote] = stored.manifest.get("edge_files", []) if stored else []
    files = _list_files(planned.sources, nodes)
    file_notes = _note_files(files, old_notes)
    if file_notes:
        notes["edge_files"] = file_notes
    if stored is None:
        return planned.carry_out(target, options, inputs, **notes)

    is_new = _flag_unmatched(file_notes, old_notes)
    reason = (
        _find_other_settings(stored, rules, file_notes)
        or _find_changed_files(old_notes, file_notes, is_new)
        or _find_other_obstacle(stored, rules, files, file_notes, is_new)
    )
    if reason:
        return _rebuilding(planned, reason).carry_out(target, options, inputs, **notes)
    if not any(is_new):
        inputs.require_unchanged()
        return keep_as_it_is(stored, target, _NO_REMOVAL, **notes)

    new_sources = planned.sources.only(is_new[: len(planned.sources.joined.readers)])
    update = PlannedUpdate.of(stored, new_sources, _NO_REMOVAL, planned.resources)
    execute_run(
        partial(_update_or_import, update, planned, target, inputs, notes),
        update.reading_plan,
        options.work_area(target.path, "graph"),
        identity=(stored.generation, inputs.stamp, rules.job_key()),
        shared_paths=[target.lease.file, *inputs.files[:1]],
        progress=options.progress,
    )
    return Graph(target.path)


def _update_or_import(
    update: PlannedUpdate,
    planned: PlannedImport,
    target: Target,
    inputs: Inputs,
    notes: dict[str, Any],
    run: Run,
) -> None:
    """Try the update, and else import afresh. As parts of one run, both can be resumed."""
    try:
        replace(update, is_for_job=True).run_stages(target, inputs, notes, run)
    except NotExact as error:
        reason = str(error)
    else:
        return
    run.start_part(planned.reading_plan)
    _rebuilding(planned, reason).run_stages(target, inputs, notes, run)


def _rebuilding(planned: PlannedImport, reason: str) -> PlannedImport:
    return replace(planned, update_report={"rebuilt": True, "reason": reason})


def _list_files(sources: EdgeSources, nodes: object) -> list[_File]:
    """List the file of each reader and then those of the nodes, or none unless all are tables."""
    if len(sources.joined.files) != len(sources.joined.readers):
        return []
    remaining = iter(sources.joined.files)
    files = []
    for source, count in zip(sources.given, sources.reader_counts, strict=True):
        files += [_File("edges", path, source) for path in islice(remaining, count)]
    if nodes is not None:
        source = as_source(nodes)
        files += [_File("nodes", path, source) for path in find_files(source.path, "nodes")]
    return files


def _note_files(files: list[_File], old_notes: list[FileNote]) -> list[FileNote]:
    """Describe each file. Only those are read whose stamps are not among the `old_notes`."""
    known = {note["stamp"]: note["contents"] for note in old_notes}
    notes = []
    for file in files:
        meaning = _how_it_is_read(file)
        with file_errors(file.path):
            stamp = stable_digest(file.path, stamp_of(file.path), meaning)
            contents = known.get(stamp) or stable_digest(_hash_bytes(file.path), meaning)
        notes.append(FileNote(role=file.role, name=file.path.name, stamp=stamp, contents=contents))
    return notes


def _how_it_is_read(file: _File) -> list[Any]:
    """Return all besides its bytes that decides what is read from a file."""
    options = [
        f"{field.name}={getattr(file.source, field.name)!r}"
        for field in fields(Source)
        if field.name not in ("path", "rejects")
        and getattr(file.source, field.name) != field.default
    ]
    partition = [folder for folder in PurePath(str(file.path.parent)).parts if "=" in folder]
    return [file.role, file.path.suffixes, partition, options]


def _hash_bytes(path: Location) -> object:
    """Return the SHA-256 of a local file. A remote one is known by its server's version."""
    if not isinstance(path, Path):
        return stamp_of(path)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _flag_unmatched(notes: list[FileNote], others: list[FileNote]) -> list[bool]:
    """Flag the files that have no equal among the `others`, each of which matches only one."""
    unused = Counter(note["contents"] for note in others)
    flags = []
    for note in notes:
        unused[note["contents"]] -= 1
        flags.append(unused[note["contents"]] < 0)
    return flags


def _find_other_settings(
    stored: GraphStore, rules: ImportRules, file_notes: list[FileNote]
) -> str | None:
    """Return why the stored graph is no start for this import, if it is not."""
    if stored.manifest["settings"] != rules.describe():
        return "The settings have changed."
    if not file_notes:
        return "The edges are a matrix, an array or adjacency lists, and not files of a table."
    if "edge_files" not in stored.manifest:
        return (
            "The graph does not say which files it holds, since it was made by an earlier release "
            "or changed outside of a job."
        )
    return None


def _find_changed_files(
    old_notes: list[FileNote], file_notes: list[FileNote], is_new: list[bool]
) -> str | None:
    """Return which files of the stored graph have changed or gone, if any have."""
    new_notes = [note for note, flag in zip(file_notes, is_new, strict=True) if flag]
    is_gone = _flag_unmatched(old_notes, file_notes)
    gone = [note["name"] for note, flag in zip(old_notes, is_gone, strict=True) if flag]
    if gone:
        was_changed = any(note["name"] == gone[0] for note in new_notes)
        fate = "has changed, or is read with other options" if was_changed else "was removed"
        others = f", and {len(gone) - 1:,} more files changed or went" if len(gone) > 1 else ""
        return f"The file {gone[0]} {fate}{others}. A graph does not keep which edges a file gave."
    if any(note["role"] == "nodes" for note in new_notes):
        return "The list of nodes has changed."
    return None


def _find_other_obstacle(
    stored: GraphStore,
    rules: ImportRules,
    files: list[_File],
    file_notes: list[FileNote],
    is_new: list[bool],
) -> str | None:
    """Return why reading only the new files might not do what a fresh import does, if so."""
    old_notes = stored.manifest["edge_files"]
    if _contents(old_notes, "nodes") != _contents(file_notes, "nodes"):
        return "The list of nodes is in another order."
    old_edges = _contents(old_notes, "edges")
    if rules.prune and _contents(file_notes, "edges")[: len(old_edges)] != old_edges:
        return "The new files do not come last, and pruning breaks ties by the order of the nodes."
    if any(is_new) and stored.manifest["source"].get("bad_rows"):
        return "Earlier files had bad rows, which are listed and counted with those of new files."
    if _mixes_weights(files, is_new):
        return "Some files have weights and others have none."
    return None


def _contents(notes: list[FileNote], role: str) -> list[str]:
    return [note["contents"] for note in notes if note["role"] == role]


def _mixes_weights(files: list[_File], is_new: list[bool]) -> bool:
    """Whether a source's old and new files differ in having weights, which an import refuses.

    The old files agree among themselves and the update checks the new, so one of each is opened.
    """
    found: dict[tuple[int, bool], bool | None] = {}
    for file, flag in zip(files, is_new, strict=True):
        key = id(file.source), flag
        if file.role == "edges" and found.get(key) is None:
            found[key] = is_weighted(file.path, file.source)
    return any(
        {weighted, found.get((source, not flag))} == {True, False}
        for (source, flag), weighted in found.items()
    )
