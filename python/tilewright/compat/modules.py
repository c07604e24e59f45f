"""Triton's modules, and what stands in for each of their names."""

from __future__ import annotations

import functools
import importlib.util
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import tilewright as tw
from tilewright import tuning
from tilewright.compat import accesses, compiler, driver, functions
from tilewright.ir.function import is_ours
from tilewright.language.constants import must_use_result

# The language is that of 3.6, but libraries refuse kernels that earlier releases miscompile.
VERSION = "3.7.1"

# These packages, and the modules in them, are tilewright's own under a second name.
_ALIASED = ("triton.language.", "triton.testing.", "triton.tools.")


def _names(source: Any, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


_JIT = {
    **_names(functions, "jit JITFunction constexpr_function ConstexprFunction"),
    **_names(tw, "KernelInterface MockTensor TensorWrapper reinterpret"),
}
_RUN_TIME_ERRORS = {"OutOfResources": tw.OutOfResources, "PTXASError": tw.AssemblerError}
_TUNING = {
    **_names(tuning, "autotune Autotuner heuristics Heuristics"),
    **_RUN_TIME_ERRORS,
    "Config": functions.Config,
}
_COMPILATION_ERRORS = {
    "CompilationError": tw.CompilationError,
    "CompileTimeAssertionFailure": tw.StaticAssertionError,
}
_COMPILER = _names(compiler, "compile ASTSource CompiledKernel make_backend")
_NO_HOOKS = SimpleNamespace(launch_enter_hook=None, launch_exit_hook=None)

_CONTENTS: dict[str, dict[str, Any]] = {
    "triton": {
        **_JIT,
        **_TUNING,
        **_names(tw, "aggregate cdiv next_power_of_2 set_allocator CompilationError"),
        "__version__": VERSION,
        "compile": compiler.compile,
        "must_use_result": must_use_result,
        "TritonError": tw.TilewrightError,
    },
    "triton._C": {},
    "triton._C.libtriton": {},
    "triton._C.libtriton.ir": _names(accesses, "context load_dialects"),
    "triton._utils": _names(accesses, "find_paths_if get_iterable_path"),
    "triton.backends": {"backends": driver.BACKENDS, "BaseBackend": compiler.Backend},
    "triton.backends.compiler": {"GPUTarget": driver.GPUTarget, "BaseBackend": compiler.Backend},
    "triton.compiler": {**_COMPILER, **_COMPILATION_ERRORS},
    "triton.compiler.compiler": _COMPILER,
    "triton.compiler.errors": _COMPILATION_ERRORS,
    "triton.errors": {"TritonError": tw.TilewrightError},
    "triton.knobs": {"runtime": _NO_HOOKS},
    "triton.runtime": {**_JIT, **_TUNING},
    "triton.runtime.autotuner": _TUNING,
    "triton.runtime.cache": _names(compiler, "triton_key FileCacheManager"),
    # Triton has an object and a module of this name, and code reaches for either.
    "triton.runtime.driver": {**_names(driver, "active set_active"), "driver": driver},
    "triton.runtime.errors": _RUN_TIME_ERRORS,
    "triton.runtime.jit": {**_JIT, **_names(accesses, "mangle_type native_specialize_impl")},
}


def exists(name: str) -> bool:
    if not f"{name}.".startswith(_ALIASED):
        return name in _CONTENTS
    return exists(name.rpartition(".")[0]) and _is_module(_own_name(name))


def _own_name(name: str) -> str:
    return "tilewright" + name[len("triton") :]


def _is_module(name: str) -> bool:
    parent = importlib.import_module(name.rpartition(".")[0])
    return hasattr(parent, "__path__") and importlib.util.find_spec(name) is not None


@functools.lru_cache(maxsize=None)
def stand_in(name: str) -> ModuleType:
    """The module that takes the place of Triton's module `name`."""
    if name not in _CONTENTS:
        return importlib.import_module(_own_name(name))

    def submodule(attribute: str) -> ModuleType:
        if not exists(f"{name}.{attribute}"):
            raise AttributeError(f"tilewright has no stand-in for {name}.{attribute}")
        return stand_in(f"{name}.{attribute}")

    module = ModuleType(name, f"tilewright's stand-in for {name}.")
    names = {key: value for key, value in _CONTENTS[name].items() if not exists(f"{name}.{key}")}
    spec = ModuleSpec(name, None, origin=__file__, is_package=True)
    vars(module).update(names, __getattr__=submodule, __spec__=spec, __path__=[], __file__=__file__)
    return module


def rename_language() -> None:
    """Makes the language's functions and types say that they come from Triton.

    When PyTorch copies a kernel into generated code, it imports the names that the kernel uses from
    their `__module__`, and only if that is Triton's. A dtype argument is copied by its `repr`.
    """
    dtype: Any = tw.language.dtype
    short = dtype.__repr__
    dtype.__repr__ = lambda self: short(self).replace("tl.", "triton.language.")
    for name in ("triton.language", "triton.language.extra.libdevice", "triton.language.standard"):
        for attribute, value in vars(stand_in(name)).items():
            is_named = callable(value) and (
                value is tw.language.constexpr or not isinstance(value, type)
            )
            if is_named and is_ours(value) and not value.__module__.startswith("triton"):
                value.__module__, value.__name__ = name, attribute
