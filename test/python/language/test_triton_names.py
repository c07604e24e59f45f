"""`tl` has each public name of Triton 3.9's language, and takes the same arguments."""

import functools
import inspect
from pathlib import Path

import pytest

import tilewright.language as tl

LINES = Path(__file__).with_name("triton_names.txt").read_text().splitlines()[1:]
PARAMETERS = {name: rest[:-1] for name, _, rest in (line.partition("(") for line in LINES)}

GAPS = {
    "dtype.to_ir": "It takes Triton's builder.",
    "dtype.mangle": "It names a function of Triton's IR.",
    "dtype.cache_key_part": "It belongs to Triton's cache.",
    "block_type.to_ir": "It takes Triton's builder.",
    "block_type.mangle": "It names a function of Triton's IR.",
    "extra.cuda.convert_custom_float8_sm70": "It is how Triton casts float8e4b15.",
    "extra.cuda.convert_custom_float8_sm80": "It is how Triton casts float8e4b15.",
    "extra.hip": "It is for AMD's GPUs.",
}
# Triton takes `*args` here, and then insists on these.
NAMED_HERE = {
    "tensor_descriptor.gather": "x_offsets, y_offset",
    "tensor_descriptor.scatter": "value, x_offsets, y_offset",
}


def find(name):
    return functools.reduce(getattr, name.split("."), tl)


def parameters_of(value):
    value = getattr(value, "fn", value)
    return [each for each in inspect.signature(value).parameters.values() if each.name != "self"]


def test_every_name_exists_but_for_the_gaps():
    missing = set()
    for name in PARAMETERS:
        try:
            find(name)
        except AttributeError:
            missing.add(name)
    assert missing == set(GAPS)


@pytest.mark.parametrize("name", [name for name, listed in PARAMETERS.items() if listed])
def test_each_call_of_triton_means_the_same(name):
    theirs = parameters_of(eval(f"lambda {NAMED_HERE.get(name, PARAMETERS[name])}: 0", vars(tl)))
    ours = {each.name: each for each in parameters_of(find(name))}
    for at, each in enumerate(theirs):
        own = ours[each.name]
        assert each.default in (own.default, each.empty), each.name
        if each.kind is not each.KEYWORD_ONLY:
            assert (own.kind, list(ours).index(each.name)) == (each.kind, at), each.name
    added = [ours[name] for name in ours.keys() - {each.name for each in theirs}]
    assert all(each.default is not each.empty for each in added)
