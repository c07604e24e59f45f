"""`heuristics`, and `autotune` where it does not time."""

import copy
import pickle

import numpy as np
import pytest
from small_kernels import increment, over

import tilewright as tw
import tilewright.language as tl


@tw.jit
def record(out, n, A: tl.constexpr, B: tl.constexpr = -1):
    tl.static_assert(A != 13)
    tl.store(out, A)
    tl.store(out + 1, B)


@pytest.fixture(params=["subscript", "run"])
def launch(request):
    """Both the native shortcut and `run` must do the same."""

    def launch(kernel, *args, **kwargs):
        out = np.zeros(2, np.int32)
        if request.param == "run":
            kernel.run(out, *args, grid=(1,), warmup=False, **kwargs)
        else:
            kernel[(1,)](out, *args, **kwargs)
        return out.tolist()

    return launch


def test_heuristics_run_in_order_and_see_no_defaults(launch):
    rules = {"A": lambda named: named["n"] + ("B" in named), "B": lambda named: 2 * named["A"]}
    kernel = tw.heuristics(rules)(record)
    assert [launch(kernel, 3), launch(kernel, n=4), launch(kernel, 4, B=0)] == [
        [3, 6],
        [4, 8],
        [5, 10],
    ]


def test_a_heuristic_may_set_an_option_but_not_an_unknown_name(launch):
    kernel = tw.heuristics({"num_warps": lambda named: named["n"]})(record)
    assert kernel[(1,)](np.zeros(2), 8, 0).metadata.num_warps == 8
    with pytest.raises(TypeError, match="named 'C'"):
        launch(tw.heuristics({"C": len})(record), 1, 1)


def test_decorators_stack_in_either_order(launch):
    tune = tw.autotune([tw.Config({"A": 5})], key=["n"])
    outer = tw.heuristics({"B": lambda named: named["n"]})(tune(record))
    inner = tune(tw.heuristics({"B": lambda named: named["A"] + named["n"]})(record))
    for n in (1, 1, 2):
        assert (launch(outer, n), launch(inner, n)) == ([5, n], [5, 5 + n])
    assert outer.fn.fn is inner.fn.fn is record and inner.base_fn is record.fn


def test_the_simulator_takes_the_first_config_that_fits_and_stores_nothing(launch):
    configs = [tw.Config({"A": value}) for value in (13, 7, 8)]
    kernel = tw.autotune(configs, key=["n"], do_bench=pytest.fail)(record)
    assert launch(kernel, 1) == [7, -1] and kernel.best_config is configs[1] and not kernel.cache
    with pytest.raises(tw.StaticAssertionError):
        launch(tw.autotune([configs[0]] * 2, key=["n"])(record), 1)


def test_the_cache_and_the_configs_may_be_edited(launch):
    configs = [tw.Config({"A": value}) for value in (1, 2, 3)]
    kernel = tw.autotune(configs, key=["n"])(record)
    for config in configs[::-1]:
        kernel.cache[9, "int32"] = config
        assert launch(kernel, 9) == launch(kernel, 9) == [config.kwargs["A"], -1]
    kernel.cache[9, "int32"] = configs[2]
    assert (launch(kernel, 9)[0], launch(kernel, 10)[0]) == (3, 1)
    kernel.configs = [configs[1]]
    assert launch(kernel, 9)[0] == launch(kernel, 9)[0] == 2 and kernel.best_config is configs[1]


def test_a_config_may_be_edited_after_a_launch(launch):
    values, seen = {"A": 1}, []
    kernel = tw.autotune([tw.Config(values)], key=[])(record)
    (config,) = kernel.configs
    assert launch(kernel, 0) == launch(kernel, 0) == [1, -1]
    values["A"] = 5
    assert launch(kernel, 0) == launch(kernel, 0) == [5, -1]
    config.kwargs["B"] = 6
    assert launch(kernel, 0) == launch(kernel, 0) == [5, 6]
    config.kwargs = {"A": 7}
    assert launch(kernel, 0) == launch(kernel, 0) == [7, -1]
    config.pre_hook = seen.append
    assert launch(kernel, 0) == [7, -1] and len(seen) == 1
    for warps in (1, 2, 8) * 30:  # Long enough for the interpreter to specialise the assignment.
        config.num_warps = warps
        assert kernel[(1,)](np.zeros(2), 0).metadata.num_warps == warps


def test_a_config_that_was_put_in_the_cache_may_be_edited(launch):
    kernel = tw.autotune([tw.Config({"A": value}) for value in (1, 2)], key=["n"])(record)
    pinned = kernel.cache[9, "int32"] = tw.Config({"A": 3})
    assert launch(kernel, 9)[0] == launch(kernel, 9)[0] == 3
    pinned.kwargs["A"] = 4
    assert launch(kernel, 9)[0] == 4
    pinned.kwargs["A"] = 13
    assert launch(kernel, 9)[0] == 1


