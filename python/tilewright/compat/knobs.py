"""`triton.knobs`: settings, most of which are views of environment variables, and hooks.

A setting that could change a result is obeyed or refused. The others steer parts of Triton that
are not here, such as its cache, its dumps and its C compiler, and are only kept.
"""

from __future__ import annotations

import contextlib
import copy
import os
from typing import Any, Callable, Iterator, NamedTuple

from tilewright import _runtime
from tilewright.runtime import devices

_TRUE = ("1", "on", "true", "y", "yes")

env = object()
"""Assigned to a setting, leaves it to its variable."""
propagate_env = True

# Names each hook that was assigned to `runtime` and that only `JITFunction.run` can serve.
_assigned: list[Any] = []


class _Variable:
    """A setting that is kept in the environment, where the launcher notices each change."""

    def __init__(self, key: str, default: Any = None) -> None:
        self.key, self.default = key, default

    def __get__(self, group: Any, owner: Any = None) -> Any:
        text = os.environ.get(self.key)
        if not text:
            return self.default(group) if callable(self.default) else self.default
        if isinstance(self.default, bool):
            return text.lower() in _TRUE
        return int(text) if isinstance(self.default, int) else text

    def __set__(self, group: Any, value: Any) -> None:
        if value is None:
            os.environ.pop(self.key, None)
        elif value is not env:
            os.environ[self.key] = str(int(value) if isinstance(value, bool) else value)

    def __delete__(self, group: Any) -> None:
        self.__set__(group, None)


class base_knobs:
    @property
    def knob_descriptors(self) -> dict[str, _Variable]:
        return {name: v for name, v in vars(type(self)).items() if isinstance(v, _Variable)}

    @property
    def knobs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> base_knobs:
        return copy.copy(self)

    def reset(self) -> base_knobs:
        """The settings have no value but their variables', so there is nothing to forget."""
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes, at its end, what was assigned within it."""
        texts = {each: os.environ.get(each.key) for each in self.knob_descriptors.values()}
        before = dict(vars(self))
        try:
            yield
        finally:
            for name in vars(self).keys() - before.keys():
                delattr(self, name)
            for name, value in before.items():
                setattr(self, name, value)
            for variable, text in texts.items():
                variable.__set__(self, text)


class HookChain:
    """Calls each of its functions in the order of their adding, or in reverse."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Callable[..., Any]] = []
        self.reversed = reversed

    def add(self, func: Callable[..., Any]) -> None:
        self.calls += [func] * (func not in self.calls)

    def remove(self, func: Callable[..., Any]) -> None:
        self.calls[:] = [each for each in self.calls if each != func]

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for call in self.calls[:: -1 if self.reversed else 1]:
            call(*args, **kwargs)


class CompileTimes(NamedTuple):
    """In microseconds."""

    ir_initialization: int
    lowering_stages: list[tuple[str, int]]
    store_results: int

    @property
    def total_lowering(self) -> int:
        return sum(time for _, time in self.lowering_stages)

    @property
    def total(self) -> int:
        return self.ir_initialization + self.total_lowering + self.store_results


class NvidiaTool(NamedTuple):
    """The driver assembles kernels, so tilewright's own assembler has no `path`."""

    path: str
    version: str

    @staticmethod
    def from_path(path: str) -> NvidiaTool | None:
        """None unless the program there tells which release of CUDA it is from."""
        import subprocess

        try:
            done = subprocess.run([path, "--version"], capture_output=True, text=True)
        except OSError:
            return None
        _, found, rest = done.stdout.partition(", release ")
        return NvidiaTool(path, rest.partition(",")[0].strip()) if found else None


def assembler_for(capability: int | None = None) -> NvidiaTool:
    """Libraries choose their inline assembly by its release, so that is the one of our PTX."""
    device = devices.device_at(devices.default_place()[0])
    ptx = _runtime.Target(capability or device.capability, device.driver_version).ptx_version
    return NvidiaTool("", f"{ptx // 10 + 4}.{ptx % 10 + (85 < ptx < 90)}")


class runtime_knobs(base_knobs):
    interpret = _Variable("TRITON_INTERPRET", False)
    debug = _Variable("TRITON_DEBUG", False)
    override_arch = _Variable("TRITON_OVERRIDE_ARCH")

    launch_enter_hook: Any = HookChain()
    launch_exit_hook: Any = HookChain(reversed=True)
    kernel_load_start_hook: Any = HookChain()
    kernel_load_end_hook: Any = HookChain(reversed=True)
    kernel_unload_hook: Any = HookChain()
    jit_cache_hook: Any = None
    jit_post_compile_hook: Any = None
    add_stages_inspection_hook = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "add_stages_inspection_hook" and value is not None:
            raise NotImplementedError(
                "tilewright has other stages than Triton, and takes no add_stages_inspection_hook. "
                "`tilewright passes` prints the code after each."
            )
        super().__setattr__(name, value)
        self._note_hooks()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._note_hooks()

    def _note_hooks(self) -> None:
        names = "launch_enter_hook", "launch_exit_hook", "jit_cache_hook"
        _assigned[:] = [n for n in names if getattr(self, n) not in (None, getattr(type(self), n))]


