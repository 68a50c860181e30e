"""The stages that make a graph.

From features: `scan` checks and spools the rows; `cells` and `order` put near rows at near
positions; `exact` or `approximate` finds each row's neighbors; `weigh` turns them into directed
edges; `symmetrize` joins the two directions; and `write` stores the result. An imported matrix
enters at `symmetrize`. Each stage reads blocks, calls a kernel and writes blocks.
"""
