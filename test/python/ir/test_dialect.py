"""Every operation's definition has an example, and the compiler accepts it."""

import re
from pathlib import Path

import pytest

from tilewright import _compiler

DIALECT = Path(__file__).parents[3] / "include/tilewright/Dialect"
TEXT = "".join(path.read_text() for path in sorted(DIALECT.glob("*.td")))
OPERATIONS = dict(
    re.findall(r'^def Tile_\w+Op : Tile_(?!Interface)\w+<"(\w+)"(.*?)^}', TEXT, re.M | re.S)
)


def code_after(label, text):
    return re.search(label + r" = \[\{(.*?)\}\];", text, re.S)[1]


@pytest.mark.parametrize("name", OPERATIONS)
def test_example(name):
    example = code_after("let example", OPERATIONS[name])
    assert re.search(rf"\btile\.{name}\b", example)
    assert _compiler.inspect(code_after("kExampleKernel", TEXT).replace("EXAMPLE", example))
