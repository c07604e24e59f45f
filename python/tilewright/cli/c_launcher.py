"""Writes C that holds a kernel's PTX and follows its launch plan with the driver alone."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Iterator, Sequence

from tilewright import _runtime

if TYPE_CHECKING:
    from tilewright.cli.signature import Request
    from tilewright.language.dtypes import dtype
    from tilewright.runtime import CompiledKernel

_HEADER = """\
/* Launches a kernel that tilewright compiled for {target}. Link with -lcuda. */

#ifndef {guard}
#define {guard}

#include <cuda.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {{
  CUmodule modules[{count}];
  CUfunction functions[{count}];
}} {name}_kernel;

/* Loads the kernel into the current context, in which it must also be launched and unloaded. */
CUresult {name}_load({name}_kernel *kernel);
CUresult {name}_unload({name}_kernel *kernel);

/* Queues a grid of programs. A 16-bit float is passed as its bits.
{promises} */
CUresult {name}_launch({parameters});

#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
#include "{name}.h"

#include <string.h>

/* The launch plan's arithmetic wraps, and never traps. */
static inline int64_t plan_add(int64_t a, int64_t b) {{
  return (int64_t)((uint64_t)a + (uint64_t)b);
}}
static inline int64_t plan_multiply(int64_t a, int64_t b) {{
  return (int64_t)((uint64_t)a * (uint64_t)b);
}}
static inline int64_t plan_divide(int64_t a, int64_t b) {{
  return b == -1 ? plan_multiply(a, b) : b ? a / b : 0;
}}
static inline int64_t plan_minimum(int64_t a, int64_t b) {{ return a < b ? a : b; }}
static inline int64_t plan_maximum(int64_t a, int64_t b) {{ return a < b ? b : a; }}
static inline int plan_holds(int64_t value, int64_t least, int64_t most, int64_t divisor) {{
  return least <= value && value <= most && value % divisor == 0;
}}

#define TRY(call) do {{ CUresult failure = (call); if (failure) return failure; }} while (0)

{helpers}{texts}
static CUresult load_variants({name}_kernel *kernel) {{
{loads}
  return CUDA_SUCCESS;
}}

CUresult {name}_load({name}_kernel *kernel) {{
  memset(kernel, 0, sizeof *kernel);
  CUresult result = load_variants(kernel);
  if (result)
    {name}_unload(kernel);
  return result;
}}

CUresult {name}_unload({name}_kernel *kernel) {{
  for (int variant = 0; variant < {count}; ++variant)
    if (kernel->modules[variant])
      TRY(cuModuleUnload(kernel->modules[variant]));
  memset(kernel, 0, sizeof *kernel);
  return CUDA_SUCCESS;
}}

