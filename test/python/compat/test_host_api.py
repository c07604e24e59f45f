"""Each public name of Triton 3.9's host API is here with its parameters, or is a named gap."""

import functools
import inspect
from pathlib import Path

import pytest
import torch
from small_kernels import put

from tilewright.compat import modules, options

triton = modules.stand_in("triton")

# Why each is missing. A class stands for its members too.
GAPS = {
    "They build or read Triton's IR, or are parts of its frontend": """
        runtime.jit.DependenciesFinder runtime.jit.JITCallable.type runtime.jit.get_full_name
        runtime.jit.BoundConstexprFunction runtime.jit.get_def_line_number
        runtime.jit.get_def_col_number backends.compiler.Language compiler.compiler.parse
        compiler.compiler.convert_type_repr compiler.compiler.filter_traceback
        compiler.compiler.CompileTimer compiler.compiler.AsmDict
        compiler.compiler.ASTSource.make_ir compiler.compiler.ASTSource.parse_options
    """,
    "They are keys or files of Triton's cache": """
        compiler.get_cache_key compiler.compiler.ASTSource.hash runtime.RedisRemoteCacheBackend
        runtime.cache.RedisRemoteCacheBackend runtime.cache.get_cache_manager
        runtime.cache.get_override_manager runtime.cache.get_dump_manager
        runtime.cache.make_so_cache_key runtime.cache.get_cache_key
        runtime.jit.convert_to_tuple_if_list
    """,
    "They are parts of Triton's launcher, and a kernel must be launched by its launch plan": """
        runtime.jit.create_function_from_signature runtime.driver.DriverConfig
        runtime.driver.active.launcher_cls runtime.driver.active.utils.load_binary
        runtime.driver.active.map_python_to_cpp_type
    """,
    "Only the compiler makes these, so their constructors differ": """
        runtime.jit.KernelParam compiler.compiler.CompiledKernel
    """,
    "The tuner keeps its results by itself": "runtime.autotuner.Autotuner.check_disk_cache",
    "They need Proton": """
        profiler.context profiler.specs profiler.mode profiler.data testing.do_bench_proton
        testing.do_bench_cudagraph_proton
    """,
    "They run tools that do not come with tilewright, or change the GPU's settings": """
        knobs.nvidia.cuobjdump knobs.nvidia.nvdisasm testing.cuda_memcheck testing.set_gpu_clock
    """,
    "It serves AMD's GPUs": "runtime.jit.MockTensor.ptr_range",
}
# Their members are looked up on an object.
OBJECTS = {
    triton.TensorWrapper: triton.reinterpret(torch.zeros(1), triton.language.int32),
    triton.Autotuner: triton.autotune([], key=[])(put),
}
LAUNCH_OPTIONS = """
    num_warps num_ctas num_stages warp_size maxnreg ptx_version ptx_options ir_override
    enable_fp_fusion sched4reg enable_reflect_ftz launch_cooperative_grid launch_pdl clc
    supported_fp8_dtypes deprecated_fp8_dot_operand_dtypes default_dot_input_precision
    allowed_dot_input_precisions max_num_imprecise_acc_default extern_libs debug backend_name
    sanitize_overflow arch instrumentation_mode fpsan_homomorphic_casts min_shared_mem
"""


def listed():
    for line in (Path(__file__).parent / "triton_host_api.txt").read_text().splitlines()[1:]:
        if not line.startswith(" "):
            module = line
            continue
        name, _, parameters = line.strip().rstrip(")").partition("(")
        yield f"{module}.{name}", [each for each in parameters.split(", ") if each]


def takes(function, names):
    """Whether a call may give these by keyword and, up to a `*`, by position."""
    own = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    kinds = {each.kind for each in own}
    by_position = [each.name for each in own if each.kind == each.POSITIONAL_OR_KEYWORD]
    positional = names[: names.index("*")] if "*" in names else names
    has_rest = inspect.Parameter.VAR_POSITIONAL in kinds
    wanted = positional[: len(by_position)] if has_rest else positional
    is_named = {*names} - {"*"} <= {each.name for each in own}
    return by_position[: len(wanted)] == wanted and (
        is_named or inspect.Parameter.VAR_KEYWORD in kinds
    )


def member(owner, name):
    return getattr(OBJECTS.get(owner, owner) if isinstance(owner, type) else owner, name)


def is_there(name, parameters):
    try:
        found = functools.reduce(member, name.split(".")[1:], triton)
    except AttributeError:
        return False
    return not parameters or takes(getattr(found, "fn", found), parameters)


def test_what_is_missing_is_what_is_named():
    missing = {name for name, parameters in listed() if not is_there(name, parameters)}
    outermost = {name for name in missing if name.rpartition(".")[0] not in missing}
    assert outermost == {f"triton.{name}" for names in GAPS.values() for name in names.split()}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b, c=0: None, True),
        (lambda a, **rest: None, False),
        (lambda b, a: None, False),
        (lambda *args, **rest: None, True),
    ],
)
def test_the_comparison_of_parameters(function, expected):
    assert takes(function, ["a", "b"]) == expected


def test_every_launch_option_is_known():
    assert set(LAUNCH_OPTIONS.split()) <= set(options.NAMES)
