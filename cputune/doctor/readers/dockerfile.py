"""A Dockerfile: what its last stage leaves in the image."""

import io
import json
import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from dockerfile_parse import DockerfileParser  # type: ignore[import-untyped]
from dockerfile_parse.util import extract_key_values  # type: ignore[import-untyped]

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Known, Program, expand
from cputune.doctor.readers import command
from cputune.errors import InputError
from cputune.hardware.machine import Machine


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


@dataclass
class _Stage:
    """A stage that is built on another starts with a copy of all this."""

    program: Program = field(default_factory=lambda: Program("the image", image=True))
    arguments: Known = field(default_factory=dict)
    starts: dict[str, list[str]] = field(default_factory=dict)
    passing: dict[str, str] = field(default_factory=dict)
    """The variables that exist only during the build, each with the reason."""
    empty: dict[str, str] = field(default_factory=dict)
    """The variables whose value refers to an argument that is out of scope, with its name."""


def _declare(stage: _Stage, value: str, outer: Known, line: int) -> None:
    """An ARG with no default takes that of the same ARG before the first FROM."""
    for name, equals, default in (word.partition("=") for word in command.split(value)):
        given = expand(default, stage.arguments) if equals else outer.get(name)
        stage.arguments[name] = given if given is not None else stage.arguments.get(name)
        stage.passing[name] = f"on line {line} is an ARG, which lasts only for the build"


def _lost(written: str, known: Known, declared: set[str]) -> str | None:
    """An argument of the file that `written` refers to, with no default, where it has no value."""
    names = (plain or braced for plain, braced in re.findall(r"\$(\w+)|\$\{(\w+)\}", written))
    return next((name for name in names if name in declared and name not in known), None)


def _set(stage: _Stage, pairs: list[tuple[str, str]], declared: set[str], line: int) -> None:
    known = stage.arguments | stage.program.values
    for name, written in pairs:
        given = written if "$(" in written else expand(written, known)  # no shell runs
        stage.program.replace(name, given, written, line)
        lost = _lost(written, known, declared)
        stage.empty[name] = lost or next(
            filter(None, map(stage.empty.get, re.findall(r"\$\{?(\w+)", written))), ""
        )


def _finished(stage: _Stage, outer: _Stage, declared: set[str]) -> Program:
    program, found = stage.program, stage.program.findings
    words = [*stage.starts.get("ENTRYPOINT", []), *stage.starts.get("CMD", [])]
    if lost := _lost(" ".join(words), program.values, declared):
        problem = "is an ARG, so it is empty in the command that the container runs"
        found.append(Finding("ignored", lost, problem, f"add ENV {lost}=${lost}"))
    command.apply(program, words)
    for name in sorted(EXAMINED & stage.empty.keys()):
        if lost := stage.empty[name]:
            problem = f"takes its value from ARG {lost}, which is out of scope there and so empty"
            found.append(
                Finding("malformed", name, problem, f"put ARG {lost} before it in its stage")
            )
    passing = outer.passing | stage.passing
    for name in sorted(EXAMINED & passing.keys() - program.values.keys()):
        found.append(Finding("ignored", name, passing[name], "set it with ENV"))
    return program


def read(text: str, path: Path, machine: Machine) -> list[Program]:
    steps = DockerfileParser(fileobj=io.BytesIO(_instructions(text).encode())).structure
    declarations = (command.split(step["value"]) for step in steps if step["instruction"] == "ARG")
    declared = {word.partition("=")[0] for words in declarations for word in words}
    stage, stages = (outer := _Stage()), dict[str, _Stage]()
    for step in steps:
        kind, value, line = step["instruction"], step["value"], step["startline"] + 1
        if kind == "FROM":
            value = expand(value, outer.arguments) or value
            names = [word for word in value.lower().split() if not word.startswith("--")] or [""]
            stage = deepcopy(stages.get(names[0], _Stage()))
            stages[names[-1] if names[1:] else ""] = stage
        elif kind == "ARG":
            _declare(stage, value, outer.arguments, line)
        elif kind == "ENV":
            _set(stage, _pairs(value, f"line {line} of {path}"), declared, line)
        elif kind in ("ENTRYPOINT", "CMD"):
            stage.starts[kind] = _words(value)
        elif kind == "RUN" and (words := _words(value))[:1] == ["export"] and "&&" not in words:
            reason = f"on line {line} lasts only for that RUN step"
            stage.passing |= {word.partition("=")[0]: reason for word in words[1:]}
    return [_finished(stage, outer, declared)]
