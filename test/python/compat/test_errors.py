"""Exceptions have the attributes that libraries read from Triton's."""

import ast
import linecache
import pickle

import pytest
import torch
from subject import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.compat import modules

triton = modules.stand_in("triton")


def error_of(kernel, *args):
    with pytest.raises(triton.CompilationError) as caught:
        kernel[(1,)](torch.zeros(4, device=DEVICE), *args)
    return caught.value


@pytest.mark.parametrize("jit", [triton.jit, tw.jit])
def test_a_compilation_error_names_its_source_and_node(jit):
    @jit
    def misspelt(x):
        größe = 4
        tl.store(x + größe, missing + 1)  # noqa: F821

    error = error_of(misspelt)
    for each in (pickle.loads(pickle.dumps(error)), error):
        assert each.error_message == "the name missing is not defined"
        assert each.src == misspelt.src
        assert isinstance(each.node, ast.Name) and each.node.lineno == 3
        assert ast.get_source_segment(each.src, each.node) == "missing"


@triton.jit
def check_size(SIZE: tl.constexpr):
    tl.static_assert(SIZE > 4, "too small")


def test_they_are_those_of_the_innermost_function():
    @triton.jit
    def caller(x):
        check_size(4)

    error = error_of(caller)
    assert isinstance(error, triton.compiler.errors.CompileTimeAssertionFailure)
    assert error.error_message.endswith("too small") and error.src == check_size.src
    assert isinstance(error.node, ast.Call) and (error.node.lineno, error.node.col_offset) == (2, 4)


def test_a_source_that_is_gone_is_none():
    kernel = tw.from_source("@jit\ndef kernel(x):\n    gone", {"jit": triton.jit}).kernel
    assert error_of(kernel).node.id == "gone"
    late = error_of(kernel)
    del linecache.cache[kernel.file]
    for error in (late, triton.CompilationError("no place")):
        assert error.src is None and error.node is None


@pytest.mark.parametrize("name", ["PTXASError", "AutotunerError", "InterpreterError"])
def test_the_message_of_other_errors(name):
    error = getattr(triton.runtime.errors, name)("why")
    assert error.error_message == "why"
    error.error_message = "another"
    assert error.error_message == "another"
