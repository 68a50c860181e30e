"""Connected components by union-find, fed one run of rows at a time."""

from daskssl.kernels.jit import Array, inner, kernel


@inner
def root(parent: Array, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def unite(parent: Array, indptr: Array, indices: Array, first_row: int, first_entry: int) -> None:
    """Join the ends of a run of entries of a symmetric matrix. The lowest node becomes the root.

    `indptr` begins at `first_row`, and `indices` at `first_entry`, which may lie within a row.
    """
    for i in range(len(indptr) - 1):
        node = first_row + i
        start, stop = indptr[i] - first_entry, indptr[i + 1] - first_entry
        for e in range(max(start, 0), min(stop, len(indices))):
            if indices[e] < node:
                a, b = root(parent, node), root(parent, int(indices[e]))
                parent[max(a, b)] = min(a, b)


@kernel
def number_components(parent: Array) -> int:
    """Replace each parent by a component number from 0, and return the count."""
    count = 0
    for node in range(len(parent)):
        if parent[node] == node:
            parent[node] = count
            count += 1
        else:
            parent[node] = parent[parent[node]]
    return count
