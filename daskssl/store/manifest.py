"""What graphs and results have in common: a Zarr group whose manifest names a subgroup of arrays.

Such a subgroup is a *generation*. A writer locks the store (`writing`), fills a new generation
(`Target.draft`), and writes the manifest last, in one atomic step (`Draft.commit`). So a store
always shows one whole generation.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from daskssl.errors import DataError, Error, UsageError, file_errors
from daskssl.store.arrays import StoredArray, group_metadata
from daskssl.store.fs import (
    UNFINISHED,
    UNIQUE_NAME_PATTERN,
    Location,
    children,
    read_ahead,
    remove_tree,
    sync,
    write_bytes,
)
from daskssl.store.lock import LEASE, Lease

FORMAT_VERSION = 1
LEDGER = ".job.json"
"""The file in a result's store that notes what a job has evaluated and exported."""
Manifest = dict[str, Any]
_GENERATION = re.compile("data-" + UNIQUE_NAME_PATTERN)
_LEFTOVER = re.compile(re.escape(UNFINISHED) + UNIQUE_NAME_PATTERN)
"""Matches what a killed write leaves, but not a working folder, whose name begins alike."""
_CLUTTER = re.compile(
    r"\.DS_Store|\._.*|\.localized|(eh)?thumbs\.db|desktop\.ini|\.directory|\.git(keep|ignore)"
    r"|\.ipynb_checkpoints|\.nfs[0-9a-f]+|lost\+found",
    re.IGNORECASE,
)
"""Matches what file managers, file systems and tools put in a folder that its owner calls empty."""
_COMMANDS = {"graph": "`build` or `import`", "result": "`label --save` or `run`"}
"""The kinds of store, and what makes each."""


class ArraySpec(NamedTuple):
    """The shape and the type that a manifest prescribes for an array."""

    shape: tuple[int, ...]
    dtype: str


# Reading


def find_manifest(path: Location) -> Manifest | None:
    """Return a store's manifest without checking it, or None if there is no readable one."""
    with suppress(FileNotFoundError, NotADirectoryError):
        metadata = (path / "zarr.json").read_bytes()
        with suppress(ValueError, KeyError, TypeError):
            return dict(json.loads(metadata)["attributes"]["daskssl"])
    return None


def read_manifest(path: Location, kind: str | None = None) -> Manifest:
    """Return a manifest that can be trusted, of the given `kind` or of either."""
    with file_errors(path):
        manifest = find_manifest(path)
        if manifest is None:
            raise _no_manifest(path, kind)
    _refuse_newer(path, manifest)
    if not (
        manifest.get("checksum") == _checksum(manifest)
        and _GENERATION.fullmatch(str(manifest.get("data")))
        and manifest.get("kind") in _COMMANDS
    ):
        raise DataError(
            f"{path / 'zarr.json'} is damaged: the manifest does not match its checksum. "
            "Restore the store from a copy, or make it again."
        )
    if kind and manifest["kind"] != kind:
        raise UsageError(
            f"{path} holds a {manifest['kind']}. Give a {kind}, which {_COMMANDS[kind]} makes."
        )
    return manifest


def _no_manifest(path: Location, kind: str | None) -> DataError:
    """Return the error that says why a path has no manifest."""
    if not path.exists():
        cause = "does not exist"
    elif _generations(path):
        cause = "has no readable manifest, so its build did not finish or it is damaged"
    else:
        cause = f"is not a daskssl {kind or 'store'}"
    commands = _COMMANDS[kind or "graph"]
    return DataError(f"{path} {cause}. Check the path, or make one there with {commands}.")


def _refuse_newer(path: Location, manifest: Manifest) -> None:
    found = manifest.get("format_version")
    if isinstance(found, int) and found > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {found}, and this daskssl reads up to {FORMAT_VERSION}. "
            "Upgrade daskssl to open it."
        )


def _checksum(manifest: Manifest) -> str:
    """Return the checksum of all the other fields, as the format specifies it."""
    fields = {key: value for key, value in manifest.items() if key != "checksum"}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _generations(path: Location) -> list[Location]:
    """Return the folders of arrays that daskssl made here, finished or not."""
    return [child for child in children(path) if _GENERATION.fullmatch(child.name)]


def _published_generation(path: Location) -> str | None:
    """Return the name of the generation that the store shows, if it shows one."""
    manifest = find_manifest(path)
    return None if manifest is None else manifest.get("data")


def array_specs(manifest: Manifest) -> dict[str, ArraySpec]:
    """Return the shape and type of every array of a store, by name."""
    nodes = manifest["nodes"]
    specs = {}
    if manifest["kind"] == "graph":
        specs["order"] = ArraySpec((nodes,), "int32")
        specs["indptr"] = ArraySpec((nodes + 1,), "int64")
        specs["indices"] = ArraySpec((manifest["entries"],), "int32")
        specs["weights"] = ArraySpec((manifest["entries"],), "float32")
        specs["component"] = ArraySpec((nodes,), "int32")
        specs["cells"] = ArraySpec((manifest["cells"] + 1,), "int64")
    if manifest.get("ids"):
        specs["id_offsets"] = ArraySpec((nodes + 1,), "int64")
        specs["id_bytes"] = ArraySpec((manifest["ids"]["bytes"],), "uint8")
    for name, about in manifest.get("arrays", {}).items():
        # A name must not lead out of the store, and a type must be one of plain numbers.
        if re.fullmatch(r"\w+", name) and re.fullmatch(r"(u?int|float)\d+", about["dtype"]):
            specs[name] = ArraySpec(tuple(about["shape"]), about["dtype"])
    return specs


