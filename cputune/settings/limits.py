"""Limits as people write them: {"p99": 0.15, "memory": "2GB"}."""

import math
import re
from collections.abc import Mapping
from numbers import Real

from cputune.errors import InputError

FIRST_TOKEN, TOKEN_RATE = "first_token_seconds", "tokens_per_second"
"""Limits for generated text. The rate is the only limit that is a least value."""

_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6}
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{binary}{b}": (1024 if binary else 1000) ** power
    for power, prefix in enumerate("kmgt", start=1)
    for binary in ("", "i")
    for b in ("", "b")
}
_UNITS: dict[str, Mapping[str, float]] = {
    "p99": _SECONDS,
    "latency": _SECONDS,
    "memory": _BYTES,
    FIRST_TOKEN: _SECONDS,
    TOKEN_RATE: {"": 1},
}
_EXAMPLES = {"memory": 'bytes, or text such as "2GB" or "512MiB"', TOKEN_RATE: "a number above 0"}


def amount(name: str, given: object) -> float:
    """Seconds, bytes or tokens a second."""
    number = math.nan
    if isinstance(given, Real) and not isinstance(given, bool):
        number = float(given)
    elif isinstance(given, str):
        found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?\s*(\S*)\s*", given.lower())
        if found and found[3] in _UNITS[name]:
            number = float(found[1] + (found[2] or "")) * _UNITS[name][found[3]]
    if 0 < number < math.inf:
        return number
    example = _EXAMPLES.get(name, 'seconds, or text such as "150ms"')
    raise InputError(f"the limit {name}={given!r} is not valid; use {example}.")


def checked_limits(limits: object) -> dict[str, float]:
    if limits is None:
        return {}
    if not isinstance(limits, Mapping):
        raise InputError(f'limits={limits!r} is not valid; write limits={{"p99": 0.15}}.')
    for name in limits.keys() - _UNITS.keys():
        raise InputError(f"there is no limit {name!r}; use {', '.join(_UNITS)}.")
    return {name: amount(name, given) for name, given in limits.items()}
