"""Imports a graph that the user already has, from an edge list or a sparse matrix.

::

    EdgeSource ─▶ reading ─ StagedEdges ─▶ distribute ─ PackedEdges ─▶ graph.assemble
                    ▲ ▼                                                    ▲ ▼
          integer_ids or dictionary                                       prune

================  ========================================================================
``importing``     `import_graph`: plans an import, and then runs these stages in turn
``rules``         The options that decide which graph comes out
``sources``       Presents several lists of edges, with their types and scales, as one
``reading``       Reads the edges once, into chunks in scratch that each fit in a task
``integer_ids``   Numbers the nodes if all their ids are integers
``dictionary``    Encodes any other names as integers. A build uses it for its ids too
``checks``        Looks for signs that the nodes are not the ones that were meant
``distribute``    Cuts the rows into blocks, scatters the edges to them, and symmetrizes
``packed_edges``  The shuffle in which they travel, and are symmetrized wave by wave
``prune``         Keeps only each node's heaviest edges
================  ========================================================================
"""
