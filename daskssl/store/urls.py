"""Files behind an fsspec URL, with as much of `pathlib.Path`'s interface as daskssl uses.

Listings are never cached, since other processes write too. A request that fails for a passing
reason is repeated, and one that keeps failing is `TryAgain`, never a missing file. Credentials come
from the environment or fsspec's configuration. Any within the URL itself are never shown.
"""

import errno
import io
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from daskssl.errors import TryAgain, UsageError

T = TypeVar("T")
PAUSES = (0.5, 2.0, 8.0)
"""In seconds, between attempts. The backends make several quick ones of their own within each."""
_PASSWORD = re.compile(r"://[^/\s:@]*:(?!\d+/)(\S*)@|(?:(?<=http)|(?<=https))://([^/\s]*)@")
_LASTING = ("Credentials", "ParamValidation")


def redact(text: str) -> str:
    """Hide the password and the query of each URL in the text."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", _PASSWORD.sub("://", text))


class Facts(NamedTuple):
    st_size: int
    version: str
    """Changes whenever the contents do. It is empty if the server does not say."""


@dataclass(frozen=True)
class Url:
    base: str
    tail: str = field(default="", repr=False)
    """A query, or the further links of a chained URL."""

    @classmethod
    def parse(cls, text: str) -> "Url":
        mark = r"\?" if text.startswith("http") else "::"
        base, *tail = re.split(f"(?={mark})", text, maxsplit=1)
        url = cls(base.rstrip("/"), "".join(tail))
        if text.startswith(("s3", "gs", "gcs")) and _PASSWORD.search(text):
            raise UsageError(
                f"{url} has credentials in it. Give them in the environment instead, such as "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        try:
            url.resolve()
        except Exception as error:
            remedy = "pip install 'daskssl[s3]'" if "s3" in text.split("://")[0] else "its package"
            raise UsageError(
                f"{url} cannot be opened ({url._cause(error)}). Check it, or install "
                f"what serves it: {remedy}."
            ) from None
        return url

    def resolve(self) -> tuple[Any, str]:
        import fsspec

        found = fsspec.core.url_to_fs(self.base + self.tail, use_listings_cache=False)
        return found[0], found[1]

    def __str__(self) -> str:
        return redact(self.base + self.tail)

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __truediv__(self, name: str) -> "Url":
        protocol, _, path = f"{self.base}/{name}".partition("://")
        return replace(self, base=f"{protocol}://{posixpath.normpath(path)}")

    @property
    def name(self) -> str:
        return self.base.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def suffixes(self) -> list[str]:
        return PurePosixPath(self.name).suffixes

    @property
    def parent(self) -> "Url":
        return (
            self if self.base.count("/") <= 2 else replace(self, base=self.base.rpartition("/")[0])
        )

    def ask(self, request: Callable[[Any, str], T]) -> T:
        """Return ``request(filesystem, path)``."""
        for pause in (*PAUSES, None):
            try:
                return request(*self.resolve())
            except (FileNotFoundError, NotADirectoryError):
                raise FileNotFoundError(errno.ENOENT, "No such file", str(self)) from None
            except Exception as error:  # Each backend has errors of its own.
                cause = self._cause(error)
                if isinstance(error, PermissionError | NotImplementedError) or any(
                    map(cause.count, _LASTING)
                ):
                    raise PermissionError(errno.EACCES, f"Refused ({cause})", str(self)) from None
                if pause is None:
                    break
                time.sleep(pause)
        raise TryAgain(
            f"{self} failed {len(PAUSES) + 1} times in a row ({cause}). Check the address and the "
            "server, and run the same command again to resume."
        )

    def _cause(self, error: Exception) -> str:
        cause, found = f"{type(error).__name__}: {error}", _PASSWORD.search(self.base + self.tail)
        return redact(cause.replace(found[1] or found[2] or "\0", "…") if found else cause)

    def _kind(self) -> str | None:
        try:
            return str(self.ask(lambda fs, path: fs.info(path))["type"])
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def stat(self) -> Facts:
        return _facts(self.ask(lambda fs, path: fs.info(path)))

    def iterdir(self) -> Iterator["Url"]:
        paths = self.ask(lambda fs, path: [p for p in fs.ls(path, False) if p.rstrip("/") != path])
        return (self / path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self) -> dict["Url", Facts]:
        """Return every file at or below this URL."""
        return self._named(self.ask(lambda fs, path: fs.find(path, detail=True)))

    def matches(self) -> list["Url"]:
        """Return the files that this URL matches as a glob."""
        return list(self._named(self.ask(lambda fs, path: fs.glob(path, detail=True))))

    def _named(self, found: dict[str, Any]) -> dict["Url", Facts]:
        own = self.resolve()[1].lstrip("/")
        front = self.base[: len(self.base) - len(own)]
        return {
            replace(self, base=front + path.lstrip("/")): _facts(info)
            for path, info in found.items()
            if info["type"] == "file" and not path.endswith("/")
        }

    def read_bytes(self) -> bytes:
        return bytes(self.ask(lambda fs, path: fs.cat_file(path)))

    def open(self, mode: str = "rb", buffering: int = 2**21) -> io.BufferedReader:
        assert mode == "rb", "files are written by `upload`"
        return io.BufferedReader(_Ranges(self), max(buffering, 2**16))

    def upload(self, file: Path) -> None:
        """An object store shows the whole file or none of it."""
        self.parent.mkdir()
        self.ask(lambda fs, path: fs.put_file(str(file), path))

    def mkdir(self, *, parents: bool = True, exist_ok: bool = True) -> None:
        """Object stores have no folders, and would make a mistyped bucket."""
        self.ask(lambda fs, path: fs.async_impl or fs.makedirs(path, exist_ok=True))

    def unlink(self, *, missing_ok: bool = True) -> None:
        try:
            self.ask(lambda fs, path: fs.rm_file(path))
        except FileNotFoundError:
            if not missing_ok:
                raise


def _facts(info: dict[str, Any]) -> Facts:
    marks = ("ETag", "etag", "md5Hash", "LastModified", "mtime", "last_modified", "created")
    return Facts(int(info["size"] or 0), next((str(info[m]) for m in marks if info.get(m)), ""))


class _Ranges(io.RawIOBase):
    def __init__(self, url: Url) -> None:
        self._url, self._size, self._place = url, url.stat().st_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (place := offset + (0, self._place, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "The file is too short", str(self._url))
        self._place = place
        return place

    def readinto(self, buffer: Any) -> int:
        start, stop = self._place, min(self._size, self._place + min(len(buffer), 2**23))
        if stop <= start:
            return 0

        def fetch(fs: Any, path: str) -> None:  # A reply of another length fails, and is retried.
            memoryview(buffer)[: stop - start] = fs.cat_file(path, start=start, end=stop)

        self._url.ask(fetch)
        self._place = stop
        return stop - start
