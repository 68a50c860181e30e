"""Whole jobs from a TOML file, for runs that nobody watches.

A job file's keys are the commands' flags, so `options` turns either into the library's objects.
`file` reads and checks a job, and `run` takes it through the stages that are not up to date.
"""
