from functools import cache, partial

import pytest

import cputune as ct
from benchmarks.convergence import converged, curve
from cputune.course.training import CURVE_TOLERANCE, largest_gap, train
from tests.kernels.support import NATIVE_BACKENDS

UPDATES = 200


@cache
def numpy_curve():
    return curve("numpy", False, UPDATES)


@pytest.mark.slow
@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
def test_packed_training_converges_along_the_unpacked_curve(backend):
    packed = curve(backend, True, UPDATES)
    assert converged(packed)
    assert largest_gap(packed, curve(backend, False, UPDATES)) < CURVE_TOLERANCE
    assert largest_gap(packed, numpy_curve()) < CURVE_TOLERANCE


def test_comparison_notices_a_weight_that_was_not_packed_again():
    stale = train(partial(ct.linear, threads=1), 20, repack=False)
    assert largest_gap(stale, numpy_curve()[:20]) > 10 * CURVE_TOLERANCE