class compilation_knobs(base_knobs):
    override = _Variable("TRITON_KERNEL_OVERRIDE", False)
    instrumentation_mode = _Variable("TRITON_INSTRUMENTATION_MODE", "")
    fpsan_homomorphic_casts = _Variable("TRITON_FPSAN_HOMOMORPHIC_CASTS", False)
    always_compile = _Variable("TRITON_ALWAYS_COMPILE", False)
    allow_non_constexpr_globals = _Variable("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", False)
    disable_line_info = _Variable("TRITON_DISABLE_LINE_INFO", False)
    dump_ir = _Variable("TRITON_KERNEL_DUMP", False)
    dump_ir_extract_di_local_variables = _Variable("LLVM_EXTRACT_DI_LOCAL_VARIABLES", False)
    enable_asan = _Variable("TRITON_ENABLE_ASAN", False)
    front_end_debugging = _Variable("TRITON_FRONT_END_DEBUGGING", False)
    store_binary_only = _Variable("TRITON_STORE_BINARY_ONLY", False)
    use_ir_loc = _Variable("USE_IR_LOC")
    listener: Any = None


class autotuning_knobs(base_knobs):
    print = _Variable("TRITON_PRINT_AUTOTUNING", False)
    cache = _Variable("TRITON_CACHE_AUTOTUNING", False)
    listener: Any = None


class language_knobs(base_knobs):
    fp32_default = _Variable("TRITON_F32_DEFAULT")
    default_fp_fusion = _Variable("TRITON_DEFAULT_FP_FUSION", True)
    force_disable_fp_fusion = _Variable("TRITON_FORCE_DISABLE_FP_FUSION", False)

    def fp_fusion_enabled(self, requested: bool | None) -> bool:
        if self.force_disable_fp_fusion:
            return False
        return bool(self.default_fp_fusion if requested is None else requested)


class nvidia_knobs(base_knobs):
    libdevice_path = _Variable("TRITON_LIBDEVICE_PATH")
    ptxas_options = _Variable("PTXAS_OPTIONS")
    disable_ptxas_opt = _Variable("DISABLE_PTXAS_OPT", False)
    dump_nvptx = _Variable("NVPTX_ENABLE_DUMP", False)
    dump_ptxas_log = _Variable("TRITON_DUMP_PTXAS_LOG", False)
    libcuda_path = _Variable("TRITON_LIBCUDA_PATH")
    mock_ptx_version = _Variable("TRITON_MOCK_PTX_VERSION")

    @property
    def ptxas(self) -> NvidiaTool:
        return assembler_for()

    @ptxas.setter
    def ptxas(self, path: Any) -> None:
        """Another assembler would give the same results."""

    ptxas_blackwell = ptxas


class cache_knobs(base_knobs):
    home_dir = _Variable("TRITON_HOME", lambda _: os.path.expanduser("~/"))
    dir = _Variable("TRITON_CACHE_DIR", lambda group: group.get_triton_dir("cache"))
    dump_dir = _Variable("TRITON_DUMP_DIR", lambda group: group.get_triton_dir("dump"))
    override_dir = _Variable("TRITON_OVERRIDE_DIR", lambda group: group.get_triton_dir("override"))
    manager_class = remote_manager_class = None

    def get_triton_dir(self, dirname: str) -> str:
        return os.path.join(self.home_dir, ".triton", dirname)


class build_knobs(base_knobs):
    cc = _Variable("CC")
    cudacrt_path = _Variable("TRITON_CUDACRT_PATH")
    cudart_path = _Variable("TRITON_CUDART_PATH")
    impl = None


class _Unused(base_knobs):
    """The settings of a part that is not here at all. Each is None until it is assigned."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)


runtime, compilation, autotuning = runtime_knobs(), compilation_knobs(), autotuning_knobs()
language, nvidia, cache, build = language_knobs(), nvidia_knobs(), cache_knobs(), build_knobs()
amd, proton, redis = _Unused(), _Unused(), _Unused()

# The launcher leaves a launch to `JITFunction.run` while one of these holds anything.
HOOK_LISTS = (runtime.launch_enter_hook.calls, runtime.launch_exit_hook.calls, _assigned)


def refresh_knobs() -> None:
    """Each setting is read when it is needed, so none can be stale."""
