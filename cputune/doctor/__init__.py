"""What is wrong with an environment or an env file, without a sweep."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cputune.doctor.findings import Findings


def doctor(path: str | PathLike[str] | None = None) -> "Findings":
    """Find what is wrong with this process's settings or, given `path`, with an env file's.

    A file is judged by itself, against this machine and what is installed on it.
    The list is empty if nothing is wrong.
    """
    from cputune.doctor.examine import examine

    return examine(path)
