"""What a command line adds: a count of processes, a mask, and variables set in front.

A command counts as read only if its program is known and all its words can be worked out.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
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
from cputune.doctor.readers import vocabulary
from cputune.errors import InputError
from cputune.hardware.cpulist import parse_cpus
from cputune.settings.variables import acts_only_at_launch, is_name

BACKGROUND = "how many jobs run in the background at once"
_SEPARATORS = ("&&", "||", "|", ";", "&")
# The programs that set a mask, each with its options for a CPU list.
_PINNERS = {"taskset": ("--cpu-list", "-c"), "numactl": ("--physcpubind", "-C")}


class _Borrowed(str):
    """A word that came out of a variable, and so is never shown."""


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


def _workers(
    arguments: Sequence[str], options: Sequence[str], known: Known, source: str
) -> Workers | None:
    """The count is 0 where it cannot be worked out."""
    workers = None
    for word, following in pairwise([*arguments, ""]):
        if found := re.fullmatch(f"(?:{'|'.join(options)})(?:=?([\\d$].*)|=(.*))?", word):
            given = found[1] or found[2] or following
            value = expand(given, known)
            is_borrowed = value != given or _Borrowed in (type(word), type(given))
            workers = Workers(int(number(value) or 0), source, is_borrowed)
    return workers


def workers_in_variable(program: Program) -> Workers | None:
    """The count among gunicorn's extra arguments, unless another server runs."""
    extra = program.values.get(SERVER_ARGUMENTS) if program.server in ("gunicorn", "") else None
    options = vocabulary.LAUNCHERS["gunicorn"].options
    return _workers(split(extra or ""), options, program.values, SERVER_ARGUMENTS)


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


def _configure(program: Program, words: Sequence[str], known: Known) -> None:
    """Take what a web server's other options add."""
    is_gunicorn = program.server == "gunicorn"
    extra = program.values.get(SERVER_ARGUMENTS, "") if is_gunicorn else ""
    if extra is None:
        program.unread.append(f"the value of {SERVER_ARGUMENTS}, which shows only at run time")
    arguments = [*split(extra or ""), *words]
    if option(arguments, "--config", "-c") or option(arguments, "--env-file"):
        program.lacks(f"the file of settings that {program.server} is given")
    else:
        program.seeks_settings = is_gunicorn
    for flag, pair in pairwise(arguments):
        if flag in ("-e", "--env") or pair.startswith("--env="):
            name, _, written = pair.removeprefix("--env=").partition("=")
            shown = "(another variable)" if isinstance(pair, _Borrowed) else written
            set_by_server(program, name, expand(written, known), shown)


def _own_options(words: Sequence[str]) -> Sequence[str]:
    """A launcher's words, up to the first that is neither an option nor the value of one."""
    for at, (previous, word) in enumerate(pairwise(words), 1):
        may_be_value = re.fullmatch(r"-[A-Za-z_-]+", previous) and not _is_chore(word)
        if not (word.startswith("-") or may_be_value):
            return words[:at]
    return words


def _launch(program: Program, words: Sequence[str], known: Known) -> None:
    name = PurePath(words[0]).name
    launcher = vocabulary.LAUNCHERS[name]
    own = _own_options(words) if launcher.runs_command else words
    if words[len(own) :] and _is_chore(words[len(own)]):
        return
    if program.server or any(PurePath(w).name in vocabulary.LAUNCHERS for w in words[len(own) :]):
        program.unread.append("how many processes its launchers start together")
    program.server = program.command = name
    program.partial |= name == "torchrun"  # It sets a missing thread count to 1.
    source = launcher.options[0]
    program.workers = _workers(own, launcher.options, known, source)
    is_placed = name in vocabulary.MPI and program.has_tasks
    is_web = source == "--workers"
    others = (word for word in own if word not in launcher.options)
    if is_web:
        _configure(program, words, known)
    elif any(map(vocabulary.OTHER_MEANING.fullmatch, others)):
        program.workers = Workers(0, source)
    if program.workers and not program.workers.count:
        program.unread.append(f"how many processes {source} stands for here")
    elif not (program.workers or launcher.has_plain_default or is_placed):
        program.unread.append(f"how many processes {name} starts")


def _is_chore(word: str) -> bool:
    return bool(vocabulary.CHORE.fullmatch(PurePath(word).name or word))


def _is_reference(word: str) -> bool:
    """Whether it may stand for any words at all, which a path such as $HOME/bin does not."""
    return word.startswith(("$", "`")) and "/" not in re.sub(r"\$\{.*\}|\$\(.*\)", "", word)


