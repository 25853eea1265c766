"""What a command line adds: a server's worker count, a mask, and variables set in front."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath

from cputune.doctor.findings import Finding
from cputune.doctor.program import (
    EXAMINED,
    SERVER_ARGUMENTS,
    Known,
    Program,
    Workers,
    expand,
    number,
)
from cputune.errors import InputError
from cputune.hardware.cpulist import parse_cpus
from cputune.settings.variables import acts_only_at_launch, is_name

_SERVERS = {"gunicorn", "uvicorn", "hypercorn", "granian", "fastapi"}
_SHELLS = {"sh", "bash"}
_WRAPPERS = ("env", "exec", "export", "&&")
# The programs that set a mask, each with its options for a CPU list.
_PINNERS = {"taskset": ("--cpu-list", "-c"), "numactl": ("--physcpubind", "-C")}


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


def _workers(arguments: Sequence[str], known: Known, source: str) -> Workers | None:
    if not (given := option(arguments, "--workers", "-w")):
        return None
    count = number(value := expand(given, known))
    return Workers(int(count or 0), source, value != given)


def workers_in_variable(program: Program) -> Workers | None:
    """The count among gunicorn's extra arguments, unless another server runs."""
    extra = program.values.get(SERVER_ARGUMENTS) if program.server in ("gunicorn", "") else None
    return _workers(split(extra or ""), program.values, SERVER_ARGUMENTS)


def set_by_server(
    program: Program, name: str, value: str | None, written: str | None, line: int = 0
) -> None:
    """Set a variable from inside the running server, whose workers are forks of it."""
    if name in EXAMINED and acts_only_at_launch(name):
        problem = "is set after the server has started, and acts only at launch"
        remedy = "set it in the environment that starts the server"
        program.findings.append(Finding("ignored", name, problem, remedy))
    else:
        program.replace(name, value, written, line)


def _serve(program: Program, server: str, words: Sequence[str], known: Known) -> None:
    program.server = program.command = server
    extra = program.values.get(SERVER_ARGUMENTS) if server == "gunicorn" else None
    arguments = [*split(extra or ""), *words]
    if option(arguments, "--config", "-c") or option(arguments, "--env-file"):
        program.lacks(f"the file of settings that {server} is given")
    program.workers = _workers(words, known, "--workers")
    if program.workers and not program.workers.count:
        program.unread.append("the value of --workers, which shows only at run time")
    for flag, pair in pairwise(arguments):
        if flag in ("-e", "--env") or pair.startswith("--env="):
            name, _, written = pair.removeprefix("--env=").partition("=")
            set_by_server(program, name, expand(written, known), written)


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
        is_wrapper = names[at] in _WRAPPERS
        if in_front and not is_wrapper and re.fullmatch(r"[A-Za-z][\w.+-]*", names[at]):
            program.command = names[at]
        if word.endswith(".sh") and (in_front or names[at - 1] in _SHELLS):
            program.unread.append("the script that it starts")
        in_front = is_wrapper or word.endswith(";")
        if names[at] in _PINNERS:
            listed = expand(option(words[at : at + 3], *_PINNERS[names[at]]) or "", known)
            program.mask = cpu_list(listed) or program.mask
        if names[at] in _SERVERS:
            return _serve(program, names[at], words[at:], known)
    return None
