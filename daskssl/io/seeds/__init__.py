"""Seeds and gold labels in any form. Unlike other inputs, they are held in memory.

Every form first becomes a `SeedTable` of ids, labels and weights. `read.read_labeled` drops its
unlabeled rows, which is all that gold labels need. `read.read_seeds` then matches it to a graph.

=================  =========================================================================
`read`             Tells the forms apart, and makes `Seeds` of a `SeedTable`.
`values`           Makes `SeedValues` of one whose second column holds numbers.
`content`          The rules in which such a column differs from one of labels.
`table`            The `SeedTable`, and the rules for weights and for labels that mean none.
`memory`           Mappings, lists of pairs, arrays and pandas objects.
`files`            Tables in files, and columns of AnnData, within the memory budget.
`several`          Lists of inputs, such as two references.
`columns`          Which columns of a table are the id, the label and the weight.
`single_column`    Whether a single column is a list of ids, or a label for each node.
`arrays`           Whether the entries of an array go by row or by id.
`labels`           Warnings about labels that are probably not meant as classes of their own.
`reviews`          Filled-in lists and ticked rows, which correct earlier labels.
`conflicts`        What becomes of a node that is listed with several labels.
=================  =========================================================================
"""
