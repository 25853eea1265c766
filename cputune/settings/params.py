"""The user's own arguments as axes. Their values are stored, so they are plain data."""

import ast
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cputune.errors import InputError
from cputune.settings.axis import Axis, Configuration, Value

PARAMS = "params"
"""The option that holds, as Python literals by name, those that differ from the baseline's."""
NO_DEFAULT = object()
OWN_DEFAULT = "its default"
"""Stands for a default that is not plain data."""
MAX_LITERAL_CHARACTERS = 1000


def _plain(value: Any) -> Any:
    """Raises ValueError for anything that its repr would not bring back."""
    if hasattr(value, "dtype") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(member) for key, member in value.items()}
    if type(value) in (type(None), bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    raise ValueError


def literal_of(value: object) -> str | None:
    try:
        literal = repr(_plain(value))
    except (ValueError, RecursionError):
        return None
    return literal if len(literal) <= MAX_LITERAL_CHARACTERS else None


def shown(literal: str) -> Value:
    """The value on its axis: itself, or the text of None and of containers."""
    value = ast.literal_eval(literal)
    return value if isinstance(value, Value) else literal


@dataclass(frozen=True, slots=True)
class Param:
    name: str
    axis: str
    """The same, unless one of cputune's axes has that name."""
    literals: tuple[str, ...]
    baseline: str | None
    """None if the baseline keeps a default that is not plain data."""

    @property
    def baseline_value(self) -> Value:
        return OWN_DEFAULT if self.baseline is None else shown(self.baseline)

    def as_axis(self) -> Axis:
        values = [shown(literal) for literal in self.literals]
        return Axis(self.axis, values, f"Your own parameter {self.name}.", changes_output=True)

    def literal(self, configuration: Configuration) -> str | None:
        value = configuration.get(self.axis, self.baseline_value)
        return next((each for each in self.literals if shown(each) == value), self.baseline)


def checked_param(name: str, axis: str, values: Iterable[object], default: object) -> Param:
    """The baseline has the `default`, or else the first value."""
    literals: dict[Value, str] = {}
    for value in values:
        if (literal := literal_of(value)) is None:
            raise InputError(
                f"params[{name!r}] holds a {type(value).__name__} that cannot be stored; use "
                "None, finite numbers, text, or lists, tuples and dicts of those, in at most "
                f"{MAX_LITERAL_CHARACTERS:,} characters. For anything else, sweep a name and look "
                "the object up in your function."
            )
        if literals.setdefault(shown(literal), literal) != literal:
            twins = f"{literals[shown(literal)]} and {literal}"
            raise InputError(
                f"params[{name!r}] has {twins}, which look alike in a table; drop one."
            )
    swept = tuple(literals.values())
    return Param(name, axis, swept, swept[0] if default is NO_DEFAULT else literal_of(default))


def values_in(params: Iterable[Param], configuration: Configuration) -> dict[str, Any]:
    """By the parameters' own names."""
    literals = {param.name: param.literal(configuration) for param in params}
    return evaluated({name: text for name, text in literals.items() if text is not None})


def evaluated(literals: Mapping[str, str]) -> dict[str, Any]:
    return {name: ast.literal_eval(literal) for name, literal in literals.items()}
