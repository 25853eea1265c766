"""Whether a converted model can be trusted with a call. The snippet carries this module."""

import math
from collections.abc import Sequence
from typing import Any

# Another order of summation stays inside this. A lower precision is only checked for nonsense.
SAME_WITHIN = 1e-3
LEAST_COSINE, MOST_SCALING = 0.5, 1.5
# OpenVINO turns an infinite constant into the largest finite number.
NEARLY_INFINITE = 3e38
# In standard deviations. A calibrated model clips wider inputs, and has few steps for narrower.
NARROWEST, WIDEST = 0.1, 2.5
PROBED_EVERY = 97


class _Uncovered(Exception):
    """Why a model or a call cannot be converted. It holds none of the user's text."""


def _agree(expected: Sequence[Any], got: Sequence[Any], exact: bool) -> bool:
    """Whether a converted model's arrays are the original's."""
    import numpy as np

    def same(want: Any, have: Any) -> bool:
        if (want.shape, want.dtype) != (have.shape, have.dtype):
            return False
        if want.dtype.kind != "f":
            return not exact or bool(np.array_equal(want, have))
        finite = np.isfinite(want) & np.isfinite(have)
        if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
            return False
        want, have = want[finite].astype(float), have[finite].astype(float)
        if not exact:
            small, large = sorted(np.sqrt(np.square(each).sum()) for each in (want, have))
            is_aligned = (want * have).sum() >= LEAST_COSINE * small * large
            return bool(is_aligned and large <= MOST_SCALING * small)
        size = np.abs(want)
        typical = np.median(size[size > 0]) if size.any() else SAME_WITHIN
        return bool((np.abs(have - want) <= SAME_WITHIN * (size + typical)).all())

    return len(expected) == len(got) and all(map(same, expected, got))


def _is_below(arrays: Sequence[Any], limit: float) -> bool:
    floats = (array for array in arrays if array.dtype.kind == "f" and array.size)
    return all(-limit < float(array.min()) <= float(array.max()) < limit for array in floats)


def _require_finite(inputs: Sequence[Any] = (), outputs: Sequence[Any] = ()) -> None:
    """Backends differ on where anything else arises, and on what ReLU and max make of it."""
    if not _is_below(inputs, math.inf):
        raise _Uncovered("it is given NaN or infinity")
    if not _is_below(outputs, NEARLY_INFINITE):
        raise _Uncovered("its output has NaN or infinity")


def _is_on_scale(array: Any, scale: Sequence[float]) -> bool:
    """Whether its values lie about as far from a calibration's mean as the samples' did."""
    if not (scale and array.size):
        return True
    offsets = array.reshape(-1)[:: PROBED_EVERY if array.size > 10**4 else 1] / scale[1]
    offsets -= scale[0] / scale[1]
    return bool(NARROWEST**2 <= (offsets * offsets).sum() / offsets.size <= WIDEST**2)
