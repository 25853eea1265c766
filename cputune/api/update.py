"""What a `progress` callback gets."""

from collections.abc import Callable
from dataclasses import dataclass

from cputune.api.result import Result
from cputune.records.progress import Progress


@dataclass(frozen=True, slots=True)
class Update(Progress):
    """No slice runs until the callback returns."""

    result: Callable[[], Result | None]
    """Works out the result so far; None until the baseline has started."""
