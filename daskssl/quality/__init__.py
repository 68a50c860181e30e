"""How good a result is, why a row got its label, and what to do next. ::

    evaluate ─► gold          matches streaming predictions with the true labels
             ─► tally         counts the matches: accuracy, F1, MRR and the loss by rank
             ─► break_even    the precision-recall break-even point, in two passes
             ─► ranked_list   average precision and precision at k, in two passes
    explain, suggest ─► lookup    finds and describes a few rows
    suggest ─► suggestions    chooses the rows to label, by clustering the graph
    explain ─► attribution    divides a score among the seeds
    suspects                  the seeds that the others contradict
    page ─► charts, projection    the data of the figures, which page.html draws
    tune                      compares methods on held-out seeds

Only `tune` and `attribution` solve anything. The rest read a finished result in the calling
process, a chunk at a time.
"""
