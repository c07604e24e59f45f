"""The comparison of a kernel with itself, on kernels that are known to vary or not to."""

from dataclasses import replace

import pytest
from fuzz import twin
from fuzz.case import Case, Placement, own_copy_line
from fuzz.execute import PASSED, UNDEFINED, VARIES, check, execute
from fuzz_cases import case_of

OWN_COPIES = own_copy_line("x", "x"), own_copy_line("y", "y")
ODD_ROWS = Placement(3, {"x": (1, 1), "y": (0, 3)}, as_odd_numbers=True)


def placed(placement, *lines):
    return replace(case_of(*lines, data="any", pitch_x=0, pitch_y=0), placements=(placement,))


def scaling(is_nudged):
    """Where the condition holds, the factor is one bit larger."""
    return f"tl.store(y, tl.load(x) * tl.where({is_nudged}, 1.0000001, 1.0))"


@pytest.mark.parametrize(
    ("placement", "is_nudged"),
    [
        (Placement(4100), "tl.num_programs(0) >= 4096"),
        (Placement(7), "tl.program_id(0) == 6"),
        (ODD_ROWS, "x.to(tl.int64) % 16 != 0"),
        (ODD_ROWS, "pitch_y % 4 != 0"),
    ],
)
def test_one_bit_that_depends_on_the_launch_is_caught_again_from_a_file(placement, is_nudged):
    steady = placed(placement, *OWN_COPIES, "tl.store(y, tl.load(x))")
    assert check(steady, "cpu").kind == PASSED
    varying = Case.from_text(placed(placement, *OWN_COPIES, scaling(is_nudged)).to_text())
    assert execute(varying, twin.run(steady), "cpu").kind == VARIES


@pytest.mark.parametrize(
    "lines",
    [
        (OWN_COPIES[0], "tl.store(y, tl.load(x))"),
        (*OWN_COPIES, "tl.store(y, tl.program_id(0))"),
    ],
)
def test_programs_that_race_or_differ_by_right_are_not_compared(lines):
    assert check(placed(ODD_ROWS, *lines), "cpu").kind == UNDEFINED
