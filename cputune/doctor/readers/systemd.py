"""A systemd service or drop-in, as systemd.syntax(7) and systemd.exec(5) describe it.

configparser would keep only the last of the repeated keys that such files rely on.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program, number
from cputune.doctor.readers import command, env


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


def read(text: str, path: Path) -> list[Program]:
    program = Program()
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
        env.include(program, env.beside(path, name.removeprefix("-")))
    if percent := number(single.get("CPUQuota", "").removesuffix("%")):
        program.limit(percent / 100)
    affinity = command.cpu_list(" ".join(lists["CPUAffinity"]))
    allowed = command.cpu_list(single.get("AllowedCPUs"))
    program.mask = tuple(cpu for cpu in affinity if cpu in allowed) or allowed or affinity
    for start in lists["ExecStart"]:
        command.apply(program, command.split(start))
    return [program]
