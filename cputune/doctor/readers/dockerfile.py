"""A Dockerfile: what its last stage leaves in the image."""

import io
import json
import re
from contextlib import suppress
from pathlib import Path

from dockerfile_parse import DockerfileParser  # type: ignore[import-untyped]
from dockerfile_parse.util import extract_key_values  # type: ignore[import-untyped]

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Known, Program, expand
from cputune.doctor.readers import command
from cputune.errors import InputError


def _words(value: str) -> list[str]:
    with suppress(ValueError):
        if isinstance(listed := json.loads(value), list):
            return list(map(str, listed))
    return command.split(value)


def _pairs(value: str, where: str) -> list[tuple[str, str]]:
    try:
        return list(extract_key_values(False, {}, {}, value))
    except (ValueError, IndexError):
        raise InputError(f"{where} is not of the form ENV NAME=value; mend it.") from None


def _instructions(text: str) -> str:
    """With here-documents and blank lines as comments: the parser knows of neither."""
    lines, end = [], None
    for line in text.split("\n"):
        lines.append(line if line.strip() and not end else "#")
        if end:
            end = None if line.strip() == end else end
        elif opened := re.match(r"""(?i)\s*(?:RUN|COPY|ADD)\s.*(?<![^ ])<<-?["']?(\w+)""", line):
            end = opened[1]
    return "\n".join(lines)


def read(text: str, path: Path) -> list[Program]:
    program, stages = Program(image=True), dict[str, Program]()
    arguments: Known = {}
    starts: dict[str, list[str]] = {}
    in_run: dict[str, int] = {}
    for step in DockerfileParser(fileobj=io.BytesIO(_instructions(text).encode())).structure:
        kind, value, line = step["instruction"], step["value"], step["startline"] + 1
        if kind == "FROM":
            names = [word for word in value.lower().split() if not word.startswith("--")] or [""]
            if names[0] not in stages:
                starts, in_run = {}, {}
            program = stages.get(names[0], Program(image=True)).copy()
            stages[names[-1] if names[1:] else ""] = program
        elif kind == "ARG":
            for name, equals, default in (word.partition("=") for word in command.split(value)):
                if equals:
                    arguments[name] = expand(default, arguments)
        elif kind == "ENV":
            known = arguments | program.values
            for name, written in _pairs(value, f"line {line} of {path}"):
                given = written if "$(" in written else expand(written, known)  # no shell runs
                program.replace(name, given, written, line)
        elif kind in ("ENTRYPOINT", "CMD"):
            starts[kind] = _words(value)
        elif kind == "RUN" and (words := _words(value))[:1] == ["export"] and "&&" not in words:
            in_run |= {word.partition("=")[0]: line for word in words[1:]}
    command.apply(program, [*starts.get("ENTRYPOINT", []), *starts.get("CMD", [])])
    for name in sorted(EXAMINED & in_run.keys() - program.values.keys()):
        problem = f"on line {in_run[name]} lasts only for that RUN step"
        program.findings.append(Finding("ignored", name, problem, "set it with ENV"))
    return [program]
