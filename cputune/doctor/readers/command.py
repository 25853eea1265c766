"""What a command line adds: a server's worker count, a mask, and variables set in front."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath

from cputune.doctor.program import SERVER_ARGUMENTS, Known, Program, Workers, expand, number
from cputune.errors import InputError
from cputune.hardware.cpulist import parse_cpus
from cputune.settings.variables import is_name

_SERVERS = {"gunicorn", "uvicorn", "hypercorn", "granian", "fastapi"}
_SHELLS = {"sh", "bash"}


def split(text: str) -> list[str]:
    """No words, where a quote is left open."""
    with suppress(ValueError):
        return shlex.split(text)
    return []


def option(words: Sequence[str], long: str, short: str = "") -> str | None:
    """The last value of an option, in any of getopt's spellings."""
    value = None
    for word, following in pairwise([*words, ""]):
        if word and word in (long, short):
            value = following
        elif word.startswith(f"{long}="):
            value = word.partition("=")[2]
        elif short and word.startswith(short):
            value = word.removeprefix(short)
    return value


def cpu_list(text: str | None) -> tuple[int, ...]:
    with suppress(InputError):
        return parse_cpus(re.sub(r"[\s,]+", ",", (text or "").strip()))
    return ()


def apply(program: Program, words: Sequence[str], known: Known | None = None) -> None:
    known = program.values if known is None else known
    names = [PurePath(word).name for word in words]
    for at, (word, following) in enumerate(pairwise(words)):
        if at and names[at - 1] in _SHELLS and re.fullmatch(r"-[a-z]*c", word):
            return apply(program, split(following), known)
    in_front = True
    for at, word in enumerate(words):
        name, equals, written = word.partition("=")
        if equals and is_name(name) and in_front:
            program.replace(name, expand(written, known), written)
            continue
        in_front = names[at] in ("env", "exec", "export", "&&") or word.endswith(";")
        if names[at] == "taskset":
            program.mask = cpu_list(option(words[at : at + 3], "--cpu-list", "-c")) or program.mask
        if names[at] in _SERVERS:
            extra = program.values.get(SERVER_ARGUMENTS) if names[at] == "gunicorn" else None
            arguments = [*split(extra or ""), *words[at:]]
            # A configuration file may set variables too.
            program.partial |= option(arguments, "--config", "-c") is not None
            if given := option(arguments, "--workers", "-w"):
                count = number(value := expand(given, known))
                program.workers = Workers(int(count or 1), "--workers", value != given)
            for flag, pair in pairwise(arguments):
                if flag in ("-e", "--env") and "=" in pair:
                    name, _, written = pair.partition("=")
                    program.replace(name, expand(written, known), written)
            return None
    return None
