"""The bindings declare the parts of DLPack and of XLA's interface that they use, so that building
needs neither. These tests have the C++ compiler hold each field and constant to the real headers.
"""

from __future__ import annotations

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BINDINGS = Path(__file__).resolve().parents[3] / "python" / "bindings" / "runtime"

# For each of our structs, theirs, and then `ours=theirs` for each field.
DLPACK_STRUCTS = {
    "Version": "DLPackVersion major=major minor=minor",
    "Tensor": """DLTensor data=data deviceType=device.device_type deviceId=device.device_id
        rank=ndim code=dtype.code bits=dtype.bits lanes=dtype.lanes shape=shape strides=strides
        byteOffset=byte_offset""",
    "VersionedTensor": """DLManagedTensorVersioned version=version manager=manager_ctx
        deleter=deleter flags=flags tensor=dl_tensor""",
    "ExchangeApi": """DLPackExchangeAPI version=header.version previous=header.prev_api
        allocate=managed_tensor_allocator toManagedTensor=managed_tensor_from_py_object_no_sync
        fromManagedTensor=managed_tensor_to_py_object_no_sync view=dltensor_from_py_object_no_sync
        currentStream=current_work_stream""",
}
DLPACK_CONSTANTS = """
    kMajorVersion=DLPACK_MAJOR_VERSION kReadOnlyFlag=DLPACK_FLAG_BITMASK_READ_ONLY
    kCopiedFlag=DLPACK_FLAG_BITMASK_IS_COPIED kCpu=kDLCPU kCuda=kDLCUDA kCudaHost=kDLCUDAHost
    kCudaManaged=kDLCUDAManaged kInt=kDLInt kUnsigned=kDLUInt kFloat=kDLFloat kBfloat=kDLBfloat
    kBool=kDLBool kFloat8E4M3FN=kDLFloat8_e4m3fn kFloat8E5M2=kDLFloat8_e5m2"""

HEADER = "header.size=struct_size header.extension=extension_start"
XLA_STRUCTS = {
    "Header": "XLA_FFI_CallFrame size=struct_size extension=extension_start",
    "Version": f"XLA_FFI_Api_Version {HEADER} major=major_version minor=minor_version",
    "Metadata": "XLA_FFI_Metadata size=struct_size version=api_version traits=traits",
    "Extension": """XLA_FFI_Metadata_Extension size=extension_base.struct_size
        type=extension_base.type next=extension_base.next metadata=metadata""",
    "ErrorArguments": f"XLA_FFI_Error_Create_Args {HEADER} message=message code=errc",
    "StreamArguments": f"XLA_FFI_Stream_Get_Args {HEADER} context=ctx stream=stream",
    "Api": f"""XLA_FFI_Api {HEADER} version=api_version internal=internal_api
        createError=XLA_FFI_Error_Create destroyError=XLA_FFI_Error_Destroy
        registerHandler=XLA_FFI_Handler_Register getStream=XLA_FFI_Stream_Get""",
    "Buffer": f"XLA_FFI_Buffer {HEADER} type=dtype data=data",
    "Buffers": f"XLA_FFI_Args {HEADER} count=size kinds=types items=args",
    "Scalar": "XLA_FFI_Scalar type=dtype value=value",
    "Attributes": f"XLA_FFI_Attrs {HEADER} count=size kinds=types names=names items=attrs",
    "CallFrame": f"""XLA_FFI_CallFrame {HEADER} api=api context=ctx stage=stage operands=args
        results=rets results.count=rets.size results.items=rets.rets attributes=attrs""",
}
XLA_CONSTANTS = """kMajorVersion=XLA_FFI_API_MAJOR kMetadataExtension=XLA_FFI_Extension_Metadata
    kUnknownError=XLA_FFI_Error_Code_UNKNOWN"""


def pairs(text: str) -> list[tuple[str, str]]:
    return re.findall(r"(\S+)=(\S+)", text)


def complaints(ours: str, theirs: Path, space: str, structs: dict[str, str], constants: str) -> str:
    """What the compiler says of the differences between the text `ours` and the header `theirs`."""
    assert set(re.findall(r"^struct (\w+) {", ours, re.MULTILINE)) == set(structs)
    assert set(re.findall(r"\b(k[A-Z]\w*) =", ours)) == set(dict(pairs(constants)))
    claims = [f"long({space}::{our}) == long({their})" for our, their in pairs(constants)]
    for name, fields in structs.items():
        first, second = f"{space}::{name}", fields.split()[0]
        for our, their in pairs(fields):
            claims.append(f"offsetof({first}, {our}) == offsetof({second}, {their})")
            claims.append(f"sizeof({first}{{}}.{our}) == sizeof({second}{{}}.{their})")
    lines = [f'#include "{theirs}"', "#include <cstddef>", ours.replace("#pragma once", "")]
    lines += ["using namespace tilewright;", *(f'static_assert({x}, "{x}");' for x in claims)]
    compiler = shutil.which("c++")
    if compiler is None:
        pytest.skip("needs a C++ compiler")
    command = [compiler, "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


def test_dlpack():
    from torch.utils.cpp_extension import include_paths

    found = (Path(folder, "ATen", "dlpack.h") for folder in include_paths())
    theirs = next(path for path in found if path.exists())
    if "dltensor_from_py_object_no_sync" not in theirs.read_text():
        pytest.skip("needs a PyTorch with DLPack's exchange API")
    ours = (BINDINGS / "DLPack.h").read_text()
    tables = theirs, "dlpack", DLPACK_STRUCTS, DLPACK_CONSTANTS
    assert complaints(ours, *tables) == ""
    assert "lanes" in complaints(ours.replace("uint16_t lanes", "uint8_t lanes"), *tables)


def test_xla():
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None:
        pytest.skip("needs JAX")
    theirs = Path(jaxlib.origin).parent / "include" / "xla" / "ffi" / "api" / "c_api.h"
    ours = (BINDINGS / "XlaFfi.h").read_text()
    tables = theirs, "xla", XLA_STRUCTS, XLA_CONSTANTS
    assert complaints(ours, *tables) == ""
    assert "getStream" in complaints(ours.replace("void *describeError;", ""), *tables)
