"""Values as they are typed into the dashboard's fields. Nothing here runs what it reads."""

import ast
import re
import shlex
from contextlib import suppress
from typing import Any

from cputune.errors import InputError
from cputune.settings.syntax import expected
from cputune.settings.variables import split_values

# Looking for the longest valid run of values takes time that grows with the cube of this.
MAX_COMMAS = 200
_KMP_ONCE = (r"\b(?:none|compact|scatter|explicit|balanced|disabled)\b", r"\bgran")


def whole(name: str, text: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text):
        raise InputError(f"{name}={text.strip()} is not valid; use a whole number.")
    return int(text)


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


def literal(text: str) -> Any:
    """A number, None, True or the like, where it reads as one; else the text."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text


def params(text: str, *, verbatim: bool) -> dict[str, list[Any]]:
    """With `verbatim`, as for a command's arguments, 3.10 does not become 3.1."""

    def value(word: str) -> Any:
        found = literal(word)
        return word if verbatim and not isinstance(found, str) and str(found) != word else found

    def values(name: str, listed: str) -> list[Any]:
        if not verbatim and isinstance(found := literal(f"[{listed}]"), list):
            return found
        pieces = [piece.strip() for piece in split_values(name, listed)]
        return [value(piece) for piece in pieces if piece]

    return {name: values(name, listed) for name, listed in assignments(text, "size=4,8").items()}


def _takes(name: str, value: str) -> bool:
    repeats = name == "KMP_AFFINITY" and any(len(re.findall(p, value)) > 1 for p in _KMP_ONCE)
    return not (repeats or expected(name, value))


def _values(name: str, text: str) -> list[str]:
    """Where a variable's own values hold commas, each value is the longest that is valid."""
    values = split_values(name, text)
    if values == [text] and not _takes(name, text) and text.count(",") <= MAX_COMMAS:
        pieces, values = text.split(","), []
        while pieces:
            ends = range(len(pieces), 0, -1)
            end = next((end for end in ends if _takes(name, ",".join(pieces[:end]))), 1)
            values.append(",".join(pieces[:end]))
            del pieces[:end]
    for value in values:
        if not value:
            raise InputError(f"{name} has an empty value; write {name}=a,b.")
        if accepted := expected(name, value):
            raise InputError(f"{name}={value} is not valid; use {accepted}.")
    return values


def variables(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for word in words(re.sub(r",\s+(?!\s|\w+=)", ",", text)):
        name, _, values = word.partition("=")
        if not values:
            raise InputError(f"{word!r} has no values; write NAME=a,b.")
        found.setdefault(name, []).extend(_values(name, values))
    return found
