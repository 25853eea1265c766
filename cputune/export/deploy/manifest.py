"""What the two YAML formats share."""

import json
import re

from cputune.errors import InputError


def scalar(text: str) -> str:
    """A string in any version of YAML. Compose and Kubernetes both read $$ as one $."""
    return json.dumps(text.replace("$", "$$"), ensure_ascii=False)


def checked_name(option: str, name: object, pattern: str, letters: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(pattern, name):
        raise InputError(f"{option}={name!r} is not a name that it can have; use {letters}.")
    return scalar(name)
