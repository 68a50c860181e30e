"""From seeds to labels.

`job` checks and plans a propagation, and `spread` carries it out: `folds` holds seeds out,
`solving` sets a solver going, and `decide` balances the scores and labels the rows. `result` and
`saving` keep the outcome, and `predict` applies it to new rows.
"""
