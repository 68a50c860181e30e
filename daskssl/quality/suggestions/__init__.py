"""Chooses rows to label, by k-means in a diffusion embedding of the graph.

A seed is worth most in the middle of a group of rows that a random walk seldom leaves, since its
label then spreads to just those. So the rows are clustered by where walks from them end, with the
seeds as centers that do not move, and each new cluster gives a well-connected row near its center.
That takes only the edges, so it is the same for a built graph and for an imported one. ::

    levels       each row's uncertainty in one byte, and which rows are not to be listed
      │
    components   one row of each component that no seed reaches
      │
    candidates   an even sample of the other rows, without copies of seeds or of each other
      │
    coarsening   passes over the edges that contract the graph onto the candidates and the seeds
      │
    diffusion    a vector for each node of that small graph
      │
    clustering   k-means among those vectors

`choose` runs these in turn. Up to `coarsening` they take two bytes a node, and the rest is bounded
by the size of the sample.
"""
