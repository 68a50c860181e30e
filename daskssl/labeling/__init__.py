"""From a graph and seeds to a result. ::

    propagate ─► planning ─► running ─┬─► scoring ─┬─► validation/  held-out seeds
                  (options,           │  or blend/ ├─► the method's procedure, in daskssl.methods
                   priors)            │            ├─► novelty      how far a row is from all seeds
                                      │            └─► balancing    the classes' weights
                                      ├─► deciding/ labels, from the `findings` of the above
                                      └─► warnings

`planning` makes every check and the memory plan, and is all that a dry run does. `result` is what
users hold afterwards, and `tables` and `ranking` make its exports. `new_rows` applies a result to
rows that are not in the graph.
"""
