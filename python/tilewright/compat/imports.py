"""Leads imports of `triton` to the stand-ins in `modules`."""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Iterable, Sequence

from tilewright.compat import modules

_packages: set[str] = set()
_plain_import = builtins.__import__


def _is_triton(name: str) -> bool:
    return name.partition(".")[0] == "triton"


class _Importer:
    """Answers for all of `triton`, so that no part of an installed Triton is mixed in."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not _is_triton(name) or not modules.exists(name):
            return None
        return modules.spec_of(name)


def is_redirected(triton: Any) -> bool:
    return triton is modules.stand_in("triton")


def is_redirected_in(module_name: str) -> bool:
    return any(f"{module_name}.".startswith(f"{package}.") for package in _packages)


def redirect_in_children() -> None:
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([modules.PATH_ENTRY, *entries]))


def redirect_everywhere() -> None:
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Importer())
    # PyTorch gives `sys.path` to its compiling processes, in place of PYTHONPATH.
    sys.path.insert(0, modules.PATH_ENTRY)
    redirect_in_children()
    modules.rename_language()


def redirect_in(packages: Iterable[str]) -> None:
    global _plain_import
    if not _packages and builtins.__import__ is not _import:
        _plain_import, builtins.__import__ = builtins.__import__, _import
    _packages.update(packages)


def _import(
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    if level or not _is_triton(name) or not is_redirected_in((globals or {}).get("__name__", "")):
        return _plain_import(name, globals, locals, fromlist, level)
    if not modules.exists(name):
        raise ModuleNotFoundError(f"tilewright has no stand-in for {name}", name=name)
    return modules.stand_in(name if fromlist else "triton")
