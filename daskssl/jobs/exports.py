"""Writes the files of a job's published result, unless the ledger shows them to be up to date."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from daskssl.io.chunked_table import ChunkedTable
from daskssl.io.export import export_table
from daskssl.io.inputs import Inputs
from daskssl.io.output import PAGE_SUFFIXES, output
from daskssl.jobs.cache_keys import changes_key, page_key, table_key
from daskssl.jobs.changes import published_changes
from daskssl.jobs.file import Job
from daskssl.jobs.ledger import Ledger
from daskssl.labeling.tables import result_tables
from daskssl.quality.comparison.changes import all_as_added
from daskssl.quality.page import render_page
from daskssl.store.fs import Location
from daskssl.store.manifest import Target, read_manifest
from daskssl.store.result import ResultStore


def export_published(
    job: Job, target: Target, ledger: Ledger, gold_contents: str, memory: str | int | None
) -> bool:
    """Write those files that are not yet from the published result. Return whether any was."""
    export, options = job.export, job.export.table
    result = ResultStore.open(job.result, job.graph)
    generation = read_manifest(job.result)["data"]
    carried = ledger.contents_of(Inputs.of(("carry", options.carry))) if options.carry else None
    ledger.note_hashes()
    wrote_any = False

    def write_table(file: Location, table: ChunkedTable) -> None:
        budget = result.report["plan"]["budget_bytes"]
        export_table(file, table, budget=budget, overwrite=True, confirm=target.lease.confirm)

    key = table_key(generation, options, carried)
    if export.out and not ledger.has_file(export.out, key):
        write_table(export.out, result_tables(result, options, export.out))
        ledger.note_file(export.out, key)
        wrote_any = True

    key = changes_key(generation, options.only)
    if export.changes and not ledger.has_file(export.changes, key):
        changes = published_changes(job.result)
        table = changes.tables(options.only) if changes else all_as_added(result, options.only)
        write_table(export.changes, table)
        ledger.note_file(export.changes, key)
        wrote_any = True

    key = page_key(generation, gold_contents, options.only, carried)
    if export.page and not ledger.has_file(export.page, key):
        page = _render_page(job, result, memory)
        target.lease.confirm()
        with output(export.page, overwrite=True, suffixes=PAGE_SUFFIXES) as file:
            file.write(page)
        ledger.note_file(export.page, key)
        wrote_any = True
    return wrote_any


def _render_page(job: Job, result: ResultStore, memory: str | int | None) -> bytes:
    """Return the HTML report. The gold's bad rows are not listed again."""
    gold = job.gold
    with TemporaryDirectory() as discarded:
        if gold and gold.rejects:
            gold = replace(gold, rejects=Path(discarded, "rejects.tsv"))
        return render_page(result, job.export.table, gold, memory, published_changes(job.result))


def warn_of_unexported_changes(job: Job, ledger: Ledger) -> list[str]:
    """Warn if the published result is about to be replaced before its changes were ever written."""
    file, generation = job.export.changes, read_manifest(job.result)["data"]
    if file is None or not ledger.is_outdated(file, changes_key(generation, job.export.table.only)):
        return []
    return [
        f"The run that published the last result ended before it wrote {file}, and the changes "
        "are now counted from that result. Whatever is kept up to date from that file has missed "
        "some: load all the predictions once."
    ]
