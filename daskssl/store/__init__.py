"""Everything that daskssl keeps on disk. ``storage/FORMAT.md`` specifies the lasting part.

Nothing is written twice under one name and every read is checked, so a task that runs late or
again does no harm, and damage is an error rather than a wrong answer.
"""
