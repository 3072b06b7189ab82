"""Comparing two recorded outputs."""

import numpy as np
import pytest

from torchrec_asv.compare.output_difference import Recorded
from torchrec_asv.compare.output_jobs import compare_outputs
from torchrec_asv.worker.instruments.reports import Outputs, StoredPart


def recorded(kind="float32", optional="", **values):
    parts, numbers = [], b""
    for path, value in values.items():
        if isinstance(value, str):
            parts.append(StoredPart(path, value, optional))
            continue
        array = np.array(value, "float32" if "16" in kind else kind)
        place = len(numbers), len(numbers := numbers + array.tobytes()), array.shape
        parts.append(StoredPart(path, f"{kind}{list(array.shape)}", "", array.dtype.str, *place))
    return Recorded(Outputs(parts, 0, {}), numbers)


def compared(base, head, again=None):
    found = compare_outputs(base, head, lambda: again or base)
    return found.status, found.detail


@pytest.mark.parametrize(
    ("kind", "near", "far"),
    [
        ("float64", 1 + 1e-10, 1 + 1e-6),
        ("float32", 1 + 1e-5, 1.001),
        ("float16", 1.004, 1.1),
        ("bfloat16", 1.02, 1.3),
        ("int64", 1, 2),
    ],
)
def test_the_tolerance_suits_the_type(kind, near, far):
    base = recorded(kind, x=[[1, 1], [1, 1]])
    assert compared(base, recorded(kind, x=[[1, 1], [near, 1]])) == ("same", "")
    assert compared(base, recorded(kind, x=[[1, 1], [far, far]])) == (
        "differs",
        f"x[1, 0] is {far}, and was 1",
    )


def test_large_ids_are_compared_exactly():
    status, _ = compared(recorded("int64", x=[2**60]), recorded("int64", x=[2**60 + 1]))
    assert status == "differs"


def test_what_is_no_number_equals_itself_and_widens_no_tolerance():
    base = recorded(x=[np.nan, np.inf, 1e-9, 1])
    assert compared(base, recorded(x=[np.nan, np.inf, 0, 1]))[0] == "same"
    assert compared(base, recorded(x=[np.nan, np.inf, 0, 2])) == ("differs", "x[3] is 2, and was 1")
    assert compared(base, recorded(x=[0, np.inf, 0, 1]))[1] == "x[0] is 0, and was nan"


def test_types_shapes_and_missing_parts_differ():
    base = recorded("int64", x=[1], y=[2])
    assert compared(base, recorded("int32", x=[1]))[1] == "x is int32[1], and was int64[1]"
    assert compared(base, recorded("int64", x=[1]))[1] == "y is only on the base"


def test_a_cached_figure_is_compared_only_where_both_have_it():
    base = recorded(optional="KeyedJaggedTensor.length_per_key", x="3")
    assert compared(base, recorded())[0] == "same"
    assert compared(base, recorded(x="4"))[0] == "differs"


def test_what_varies_on_the_base_cannot_be_compared_and_hides_nothing_else():
    base, again = recorded(clock=[1], loss=[5]), recorded(clock=[2], loss=[5])
    assert compared(base, recorded(clock=[3], loss=[5]), again) == ("varies", "clock")
    assert compared(base, recorded(clock=[3], loss=[6]), again)[1] == "loss[0] is 6, and was 5"


def test_nothing_is_claimed_of_a_call_that_returns_nothing():
    assert compared(recorded(x="None"), recorded(x="None")) == ("none", "")