def test_a_choice_goes_with_its_config(launch):
    configs = [tw.Config({"A": value}) for value in (1, 2, 3)]
    kernel = tw.autotune(configs, key=["n"])(record)
    kernel.cache[9, "int32"] = configs[2]
    assert launch(kernel, 9)[0] == launch(kernel, 9)[0] == 3
    configs.pop()
    assert launch(kernel, 9)[0] == 1


def test_a_config_that_computes_its_values(launch):
    class Counting(tw.Config):
        def all_kwargs(self):
            return {"A": len(launched)}

    launched, kernel = [], tw.autotune([Counting({})], key=[])(record)
    for _ in range(3):
        launched.append(launch(kernel, 0)[0])
    assert launched == [0, 1, 2]


@pytest.mark.parametrize("role", ["key", "reset_to_zero", "restore_value"])
@pytest.mark.parametrize("names", [["n", "n_elemnts"], "n_elemnts"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_misspelt_name_is_reported_once_and_the_kernel_runs(launch, role, names, count):
    configs = [tw.Config({"A": 4}), tw.Config({"A": 4}, num_warps=2)][:count]
    kernel = tw.autotune(configs, **{"key": [], role: names})(record)
    with pytest.warns(UserWarning, match=f"{role} names 'n_elemnts', .* are out, n, A") as caught:
        assert launch(kernel, 1) == launch(kernel, 1) == [4, -1]
    assert [each.filename for each in caught if each.category is UserWarning] == [__file__]


def test_a_configs_hook_runs_before_every_launch(launch):
    seen = []
    config = tw.Config({"A": 4}, num_warps=2, pre_hook=seen.append)
    kernel = tw.autotune([config], key=["n"], reset_to_zero=["out"])(record)
    for n in range(3):
        launch(kernel, n)
    assert [(each["n"], each["A"], each["num_warps"]) for each in seen] == [
        (n, 4, 2) for n in range(3)
    ]


def test_a_launch_may_not_set_what_is_tuned(launch):
    kernel = tw.autotune([tw.Config({"A": 4})], key=[])(record)
    launch(kernel, 1)
    with pytest.raises(ValueError, match="the autotuner chooses A, num_warps"):
        launch(kernel, 1, A=5, num_warps=2)


def test_pruning(launch):
    def early(configs, positional, **keywords):
        assert (positional["n"], keywords["B"]) == (30, 9)
        return configs[1:]

    pruning = {
        "early_config_prune": early,
        "perf_model": lambda n, A, **_: abs(n - A),
        "top_k": 0.5,
    }
    configs = [tw.Config({"A": value}) for value in (30, 10, 20, 35)]
    kernel = tw.autotune(configs, key=["n"], prune_configs_by=pruning)(record)
    assert launch(kernel, 30, B=9) == [35, 9]
    compiled = kernel.warmup(np.int32, 30, B=9)
    assert [each.specialization.constants["A"] for each in compiled] == [35, 20]


def test_the_grid_sees_tuned_arguments():
    x = np.zeros(100)
    kernel = tw.autotune([tw.Config({"BLOCK": 32})], key=[])(increment)
    for _ in range(2):
        kernel[over(100)](x, 100)
    assert (x == 2).all()


def test_decorators_around_a_kernel_of_another_make(launch):
    class Doubling(tw.KernelInterface):
        fn, arg_names = record, record.arg_names

        def run(self, *args, HALF, **kwargs):
            return self.fn.run(*args, A=2 * HALF, **kwargs)

    kernel = tw.autotune([tw.Config({"HALF": 4})], key=[])(Doubling())
    assert launch(tw.heuristics({"B": lambda named: 1})(kernel), 0) == [8, 1]


def test_decorators_go_above_jit():
    with pytest.raises(TypeError, match="@autotune goes above @jit"):
        tw.autotune([], key=[])(record.fn)


def test_the_spelling_of_configs_and_keys():
    with pytest.raises(TypeError, match=r"is a Config, found \{'A': 1\}"):
        tw.autotune([{"A": 1}], key=[])(record)
    assert tw.autotune([], key="out")(record).keys == ["out"]


@tw.heuristics({"value": lambda arguments: 1})
@tw.jit
def decorated(out, value):
    tl.store(out, value)


@pytest.mark.parametrize("kernel", [record, decorated])
def test_a_kernel_is_copied_and_pickled_as_a_function_is(kernel):
    assert copy.deepcopy([kernel])[0] is kernel
    assert pickle.loads(pickle.dumps(kernel)) is kernel
    with pytest.raises(TypeError, match="pickled by name, and this one is not test_decorators"):
        pickle.dumps(tw.heuristics({})(kernel))


def test_a_decorators_copy_has_settings_of_its_own():
    twin, out = copy.copy(decorated), np.zeros(2, np.int32)
    twin.values = {"value": lambda arguments: 2}
    decorated[(1,)](out)
    twin[(1,)](out[1:])
    assert out.tolist() == [1, 2]


def test_configs_are_values():
    config = tw.Config({"A": 1, "B": 2}, maxnreg=64)
    assert {config: 1}[tw.Config({"B": 2, "A": 1}, maxnreg=64)] == 1
    assert config != tw.Config(config.kwargs) and eval(repr(config), vars(tw)) == config
