"""Where a sweep has got to."""

from dataclasses import dataclass
from typing import Literal

Step = Literal["waiting", "starting", "planning", "racing", "playoff", "confirming", "done"]


@dataclass(frozen=True, slots=True)
class Progress:
    """Reported between slices, while every worker is suspended."""

    stage: Step
    message: str
    fraction: float
