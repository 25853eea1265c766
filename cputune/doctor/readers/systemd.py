"""A systemd service or drop-in, as systemd.syntax(7) and systemd.exec(5) describe it.

configparser would keep only the last of the repeated keys that such files rely on.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program
from cputune.doctor.readers import command, env
from cputune.envfile import grammar
from cputune.envfile.parse import line_of, statements
from cputune.hardware.machine import Machine


def _settings(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Line, section, key and value. A fragment with no section counts as [Service]."""
    section, held, start = "[Service]", list[str](), 0
    for line, content in enumerate(map(str.strip, [*text.split("\n"), ""]), 1):
        if content.startswith(("#", ";")):
            continue
        start = start if held else line
        held.append(content.removesuffix("\\"))
        if content.endswith("\\"):
            continue
        whole, held = " ".join(held), []
        if whole.startswith("["):
            section = whole
        else:
            key, _, value = whole.partition("=")
            yield start, section, key.strip(), value.strip()


def _environment(program: Program, value: str, line: int) -> None:
    if not value:
        program.values, program.assignments = {}, []
    words = command.split(value)
    for name, equals, text in (word.partition("=") for word in words):
        if equals:  # a specifier such as %i is known only to systemd
            program.set(name, None if "%" in text.replace("%%", "") else text, line=line)
    meant = EXAMINED.intersection(words or re.findall(r"\w+", value))
    for name in sorted(meant):
        problem = f"on line {line} is not of the form NAME=value, so systemd passes over it"
        program.findings.append(Finding("malformed", name, problem, "mend its spaces or quotes"))


def _environment_file(program: Program, path: Path, file: str) -> None:
    """systemd reads no shell syntax there: no export, no comment after a value, no $NAME."""
    program.unread += (other := env.beside(path, file)).unread
    program.partial |= other.partial
    program.measured = {*program.measured, *other.measured}
    for statement in statements(env.text_beside(path, file) or ""):
        if not (name := statement.key):
            continue
        where = f"on line {line_of(statement)} of {Path(file).name[:60]!a}"
        written = statement.original.string.strip().partition("=")[2]
        has_comment = written.count("#") > (statement.value or "").count("#")
        if not grammar.is_exported(statement):
            program.replace(name, None if has_comment else statement.value)
        if name in EXAMINED and grammar.is_exported(statement):
            problem = f"{where} has export in front, so systemd passes over it"
            program.findings.append(Finding("ignored", name, problem, "remove that word"))
        elif name in EXAMINED and has_comment:
            problem = f"{where} has a comment after it, which systemd takes as part of the value"
            program.findings.append(Finding("malformed", name, problem, "give the comment a line"))


def read(text: str, path: Path, machine: Machine) -> list[Program]:
    program = Program("the unit")
    lists: dict[str, list[str]] = {"EnvironmentFile": [], "CPUAffinity": [], "ExecStart": []}
    single: dict[str, str] = {}
    for line, section, key, value in _settings(text):
        if key == "Environment" and section == "[Service]":
            _environment(program, value, line)
        elif key == "Environment" or key in EXAMINED:
            for name in sorted(EXAMINED.intersection([key, *re.findall(r"(\w+)=", value)])):
                problem = f"on line {line} is passed over by systemd"
                remedy = f"write Environment={name}=value under [Service]"
                program.findings.append(Finding("ignored", name, problem, remedy))
        elif section == "[Service]" and key in lists:
            lists[key] = [*lists[key], value] if value else []
        elif section == "[Service]":
            single[key] = value
    for name in lists["EnvironmentFile"]:
        _environment_file(program, path, name.removeprefix("-"))
    for name in command.split(single.get("UnsetEnvironment", "")):
        program.unset(name)
    program.limit_to(single.get("CPUQuota", "").removesuffix("%"), per_cpu=100)
    affinity = command.cpu_list(" ".join(lists["CPUAffinity"]))
    allowed = command.cpu_list(single.get("AllowedCPUs"))
    program.mask = tuple(cpu for cpu in affinity if cpu in allowed) or allowed or affinity
    for start in lists["ExecStart"] or [""]:
        command.apply(program, command.split(start))
    return [program]
