"""An operator that is one launch keeps its backward, for as long as it makes that launch."""

import functools
import gc
import random
import types
from typing import Tuple

import pytest
import torch
from checking import Reversed, check, gradients, multiply, operator, randn, times
from harness import DEVICE
from torch.multiprocessing.reductions import StorageWeakRef

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward, torch_forward, torch_shortcuts


@pytest.fixture(autouse=True, params=[True, False], ids=["watched", "run-again"])
def is_watched(request, monkeypatch):
    """A compiled model's forward notes no outline."""
    if not request.param:
        monkeypatch.setattr(torch_forward.Forward, "watch", lambda _, body: body())
    return request.param


@pytest.fixture
def replays(monkeypatch):
    made = []

    def counted(*arguments, replay=torch_shortcuts.gradients_of):
        made.append(None)
        return replay(*arguments)

    monkeypatch.setattr(torch_shortcuts, "gradients_of", counted)
    return made


def through_views(x, y):
    out = x.new_zeros(x.numel())
    times(x.contiguous().reshape(-1), y.flatten(), out.view(2, -1))
    return out.view(x.shape)


def transposed(x, y):
    return times(x, y).view(4, 8).T


@pytest.mark.parametrize(
    ("function", "reference", "expected"),
    [
        (times, torch.mul, 1),
        (through_views, torch.mul, 1),
        (lambda x, y: times(y, y), lambda x, y: y * y, 1),
        (lambda x, y: times(x, y) + 1, lambda x, y: x * y + 1, 3),
        (lambda x, y: times(x.sin(), y), lambda x, y: x.sin() * y, 3),
        (lambda x, y: times(times(x, y), y), lambda x, y: x * y * y, 3),
        (lambda x, y: times(x, y, x.clone()), torch.mul, 3),
        (transposed, lambda x, y: (x * y).T, 3),
    ],
)
def test_only_a_lone_launch_goes_without_a_replay(function, reference, expected, replays):
    function = operator(function)
    for _ in range(3):
        check(function, reference, randn(4, 8), randn(4, 8))
    assert len(replays) == expected


@pytest.mark.parametrize("body", [times, through_views])
def test_the_function_runs_again_only_for_want_of_an_outline(body, is_watched):
    runs = []
    function = operator(lambda x, y: runs.append(None) or body(x, y))
    x, y = randn(4, 8).requires_grad_(), randn(4, 8).requires_grad_()
    first, seed = function(x, y), randn(4, 8)
    torch.autograd.grad(first, [x, y], seed, retain_graph=True)
    second = function(x, y)
    runs.clear()
    for out in (first, second):
        torch.testing.assert_close(torch.autograd.grad(out, [x, y], seed), (seed * y, seed * x))
    assert len(runs) == (not is_watched)


def test_inputs_may_be_laid_out_anew_before_the_backward():
    function, whole = operator(through_views), randn(64).requires_grad_()
    x, y, seed = whole[8:16], whole[24:32], randn(8)
    for pack in (torch.detach, torch.detach, torch.clone):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
            out = function(x, y)
        torch.testing.assert_close(torch.autograd.grad(out, [x, y], seed), (seed * y, seed * x))


def test_a_kept_graph_may_have_an_input_that_is_negated_by_a_flag():
    x, y, seed = randn(8).requires_grad_(), torch._neg_view(randn(8)), randn(8)
    out = operator(times)(x, y)
    for _ in range(3):
        found = torch.autograd.grad(out, x, seed, retain_graph=True)
        torch.testing.assert_close(found[0], seed * y)


def test_a_seed_may_be_sparse():
    function, rows = operator(through_views), torch.tensor([2, 0, 2], device=DEVICE)
    for _ in range(2):
        check(
            lambda x, y: torch.embedding(function(x, y), rows, sparse=True),
            lambda x, y: (x * y)[rows],
            randn(4, 8),
            randn(4, 8),
        )


