"""What the doctor returns."""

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


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    kind: Kind
    variable: str
    problem: str
    """Continues a sentence that starts with the variable."""
    remedy: str

    def __repr__(self) -> str:
        return f"{self.variable} {self.problem}; {self.remedy}."


class Findings(list[Finding]):
    """A list that prints one finding a line."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No problems found."
