"""From the old graph's neighbor lists to those of the updated rows.

- `carry` brings the kept lists to the new layout. `recover` does so from the edges of a graph that
  kept none.
- `search` completes the lists, with the probes, and any `joining`, that `probing` finds necessary.
"""
