"""Gather the settings of a process or a file, and run the checks on them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cputune.disk import AnyPath
from cputune.doctor import readers, scope
from cputune.doctor.case import Case
from cputune.doctor.checks import CHECKS
from cputune.doctor.findings import Finding, Findings
from cputune.doctor.host import Host, examine_host
from cputune.doctor.program import DUPLICATES_OK, Program, number
from cputune.doctor.spelling import misspelt
from cputune.envfile.parse import BOM, Assignment, read_text
from cputune.errors import InputError
from cputune.export import seal
from cputune.export.deploy.deployment import MEASURED_CPUS
from cputune.settings.axis import Axis
from cputune.settings.syntax import expected

NAMED_PROGRAMS = 3
_CPUS = Axis("cpus", kind="count")


def _malformed(setting: Assignment) -> Finding | None:
    if not (words := expected(setting.name, setting.value)):
        return None
    written, where = setting.written, f" on line {setting.line}" if setting.line else ""
    remedy = f"use {words}"
    if setting.borrowed:
        problem = "takes its value from another variable, which is unset or not valid here"
    elif not setting.value.strip():
        problem, remedy = "is empty, which libraries take as unset", f"{remedy}, or remove it"
    elif re.search(r"[\r\n]", written.strip()):
        problem, remedy = "runs on over several lines", "close its quote on the same line"
    elif re.search(r"\$[\w(]|`", written):
        problem = "needs a shell to work out its value, and python-dotenv or Docker would not"
    else:
        # With an = sign or a space it may have run into the next assignment, and its secret.
        shown = "" if re.search(r"[=\s]", written.strip()) else f" ({written[:40]!a})"
        problem = f"has a malformed value{shown}"
        if written.startswith(("'", '"')):
            remedy += ", without quotes"
    return Finding("malformed", setting.name, f"{where} {problem}".lstrip(), remedy)


def _repeated(found: list[Assignment], last: Mapping[str, Assignment]) -> Iterator[Finding]:
    for earlier in found:
        later = last[earlier.name]
        if earlier.value != later.value and f"${{{later.name}" not in later.written:
            problem = f"on line {earlier.line} is overridden by line {later.line}"
            yield Finding("overridden", earlier.name, problem, "keep one of the two")


def _environment() -> Program:
    program = Program("this environment")
    for name, value in sorted(os.environ.items()):
        # Importing scikit-learn or threadpoolctl sets it, in just this spelling.
        if (name, value) != (DUPLICATES_OK, "True"):
            program.set(name, value)
    return program


def _measured_cpus(text: str) -> float | None:
    """What the header says, if the file is still as cputune exported it."""
    text = "".join(f"{line}\n" for line in text.strip().splitlines())
    stated = re.search(f"^# {MEASURED_CPUS}(.*)", text, re.MULTILINE)
    body = "".join(text.splitlines(keepends=True)[:-1])
    return number(stated[1]) if stated and seal.sealed(body, ("#", "")) == text else None


def _judge(program: Program, host: Host, measured_cpus: float | None) -> tuple[list[Finding], str]:
    """The findings, and what they rest on."""
    last = {setting.name: setting for setting in program.assignments}
    malformed = {name: fault for name, setting in last.items() if (fault := _malformed(setting))}
    sound = {name: setting for name, setting in last.items() if name not in malformed}
    found = [*program.findings, *malformed.values(), *_repeated(program.assignments, last)]
    if measured_cpus is None:
        found += misspelt(program.values)
    case = Case(sound, host, program, measured_cpus)
    return found + [finding for check in CHECKS for finding in check(case)], scope.judged(case)


def _placed(finding: Finding, labels: list[str]) -> Finding:
    if len(labels) > NAMED_PROGRAMS:
        labels = [*labels[:NAMED_PROGRAMS], f"{len(labels) - NAMED_PROGRAMS:,} more"]
    return replace(finding, problem=f"in {' and '.join(labels)} {finding.problem}")


def examine(path: AnyPath | None, cpus: int | None = None) -> Findings:
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"a {type(path).__name__} cannot be examined; give a file's path.")
    host = examine_host(this_process=path is None)
    if cpus is not None:
        host = host.with_cpus(int(_CPUS.checked(cpus)))
    text = "" if path is None else read_text(path).removeprefix(BOM)
    programs = (
        [_environment()] if path is None else readers.programs(text, Path(path), host.machine)
    )
    measured_cpus, judged = _measured_cpus(text), []
    places: dict[Finding, list[str]] = {}
    readable = [program for program in programs if program.is_judged]
    for program in readable:
        found, basis = _judge(program, host, measured_cpus)
        judged.append(basis)
        for finding in dict.fromkeys(found):
            places.setdefault(finding, []).append(program.label)
    return Findings(
        (_placed(each, labels) if readable[1:] else each for each, labels in places.items()),
        dict.fromkeys(judged),
        dict.fromkeys(scope.unread(programs, text)),
    )
