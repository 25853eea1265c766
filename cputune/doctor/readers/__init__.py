"""One reader for each kind of file. None runs the file, and no error quotes from it."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from cputune.doctor.program import Program
from cputune.doctor.readers import command, dockerfile, env, gunicorn, manifests, script, systemd
from cputune.errors import InputError
from cputune.hardware.machine import Machine

# The parsers written in Python take some seconds for this much.
MAX_CHARACTERS = 2**20
_SETTINGS = "gunicorn.conf.py"

Reader = Callable[[str, Path, Machine], list[Program]]
# Each with a pattern for its files' names, and one for a line that gives it away.
_READERS: tuple[tuple[Reader, str, str], ...] = (
    (systemd.read, r"\.service$", r"\[Service\]|Environment="),
    (manifests.read, r"\.(ya?ml|json)$", r"(services|apiVersion):"),
    (gunicorn.read, r"\.py$", r"import os$|raw_env *= *\["),
    (script.read, r"\.((ba|z)?sh|sbatch|slurm)$", r"#SBATCH\s|\A#!.*sh\b"),
    (dockerfile.read, r"(^|\.)(docker|container)file(\.(?!env$)[^.]+)?$", r"(ENV|FROM) +[\w$-]"),
)


def _reader(name: str, text: str) -> Reader | None:
    by_name = [reader for reader, names, _ in _READERS if re.search(names, name.lower())]
    if by_name or re.search(r"(^|\.)env($|\.)", name.lower()):
        return next(iter(by_name), None)
    return next((r for r, _, line in _READERS if re.search(f"^(?:{line})", text, re.M)), None)


def programs(text: str, path: Path, machine: Machine) -> list[Program]:
    """`machine` is where the file will run, for values that count its CPUs."""
    plain = re.sub(r"\r\n?", "\n", text).encode(errors="replace").decode()
    if not (reader := _reader(path.name, plain)):
        return env.read(text)
    if len(plain) > MAX_CHARACTERS:
        raise InputError(
            f"{path} is over 1 MiB; give the doctor only the part that runs your code."
        )
    try:
        found = reader(plain, path, machine)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be read; flatten it.") from None
    is_near = _SETTINGS in plain or os.path.isfile(path.expanduser().with_name(_SETTINGS))
    for program in (each for each in found if each.seeks_settings):
        if is_near:
            program.lacks(f"the {_SETTINGS} that gunicorn reads from its folder")
        elif not (program.workers or command.workers_in_variable(program)):
            program.unread.append(f"any {_SETTINGS} in gunicorn's folder, which may set workers")
    return found
