"""Shortening labels without losing what tells them apart."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from os.path import commonprefix

MAX_LABEL = 64
# A line also has room for the mark of a cut and for the row's number.
MAX_LINE = MAX_LABEL + 12
# Where a text is cut at its first difference from another, this much before it is kept.
LEAD_IN = 6


def one_line(text: object) -> str:
    """With only the characters that SVG can hold."""
    return "".join(c if c.isprintable() else " " for c in str(text))


def short(text: object, most: int = MAX_LABEL) -> str:
    """One line that SVG can hold. The middle is cut, as long values tend to differ at the end.

    It is cut between settings or else between words, unless that would lose too much.
    """
    line = one_line(text)
    if len(line) <= most:
        return line
    for gap in (" · ", ", ", " ", "/", "-"):
        head = line[: most // 2 + len(gap)].rpartition(gap)[0]
        tail = line[len(head) + 3 - most - len(gap) :].partition(gap)[2]
        if head and tail and len(head + tail) > most // 2:
            return f"{head} … {tail}"
    return f"{line[: most // 2]}…{line[1 - most // 2 :]}"


def short_among(text: object, others: Iterable[object], most: int) -> str:
    """As `short`, but a text that would then look like another shows where the two differ."""
    line, cut = one_line(text), short(text, most)
    if cut == line:
        return line
    alike = {one_line(other) for other in others if short(other, most) == cut} - {line}
    if not alike:
        return cut
    differences = sorted({len(commonprefix([line, other])) for other in alike})  # noqa: RUF071
    shown, end = "", 0
    for start, stop in [(0, most // 4), *((at - LEAD_IN, at + most // 2) for at in differences)]:
        shown += f"…{line[start:stop]}" if start > end else line[end:stop]
        end = stop
    return f"{shown}…" if end < len(line) else shown


def telling(settings: Sequence[str], others: Collection[Collection[str]], most: int) -> str:
    """The settings on one line. If that is too long, those that most `others` share are left out.

    A setting that tells this label from another always stays, even if the line is then too long.
    """
    kept, counts = list(settings), Counter(each for other in others for each in other)

    def matches(some: Collection[str]) -> int:
        return sum(all(each in other for each in some) for other in others)

    for common in sorted(settings, key=counts.__getitem__)[::-1]:
        if len(" · ".join(kept)) <= most or len(kept) == 1:
            break
        if matches(fewer := [each for each in kept if each != common]) == matches(kept):
            kept = fewer
    return " · ".join(kept if len(kept) == len(settings) else [*kept, "…"])


def folded(label: str) -> str:
    """A label that is too long for one line is broken between the settings nearest its middle."""
    gaps = [found.end() for found in re.finditer(" · ", label)]
    if len(label) <= MAX_LINE or not gaps:
        return label
    at = min(gaps, key=lambda gap: abs(gap - len(label) / 2))
    return f"{label[:at]}\n{label[at:]}"
