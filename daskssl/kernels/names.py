"""Numbers distinct names in the order in which they first come.

A run of names is its bytes and the offsets that cut them. Hashes only find a name's slot: two
names share a number if their bytes are equal, and never otherwise.
"""

from typing import NamedTuple

import numpy as np

from daskssl.kernels.jit import Array, inner, kernel


class Names(NamedTuple):
    offsets: Array
    data: Array


@inner
def _hash(names: Names, i: int) -> np.uint64:
    z = np.uint64(0xCBF29CE484222325)
    for place in range(np.uint64(names.offsets[i]), np.uint64(names.offsets[i + 1])):
        z = (z ^ np.uint64(names.data[place])) * np.uint64(0x100000001B3)
    z = (z ^ (z >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.uint64(z ^ (z >> np.uint64(29)))


@kernel
def partitions_of(names: Names, count: int) -> Array:
    out = np.empty(len(names.offsets) - 1, np.uint16)
    for i in range(len(out)):
        out[i] = (_hash(names, i) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
    return out


@inner
def _equal(a: Names, i: int, b: Names, j: int) -> bool:
    length = a.offsets[i + 1] - a.offsets[i]
    if length != b.offsets[j + 1] - b.offsets[j]:
        return False
    for place in range(length):
        if a.data[a.offsets[i] + place] != b.data[b.offsets[j] + place]:
            return False
    return True


@kernel
def number_names(names: Names, slots: Array, known: Names, count: int) -> tuple[Array, int]:
    """Return each name's number, or its complement where it first comes, and the new count.

    `known` holds the `count` names so far and has room for all these. `slots`, a power of two of
    them, holds 31 bits of each one's hash above its number, or -1.
    """
    numbers, mask = np.empty(len(names.offsets) - 1, np.int32), len(slots) - 1
    for i in range(len(numbers)):  # Apart from the search, so that its cache misses overlap.
        numbers[i] = _hash(names, i) & np.uint64(2**31 - 1)
    for i in range(len(numbers)):
        tag = np.int64(numbers[i])
        slot = tag & mask
        while slots[slot] >= 0:
            if slots[slot] >> 32 == tag and _equal(names, i, known, slots[slot] & 0xFFFFFFFF):
                numbers[i] = slots[slot] & 0xFFFFFFFF
                break
            slot = (slot + 1) & mask
        else:
            end = known.offsets[count]
            for place in range(names.offsets[i], names.offsets[i + 1]):
                known.data[end], end = names.data[place], end + 1
            slots[slot], numbers[i], count = tag << 32 | count, ~count, count + 1
            known.offsets[count] = end
    return numbers, count


@kernel
def spread_slots(slots: Array, size: int) -> Array:
    """Move the entries into a larger table."""
    larger = np.full(size, -1, np.int64)
    for entry in slots:
        if entry >= 0:
            slot = entry >> 32 & (size - 1)
            while larger[slot] >= 0:
                slot = (slot + 1) & (size - 1)
            larger[slot] = entry
    return larger
