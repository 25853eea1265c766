from math import inf, nan

import numpy as np
import pytest

from cputune.runtime.compare import error, overall_error


@pytest.mark.parametrize(
    ("expected", "got", "distance"),
    [
        ([1.0, nan, -inf], [1.0, nan, -inf], 0),
        ([], [], 0),
        (2.0, 3.0, 1 / 4),
        ([0.0, 4.0, 4.0], [1.0, 4.0, 4.0], 1 / 4),
        ([1e12, 1.0, 1.0, nan], [1e12, 1.0, 2.0, nan], 1 / 2),
        ([1j], [2j], 1 / 2),
        (np.float16([2]), np.float64([3]), 1 / 4),
        ([1.0, 2.0], [[1.0, 2.0]], inf),
        ([1.0], [1], inf),
        ([1.0, 2.0], [1.0, nan], inf),
        ([inf], [-inf], inf),
        ([nan], [1.0], inf),
        ([0.0], [1e-30], inf),
        ([10**9], [10**9 + 1], inf),
        (["a"], ["a"], 0),
    ],
)
def test_an_error_is_relative_to_the_element_and_the_median(expected, got, distance):
    assert error(np.asarray(expected), np.asarray(got)) == distance


def test_the_overall_error_is_a_ratio_of_norms():
    assert overall_error(np.array([3e200, 4e200, nan]), np.array([3e200, 5e200, nan])) == (
        pytest.approx(1 / 5)
    )
    assert overall_error(np.ones(2), np.array([1, nan])) == inf
