"""The package's modules import only from their own layer and those below, and in no cycle.

Every import statement counts, also inside a function or under `if TYPE_CHECKING`.
"""

from __future__ import annotations

import ast
import importlib
import re
from pathlib import Path

import tilewright

PACKAGE = Path(tilewright.__file__).parent
# From the bottom up. "__init__" is the package's own, which gathers the public names.
LAYERS = [
    {"errors"},
    {"_runtime", "_compiler"},
    {"ir"},
    {"language"},
    {"frontend", "inspection"},
    {"runtime"},
    {"gradients", "testing", "tools"},
    {"tuning"},
    {"__init__"},
    {"compat", "jax", "torch"},
    {"cli"},
    {"__main__"},
]


def import_graph(package: Path) -> dict[str, set[str]]:
    files = {}
    for path in (*package.rglob("*.py"), *package.glob("*.pyi")):
        parts = path.relative_to(package.parent).with_suffix("").parts
        files[".".join(part for part in parts if part != "__init__")] = path
    graph: dict[str, set[str]] = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path}:{node.lineno} has a relative import"
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name].update(each if each in files else node.module for each in named)
    return {name: imported & files.keys() for name, imported in graph.items()}


def find_cycle(graph: dict[str, set[str]]) -> list[str]:
    """Empty if there is none."""
    left = dict(graph)
    while ends := [name for name, imported in left.items() if not imported & left.keys()]:
        for name in ends:
            del left[name]
    if not left:
        return []
    walk = [min(left)]
    while walk[-1] not in walk[:-1]:
        walk.append(min(left[walk[-1]] & left.keys()))
    return walk[walk.index(walk[-1]) :]


def part_of(module: str) -> str:
    return f"{module}.__init__".split(".")[1]


def test_no_import_cycle():
    assert find_cycle(import_graph(PACKAGE)) == []


def test_imports_lead_downwards():
    height = {part: at for at, layer in enumerate(LAYERS) for part in layer}
    graph = import_graph(PACKAGE)
    assert set(map(part_of, graph)) == set(height)
    wrong = [
        (module, other)
        for module, imported in graph.items()
        for other in imported
        if part_of(other) != part_of(module) and height[part_of(other)] >= height[part_of(module)]
    ]
    assert wrong == []


def test_a_cycle_through_a_function_is_found(tmp_path):
    package = tmp_path / "p"
    package.mkdir()
    (package / "__init__.py").write_text("import os, p.a")
    (package / "a.py").write_text("from p.b import f")
    (package / "b.py").write_text("def f():\n    from p import a")
    assert find_cycle(import_graph(package)) == ["p.a", "p.b", "p.a"]


def test_the_bindings_name_what_exists():
    """Some of these are looked up only when a launch fails."""
    sources = (Path(__file__).resolve().parents[3] / "python" / "bindings").rglob("*.cpp")
    text = "".join(path.read_text() for path in sources)
    lookups = re.findall(r'import\("(tilewright[\w.]*)"\)(?:\s*\.attr\("(\w+)"\))?', text)
    assert lookups
    for module, name in lookups:
        assert hasattr(importlib.import_module(module), name or "__name__"), (module, name)
