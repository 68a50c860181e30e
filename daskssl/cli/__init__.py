"""The ``daskssl`` command, a thin layer over the library.

Heavy libraries are imported inside the commands, so that ``--help`` is quick.
"""
