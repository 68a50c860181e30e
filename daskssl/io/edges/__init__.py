"""Edges in any form, described as an `EdgeSource` whose readers yield chunks of edges.

=================  =========================================================================
`open`             Tells the forms apart.
`source`           The description, `EdgeSource`, with its `EdgeChunk` and `ReadLog`.
`tables`           Lists of edges between named nodes, and lists of nodes.
`trailing`         Lists of nodes whose lines end with a comma.
`columns`          Which columns of such a list are the two nodes and the weight.
`suspicions`       Signs of two kinds of node, of a header among the edges, and of distances.
`matrices`         Sparse matrices: in memory, in Dask, in ``.npz`` files and in AnnData.
`arrays`           Dense arrays of pairs or triples, and dense matrices.
`networkx`         NetworkX's graphs, and its lists of edges and of neighbors.
`matrix_market`    Matrix Market files.
=================  =========================================================================
"""
