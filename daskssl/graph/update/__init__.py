"""Changes a stored graph without making all of it again.

An update reads the published generation of a store and writes a whole new one, so it is as atomic
as a build, and what it leaves is an ordinary graph.

- `updating` has `update_graph`. Start reading there.
- `removal` looks up the ids to remove.
- `built` updates a graph from features, and `imported` one from edges. Each also has the way in
  for a job, which is given all its inputs and must find out what has changed.
- `unchanged` reports an update that has nothing to do.
"""
