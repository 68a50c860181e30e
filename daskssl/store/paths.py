"""Paths as users give them, and working folders that remove themselves."""

import os
import secrets
import shutil
import tempfile
import weakref
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from daskssl.errors import UsageError

PathLike = str | os.PathLike[str]


def local_path(path: object, role: str) -> Path:
    """Return an absolute path, which means the same on every worker."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{role} is {path!r:.60}. Give a path.")
    text = os.fspath(path)
    if text.startswith("file://"):
        text = url2pathname(urlparse(text).path)
    elif "://" in text:
        raise UsageError(
            f"{role} is a {text.split('://')[0]}:// URL. Give a path on a local or shared disk."
        )
    return Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100 (keeps links as named)


def unique_name() -> str:
    return secrets.token_hex(6)


class WorkFolder:
    """A new folder that is removed when the last reference in the creating process goes.

    It lies in `parent`, or else beside the store `beside`, where a cluster's workers can see it.
    Only if that place is read-only does it lie in the system's temporary folder.
    """

    def __init__(self, parent: PathLike | None, beside: Path) -> None:
        if parent is not None:
            home = local_path(parent, "scratch")
            home.mkdir(parents=True, exist_ok=True)
        else:
            home = (
                beside.parent if os.access(beside.parent, os.W_OK) else Path(tempfile.gettempdir())
            )
        self.path = home / f".daskssl-work-{unique_name()}"
        self.path.mkdir()
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())

    def __getstate__(self) -> dict[str, Path]:
        return {"path": self.path}


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
