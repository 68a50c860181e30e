"""Working folders, which hold a run's scratch spaces and journal.

Each is locked by its run. One that a run leaves behind is resumed, or else removed, by the next run
for the same purpose on the same store. Its name says which those are::

    .daskssl-work-<digest of the store and the purpose>-<resume key, or a random name>
"""

import os
import re
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from daskssl.errors import Busy, TryAgain, file_errors
from daskssl.store.fs import (
    UNFINISHED,
    Location,
    children,
    locate,
    remove_tree,
    stable_digest,
    unique_name,
)
from daskssl.store.lock import Lease, await_expiry

JOURNAL_FOLDER = "journal"


class WorkArea:
    """Where the working folders for one `purpose` on one `store` lie.

    `scratch` is the user's choice of a place, if any. `shared` says that a cluster's workers must
    see the folders.
    """

    def __init__(self, scratch: object, store: Location, purpose: str, *, shared: bool) -> None:
        self.home = _choose_home(scratch, store, shared=shared)
        self._prefix = f".daskssl-work-{stable_digest(store, purpose)[:8]}-"

    def acquire(self, resume_key: str | None = None, *, expire: bool = True) -> "WorkFolder":
        """Lock and return the folder of a `resume_key`, with any work that was left in it.

        Without a key, or if that folder is in use, it is a new one that cannot be resumed. A folder
        that is to outlive its run should not `expire`: its lock then needs no thread to renew it.
        """
        with file_errors(self.home):
            if resume_key:
                path = self.home / (self._prefix + resume_key)
                await_expiry(path)
                with suppress(Busy):
                    return WorkFolder(path, resumable=True)
            return WorkFolder(self.home / (self._prefix + unique_name()), expire=expire)

    def remove_abandoned(self) -> list[Location]:
        """Remove, and return, the folders that no live run holds."""
        removed = []
        for folder in children(self.home):
            if not re.fullmatch(re.escape(self._prefix) + "[0-9a-f]+", folder.name):
                continue
            with suppress(TryAgain, OSError):
                # A folder without a finished file may be a new one, whose lock is being written.
                if any(not file.name.startswith(UNFINISHED) for file in children(folder)):
                    WorkFolder(folder).remove()
                    removed.append(folder)
        return removed


def _choose_home(scratch: object, store: Location, *, shared: bool) -> Location:
    """Return `scratch` if it is given, and else the store's parent, which workers can see.

    The system's temporary folder takes the place of a parent that is read-only, or that is remote
    and need not be `shared`.
    """
    if scratch is not None:
        return locate(scratch, "scratch")
    beside_store = os.access(store.parent, os.W_OK) if isinstance(store, Path) else shared
    return store.parent if beside_store else Path(tempfile.gettempdir())


class WorkFolder:
    """A locked folder, which is removed at the latest when this object is garbage collected.

    A pickled copy has only the `path`, and never removes anything. Fitted estimators hold such
    copies, so that state must stay readable.
    """

    def __init__(self, path: Location, *, resumable: bool = False, expire: bool = True) -> None:
        self.path = path
        self.resumable = resumable
        """Whether an equal run would find it again."""
        try:
            self.lease = Lease(path, expire=expire)
        except OSError:  # No later run would remove a folder that never got its lock.
            if isinstance(path, Path):
                with suppress(OSError):
                    path.rmdir()
            raise
        self._finalizer = weakref.finalize(self, _remove_folder, self.lease, os.getpid())

    def remove(self) -> None:
        """Remove the folder now, unless it was already removed or left behind."""
        self._finalizer()

    def leave_behind(self) -> None:
        """Unlock the folder and never remove it, so that the next run can resume its work."""
        self._finalizer.detach()
        self.lease.release()

    def __getstate__(self) -> dict[str, Location]:
        return {"path": self.path}


def _remove_folder(lease: Lease, owner_pid: int) -> None:
    """Remove a folder, unless this is a forked child or another run has taken the lock.

    A kill may come at any point. So the journal goes first, and nobody resumes from half a folder.
    The lock goes last, and what is left is still known as ours.
    """
    if os.getpid() != owner_pid:
        return
    with suppress(OSError, TryAgain):
        if lease.held:
            for child in sorted(children(lease.folder), key=lambda c: c.name != JOURNAL_FOLDER):
                if child != lease.file:
                    remove_tree(child)
            lease.release()
            remove_tree(lease.folder)
    lease.release()
