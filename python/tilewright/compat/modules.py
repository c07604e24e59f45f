"""Triton's modules, and what stands in for each of their names."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import tilewright as tw
from tilewright import tuning
from tilewright.compat import (
    accesses,
    backend,
    binding,
    blas,
    compiler,
    driver,
    errors,
    functions,
    futures,
    gluon,
    knobs,
    proton,
    semantic,
    variants,
)
from tilewright.ir.function import Parameter, is_ours
from tilewright.language.constants import for_builtins, must_use_result
from tilewright.language.dtypes import _BY_NAME
from tilewright.tuning.config import AutotunerError

# Holds a `triton` package and its metadata, for other processes and for `importlib.metadata`.
PATH_ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")

with open(os.path.join(PATH_ENTRY, "triton.egg-info", "PKG-INFO"), encoding="ascii") as _file:
    VERSION = dict(line.split(": ") for line in _file.read().splitlines())["Version"]

for_builtins["_semantic"] = semantic.Semantic()

_LANGUAGE, _GLUON = "triton.language", "triton.experimental.gluon"

# These, and the language with all the modules in it, are tilewright's own under a second name.
_ALIASES = {
    "triton.knobs": "tilewright.compat.knobs",
    "triton.testing": "tilewright.compat.testing",
    "triton.tools.mxfp": "tilewright.compat.mxfp",
    "triton.tools.ragged_tma": "tilewright.compat.ragged",
    "triton.tools.tensor_descriptor": "tilewright.tools.tensor_descriptor",
    "triton.runtime._async_compile": "tilewright.compat.futures",
}


def _names(source: Any, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def _all_as(value: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


_JIT = {
    **_names(functions, "jit JITFunction constexpr_function ConstexprFunction"),
    **_names(tw, "KernelInterface MockTensor TensorWrapper reinterpret"),
}
_RUN_TIME_ERRORS = {
    "OutOfResources": tw.OutOfResources,
    "PTXASError": tw.AssemblerError,
    "AutotunerError": AutotunerError,
    "InterpreterError": errors.InterpreterError,
}
_TUNING = {
    **_names(tuning, "autotune Autotuner heuristics Heuristics"),
    **_RUN_TIME_ERRORS,
    "Config": functions.Config,
}
_COMPILATION_ERRORS = {
    **_all_as(tw.CompilationError, "CompilationError UnsupportedLanguageConstruct"),
    "CompileTimeAssertionFailure": tw.StaticAssertionError,
}
_COMPILER = {
    **_names(compiler, "compile ASTSource CompiledKernel max_shared_mem"),
    "make_backend": backend.make_backend,
    "IRSource": compiler.IRSource,
    "LazyDict": variants.LazyDict,
}
_BACKEND = {"GPUTarget": driver.GPUTarget, "BaseBackend": backend.Backend}
_STATE = {"driver": driver, "knobs": knobs}
_PATHS = _names(accesses, "find_paths_if get_iterable_path")
_CACHES = _all_as(
    compiler.CacheManager, "CacheManager FileCacheManager RemoteCacheBackend RemoteCacheManager"
)
_DECORATORS = {"must_use_result": must_use_result, "aggregate": tw.aggregate}
_GLUON_JIT = {**_names(gluon, "jit GluonJITFunction"), **_names(functions, "constexpr_function")}
_MARKS = {
    **_all_as(proton.scope, "scope cpu_timed_scope state metadata_state"),
    **_all_as(proton.ignore, "enter_scope exit_scope enter_state exit_state"),
}

_CONTENTS: dict[str, dict[str, Any]] = {
    "triton": {
        **_JIT,
        **_TUNING,
        **_DECORATORS,
        **_names(tw, "cdiv next_power_of_2 CompilationError"),
        **_names(driver, "set_allocator"),
        **_names(futures, "AsyncCompileMode FutureKernel"),
        "__version__": VERSION,
        "compile": compiler.compile,
        "TritonError": tw.TilewrightError,
    },
    "triton._C": {},
    "triton._C.libtriton": {"nvidia": SimpleNamespace(cublas=blas), "amd": SimpleNamespace()},
    "triton._C.libtriton.ir": _names(accesses, "context load_dialects"),
    "triton._utils": _PATHS,
    "triton.backends": {**_BACKEND, "backends": driver.BACKENDS, "DriverBase": driver.Driver},
    "triton.backends.compiler": _BACKEND,
    "triton.backends.driver": _all_as(driver.Driver, "DriverBase GPUDriver"),
    "triton.backends.nvidia": {},
    "triton.backends.nvidia.compiler": {
        **_BACKEND,
        **_names(backend, "get_ptxas ptx_get_version min_dot_size CUDAOptions"),
        "CUDABackend": backend.Backend,
        "knobs": knobs,
    },
    "triton.backends.nvidia.driver": {
        **_names(backend, "libcuda_dirs"),
        **_all_as(driver.Driver, "CudaDriver GPUDriver"),
        "GPUTarget": driver.GPUTarget,
    },
    "triton.compiler": {**_COMPILER, **_COMPILATION_ERRORS},
    "triton.compiler.compiler": {
        **_COMPILER,
        **_BACKEND,
        **_STATE,
        "OutOfResources": tw.OutOfResources,
        "backends": driver.BACKENDS,
    },
    "triton.compiler.errors": _COMPILATION_ERRORS,
    "triton.errors": {"TritonError": tw.TilewrightError},
    "triton.experimental": {},
    **{f"{_GLUON}.{name}": {} for name in gluon.SUBMODULES},
    _GLUON: {**_GLUON_JIT, **_DECORATORS},
    f"{_GLUON}._runtime": _GLUON_JIT,
    "triton.profiler": {
        **_MARKS,
        **_names(proton, "start profile DEFAULT_PROFILE_NAME"),
        **_all_as(proton.ignore, "activate deactivate finalize"),
    },
    "triton.profiler.viewer": _names(proton, "parse print_tree read"),
    "triton.runtime": {**_JIT, **_TUNING, "RemoteCacheBackend": compiler.CacheManager},
    "triton.runtime._allocation": _names(driver, "set_allocator NullAllocator _allocator"),
    "triton.runtime.autotuner": {
        **_TUNING,
        **_STATE,
        **_names(functions, "JITFunction"),
        **_names(tw, "KernelInterface"),
    },
    "triton.runtime.cache": {**_CACHES, "triton_key": compiler.triton_key, "knobs": knobs},
    # Triton has an object and a module of this name, and code reaches for either.
    "triton.runtime.driver": {
        **_names(driver, "active default set_active reset_active"),
        "driver": driver,
    },
    "triton.runtime.errors": {**_RUN_TIME_ERRORS, "TritonError": tw.TilewrightError},
    "triton.runtime.interpreter": _names(functions, "InterpretedFunction"),
    "triton.runtime.jit": {
        **_JIT,
        **_STATE,
        **_PATHS,
        "BaseBackend": backend.Backend,
        **_names(accesses, "mangle_type native_specialize_impl"),
        **_names(variants, "JitFunctionInfo serialize_specialization_data"),
        "compute_cache_key": binding.compute_cache_key,
        "JITCallable": functions.JITCallable,
        "KernelParam": Parameter,
        "type_canonicalisation_dict": {name: each.short_name for name, each in _BY_NAME.items()},
    },
    "triton.tools": {"TensorDescriptor": tw.tools.TensorDescriptor},
}


def exists(name: str) -> bool:
    if not f"{name}.".startswith(f"{_LANGUAGE}."):
        return name in _CONTENTS or name in _ALIASES
    return exists(name.rpartition(".")[0]) and _is_module(_own_name(name))


def _own_name(name: str) -> str:
    return _ALIASES.get(name, "tilewright" + name[len("triton") :])


def _is_module(name: str) -> bool:
    parent = importlib.import_module(name.rpartition(".")[0])
    return hasattr(parent, "__path__") and importlib.util.find_spec(name) is not None


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, shared = module.__name__, stand_in(module.__name__)
        if sys.modules.get(name) is module:
            sys.modules[name] = shared
        else:
            # The program made this module from the spec, and keeps it to itself.
            vars(module).update({**vars(shared), "__name__": name, "__spec__": module.__spec__})


def spec_of(name: str) -> ModuleSpec:
    return ModuleSpec(name, _Loader(), origin=__file__, is_package=True)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=None)
def stand_in(name: str) -> ModuleType:
    """The module that takes the place of Triton's module `name`."""
    if name not in _CONTENTS:
        return importlib.import_module(_own_name(name))

    def other(attribute: str) -> Any:
        if exists(f"{name}.{attribute}"):
            return stand_in(f"{name}.{attribute}")
        if name.startswith(_GLUON):
            return gluon.inert(attribute)
        raise AttributeError(f"tilewright has no stand-in for {name}.{attribute}")

    module = ModuleType(name, f"tilewright's stand-in for {name}.")
    names = {key: value for key, value in _CONTENTS[name].items() if not exists(f"{name}.{key}")}
    spec = spec_of(name)
    vars(module).update(names, __getattr__=other, __spec__=spec, __path__=[], __file__=__file__)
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
