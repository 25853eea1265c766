"""Compares text line by line and field by field, so that a timestamp hides nothing beside it."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import takewhile, zip_longest

from cputune.engine.checks.own_time import Took, is_own_time
from cputune.engine.checks.variation import (
    VARYING_SIBLINGS,
    Mismatch,
    Place,
    Variation,
    place_at,
    unpaired,
)

# A field runs up to a space or a punctuation mark, and a time of day is one field.
_FIELD = re.compile(r"""(?:[^\s,;:=|"'()\[\]{}]|(?<=\d):(?=\d))+|\S""")
_NUMBER = re.compile(r"([-+]?\d+(\.\d+)?([eE][-+]\d+)?)([a-zµ]*)\.?")
_VALUE = re.compile(r"[\d/]")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_LAST_INDEX = re.compile(r"\[\d+\]$")
# A name may be followed by this many fields, such as a quote, a colon and a bracket.
LABEL_DISTANCE = 4
# A line that has moved and is rounded otherwise is sought this far either way, in sorted order.
NEIGHBOURS = 32


def _lines(text: str) -> list[list[str]]:
    return [_FIELD.findall(line) for line in text.split("\n")]


@lru_cache(maxsize=4096)
def _form(field: str) -> str:
    """A word stands for itself. Numbers, ids and paths stand for any of their kind."""
    return "0" if field.isdigit() else "#" if _VALUE.search(field) else field


def _is_word(field: str) -> bool:
    return field[0].isalpha() and _form(field) == field


def _line_form(line: list[str]) -> str:
    """A short name for all lines that differ only in their values."""
    return str(hash(tuple(map(_form, line))))


def _aligned(want: Sequence[str], have: Sequence[str]) -> Iterator[tuple[int | None, int | None]]:
    """Indices that correspond, with None for what a side lacks."""
    if len(want) == len(have):
        yield from enumerate(range(len(want)))
        return
    for _, start, end, other_start, other_end in SequenceMatcher(None, want, have).get_opcodes():
        yield from zip_longest(range(start, end), range(other_start, other_end))


def _label(line: list[str], column: int) -> str:
    """The nearest word before a field, among the few that could be its name."""
    before = reversed(line[max(column - LABEL_DISTANCE, 0) : column])
    return next(filter(_is_word, before), "")


def _place(path: str, number: int, line: list[str], form: str, column: int) -> Place:
    whole = f"{path} line {number + 1}"
    own = place_at(f"{whole} field {column + 1}", path, _LAST_INDEX.sub("", path), whole)
    kind = "words" if _is_word(line[column]) else f"values after {_label(line, column)}"
    like = (f"{path} column {column} of {form}", f"{whole} {kind}")
    return own._replace(families=(*own.families, *like))


def _is_rounding(want: str, have: str, tolerance: float) -> bool:
    """Whether two printed fractions agree. Whole numbers must be equal."""
    a, b = _NUMBER.fullmatch(want), _NUMBER.fullmatch(have)
    if not (tolerance and a and b and a[4] == b[4] and (a[2] or a[3]) and (b[2] or b[3])):
        return False
    return math.isclose(float(a[1]), float(b[1]), rel_tol=2 * tolerance)


def _states_time(want: list[str], column: int, got: str, took: Took) -> bool:
    after = " ".join(takewhile(lambda field: field[0].isalpha(), want[column + 1 : column + 4]))
    return is_own_time(_label(want, column), want[column], got, after, took)


def _place_anywhere(path: str, line: list[str], form: str) -> Place:
    """Of a line's being in the text at all, wherever it stands."""
    like = [f"{whole} has lines of {form}" for whole in (path, *place_at(path).families)]
    return Place(f"{path} has the line {' '.join(line)}", (path,), tuple(like))


def _lost_lines(
    path: str, want: list[list[str]], have: list[list[str]], tolerance: float, took: Took
) -> Iterator[Mismatch]:
    """Lines that are nowhere in `have`. They show wrong values among lines in a random order."""
    present, ordered = set(map(tuple, have)), sorted(have)
    lost: Counter[str] = Counter()
    for number, line in enumerate(want):
        if tuple(line) in present or lost[form := _line_form(line)] >= VARYING_SIBLINGS:
            continue
        present.add(tuple(line))  # so that its repeats are not counted again
        rank, is_timing = bisect(ordered, line), False
        near = have[number : number + 1] + ordered[max(rank - NEIGHBOURS, 0) : rank + NEIGHBOURS]
        for other in (other for other in near if len(other) == len(line)):
            pairs = enumerate(zip(line, other, strict=True))
            unequal = [i for i, (a, b) in pairs if a != b and not _is_rounding(a, b, tolerance)]
            if not unequal:
                break
            is_timing = is_timing or all(_states_time(line, i, other[i], took) for i in unequal)
        else:
            lost[form] += 1
            place = _place_anywhere(path, line, form)
            yield Mismatch(place, f"lacks line {number + 1}", is_timing)


def mismatches(
    path: str, expected: str, got: str, tolerance: float, took: Took
) -> Iterator[Mismatch]:
    """`tolerance` is for fractions."""
    want, have = _lines(expected), _lines(got)
    if want == have:
        yield Mismatch(Place(f"{path} spacing", (path,)), "differs in its spacing")
        return
    forms, other_forms = list(map(_line_form, want)), list(map(_line_form, have))
    texts = place_at(path).families
    for number, other in _aligned(forms, other_forms):
        if number is None:
            yield from unpaired(path, other_forms[other or 0], None, "has more lines", texts)
            continue
        name, form = f"{path} line {number + 1}", forms[number]
        if other is None:
            yield from unpaired(path, form, name, f"lacks line {number + 1}", texts)
        elif (a := want[number]) != (b := have[other]):
            problem = f"differs in line {number + 1}" if len(want) > 1 else "differs"
            lines = (*texts, f"{path} lines of {form}")
            for i, j in _aligned(list(map(_form, a)), list(map(_form, b))):
                if i is None:
                    yield from unpaired(name, _form(b[j or 0]), None, problem, lines)
                elif j is None and _is_word(a[i]):
                    yield from unpaired(name, a[i], None, problem, lines)
                    yield Mismatch(_place(path, number, a, form, i), problem)
                elif j is None:
                    yield from unpaired(name, _form(a[i]), f"{name} field {i + 1}", problem, lines)
                elif a[i] != b[j] and not _is_rounding(a[i], b[j], tolerance):
                    timed = _states_time(a, i, b[j], took)
                    yield Mismatch(_place(path, number, a, form, i), problem, timed)
                    if _NOT_FINITE.fullmatch(b[j]):
                        yield Mismatch(Place(f"{path} is finite"), problem)
    if len(want) > 1:
        yield from _lost_lines(path, want, have, tolerance, took)


def has_stable_part(path: str, text: str, variation: Variation) -> bool:
    """Whether a whole line is stable, or a number in one. The label of a timestamp is no answer."""
    lines = _lines(text)
    counts = Counter(map(tuple, lines))
    for number, line in enumerate(lines):
        form = _line_form(line)
        is_distinct = line and len(lines) > 1 and counts[tuple(line)] == 1
        if is_distinct and _place_anywhere(path, line, form) not in variation:
            return True
        stable = [
            f for i, f in enumerate(line) if _place(path, number, line, form, i) not in variation
        ]
        if (line and stable == line) or any(map(_NUMBER.fullmatch, stable)):
            return True
    return False
