"""Writes the reference part of docs/reference/language.md from the docstrings of `tl`.

python tools/language_reference.py
"""

from __future__ import annotations

import inspect
import re
import sys
import textwrap
from pathlib import Path
from typing import Any, Iterator

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference" / "language.md"
MARKER = "<!-- tools/language_reference.py writes the rest of this page from the docstrings. -->\n"

sys.path.insert(0, str(ROOT / "python"))

import tilewright.language as tl  # noqa: E402


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def _groups(module: Any) -> Iterator[tuple[str, str]]:
    """Each heading that a comment makes in a module's source, with the text under it."""
    source = inspect.getsource(module)
    if module is tl:
        source = textwrap.dedent(source.partition("__all__ = [\n")[2].partition("\n]")[0])
    parts = re.split(r"^# (.+)\n", source, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2])


def _signature(name: str, value: Any) -> str:
    is_made_by_kernels = value not in (tl.tensor, tl.tensor_descriptor, tl.PropagateNan, tl.const)
    if not is_made_by_kernels:
        return name
    function = getattr(value, "fn", value)
    if inspect.isclass(function):
        function = function.__new__ if issubclass(function, tl.dtype) else function.__init__
    parameters = [
        str(parameter.replace(annotation=parameter.empty))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}({', '.join(parameters)})"


def _entry(name: str, value: Any) -> str:
    return f"#### `{_signature(name, value)}`\n\n{inspect.getdoc(value)}"


def _is_documented(value: Any) -> bool:
    return callable(value) and value not in (tuple, slice)


def _members(kind: type) -> Iterator[str]:
    if kind is tl.tensor:
        yield _wrapped(f"Methods: {', '.join(f'`{name}`' for name in kind.__annotations__)}.")
    for name, member in vars(kind).items():
        is_shared = kind is tl.tensor and name in kind.__annotations__
        if name[0] != "_" and not is_shared and getattr(member, "__doc__", None):
            shown = _signature(name, member) if callable(member) else name
            yield _wrapped(f"- `.{shown}`: {' '.join(member.__doc__.split())}")


def _language() -> Iterator[str]:
    for heading, listed in _groups(tl):
        values = {name: getattr(tl, name) for name in re.findall(r'"(\w+)"', listed)}
        if all(map(inspect.ismodule, values.values())):
            continue
        yield f"### {heading}"
        plain = [f"`{name}`" for name, value in values.items() if not _is_documented(value)]
        if plain:
            yield _wrapped(f"{', '.join(plain)}.")
        for name, value in values.items():
            if _is_documented(value):
                yield _entry(name, value)
            if value is tl.tensor or value is tl.tensor_descriptor:
                yield "\n".join(_members(value))


def _table(functions: dict[str, Any]) -> str:
    rows = [f"| `{name}` | {inspect.getdoc(function)} |" for name, function in functions.items()]
    return "\n".join(["| Function | Result |", "|---|---|", *rows])


def _modules() -> Iterator[str]:
    for module in (tl.math, tl.target_info, tl.extra.cuda, tl.extra.libdevice):
        yield f"### `{module.__name__.replace('tilewright.language', 'tl')}`"
        yield str(inspect.getdoc(module))
        if module is tl.math:
            yield _wrapped(f"It has {', '.join(f'`{name}`' for name in module.__all__)}.")
        elif module is tl.extra.libdevice:
            for heading, source in _groups(module):
                names = re.findall(
                    r"\w+", " ".join(re.findall(r"^(.+?) = _", source, re.MULTILINE))
                )
                yield f"#### {heading}"
                yield _table({name: getattr(module, name) for name in names})
        else:
            members = inspect.getmembers(module, inspect.isfunction)
            own = [(name, value) for name, value in members if value.__module__ == module.__name__]
            yield _table({_signature(name, fn): fn for name, fn in own if name[0] != "_"})


def page() -> str:
    """What the page should hold."""
    guide = PAGE.read_text().partition(MARKER)[0]
    return guide + MARKER + "\n" + "\n\n".join([*_language(), *_modules()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