def open_arrays(path: Location, manifest: Manifest) -> dict[str, StoredArray]:
    """Open every array of the generation that `manifest` describes."""
    generation = path / manifest["data"]
    specs = array_specs(manifest)

    def open_array(name: str) -> StoredArray:
        return StoredArray.open(generation / name, *specs[name])

    with file_errors(path):
        return dict(zip(specs, read_ahead(path, open_array, specs, len(specs)), strict=True))


# Writing


def describe_arrays(arrays: dict[str, StoredArray]) -> Manifest:
    """Return the manifest's field for further arrays, from which `array_specs` finds them."""
    described = {
        name: {"shape": list(array.shape), "dtype": array.dtype.name}
        for name, array in arrays.items()
    }
    return {"arrays": described} if described else {}


def check_target(path: Location, kind: str, *, overwrite: bool) -> None:
    """Refuse a path that holds anything but unfinished work, or a `kind` to be replaced."""
    with file_errors(path):
        manifest = find_manifest(path) or {}
        _refuse_newer(path, manifest)
        found_kind = manifest.get("kind")
        if found_kind not in _COMMANDS and _generations(path) and (path / "zarr.json").exists():
            if not overwrite:
                raise DataError(
                    f"{path / 'zarr.json'} is damaged. Restore the store from a copy, or pass "
                    "overwrite=True (--overwrite) to replace it."
                )
        elif found_kind == kind:
            if not overwrite:
                raise UsageError(
                    f"{path} already holds a {kind}. Choose another path, or pass overwrite=True "
                    "(--overwrite) to replace it."
                )
        elif path.is_file() or not all(_is_harmless(child.name) for child in children(path)):
            raise UsageError(
                f"{path} holds something other than a daskssl {kind}, and is never overwritten. "
                "Choose another path, or remove it yourself."
            )


def _is_harmless(name: str) -> bool:
    """Return whether a file of this name is clutter, or could be left from an unfinished run."""
    return bool(_GENERATION.fullmatch(name)) or name.startswith(LEDGER) or is_leftover(name)


def is_leftover(name: str) -> bool:
    """Return whether a file of this name is clutter, a lock or unfinished work, in any folder."""
    return bool(LEASE.fullmatch(name) or _CLUTTER.fullmatch(name)) or name.startswith(UNFINISHED)


@dataclass(frozen=True)
class Target:
    """A store that this run alone may write. Get one from `writing`."""

    path: Location
    kind: str
    overwrite: bool
    lease: Lease
    tidy: bool = True
    """Whether a commit removes the generation that it replaces. If not, call `clear` later."""

    def draft(self, name: str) -> "Draft":
        """Start the generation with a `unique_name`, or go on with it if it is there."""
        generation = self.path / f"data-{name}"
        generation.mkdir(exist_ok=True)
        write_bytes(generation / "zarr.json", group_metadata({}))
        return Draft(self, generation)

    def clear(self, *spared: str) -> None:
        """Remove every generation but the published one and the `spared`."""
        self.lease.confirm()
        kept = (_published_generation(self.path), *spared)
        for generation in _generations(self.path):
            if generation.name not in kept:
                remove_tree(generation)


@dataclass(frozen=True)
class Draft:
    """A generation being written. Readers of the store see nothing of it before `commit`."""

    target: Target
    data: Location
    """The generation's folder, in which the arrays are created."""

    def commit(self, **fields: Any) -> None:
        """Publish the generation, with `fields` in its manifest, if the lock is still held."""
        target = self.target
        self._sync_files()
        manifest = {
            "format_version": FORMAT_VERSION,
            "kind": target.kind,
            "written_by": _written_by(),
            "data": self.data.name,
            **json.loads(json.dumps(fields)),  # The checksum is of the fields as they read back.
        }
        metadata = group_metadata({"daskssl": manifest | {"checksum": _checksum(manifest)}})
        target.lease.confirm()
        write_bytes(target.path / "zarr.json", metadata, durable=True)
        if target.tidy:
            target.clear()

    @contextmanager
    def syncing_meanwhile(self) -> Iterator[None]:
        """Bring what is written so far onto the disk during a block that writes nothing here.

        The commit then has less to wait for.
        """
        with ThreadPoolExecutor(1) as pool:
            synced = pool.submit(self._sync_files)
            yield
            synced.result()

    def _sync_files(self) -> None:
        """Bring a local generation onto the disk, without what killed tasks left in it."""
        if not isinstance(self.data, Path):
            return
        for path in (*self.data.rglob("*"), self.data):
            if path.name.startswith(UNFINISHED):
                path.unlink(missing_ok=True)
            else:
                sync(path)

    def discard(self) -> None:
        """Remove the generation, unless it was published or another run has taken the store."""
        with suppress(OSError, Error):
            is_published = _published_generation(self.target.path) == self.data.name
            if self.target.lease.held and not is_published:
                remove_tree(self.data)


def _written_by() -> str:
    with suppress(PackageNotFoundError):
        return f"daskssl {version('daskssl')}"
    return "daskssl"


@contextmanager
def writing(path: Location, kind: str, *, overwrite: bool) -> Iterator[Target]:
    """Lock the store at `path`. A folder that is made for it goes again if it stays empty."""
    check_target(path, kind, overwrite=overwrite)  # Not even a lock goes into a foreign folder.
    with file_errors(path):
        existed = path.exists()
        lease = Lease(path)
        try:
            check_target(path, kind, overwrite=overwrite)  # Another run may have just finished.
            for child in children(path):
                if _LEFTOVER.fullmatch(child.name):
                    child.unlink(missing_ok=True)
            yield Target(path, kind, overwrite, lease)
        finally:
            lease.release()
            if not existed and isinstance(path, Path):
                with suppress(OSError):
                    path.rmdir()
