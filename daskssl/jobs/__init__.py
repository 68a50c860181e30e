"""Whole jobs from a TOML file, for runs that nobody watches.

A job's keys are the commands' flags, and `daskssl.options` turns either into the library's objects.
Its stages are::

    build or import ─► label and compare ─► evaluate ─► publish ─► export

- `schema`, `file`: read a job file, and check all that can be checked before any work.
- `run`: takes a job through its stages, holding the locks of its stores.
- `stages`: makes the graph and the result, unless they are up to date.
- `changes`: compares a new result with the published one, and keeps the changes with it.
- `gates`: evaluates a result, and refuses one that is not good enough to publish.
- `exports`: writes the files of the published result.
- `cache_keys`: the hashes by which a stage knows that it is up to date.
- `ledger`: remembers the evaluation and the exported files.
- `report`: the job's report.
- `verify`: checks a whole store, which a skipped stage does not.
"""
