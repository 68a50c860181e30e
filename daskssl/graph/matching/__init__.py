"""b-matching: the graph of least total length in which every node has exactly b neighbors.

Each node has a price, and an edge is wanted if it is shorter than its ends' prices together.
`pricing` sweeps over a sparse graph of `candidates` until nearly every node wants b edges, and
`rescan` adds the wanted edges that the candidates lack. The prices also prove a lower bound. The
few nodes left short are mended by `repair`, and failing that by `last_resort`. `beliefs` is the
slides' belief propagation, which can pick the edges instead. `choose` runs it all.

`bipartite` matches two sets with each other, exactly.
"""
