"""The memory plan: sizes and a budget in, block sizes or a refusal out.

Everything here is arithmetic on integers, in bytes. A process holds `BASELINE`, whatever the
driver keeps, one task a thread, and a cache of blocks that takes what is left. Each stage
states what one task needs for a block of a given size, copies made by I/O included, and the
plan picks the largest useful size at which the hungriest stage fits. The plan never looks at the
machine, so equal inputs give equal blocks.
"""
