"""The labeling methods. Each states a system of equations, and knows nothing of blocks.

Every method solves (diag(m) − A) G = diag(source) Y and returns F = diag(scale) G, where Y holds
the seeds, A_uv = (c_u + c_v) W_uv for a per-node coupling c, and no row of A sums to more than m.
That matrix is symmetric and positive definite on the nodes that a seed reaches, so one solver
serves all methods and the stored W is never rewritten. MADDL adds a number to each column's
diagonal, Poisson learning holds one node a component at 0, and GTAM solves again as Y grows.
"""
