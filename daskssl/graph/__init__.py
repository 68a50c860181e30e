"""Makes a graph from features or from a list of edges, and stores it.

::

    build:  features/ ---> search/ ---> edges/, matching/ ---+
            check, order   neighbors    select and weigh     +--> assemble/ --> a store
    import: ingest/ -----------------------------------------+    symmetrize, reorder, write
            read, number the names

Each stage reads blocks from scratch, calls a kernel, and writes blocks for the next.

A node has three numbers. Its *row number* is its place in the user's order. Its *search position*
is its place in the `Layout`, and is what "position" means in features/, search/, edges/ and
matching/. Its *stored position* is its place in the finished graph, and is what "position" means in
assemble/ and to the solver. `edges.weights.weigh_edges` translates from the one to the other.

- `build` has `build_graph`, and `stages` the order of its stages. Start reading there.
  `build_report` makes the manifest and the warnings from what they found.
- `update` changes a stored graph, and redoes only a part of those stages.
- `copies` sets repeated rows aside for the search where they are many, and puts them back.
- `options` has the classes and names that users choose from, `settings` checks their combination,
  `recipe` adds the metric and the index that follow from them, and `metrics` has the distances.
- `handle` has `Graph`, by which users hold a store, and `export` turns one into a Dask array.
  `streaming` reads one from end to end.
"""