CUresult {name}_launch({parameters}) {{
  const int64_t values[] = {{{values}}};
  unsigned grid[] = {{grid_x, grid_y, grid_z}};
  (void)values;
  if (!grid_x || !grid_y || !grid_z)
    return CUDA_SUCCESS;
  if (!({facts}))
    return CUDA_ERROR_INVALID_VALUE;
  CUdevice device;
  int multiprocessors;
  TRY(cuCtxGetDevice(&device));
  TRY(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  /* The first variant that suits the arguments, and that the driver takes, runs. */
  CUresult result = CUDA_ERROR_INVALID_VALUE;
{launches}
  return result;
}}
"""

_CLUSTER_HELPER = """\
/* A launch that fails may spoil the capture of a graph, so there the driver is asked beforehand. */
static CUresult launch_clusters(const CUlaunchConfig *config, CUfunction function,
                                void **parameters) {
  CUstreamCaptureStatus status;
  int largest;
  TRY(cuStreamIsCapturing(config->hStream, &status));
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
    CUlaunchConfig plain = *config;
    plain.numAttrs = 0;
    if (!cuOccupancyMaxPotentialClusterSize(&largest, function, &plain) &&
        (unsigned)largest < config->attrs->value.clusterDim.x)
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  return cuLaunchKernelEx(config, function, parameters, NULL);
}

"""

_FIRST_BLACKWELL = 100
_PORTABLE_CLUSTER_SIZE = 8


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def _string(text: bytes) -> str:
    """A C string of any bytes, with a piece for each line."""

    def escape(line: bytes) -> str:
        plain = (32 <= byte < 127 and chr(byte) not in '"\\?' for byte in line)
        return "".join(chr(b) if is_plain else f"\\{b:03o}" for b, is_plain in zip(line, plain))

    lines = [escape(line.expandtabs(2)) for line in text.split(b"\n")]
    return "\n    ".join([*(f'"{line}\\n"' for line in lines[:-1]), f'"{lines[-1]}"'])


def _c_type(kind: dtype) -> str:
    if kind.is_ptr():
        return "CUdeviceptr"
    if kind.is_floating() and kind.itemsize > 2:
        return "float" if kind.itemsize == 4 else "double"
    return f"{'' if kind.is_int_signed() else 'u'}int{8 * kind.itemsize}_t"


def _number(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else f"INT64_C({value})"


def _expression(steps: Sequence[tuple[str, int]]) -> str:
    stack: list[str] = []
    for op, operand in steps:
        leaves = {"constant": _number(operand), "argument": f"values[{operand}]"}
        leaves.update(grid=f"grid[{operand}]", multiprocessors="multiprocessors")
        if op in leaves:
            stack.append(leaves[op])
        else:
            stack[-2:] = [f"plan_{op}({stack[-2]}, {stack[-1]})"]
    return stack[0]


def _list(items: Sequence[Any]) -> str:
    """C has no empty initialiser."""
    return ", ".join(map(str, items)) or "0"


def _facts(compiled: CompiledKernel, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each fact in C and in words."""
    known = _runtime.unpack_facts(compiled.facts)["arguments"]
    for at, (name, (divisor, is_one, is_non_negative, *_)) in enumerate(zip(names, known)):
        if divisor > 1:
            yield f"values[{at}] % {divisor} == 0", f"{name} is a multiple of {divisor}"
        if is_one:
            yield f"values[{at}] == 1", f"{name} is 1"
        elif is_non_negative:
            yield f"values[{at}] >= 0", f"{name} is not negative"


def _load(number: int, compiled: CompiledKernel) -> Iterator[str]:
    module, function = f"kernel->modules[{number}]", f"kernel->functions[{number}]"
    yield f"TRY(cuModuleLoadDataEx(&{module}, ptx_{number}, 0, NULL, NULL));"
    yield f"TRY(cuModuleGetFunction(&{function}, {module}, {_string(compiled.name.encode())}));"
    allow = f"cuFuncSetAttribute({function}, CU_FUNC_ATTRIBUTE_"
    yield f"TRY({allow}MAX_DYNAMIC_SHARED_SIZE_BYTES, {compiled.metadata.shared}));"
    if compiled.metadata.cluster_size > _PORTABLE_CLUSTER_SIZE:
        # A device that refuses this refuses the launch too, which then takes the next variant.
        yield f"{allow}NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);"


def _tensor_map(name: str, recipe: dict[str, Any], capability: int) -> Iterator[str]:
    for field in ("extents", "strides"):
        items = [f"(cuuint64_t){_expression(each)}" for each in recipe[field]]
        yield f"const cuuint64_t {name}_{field}[] = {{{_list(items)}}};"
    yield f"const cuuint32_t {name}_box[] = {{{_list(recipe['box'])}}};"
    yield f"const cuuint32_t {name}_steps[] = {{1, 1, 1, 1, 1}};"
    yield f"CUtensorMap {name} __attribute__((aligned(128)));"
    element = f"{recipe['kind'].upper()}{8 * recipe['element_bytes']}"
    swizzle = f"{recipe['swizzle_bytes']}B" if recipe["swizzle_bytes"] else "NONE"
    yield f"result = cuTensorMapEncodeTiled(&{name},"
    yield f"    CU_TENSOR_MAP_DATA_TYPE_{element}, {len(recipe['box'])},"
    yield f"    (void *)(uintptr_t){_expression(recipe['base'])},"
    yield f"    {name}_extents, {name}_strides, {name}_box, {name}_steps,"
    yield f"    CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_{swizzle},"
    yield "    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);"
    yield "if (result)"
    yield "  break;"
    if capability >= _FIRST_BLACKWELL:
        yield "/* With this bit set, the GPU may read up to 128 KiB past a small tensor. */"
        yield f"((cuuint64_t *)&{name})[1] &= ~((cuuint64_t)1 << 21);"


def _launch(number: int, compiled: CompiledKernel, names: Sequence[str]) -> Iterator[str]:
    """Statements that return, unless the next variant is to be tried."""
    plan, capability = compiled._kernel.plan, compiled.specialization.options.target.capability
    for each in plan["conditions"]:
        limits = f"{_number(each['least'])}, {_number(each['most'])}, {each['divisor']}"
        yield f"if (!plan_holds({_expression(each['value'])}, {limits}))"
        yield "  break;"
    parameters = []
    for kind, index in plan["parameters"]:
        if kind == "argument":
            parameters.append(names[index])
        elif kind == "grid":
            parameters.append(f"grid[{index}]")
        elif kind == "workspace":
            parameters.append("workspace")
            yield "CUdeviceptr workspace = 0;"
        else:
            parameters.append(f"map{index}")
            yield from _tensor_map(parameters[-1], plan["tensor_maps"][index], capability)
    yield f"void *parameters[] = {{{_list([f'&{each}' for each in parameters])}}};"
    function = f"kernel->functions[{number}]"
    blocks = ", ".join(f"(unsigned){_expression(axis)}" for axis in plan["blocks"])
    shape = f"{blocks},\n      {plan['threads']}, 1, 1, {plan['shared_bytes']}, stream"
    if plan["cluster_size"] == 1:
        yield f"return cuLaunchKernel({function}, {shape}, parameters, NULL);"
        return
    yield "CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,"
    yield f"    .value.clusterDim = {{{plan['cluster_size']}, 1, 1}}}};"
    yield f"CUlaunchConfig config = {{{shape}, &cluster, 1}};"
    yield f"result = launch_clusters(&config, {function}, parameters);"
    yield "if (result != CUDA_ERROR_INVALID_CLUSTER_SIZE &&"
    yield "    result != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES && result != CUDA_ERROR_INVALID_VALUE)"
    yield "  return result;"


def _launches(variants: Sequence[CompiledKernel], names: Sequence[str]) -> Iterator[str]:
    for number, compiled in enumerate(variants):
        yield "do {"
        yield from (f"  {line}" for line in _launch(number, compiled, names))
        yield "} while (0);"


def _variants(request: Request, disjoint: bool, cluster_limit: int) -> Iterator[CompiledKernel]:
    """From the fastest to one that any launch can take. All are loaded, so they are few."""
    for allows_conditions in (True, False):
        limit = cluster_limit
        while True:
            variant = request.compile(
                disjoint, allows_conditions=allows_conditions, cluster_limit=limit
            )
            yield variant
            size = min(variant.metadata.cluster_size, limit)
            if size == 1:
                break
            limit = _PORTABLE_CLUSTER_SIZE if size > _PORTABLE_CLUSTER_SIZE else 1
        if not variant._kernel.plan["conditions"]:
            return


def write(request: Request, name: str, disjoint: bool, cluster_limit: int) -> tuple[str, str]:
    """The header and the source. Their functions start with `name`."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"the output's name starts the C functions' names, so not {name!r}")
    variants = list(_variants(request, disjoint, cluster_limit))

    arguments = request.specialization.arguments
    # The prefix keeps the names clear of C's keywords, and the number keeps them apart.
    names = [f"a{at}_{_identifier(each)}" for at, (each, _) in enumerate(arguments)]
    parameters = [f"const {name}_kernel *kernel", "CUstream stream"]
    parameters += [f"unsigned grid_{axis}" for axis in "xyz"]
    parameters += [f"{_c_type(kind)} {each}" for each, (_, kind) in zip(names, arguments)]
    values = [
        "0" if kind.is_floating() else f"(int{8 * kind.itemsize}_t){each}"
        for each, (_, kind) in zip(names, arguments)
    ]

    facts = list(_facts(variants[0], names))
    promises = ["Each tensor must span fewer than 2^31 - 2^20 elements."]
    if _runtime.unpack_facts(variants[0].facts)["disjoint"]:
        promises.append("A tensor that the kernel writes must overlap no other.")
    if facts:
        promises.append("The result is CUDA_ERROR_INVALID_VALUE unless:")
        promises += [f"- {words}" for _, words in facts]

    fields = {"name": name, "count": len(variants), "parameters": ",\n    ".join(parameters)}
    header = _HEADER.format(
        **fields,
        target=variants[0].metadata.target,
        guard=f"TILEWRIGHT_{name}_H",
        promises="\n".join(f"   {line}" for line in promises),
    )
    source = _SOURCE.format(
        **fields,
        helpers=_CLUSTER_HELPER if any(v.metadata.cluster_size > 1 for v in variants) else "",
        texts="".join(
            f"static const char ptx_{number}[] =\n    {_string(each._kernel.ptx)};\n"
            for number, each in enumerate(variants)
        ),
        loads="\n".join(f"  {line}" for each in enumerate(variants) for line in _load(*each)),
        values=_list(values),
        facts=" && ".join(test for test, _ in facts) or "1",
        launches="\n".join(f"  {line}" for line in _launches(variants, names)),
    )
    return header, source
