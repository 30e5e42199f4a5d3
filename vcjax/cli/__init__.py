"""The `vcjax` command: argument parsing and output.

Modules that are slow to import, such as JAX, are imported inside the functions that use them, so that `--help` is fast.
"""
