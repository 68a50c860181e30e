"""Compares a job's new result with the published one, and keeps the changes with the new one.

Publishing removes the old result, so the changes cannot be found again afterwards. They therefore
go into the new result's generation, and appear with it in one atomic step. The exports, and any
later run that has nothing new to label, read them from there.
"""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

from daskssl.errors import BudgetError, DataError, file_errors
from daskssl.jobs.report import Report
from daskssl.labeling.saving import save_result
from daskssl.quality.comparison.changes import Changes
from daskssl.quality.comparison.compare import run_comparison
from daskssl.runtime.lifetime import RunOptions
from daskssl.store.fs import Location
from daskssl.store.manifest import Draft, Target, find_manifest, read_manifest
from daskssl.store.result import ResultStore
from daskssl.store.verify import chunk_batches, find_damage


class Compared(NamedTuple):
    """How a new result differs from the published one."""

    changes: Changes | None = None
    """This is None if nothing is published yet, or if the comparison failed."""
    failure: str | None = None
    """This says why it failed."""

    @property
    def warnings(self) -> list[str]:
        if self.failure:
            return [f"The result could not be compared with the published one. {self.failure}"]
        return list(self.changes.report["warnings"]) if self.changes else []


def compare_with_published(
    result: ResultStore, store: Location, run_options: RunOptions, keep_until: ExitStack
) -> Compared:
    """Compare a new result with the one in `store`. The changes last until `keep_until` closes.

    A published result that is damaged or is about other rows must not keep a job from replacing it.
    So that is no error here, and only a gate makes it one.
    """
    if find_manifest(store) is None:
        return Compared()
    work_area = run_options.work_area(store, "compare")
    try:
        changes, folder = run_comparison(ResultStore.open(store), result, run_options, work_area)
    except (DataError, BudgetError) as error:
        if isinstance(error.__cause__, OSError):  # The disk is at fault, and not the old result.
            raise
        return Compared(failure=str(error))
    keep_until.callback(folder.remove)
    return Compared(changes)


def published_changes(store: Location) -> Changes | None:
    """Open the changes that led to the published result, if it was compared with another."""
    return Changes.open(store, read_manifest(store, "result"))


def published_report(store: Location) -> Report | None:
    """Return only the report of those changes, which reads none of their arrays."""
    about = read_manifest(store, "result").get("changes")
    return dict(about["report"]) if about else None


def changes_to_keep(changes: Changes | None, store: Location, *, fresh: bool) -> Changes | None:
    """Return the changes to publish with a new result: its own, unless it only repeats the last.

    A `fresh` run that arrives at the published labels again keeps the changes that led to those, if
    they are still whole.
    """
    if fresh and changes and not changes.ids.count:
        with suppress(DataError):
            earlier = published_changes(store)
            if earlier and not any(map(find_damage, chunk_batches(earlier.arrays))):
                return earlier
    return changes


def publish(result: ResultStore, changes: Changes | None, target: Target, keys: object) -> None:
    """Replace the published result, with its cache `keys` and the changes that led to it."""
    if changes is None:
        save_result(result, target, job=keys)
    else:
        with_changes = _TargetWithChanges(**vars(target), changes=changes)
        save_result(result, with_changes, job=keys, changes=changes.describe())


@dataclass(frozen=True, kw_only=True)
class _TargetWithChanges(Target):
    """A result's store, whose next generation starts out with a copy of some changes."""

    changes: Changes

    def draft(self, name: str) -> Draft:
        draft = super().draft(name)
        try:
            with file_errors(self.path):
                self.changes.copy_into(draft.data)
        except BaseException:
            draft.discard()
            raise
        return draft
