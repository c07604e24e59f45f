"""What `tilewright.language` is built on: the writer of tile IR, and a kernel's Python function.

Nothing here knows the language's types or rules.
"""

from tilewright.ir.writing import Builder, Options, Region, Site, Value, builder, quote

__all__ = ["Builder", "Options", "Region", "Site", "Value", "builder", "quote"]
