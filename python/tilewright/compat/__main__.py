"""`python -m tilewright.compat ARGUMENTS` is `python ARGUMENTS` with tilewright as Triton."""

from __future__ import annotations

import os
import sys

from tilewright.compat import imports

USAGE = """\
usage: python -m tilewright.compat SCRIPT [ARGUMENT ...]
       python -m tilewright.compat -m MODULE [ARGUMENT ...]

Runs Python with these arguments. In it and its child processes, `import triton` gives tilewright.
"""


def interpreter_options() -> list[str]:
    """Those given before `-m tilewright.compat`, such as `-u`. Python keeps them from 3.10 on."""
    if not hasattr(sys, "orig_argv"):
        return []
    *options, module = sys.orig_argv[1 : 1 - len(sys.argv)]
    # Other options may share a word with the `m`, as may the module's name.
    group = module.partition("m")[0] if module.startswith("-") else options.pop()[:-1]
    return options if group == "-" else [*options, group]


if __name__ == "__main__":
    if sys.argv[1:2] in ([], ["-h"], ["--help"]):
        print(USAGE, end="")
        sys.exit(0 if sys.argv[1:] else 2)
    if sys.flags.ignore_environment or sys.argv[1] in ("-E", "-I"):
        sys.exit("-E and -I would hide tilewright's `triton`; call tilewright.compat.install()")
    imports.redirect_in_children()
    os.execv(sys.executable, [sys.executable, *interpreter_options(), *sys.argv[1:]])
