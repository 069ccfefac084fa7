"""The command line: flags in, one call, text out.

A command is one entry in `launcher.GROUPS` and one module here, whose docstring is its help and
which defines `add_flags(parser)` and `run(flags)`. It imports JAX only inside `run`, so that help
and a wrong flag do not wait seconds for it.
"""
