"""Updates a graph that was built from features.

Every row that stays keeps its neighbor list. Only the *fresh* rows, which are new or changed, and
the rows that lost a neighbor are searched, and each row that they meet may take them as neighbors.
From the finished lists on, an update is a build, so σ, the weights and the order are a build's::

    add, remove ---by_id-----+-------------+
                             | merge       v
    a job's whole input -----+-by_content--> Changes --splice--> a layout --carry--> lists
                                                                                       | search
                                                   daskssl.graph.stages.join_rows <----+

- `editing` has the update by ids, and `refreshing` that of a job. Both go through `stages`, under a
  plan from `planning`.
- `rows` finds what has changed, and lays the rows out.
- `neighbors` carries the old lists over, and completes them.
- `report` tells what was done, and warns of drift and of rows from another model.
"""
