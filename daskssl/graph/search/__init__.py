"""The search for nearest neighbors.

A search for the k nearest goes through `index.NeighborIndex`. A build gets one from `choose`, or
takes `ExactIndex` if its settings allow no other. `stored` opens a finished graph's index::

                 NeighborIndex
                /             \\
        exact.ExactIndex   ivf.IvfIndex --> recall       a sample with its exact neighbors
                |              |       \\--> probe_count  what any number of probes would miss of it
                |              |       \\--> schedule     probes or a join next, by their `costs`
                |          Searcher
                |           /      \\
                |    ivf_rounds     codes/               on floats, or on 8-bit codes with joins
                |     |     \\-------------> probes       which rows probe which IVF lists
                compare                                  to the kernels, under any metric

`range_search` finds what lies within a limit of some rows. It serves precomputed distances, and
ε-graphs and b-matching call it directly. `reach` lets an exact search of a few rows skip IVF lists,
and `kept_lists` stores the neighbor lists for updates. A position here is always a search position.
"""
