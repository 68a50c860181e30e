"""The stages that make a graph.

From features: `scan` checks and spools the rows; `order` puts near rows at near positions; `search`
finds each row's neighbors, by `exact` or `approximate`; `regroup` keeps near copies together;
`weigh` makes directed edges; `symmetrize` joins the two directions; and `write` stores the result.
An imported matrix enters at `symmetrize`. A stage reads blocks, calls a kernel and writes blocks.
"""
