"""The graph store: a Zarr group whose manifest, written last, names a subgroup of arrays."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from daskssl.errors import DataError, UsageError, file_errors
from daskssl.kernels.jit import Array
from daskssl.store.arrays import StoredArray, create_group
from daskssl.store.paths import unique_name

FORMAT_VERSION = 1
_DATA = re.compile(r"data-[0-9a-f]{12}")


def array_specs(nodes: int, entries: int, cells: int) -> dict[str, tuple[tuple[int], str]]:
    return {
        "order": ((nodes,), "int32"),
        "indptr": ((nodes + 1,), "int64"),
        "indices": ((entries,), "int32"),
        "weights": ((entries,), "float32"),
        "component": ((nodes,), "int32"),
        "cells": ((cells + 1,), "int64"),
    }


def _id_specs(nodes: int, size: int) -> dict[str, tuple[tuple[int], str]]:
    return {"id_offsets": ((nodes + 1,), "int64"), "id_bytes": ((size,), "uint8")}


@dataclass(frozen=True)
class StoredIds:
    """The nodes' names in UTF-8, by the user's row."""

    offsets: StoredArray
    data: StoredArray
    kind: str
    """``"text"``, or ``"integer"`` if they came as such."""

    @property
    def count(self) -> int:
        return self.offsets.shape[0] - 1

    def read(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return offsets (from 0) and bytes."""
        offsets = self.offsets.read(start, stop + 1)
        return offsets - offsets[0], self.data.read(offsets[0], offsets[-1])

    def linked_into(self, folder: Path) -> "StoredIds":
        """Return a copy that outlasts the store. Where links can be made, it takes no room."""
        arrays = [replace(a, path=folder / a.path.name) for a in (self.offsets, self.data)]
        for old, new in zip((self.offsets, self.data), arrays, strict=True):
            shutil.copytree(old.path, new.path, copy_function=_link)
        return StoredIds(arrays[0], arrays[1], self.kind)


def _link(old: str, new: str) -> None:
    try:
        Path(new).hardlink_to(old)
    except OSError:
        shutil.copyfile(old, new)


@dataclass(frozen=True)
class StoredGraph:
    """A symmetric CSR matrix over positions; ``order[position]`` is the user's row."""

    order: StoredArray
    indptr: StoredArray
    indices: StoredArray
    weights: StoredArray
    component: StoredArray
    cells: StoredArray
    ids: StoredIds | None

    @property
    def nodes(self) -> int:
        return self.order.shape[0]

    @property
    def entries(self) -> int:
        return self.indices.shape[0]

    def rows(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """Return consecutive rows as indptr (from 0), indices and weights."""
        indptr = self.indptr.read(start, stop + 1)
        first, last = indptr[0], indptr[-1]
        return indptr - first, self.indices.read(first, last), self.weights.read(first, last)


def _checksum(manifest: dict[str, Any]) -> str:
    fields = {key: value for key, value in manifest.items() if key != "checksum"}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _find_manifest(path: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return dict(json.loads((path / "zarr.json").read_bytes())["attributes"]["daskssl"])
    return None


def _generations(path: Path) -> list[Path]:
    """The folders of arrays that daskssl made here, finished or not."""
    return [child for child in path.iterdir() if _DATA.fullmatch(child.name)]


def open_store(path: Path) -> tuple[dict[str, Any], StoredGraph]:
    """Return a store's manifest and arrays."""
    manifest = _find_manifest(path)
    if manifest is None:
        if not path.exists():
            cause = "does not exist"
        elif path.is_dir() and _generations(path):
            cause = "has no readable manifest, so its build did not finish or it is damaged"
        else:
            cause = "is not a daskssl graph"
        raise DataError(
            f"{path} {cause}. Check the path, or make a graph there with `build` or `import`."
        )
    found = manifest.get("format_version")
    if isinstance(found, int) and found > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {found}, and this daskssl reads up to {FORMAT_VERSION}. "
            "Upgrade daskssl to open it."
        )
    if manifest.get("checksum") != _checksum(manifest) or not _DATA.fullmatch(manifest["data"]):
        raise DataError(
            f"{path / 'zarr.json'} is damaged: the manifest does not match its checksum. "
            "Restore the store from a copy, or build it again."
        )
    specs = array_specs(manifest["nodes"], manifest["entries"], manifest["cells"])
    data = path / manifest["data"]
    arrays = {name: StoredArray.open(data / name, *spec) for name, spec in specs.items()}
    ids = None
    if about := manifest.get("ids"):
        specs = _id_specs(manifest["nodes"], about["bytes"])
        offsets, text = (StoredArray.open(data / name, *spec) for name, spec in specs.items())
        ids = StoredIds(offsets, text, about["kind"])
    return manifest, StoredGraph(**arrays, ids=ids)


def check_target(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that holds anything but an unfinished build or a graph to be replaced."""
    with file_errors(path):
        if _find_manifest(path) is not None:
            if not overwrite:
                raise UsageError(
                    f"{path} already holds a graph. Choose another path, or pass overwrite=True "
                    "(--overwrite) to replace it."
                )
        elif path.is_file() or (path.is_dir() and set(path.iterdir()) - set(_generations(path))):
            raise UsageError(
                f"{path} holds something other than a daskssl graph, and is never overwritten. "
                "Choose another path, or remove it yourself."
            )


@dataclass(frozen=True)
class Draft:
    """A graph being written. Readers of the store see nothing of it before `commit`."""

    path: Path
    data: Path
    overwrite: bool

    def create(
        self, nodes: int, entries: int, cells: int, ids: tuple[str, int] | None
    ) -> StoredGraph:
        """`ids` is their kind and their bytes."""
        create_group(self.data)
        specs = array_specs(nodes, entries, cells) | (_id_specs(nodes, ids[1]) if ids else {})
        arrays = {name: StoredArray.create(self.data / name, *spec) for name, spec in specs.items()}
        names = StoredIds(arrays.pop("id_offsets"), arrays.pop("id_bytes"), ids[0]) if ids else None
        return StoredGraph(**arrays, ids=names)

    def commit(self, graph: StoredGraph, **fields: Any) -> None:
        """Publish the manifest, then remove the arrays of the graph that it replaces."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "kind": "graph",
            "written_by": _writer(),
            "data": self.data.name,
            "nodes": graph.nodes,
            "entries": graph.entries,
            "cells": graph.cells.shape[0] - 1,
            **(
                {"ids": {"kind": ids.kind, "bytes": ids.data.shape[0]}}
                if (ids := graph.ids)
                else {}
            ),
            **fields,
        }
        if _find_manifest(self.path) is not None:
            check_target(self.path, overwrite=self.overwrite)
        create_group(self.path, {"daskssl": manifest | {"checksum": _checksum(manifest)}})
        for generation in _generations(self.path):
            if generation != self.data:
                shutil.rmtree(generation, ignore_errors=True)


def _writer() -> str:
    with suppress(PackageNotFoundError):
        return f"daskssl {version('daskssl')}"
    return "daskssl"


@contextmanager
def drafting(path: Path, *, overwrite: bool) -> Iterator[Draft]:
    """Start a graph at `path`. A failure leaves the path as it was found."""
    check_target(path, overwrite=overwrite)
    existed = path.exists()
    draft = Draft(path, path / f"data-{unique_name()}", overwrite)
    with file_errors(path):
        draft.data.mkdir(parents=True)
        try:
            yield draft
        finally:
            if (_find_manifest(path) or {}).get("data") != draft.data.name:
                shutil.rmtree(draft.data, ignore_errors=True)
                if not existed:
                    with suppress(OSError):
                        path.rmdir()
