"""From seeds to labels: sets the solver going, balances its scores, and keeps the result."""
