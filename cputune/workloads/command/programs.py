"""`{name}` in a command's arguments."""

import re
from collections.abc import Mapping, Sequence

from cputune.errors import InputError


def check_placeholder(argv: Sequence[str], name: str) -> None:
    if not any(f"{{{name}}}" in word for word in argv):
        raise InputError(
            f"the command has no {{{name}}}; put it where the value goes, or correct the name "
            "in params=."
        )


def filled(argv: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Each word stays one argument, and other braces stay as they are."""
    return [re.sub(r"\{(\w+)\}", lambda at: str(values.get(at[1], at[0])), word) for word in argv]
