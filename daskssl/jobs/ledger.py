"""What a job has derived from its published result: the evaluation, and the exported files.

It also has the hashes of input files by their stamps, so that a file is hashed once for each time
that it is touched. A ledger lies in the result's store, and one with only hashes may lie in the
graph's. It only saves work, so one that is lost or damaged counts as empty.
"""

import json
from typing import Any, TypedDict

from daskssl.errors import Error, TryAgain, UsageError, file_errors
from daskssl.io.export import check_export
from daskssl.io.inputs import Inputs
from daskssl.io.predictions import is_export
from daskssl.jobs.cache_keys import file_key
from daskssl.quality.comparison.changes import is_table_of_changes
from daskssl.store.fs import Location, stable_digest, write_bytes
from daskssl.store.manifest import LEDGER

_EVALUATION = "gold"
"""The evaluation's entry has this name. That of an exported file is named by its path."""
_SIGNATURES = {
    ".html": b'<meta name="generator" content="daskssl">',
    ".json": b'"generator": "daskssl"',
}
"""daskssl's pages and reports hold these within their first `_SIGNATURE_BYTES`."""
_SIGNATURE_BYTES = 400


class _Entry(TypedDict):
    key: str
    """This is the cache key of what the value was made from."""
    value: Any


class Ledger:
    """The ledger of a `store`. With `fresh`, its hashes of inputs are not relied on."""

    def __init__(self, store: Location, *, fresh: bool) -> None:
        self._file = store / LEDGER
        self._entries = _read_entries(self._file)
        self._fresh = fresh
        self._new_hashes: dict[str, _Entry] = {}

    def contents_of(self, inputs: Inputs) -> str:
        """Return the hash of some inputs' contents, without reading them if their stamp is known.

        A new hash is written only by `note_hashes`, so that a job that fails changes nothing.
        """
        name = f"contents of {', '.join(role for role, _ in inputs.sources)}"
        contents: str | None = None if self._fresh else self._find(name, inputs.stamp)
        if contents is None:
            contents = inputs.contents()
            if inputs.files:
                self._new_hashes[name] = {"key": inputs.stamp, "value": contents}
        return contents

    def note_hashes(self) -> None:
        """Keep the hashes that `contents_of` had to compute."""
        if self._new_hashes:
            self._entries |= self._new_hashes
            self._write()

    def find_evaluation(self, key: str) -> dict[str, Any] | None:
        """Return the report of the last evaluation, if that had the same cache key."""
        report: dict[str, Any] | None = self._find(_EVALUATION, key)
        return report

    def note_evaluation(self, key: str, report: dict[str, Any]) -> None:
        """Keep an evaluation's report, in place of any earlier one."""
        self._note(_EVALUATION, key, report)

    def has_file(self, file: Location, key: str) -> bool:
        """Return whether a file was written under this cache key, and is untouched since."""
        return file.exists() and self._find(str(file), key) == file_key(file)

    def is_outdated(self, file: Location, key: str) -> bool:
        """Return whether the job last wrote a file under another cache key."""
        return str(file) in self._entries and self._find(str(file), key) is None

    def note_file(self, file: Location, key: str) -> None:
        """Note that the job has just written a file."""
        self._note(str(file), key, file_key(file))

    def require_replaceable(self, file: Location) -> None:
        """Refuse to replace a file, unless the job wrote that path or it is plainly daskssl's."""
        if str(file) not in self._entries:
            refuse_foreign_file(file)

    def _find(self, name: str, key: str) -> Any:
        """Return the value under `name` if it was made from the same `key`, and otherwise None."""
        entry = self._entries.get(name)
        return entry["value"] if entry and entry["key"] == key else None

    def _note(self, name: str, key: str, value: object) -> None:
        """Set an entry, and write it at once."""
        self._entries[name] = {"key": key, "value": value}
        self._write()

    def _write(self) -> None:
        """Write the whole ledger with its checksum."""
        stored = {"entries": self._entries, "sum": stable_digest(self._entries)}
        write_bytes(self._file, json.dumps(stored).encode())


def _read_entries(file: Location) -> dict[str, _Entry]:
    """Return a ledger's entries, or none if it is missing or does not match its checksum."""
    try:
        stored = json.loads(file.read_bytes())
        entries: dict[str, _Entry] = stored["entries"]
        return entries if stored["sum"] == stable_digest(entries) else {}
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return {}


def refuse_foreign_file(file: Location) -> None:
    """Refuse a path that holds a file which daskssl did not write."""
    with file_errors(file):
        if file.is_dir():
            check_export(file, overwrite=True)
        elif file.exists() and not _is_daskssls(file):
            raise UsageError(
                f"{file} exists and was not written by daskssl, so it is never replaced. Move it, "
                "or choose another path."
            )


def _is_daskssls(file: Location) -> bool:
    """Tell a page or a report by its signature, and a table by its columns."""
    signature = _SIGNATURES.get(file.suffix.lower())
    if signature:
        with file.open("rb") as stream:
            return signature in stream.read(_SIGNATURE_BYTES)
    try:
        return is_export(file) or is_table_of_changes(file)
    except TryAgain:
        raise
    except Error:  # It cannot be read as a table at all.
        return False
