"""What changed between two results, whose rows are matched by id. ::

    compare ─► sides       each result's ids and labels, with the classes of both numbered alike
            ─► exported    makes a side of a table of predictions
            ─► diff        the tasks, which join the ids and keep the rows that differ
               ─► counts   how many rows went from each label to each other
               ─► changes  those rows as stored arrays, and as tables
    diff, exported ─► parts    rows that are written in parts, and then joined into stored arrays

The changes are a copy. They outlast both results, so a job can keep them with the one that it
publishes, after the other has gone.
"""
