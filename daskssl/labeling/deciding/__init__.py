"""From scores to the rows of a result.

- `choice` has the rules for a row's label, status and confidence, which new rows follow too.
- `decide` applies them block by block, and writes the result in the user's order.
"""