def _spread(words: Sequence[str], known: Known) -> Iterator[str]:
    """With each variable that is known replaced by its words."""
    for word in words:
        value = expand(re.sub(r"\[[@*]\]\}", "}", word), known) if _is_reference(word) else None
        yield from [word] if value is None else map(_Borrowed, split(value) or value.split())


def _runs_one_python(names: Sequence[str]) -> bool:
    """Whether it runs the user's own code, with no option that may start more processes."""
    is_python = any(
        vocabulary.PYTHON.fullmatch(name)
        or (
            name.endswith(".py") and (before in ("", "run") or vocabulary.WRAPPER.fullmatch(before))
        )
        for before, name in pairwise(["", *names])
    )
    module = option(names, "-m")
    is_own = module is None or _is_chore(module)
    return is_python and is_own and not any(map(vocabulary.COUNT_OPTION.fullmatch, names))


def _run(program: Program, words: Sequence[str], known: Known) -> None:
    """`words` start with the program."""
    names = [PurePath(word).name for word in words]
    if re.fullmatch(r"[A-Za-z][\w.+-]*", names[0]) and not isinstance(words[0], _Borrowed):
        program.command = program.server or names[0]
    if _is_chore(words[0]) or vocabulary.OTHER_LANGUAGE.fullmatch(names[0]):
        return
    start = next((at for at, name in enumerate(names) if name in vocabulary.LAUNCHERS), None)
    for at, name in enumerate(names[:start]):
        if name in _PINNERS:
            listed = expand(option(words[at : at + 3], *_PINNERS[name]) or "", known)
            program.mask = cpu_list(listed) or program.mask
    if start is not None:
        _launch(program, words[start:], known)
    for at, (word, following) in enumerate(pairwise(words)):
        if at and vocabulary.SHELL.fullmatch(names[at - 1]) and re.fullmatch(r"-[a-z]*c", word):
            lines = re.sub(r"(?m)^\s*#.*|\\\n", "", following).replace("\n", " ; ")
            inner = split(lines)
            is_borrowed = isinstance(following, _Borrowed)
            return apply(program, [*map(_Borrowed, inner)] if is_borrowed else inner, known)
    counts = vocabulary.LAUNCHERS[names[start]].options if start is not None else ()
    runners = (vocabulary.WRAPPER, vocabulary.PYTHON)
    is_known = start == 0 or names[0].endswith(".py") or any(r.fullmatch(names[0]) for r in runners)
    if any(
        _is_reference(word) and before not in (*vocabulary.ADDRESS_OPTIONS, *counts)
        for before, word in pairwise(["", *words])
    ):
        program.unread.append("the part of its command that shows only at run time")
    elif any(name.endswith(".sh") for name in names):
        program.unread.append("the script that it starts")
    elif words[0].startswith("-"):
        program.unread.append("the command that its arguments are given to")
    elif not is_known or (start is None and not _runs_one_python(names)):
        program.unread.append("how many processes its command starts")
    return None


def _commands(words: Sequence[str]) -> Iterator[list[str]]:
    current: list[str] = []
    for word in words:
        if word not in _SEPARATORS:
            current.append(type(word)(word[:-1]) if word.endswith(";") else word)
        if word in _SEPARATORS or word.endswith(";"):
            yield current
            current = []
    yield current


def _after_assignments(program: Program, words: list[str], known: Known) -> list[str]:
    """Take the variables in front of a command, and return the rest."""
    for at, word in enumerate(words):
        name, equals, written = word.partition("=")
        if equals and is_name(name):
            shown = "(another variable)" if isinstance(word, _Borrowed) else written
            known[name] = expand(written, known)
            program.replace(name, known[name], shown)
        elif not vocabulary.PREFIX.fullmatch(PurePath(word).name):
            return words[at:]
    return []


def apply(program: Program, words: Sequence[str], known: Known | None = None) -> None:
    known, noted = dict(program.values if known is None else known), len(program.unread)
    heads = []
    for each in _commands(words):
        rest = list(_spread(_after_assignments(program, each, known), known))
        if rest := _after_assignments(program, rest, known):
            _run(program, rest, known)
            heads += [] if _is_chore(rest[0]) else [PurePath(rest[0]).name]
    if not words:
        program.unread.append("its command, which this file does not give")
    if "&" in words:
        program.unread.append(BACKGROUND)
    if heads and all(map(vocabulary.OTHER_LANGUAGE.fullmatch, heads)):
        program.may_compute = False
    if not (program.may_compute or program.server):
        del program.unread[noted:]
