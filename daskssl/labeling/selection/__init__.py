"""Picks a result's rows by their ids, and joins them with those of other tables and results.

- `node_types` tells the nodes of one type, such as the users, from the rest.
- `carried` reads the user's own columns, and joins them to a short list of rows.
- `sorted_runs` sorts those columns by row on the disk, for a table of all rows.
- `id_join` finds the rows of any number of ids, in tasks.
- `realignment` uses that to start a solve from a result on an earlier graph.
"""
