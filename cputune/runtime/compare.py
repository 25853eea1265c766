"""How far two NumPy arrays are apart, relative to their scale."""

import math
from typing import Any


def errors(expected: Any, got: Any) -> Any:
    """The error of each element, for two floating-point arrays of one shape.

    It is the difference over the element's own magnitude plus the array's median magnitude.
    Rounding errors scale with the typical element, also where a result happens to be near zero,
    and the median keeps one huge element from hiding errors in all the others. A NaN or an
    infinity has no error if it is in both arrays, and an infinite one if it is not.
    """
    import numpy

    wide = numpy.result_type(expected, got, numpy.float64)
    want, have = numpy.asarray(expected, wide), numpy.asarray(got, wide)
    size = numpy.abs(want)
    sizes = size[numpy.isfinite(size) & (size > 0)]
    with numpy.errstate(all="ignore"):
        found = numpy.abs(have - want) / (size + (numpy.median(sizes) if sizes.size else 0))
    same = (want == have) | (numpy.isnan(want) & numpy.isnan(have))
    return numpy.where(same, 0.0, numpy.where(numpy.isnan(found), math.inf, found))


def error(expected: Any, got: Any) -> float:
    """The largest error of an element: 0 for equal arrays.

    It is infinite for another shape or kind of dtype, for NaN or infinity in other places, and
    for any difference between arrays that do not hold floating-point numbers.
    """
    import numpy

    want, have = numpy.asarray(expected), numpy.asarray(got)
    if want.shape != have.shape or want.dtype.kind != have.dtype.kind:
        return math.inf
    if numpy.array_equal(want, have, equal_nan=want.dtype.kind in "mM"):
        return 0.0
    return float(errors(want, have).max()) if want.dtype.kind in "fc" else math.inf


def overall_error(expected: Any, got: Any) -> float:
    """The norm of the difference over the norm of `expected`, where that is finite."""
    import numpy

    wide = numpy.result_type(expected, got, numpy.float64)
    finite = numpy.isfinite(expected)
    want, have = numpy.asarray(expected, wide)[finite], numpy.asarray(got, wide)[finite]
    if not want.any():
        return math.inf if have.any() else 0.0
    largest = numpy.abs(want).max()  # dividing by it keeps the squares from overflowing
    with numpy.errstate(all="ignore"):
        apart, size = (numpy.sum(numpy.abs(x / largest) ** 2) for x in (have - want, want))
    return math.inf if numpy.isnan(apart) else math.sqrt(apart / size)
