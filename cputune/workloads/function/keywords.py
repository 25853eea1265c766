"""Whether a function takes a keyword."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

from cputune.settings.params import NO_DEFAULT


class Keyword(NamedTuple):
    is_named: bool
    """False if only `**kwargs` takes it, or the function does not tell."""
    default: object = NO_DEFAULT


def keyword_of(fn: Callable[..., object], positional: int, name: str) -> Keyword | None:
    """None if `fn` would refuse it beside that many positional arguments."""
    try:
        signature = inspect.signature(fn)
    except ValueError:  # some built-in functions have none
        return Keyword(is_named=False)
    try:
        signature.bind_partial(*[None] * positional, **{name: None})
    except TypeError:
        return None
    found = signature.parameters.get(name)
    if found is None or found.kind not in (found.POSITIONAL_OR_KEYWORD, found.KEYWORD_ONLY):
        return Keyword(is_named=False)
    return Keyword(True, NO_DEFAULT if found.default is found.empty else found.default)
