"""What the doctor returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "malformed",
    "overridden",
    "ignored",
    "too-many-threads",
    "outside-mask",
    "two-openmp",
    "pinned",
    "wrong-results",
]
SHOWN_LINES = 20


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    kind: Kind
    variable: str
    problem: str
    """Continues a sentence that starts with the variable."""
    remedy: str

    def __repr__(self) -> str:
        return f"{self.variable} {self.problem}; {self.remedy}."


def at_most(count: int) -> str:
    return f"{count} or less" if count > 1 else "1"


def _listed(opening: str, lines: tuple[str, ...]) -> list[str]:
    more = [f"{len(lines) - SHOWN_LINES:,} more"] if len(lines) > SHOWN_LINES else []
    return [f"{opening} {line}." for line in (*lines[:SHOWN_LINES], *more)]


class Findings(list[Finding]):
    """A list that prints one finding a line, and then what was and was not judged."""

    def __init__(
        self, found: Iterable[Finding] = (), judged: Iterable[str] = (), unread: Iterable[str] = ()
    ) -> None:
        super().__init__(found)
        self.judged = tuple(judged)
        """For each container, command or environment: its variables and its CPUs."""
        self.unread = tuple(unread)
        """What bears on the outcome and could not be read."""

    def __repr__(self) -> str:
        clear = "No problems found."
        if self.unread:
            clear = "The parts that were judged are sound, but others could not be read."
        scope = [*_listed("Judged", self.judged), *_listed("Not judged:", self.unread)]
        return "\n".join([*(list(map(str, self)) or [clear]), *scope])
