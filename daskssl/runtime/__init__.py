"""Runs a stage's tasks as a Dask graph, on threads or on the current cluster.

A stage is a named function mapped over items. Tasks read and write blocks themselves and return
only small summaries, so no block passes through the driver. Each stage or sweep is a graph of its
own: one lazy graph for a whole solve would grow with every iteration. `lifetime` starts a run, or
resumes one from the journal of those summaries.
"""
