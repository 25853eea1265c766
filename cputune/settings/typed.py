"""Lists of values as they are typed, in the shell or the dashboard. Nothing here runs them."""

import ast
import re
from contextlib import suppress
from typing import Any

from cputune.errors import InputError
from cputune.settings.syntax import expected
from cputune.settings.variables import split_values

# Looking for the longest valid run of values takes time that grows with the cube of this.
MAX_COMMAS = 200
_KMP_ONCE = (r"\b(?:none|compact|scatter|explicit|balanced|disabled)\b", r"\bgran")


def literal(text: str) -> Any:
    """A number, None, True or the like, where it reads as one; else the text."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text


def param_values(name: str, text: str, *, verbatim: bool) -> list[Any]:
    """With `verbatim`, as for a command's arguments, 3.10 does not become 3.1.

    One list is the values, as in Python. A value that is itself a list is written [[1, 2]].
    """
    if (whole := literal(text := text.strip())) and isinstance(whole, list):
        if not verbatim:
            return whole
        text = text[1:-1]

    def value(word: str) -> Any:
        found = literal(word)
        return word if verbatim and not isinstance(found, str) and str(found) != word else found

    if not verbatim and isinstance(found := literal(f"[{text}]"), list):
        return found  # commas within a tuple are its own
    pieces = [piece.strip() for piece in split_values(name, text)]
    return [value(piece) for piece in pieces if piece]


def _takes(name: str, value: str) -> bool:
    repeats = name == "KMP_AFFINITY" and any(len(re.findall(p, value)) > 1 for p in _KMP_ONCE)
    return not (repeats or expected(name, value))


def variable_values(name: str, text: str) -> list[str]:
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
