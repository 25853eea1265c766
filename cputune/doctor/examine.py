"""Gather the settings of a process or a file, and run the checks on them."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from cputune.disk import AnyPath, read_bytes
from cputune.doctor.case import Case
from cputune.doctor.checks import CHECKS, DUPLICATES_OK
from cputune.doctor.findings import Finding, Findings
from cputune.doctor.host import examine_host
from cputune.envfile import parse as envfile
from cputune.envfile.merge import own_statements
from cputune.envfile.parse import Assignment
from cputune.errors import InputError
from cputune.settings.syntax import expected
from cputune.settings.variables import TUNING_VARIABLES, is_name

EXAMINED = TUNING_VARIABLES | {DUPLICATES_OK}
# Near enough for a slip of one letter, and too far for another library's NUM_THREADS.
MISSPELLING_SIMILARITY = 0.95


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
        # With an = sign it may have run into the next assignment, and its secret.
        shown = "" if "=" in written else f" ({written[:40]!a})"
        problem = f"has a malformed value{shown}"
        if written.startswith(("'", '"')):
            remedy += ", without quotes"
    return Finding("malformed", setting.name, f"{where} {problem}".lstrip(), remedy)


def _misspelt(names: list[str]) -> Iterator[Finding]:
    for name in dict.fromkeys(names):
        close = get_close_matches(name.upper(), TUNING_VARIABLES, 1, MISSPELLING_SIMILARITY)
        if close and name not in EXAMINED and close[0] not in names:
            yield Finding("ignored", name, "is read by no runtime", f"rename it to {close[0]}")


def _repeated(found: list[Assignment], last: Mapping[str, Assignment]) -> Iterator[Finding]:
    for earlier in found:
        later = last[earlier.name]
        if earlier.value != later.value and f"${{{later.name}" not in later.written:
            problem = f"on line {earlier.line} is overridden by line {later.line}"
            yield Finding("overridden", earlier.name, problem, "keep one of the two")


def _environment() -> list[Assignment]:
    return [
        Assignment(name, value, value)
        for name, value in sorted(os.environ.items())
        # Importing scikit-learn or threadpoolctl sets it, in just this spelling.
        if name in EXAMINED and (name, value) != (DUPLICATES_OK, "True")
    ]


def examine(path: AnyPath | None) -> Findings:
    findings = Findings()
    exported: set[int] = set()
    if path is None:
        found, names = _environment(), sorted(os.environ)
    elif isinstance(path, str | os.PathLike):
        text = envfile.decode(read_bytes(path, envfile.MAX_ENV_BYTES), path)
        found, faults = envfile.read(text, EXAMINED)
        for name, cause in faults:
            remedy = f"write {name}=value on a line of its own"
            findings.append(Finding("malformed", name, f"cannot be read: {cause}", remedy))
        statements = list(envfile.statements(text))
        names = [str(statement.key) for statement in statements if is_name(statement.key)]
        exported = {envfile.line_of(statements[at]) for at in own_statements(statements)}
    else:
        raise InputError(f"a {type(path).__name__} cannot be examined; give an env file's path.")
    last = {setting.name: setting for setting in found}
    malformed = {name: fault for name, setting in last.items() if (fault := _malformed(setting))}
    case = Case(
        {name: setting for name, setting in last.items() if name not in malformed},
        examine_host(this_process=path is None),
        {name for name, setting in last.items() if setting.line in exported},
    )
    findings += [*malformed.values(), *_repeated(found, last), *_misspelt(names)]
    findings += [finding for check in CHECKS for finding in check(case)]
    return findings
