"""From a Python function and the types of its arguments to tile IR: see `kernel.generate`.

These modules walk the syntax tree and call `tilewright.language`, which holds the type rules. None
is loaded until the first kernel is compiled.
"""
