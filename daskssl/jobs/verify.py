"""Checks every chunk of a stored graph or result against its checksum."""

from typing import Any

from daskssl.errors import DataError, file_errors
from daskssl.plan.ingest import plan_reading
from daskssl.quality.comparison.changes import Changes
from daskssl.runtime.lifetime import RunOptions, execute_run
from daskssl.runtime.resources import find_resources
from daskssl.store.arrays import StoredArray
from daskssl.store.fs import Location, PathLike, locate
from daskssl.store.manifest import array_specs, read_manifest
from daskssl.store.verify import cause_of, chunk_batches, find_damage

_FAULTS_IN_MESSAGE = 20


def verify(store: PathLike, *, progress: bool = False) -> dict[str, Any]:
    """Check that a stored graph or a saved result is whole, by reading every chunk of it.

    Any other call checks only the chunks that it reads, and a job's skipped stage reads none. This
    runs on the current Dask cluster if there is one, and changes nothing in the store.

    Parameters
    ----------
    store : str or os.PathLike
        The folder or URL of a graph or a result.
    progress : bool, default False
        Whether to show progress on standard error.

    Returns
    -------
    dict
        The store's ``kind``, ``"graph"`` or ``"result"``; its numbers of ``arrays`` and ``chunks``;
        and an empty list under ``damaged``.

    Raises
    ------
    DataError
        If there is no store or its manifest is damaged. Also if any array or chunk is missing or
        damaged: the error's ``report`` is then the same dictionary, with each fault under
        ``damaged``.

    Examples
    --------
    >>> import daskssl, numpy, tempfile
    >>> points = numpy.array([[0.0], [1.0], [3.0], [10.0], [11.0]])
    >>> graph = daskssl.build_graph(points, tempfile.mkdtemp(), edges=daskssl.KNN(k=1))
    >>> report = daskssl.verify(graph.path)
    >>> report["kind"], report["damaged"]
    ('graph', [])
    """
    path = locate(store, "store")
    manifest = read_manifest(path)
    arrays = []
    faults = []
    for name, spec in array_specs(manifest).items():
        try:
            with file_errors(path):
                arrays.append(StoredArray.open(path / manifest["data"] / name, *spec))
        except DataError as error:
            faults.append(cause_of(error))
    try:
        if changes := Changes.open(path, manifest):
            arrays += changes.arrays
    except DataError as error:
        faults.append(cause_of(error))
    faults += _check_chunks(path, arrays, progress=progress)
    report = {
        "kind": manifest["kind"],
        "arrays": len(arrays),
        "chunks": sum(array.chunk_count for array in arrays),
        "damaged": faults,
    }
    if faults:
        failure = DataError(_describe_damage(path, faults))
        failure.report = report
        raise failure
    return report


def _check_chunks(store: Location, arrays: list[StoredArray], *, progress: bool) -> list[str]:
    """Read all chunks of the arrays in parallel, and return the place and cause of each fault."""
    faults_by_task = execute_run(
        lambda run: run.map("verify", find_damage, chunk_batches(arrays)),
        plan_reading(find_resources(None), reading=0, disk=0),
        RunOptions().work_area(store, "verify"),
        shared_paths=[store / "zarr.json"],
        progress=progress,
    )
    return [fault for faults in faults_by_task for fault in faults]


def _describe_damage(store: Location, faults: list[str]) -> str:
    """Return the error's message, which lists the first faults."""
    lines = [f"{store} is damaged:"]
    lines += [f"  {fault}" for fault in faults[:_FAULTS_IN_MESSAGE]]
    if len(faults) > _FAULTS_IN_MESSAGE:
        lines.append(f"  and {len(faults) - _FAULTS_IN_MESSAGE:,} more")
    lines.append("Restore it from a copy, or make it again (`run --fresh`).")
    return "\n".join(lines)
