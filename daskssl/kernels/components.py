"""Union-find over the nodes of a graph, fed one run of rows at a time."""

import numpy as np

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


@kernel
def join_links(parent: Array, links: Array) -> None:
    """Hang the set of each node under the set of ``links[node]``, so roots end up in the cores."""
    for node in range(len(parent)):
        a, b = root(parent, node), root(parent, int(links[node]))
        parent[a] = b


@kernel
def point_at_roots(parent: Array) -> None:
    for node in range(len(parent)):
        parent[node] = root(parent, node)


@kernel
def open_to_small_sets(roots: Array, large: int) -> Array:
    """Return, by root, the length that an edge must beat: infinity, or 0 for a `large` set."""
    lengths = np.zeros(len(roots), np.float32)
    for node in range(len(roots)):
        lengths[roots[node]] += 1
    for node in range(len(roots)):
        lengths[node] = np.inf if lengths[node] < large else 0
    return lengths


@kernel
def nearest_outside(
    roots: Array,
    first: int,
    distances: Array,
    keys: Array,
    scale: float,
    links: Array,
    lengths: Array,
) -> None:
    """By root, keep the shortest edge that leaves each set, from the lists of rows `first` on."""
    for i in range(len(keys)):
        own = roots[first + i]
        for slot in range(keys.shape[1]):
            length, neighbor = np.float32(distances[i, slot] * scale), keys[i, slot] & 0x7FFFFFFF
            if length >= lengths[own]:
                break
            if roots[neighbor] != own:
                links[own], lengths[own] = neighbor, length


@kernel
def places_by_root(roots: Array, ends: Array) -> None:
    """Replace each root by the node's place when sorted by root, and write where each set ends."""
    ends[:] = 0
    for node in range(len(roots)):
        ends[roots[node]] += 1
    start = 0
    for node in range(len(ends)):
        ends[node], start = start, start + ends[node]
    for node in range(len(roots)):
        own = roots[node]
        roots[node] = ends[own]
        ends[own] += 1
