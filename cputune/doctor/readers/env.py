"""Env files, by themselves and where another file names one."""

import os
import re
from pathlib import Path

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program
from cputune.envfile import grammar
from cputune.envfile import parse as envfile
from cputune.envfile.merge import own_statements
from cputune.settings.syntax import expected
from cputune.settings.variables import is_name, is_portable
from cputune.units import counted


def read(text: str) -> list[Program]:
    found, faults = envfile.read(text, EXAMINED)
    statements = list(envfile.statements(text))
    program = Program(values={str(s.key): s.value for s in statements if is_name(s.key)})
    program.label, program.assignments = "the env file", found
    if odd := [s for s in statements if s.error or (s.key and not is_name(s.key))]:
        count = counted(len(odd), "line")
        program.unread.append(
            f"{count} not of the form NAME=value, from line {envfile.line_of(odd[0])}"
        )
    for name, cause in faults:
        remedy = f"write {name}=value on a line of its own"
        program.findings.append(Finding("malformed", name, f"cannot be read: {cause}", remedy))
    own = {envfile.line_of(statements[at]) for at in own_statements(statements)}
    lines = {setting.name: setting.line for setting in found}
    program.measured = {name for name, line in lines.items() if line in own}
    program.exported = {str(s.key) for s in statements if grammar.is_exported(s)}
    if program.exported:  # Docker refuses such a file outright
        return [program]
    for statement in statements:
        name, value = str(statement.key), statement.value or ""
        needless = name in EXAMINED and is_portable(value) and not expected(name, value)
        if needless and re.match(r"""[^=]*=\s*["']""", statement.original.string):
            line = envfile.line_of(statement)
            problem = f"on line {line} has quotes, which Docker's --env-file keeps in the value"
            program.findings.append(Finding("malformed", name, problem, "remove them"))
    return [program]


def text_beside(path: Path, name: str) -> str | None:
    """None for a file that exists only where the program is deployed."""
    target = path.expanduser().parent / name
    is_readable = os.path.isfile(target) and os.access(target, os.R_OK)
    return envfile.read_text(target) if is_readable else None


def beside(path: Path, name: str) -> Program:
    """What the env file `name` sets."""
    source = f"the env file {Path(name).name[:60]!a}"
    if (text := text_beside(path, name)) is None:
        return Program(partial=True, unread=[f"{source}, which is not here"])
    (program,) = read(text)
    program.unread = [f"{part} of {source}" for part in program.unread]
    return program


def include(program: Program, other: Program) -> None:
    """Lines are left out, as they are not those of the file that is being examined."""
    program.partial |= other.partial
    program.unread += other.unread
    program.values |= other.values
    program.measured = {*program.measured, *other.measured}
    for setting in other.assignments:
        program.replace(setting.name, setting.value, setting.written)
