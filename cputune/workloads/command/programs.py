"""What commands and servers share: `{name}` in their arguments, and how they start and end."""

import re
import shutil
import signal
from collections.abc import Mapping, Sequence

from cputune.errors import InputError


def has_placeholder(argv: Sequence[str], name: str) -> bool:
    return any(f"{{{name}}}" in word for word in argv)


def check_placeholder(argv: Sequence[str], name: str) -> None:
    if not has_placeholder(argv, name):
        raise InputError(
            f"the command has no {{{name}}}; put it where the value goes, or correct the name "
            "in params=."
        )


def filled(argv: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Each word stays one argument, and other braces stay as they are."""
    return [re.sub(r"\{(\w+)\}", lambda at: str(values.get(at[1], at[0])), word) for word in argv]


def check_on_path(program: str) -> None:
    if not (shutil.which(program) or "{" in program):
        raise InputError(f"{program} is not a program on PATH; give its path.")


def how_it_ended(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
