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
def deal_names(names: Names, runs: int, count: int) -> tuple[Array, Array, Names]:
    """Sort names into `count` partitions by their hashes.

    They come in `runs` of equal length, which take turns. Returns the partition of each name in its
    turn, the partitions' offsets in names, and the names.
    """
    total, length = len(names.offsets) - 1, (len(names.offsets) - 1) // runs
    owners, starts = np.empty(total, np.uint16), np.zeros((2, count + 2), np.int64)
    for turn in range(total):
        i = turn // runs + turn % runs * length if runs > 1 else turn
        owner = np.int64((_hash(names, i) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))
        owners[turn] = owner
        starts[0, owner + 2] += 1
        starts[1, owner + 2] += names.offsets[i + 1] - names.offsets[i]
    for place in range(2, count + 2):
        starts[:, place] += starts[:, place - 1]
    dealt = Names(np.zeros(total + 1, np.int32), np.empty(len(names.data), np.uint8))
    for turn in range(total):
        i, owner = (
            turn // runs + turn % runs * length if runs > 1 else turn,
            np.int64(owners[turn]) + 1,
        )
        starts[1, owner] = _copy(names, i, dealt.data, starts[1, owner])
        starts[0, owner] += 1
        dealt.offsets[starts[0, owner]] = starts[1, owner]
    return owners, starts[0, :-1], dealt


@inner
def _copy(names: Names, i: int, data: Array, end: int) -> int:
    start, length = np.uint64(names.offsets[i]), np.uint64(names.offsets[i + 1] - names.offsets[i])
    for place in range(length):
        data[np.uint64(end) + place] = names.data[start + place]
    return end + int(np.int64(length))


@inner
def _equal(a: Names, i: int, b: Names, j: int) -> bool:
    here, there = np.uint64(a.offsets[i]), np.uint64(b.offsets[j])
    length, differ = np.uint64(a.offsets[i + 1]) - here, np.uint8(0)
    if length != np.uint64(b.offsets[j + 1]) - there:
        return False
    for place in range(length):
        differ |= a.data[here + place] ^ b.data[there + place]
    return bool(differ == 0)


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
            known.offsets[count + 1] = _copy(names, i, known.data, known.offsets[count])
            slots[slot], numbers[i], count = tag << 32 | count, ~count, count + 1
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
