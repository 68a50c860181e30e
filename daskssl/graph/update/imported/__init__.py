"""Adds edges to an imported graph, and removes nodes from it.

The new edges go through the import's own stages, with the surviving ids as their list of nodes.
They are scattered straight to the stored positions, so the stored edges need no shuffle: each
block of them is read once, joined with its new rows, and written to the next generation::

    surviving ids ─▶ ingest.reading ─▶ ingest.distribute ─ new rows ─▶ merge ─▶ graph.assemble
        new edges ─▶                 ▲                                  ▲
                                 positions                         stored rows

==============  ==========================================================================
``updating``    `update_imported`: plans an update, and then runs these stages in turn
``nodes``       Lists the ids that stay, and checks that the new ones are of their kind
``positions``   Keeps the stored locality order, with the new nodes at its end
``merge``       Joins the stored rows with the new ones, and leaves out the removed nodes
``exactness``   Says where the outcome may differ from importing all the edges at once
``files``       `import_or_update`: reads only a job's new files, where that is exact
==============  ==========================================================================
"""

from daskssl.graph.update.imported.files import import_or_update
from daskssl.graph.update.imported.updating import update_imported

__all__ = ["import_or_update", "update_imported"]
