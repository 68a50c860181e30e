"""Finds which rows of a graph stay, and brings them together with the fresh ones.

- `changes` is the record of that. `by_id` makes one from ids, which `ids` looks up and carries
  over. `by_content` makes one from the rows' hashes, so it needs no ids.
- `splice` puts dense fresh rows into the old IVF lists, which spares the k-means.
- `merge` puts all the rows in order, where they must be treated as a build's input: for a rebuild,
  for sparse rows, and to set copies aside.
"""