def test_a_compiled_function_may_run_in_the_forward():
    sine = torch.compile(
        lambda x: x.unflatten(0, (2, 4)).sin().flatten(), backend="eager", fullgraph=True
    )

    @tw.torch.op("derived::with_compiled_sine", mutates_args=())
    def function(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return times(sine(x), y)

    x, y = randn(8).requires_grad_(), randn(8)
    torch.testing.assert_close(function(x, y), x.sin() * y)


def test_it_gives_the_bits_of_a_replay(replays):
    function, inputs = operator(times), [randn(40, dtype=torch.bfloat16) for _ in range(2)]
    _, seed, first = gradients(function, inputs)
    assert all(map(torch.equal, gradients(function, inputs, seed)[2], first))
    assert len(replays) == 1


def test_each_layout_has_its_own(replays, is_watched):
    function, whole = operator(times), randn(64)
    pairs = [
        (randn(8), randn(8)),
        (randn(24), randn(24)),
        (whole[:8], whole[8:16]),
        (whole[3:11], whole[4:12]),
        (whole[11:19], whole[3:11]),
    ]
    for x, y in pairs * 2:
        for _ in range(2):
            check(function, torch.mul, x, y)
    assert len(replays) == len(pairs) + (0 if is_watched else 4)


def test_a_seed_may_have_any_strides():
    function, x, y = operator(through_views), randn(4, 8), randn(4, 8)
    for seed in (randn(4, 8), randn(8, 4).T, randn(1, 1).expand(4, 8), randn(4, 16)[:, ::2]):
        torch.testing.assert_close(gradients(function, [x, y], seed)[2], (seed * y, seed * x))


@tw.jit
def both(sums, products, x, y, scale, n):
    at = tl.arange(0, 8)
    a, b = tl.load(x + at, mask=at < n), tl.load(y + at, mask=at < n)
    tl.store(sums + at, scale * a + b, mask=at < n)
    tl.store(products + at, a * a * b, mask=at < n)


@tw.torch.op("derived::both")
def sum_and_product(x: torch.Tensor, y: torch.Tensor) -> Tuple[torch.Tensor, torch.Tensor]:
    results = torch.empty_like(x), torch.empty_like(x)
    both[(1,)](*results, x, y, 3.0, 8)
    return results


def test_results_and_inputs_may_drop_out():
    c = randn(8)
    for _ in range(2):
        check(lambda x, y: sum_and_product(x, y)[0], lambda x, y: 3 * x + y, randn(8), randn(8))
        check(lambda x, y: sum_and_product(x, y)[1], lambda x, y: x * x * y, randn(8), randn(8))
        check(lambda x: sum(sum_and_product(x, c)), lambda x: 3 * x + c * (1 + x * x), c)
        check(lambda y: sum(sum_and_product(c, y)), lambda y: 3 * c + y + c**2 * y, c)


def scaled_sum(state, x, y):
    out = x.clone() if state.starts_from_x else torch.zeros_like(x)
    both[(1,)](out, torch.empty_like(x), *(x, y)[:: state.order], state.scale, state.n)
    return out.mul_(2) if state.doubles else out


@pytest.mark.parametrize(
    "change", [{"scale": 5.0}, {"order": -1}, {"n": 3}, {"doubles": True}, {"starts_from_x": True}]
)
def test_the_function_may_follow_pythons_state(change):
    state = types.SimpleNamespace(scale=3.0, order=1, n=6, doubles=False, starts_from_x=False)

    def reference(x, y):
        a, b = (x, y)[:: state.order]
        out = torch.cat([(state.scale * a + b)[: state.n], x[state.n :] * state.starts_from_x])
        return out * (1 + state.doubles)

    function = operator(lambda x, y: scaled_sum(state, x, y))
    for changed in ({}, {}, change, {}):
        vars(state).update(changed)
        check(function, reference, randn(8), randn(8))


def test_a_function_that_only_changes_the_gradient_may_be_switched_on():
    steps, x, y = [], randn(8), randn(8)
    function = operator(lambda x, y: times(steps[0](x) if steps else x, y))
    for sign in (1, 1, -1):
        steps[:] = [Reversed.apply] * (sign < 0)
        _, seed, found = gradients(function, [x, y])
        torch.testing.assert_close(found[0], sign * seed * y)


def test_a_captured_tensor_may_come_to_want_a_gradient():
    weight = randn(8)
    function = operator(lambda x: times(x, weight))
    for _ in range(2):
        check(function, lambda x: x * weight, randn(8))
        weight = randn(8)
    weight.requires_grad_()
    with pytest.raises(tw.CompilationError, match="no argument of the operator"):
        gradients(function, [randn(8)])


def test_an_argument_may_turn_on_random_numbers():
    @tw.torch.op("derived::sometimes_random")
    def sometimes_random(x: torch.Tensor, is_random: bool) -> torch.Tensor:
        # Nearly always the same launch either way.
        n = 7 if is_random and random.random() < 1e-9 else 8
        multiply[(1,)](out := torch.zeros_like(x), x, x, n, 8)
        return out

    check(lambda x: sometimes_random(x, False), torch.square, randn(8))
    with pytest.raises(tw.CompilationError, match="draws random numbers"):
        gradients(lambda x: sometimes_random(x, True), [randn(8)])


def test_an_argument_may_turn_on_what_the_forward_does_not_show(replays, is_watched):
    @tw.torch.op(f"derived::clipped_{int(is_watched)}")
    def clipped(x: torch.Tensor, clips: bool = False, *, limit: float = 0.5) -> torch.Tensor:
        out = times(x, x)
        if clips and out.requires_grad:
            out.register_hook(lambda seed: seed.clamp(max=limit))
        return out

    x, ones = randn(8), torch.ones(8, device=DEVICE)
    for clips in (False, False, True, False, True):
        found = gradients(functools.partial(clipped, clips=clips), [x], ones)[2]
        torch.testing.assert_close(found[0], x if clips else 2 * x)
    assert len(replays) == 3


def test_inputs_at_one_address_may_trade_places():
    state = types.SimpleNamespace(scale=3.0, order=1, n=8, doubles=False, starts_from_x=False)
    function, x = operator(lambda x, y: scaled_sum(state, x, y)), randn(8)
    for state.order in (1, 1, -1):
        _, seed, found = gradients(lambda x: function(x, x.detach()), [x])
        torch.testing.assert_close(found[0], seed * (3 if state.order == 1 else 1))


def test_deterministic_algorithms_may_be_asked_for_later():
    function, inputs = operator(times), [randn(40), randn(8)]
    gradients(function, inputs)
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="adds atomically"):
            gradients(function, inputs)
    finally:
        torch.use_deterministic_algorithms(False)


def test_it_keeps_no_tensor_and_frees_the_output_first(monkeypatch, replays, is_watched):
    storages, are_alive = [], []

    def function(x, y):
        out = times(x, y)
        with torch._C.DisableTorchFunction():
            storages.extend(StorageWeakRef(each.untyped_storage()) for each in (x, y, out))
        return out

    def run(*arguments, run=backward.Backward.run):
        are_alive.append(not storages[-1].expired())
        run(*arguments)

    monkeypatch.setattr(backward.Backward, "run", run)
    function = operator(function)
    storages.clear()
    for _ in range(2):
        check(function, torch.mul, randn(40), randn(40))
    gc.collect()
    # The caller holds a forward's output.
    assert (are_alive, len(replays)) == ([False, is_watched], 1)
    assert all(each.expired() for each in storages)
