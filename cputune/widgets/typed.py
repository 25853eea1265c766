"""Values as they are typed into the dashboard's fields. Nothing here runs what it reads."""

import re
import shlex
from typing import Any

from cputune.errors import InputError
from cputune.settings.axis import whole_or_text
from cputune.settings.typed import param_values, variable_values


def whole(name: str, text: str) -> int:
    if isinstance(value := whole_or_text(text), str):
        raise InputError(f"{name}={text.strip()} is not valid; use a whole number.")
    return value


def number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name}={text.strip()} is not valid; use a number.") from None


def words(text: str) -> list[str]:
    """As a shell would split them."""
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError("a quote is not closed; close it, or leave it out.") from None


def _pairs(text: str, example: str) -> list[tuple[str, str]]:
    """Each NAME= with the text up to the next."""
    before, *found = re.split(r"""(?:^|[,;]?\s+)([^\s=,"']+)\s*=\s*""", text.strip())
    pairs = list(zip(found[::2], found[1::2], strict=True))
    for name in filter(None, [before, *(name for name, value in pairs if not value)]):
        raise InputError(f"{name!r} has no value; write {example}.")
    return pairs


def assignments(text: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in _pairs(text, example):
        if name in found:
            raise InputError(f"{name} is given twice; keep one.")
        found[name] = value
    return found


def params(text: str, *, verbatim: bool) -> dict[str, list[Any]]:
    given = assignments(text, "size=4,8")
    return {name: param_values(name, listed, verbatim=verbatim) for name, listed in given.items()}


def variables(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for word in words(re.sub(r",\s+(?!\s|\w+=)", ",", text)):
        name, _, values = word.partition("=")
        if not values:
            raise InputError(f"{word!r} has no values; write NAME=a,b.")
        found.setdefault(name, []).extend(variable_values(name, values))
    return found
