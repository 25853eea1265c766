"""Whether a converted step or model gave the original's answer."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..compare import error
from .tables import Step, real

# By the type of the answer, as `compare.errors` measures it. oneDAL rounds leaves to float32, and
# XGBoost adds them up in float32.
TOLERANCES = {"float64": 2e-6, "float32": 1e-4}
# Relative to its size, how much a float64 sum of many leaves depends on their order.
ORDER_OF_SUMS = 1e-13


def _array(answer: Any) -> Any:
    return answer.toarray() if hasattr(answer, "toarray") else np.asarray(answer)


def agrees(expected: Any, got: Any, *, exactly: bool) -> bool:
    """Labels and the outputs of steps must be equal, and other numbers agree to rounding."""
    if type(expected) is not type(got):
        return False
    if hasattr(expected, "equals"):
        return bool(expected.equals(got))
    want, have = _array(expected), _array(got)
    if (want.dtype, want.shape) != (have.dtype, have.shape):
        return False
    if want.dtype == object:
        return bool(((want == have) | ((want != want) & (have != have))).all())
    return error(want, have) <= (0 if exactly else TOLERANCES.get(want.dtype.name, 0))


def agrees_in_spread(want: Any, have: Any) -> bool:
    """Whether each target's errors are small beside the distances between its answers.

    Beside the answers themselves, a large offset such as that of a timestamp would hide any error.
    """
    with np.errstate(invalid="ignore"):
        least = np.maximum(np.spacing(abs(want)), ORDER_OF_SUMS * abs(want))
        have = np.where(abs(have - want) > least, have, want)
    for wanted, got in zip(*(each.reshape(len(want), -1).T for each in (want, have)), strict=True):
        finite = wanted[np.isfinite(wanted)]
        middle = np.float64(np.median(finite) if len(finite) else 0)
        if error(wanted - middle, got - middle) > TOLERANCES[want.dtype.name]:
            return False
    return True


def outcome(call: Step, x: Any) -> Any:
    """The answer, or the type of the error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return real(call(x))
        except Exception as raised:
            return type(raised)


def always_agrees(original: Step, converted: Step, inputs: Iterable[Any], *, exactly: bool) -> bool:
    """`converted` may refuse an input, as its caller then asks the original."""
    answers = ((x, outcome(converted, x)) for x in inputs)
    return all(
        isinstance(got, type) or agrees(outcome(original, x), got, exactly=exactly)
        for x, got in answers
    )
