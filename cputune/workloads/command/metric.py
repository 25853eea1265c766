"""The number that a command prints about itself."""

import math
import re
from contextlib import suppress

from cputune.errors import CputuneError

LONGEST_NUMBER = 64


def _refusal(problem: str, text: str) -> CputuneError:
    error = CputuneError(f"the metric matched {problem}")
    error.add_note(f"It matched {text!r}.")
    return error


def last_number(pattern: str, output: str, may_be_zero: bool = False) -> float | None:
    """What the pattern's group last matched, or None if it never did.

    A pattern such as `([0-9.]+)` takes only a part of 9e-05, so the number is read whole.
    """
    matches = [m for m in re.finditer(pattern, output, re.MULTILINE) if m[1] is not None]
    if not matches:
        return None
    start, end = matches[-1].span(1)
    # Where the pattern itself says what is beside the group, that is no part of the number.
    before = output[max(start - LONGEST_NUMBER, 0) : start] if start == matches[-1].start() else ""
    after = output[end : end + LONGEST_NUMBER] if end == matches[-1].end() else ""
    head = re.search(r"\d[\d.,]*([eE][-+]?\d*)?\Z", before)
    tail = re.match(r"([.,]?\d)*([eE][-+]?\d+)?", after)
    text = f"{head[0] if head else ''}{matches[-1][1]}{tail[0] if tail else ''}"
    if "," in text:
        raise _refusal(
            "a number with a comma, which could mean several things; print the number without "
            "one, or put a comma that separates fields into the pattern",
            text,
        )
    with suppress(ValueError):
        number = float(text.removesuffix("."))
        if 0 < number < math.inf or (may_be_zero and number == 0):
            return number
    raise _refusal("something that is not a positive number", text)
