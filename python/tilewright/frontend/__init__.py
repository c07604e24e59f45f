"""From a Python function and the types of its arguments to tile IR.

`function` and `source` hold a kernel's source, and `ir` writes the text. `tilewright.language` is
built on those, and holds the type rules. The other modules walk the syntax tree and call the
language; they are loaded when the first kernel is compiled.
"""

from tilewright.frontend.function import KernelFunction, Parameter
from tilewright.frontend.program import Options, Program, generate
from tilewright.frontend.source import from_source

__all__ = ["KernelFunction", "Options", "Parameter", "Program", "from_source", "generate"]
