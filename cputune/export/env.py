"""The env file, in the subset that bash, Docker, Compose, systemd and python-dotenv share."""

from pathlib import Path

from cputune import disk
from cputune.envfile import merge
from cputune.envfile import parse as envfile
from cputune.envfile.shipped import TunedFor
from cputune.errors import InputError
from cputune.export.choice import Choice, one_line, shared
from cputune.export.claim import Claim
from cputune.export.deploy.deployment import WORKERS_VARIABLE, workers_note
from cputune.hardware.cpulist import format_cpus
from cputune.records.load import SERVICE
from cputune.settings.performance import is_performance
from cputune.settings.variables import is_portable, version_notes


def env_variables(choice: Choice, instance: int | None = None) -> dict[str, str]:
    """One instance's variables, or those that all instances share."""
    count = {WORKERS_VARIABLE: str(choice.server_workers)} if choice.server_workers else {}
    each = [choice.variables(launch) | count for launch in choice.launches]
    if instance is None:
        return shared(each)
    if instance not in range(len(each)):
        raise InputError(f"there is no instance {instance!r}; use 0 to {len(each) - 1}.")
    return each[instance]


def _instances(choice: Choice, instance: int | None, written: dict[str, str]) -> list[str]:
    lines = []
    for number, launch in enumerate(choice.launches):
        if len(choice.launches) > 1 and instance in (None, number):
            words = [
                merge.assignment(n, v) for n, v in launch.variables.items() if n not in written
            ]
            if launch.cpus:
                words.append(f"taskset -c {format_cpus(launch.cpus)}")
            lines.append(f"Start instance {number} with: {' '.join([*words, 'PROGRAM'])}")
    return lines


def _tuned_for(choice: Choice, variables: dict[str, str]) -> dict[str, str]:
    """The variable that `check` reads, unless its default (latency in one process) is right."""
    header, count = choice.summary.header, len(choice.launches)
    if (header.objective, count) == ("latency", 1) or header.workload.kind == SERVICE:
        return {}
    swept = tuple(name for name, value in variables.items() if not is_performance(name, value))
    tuned_for = TunedFor(header.objective, count, bool(choice.launches[0].cpus), swept)
    return {merge.TUNED_FOR: str(tuned_for)}


def env_text(choice: Choice, instance: int | None = None) -> str:
    """cputune's block, which is a whole env file."""
    variables = env_variables(choice, instance)
    choice.refuse_values(merge.is_writable, "an env file")
    claim, program = Claim(choice, variables), choice.summary.header.workload.program
    unmeasured = f"This file alone, for {program}: gain not measured."
    gain = claim.gain(f"Gain of this file alone, for {program}", unmeasured)
    comments = [*choice.provenance(), gain]
    if left_out := claim.left_out():
        comments += [f"Variables cannot carry {'; '.join(left_out)}.", *claim.advice()]
    comments += choice.layout() + _instances(choice, instance, variables)
    comments += version_notes(variables)
    if choice.server_workers:
        comments.append(workers_note(choice.server_workers))
    if early := sorted(choice.at_launch().keys() & variables.keys()):
        comments.append(
            f"{', '.join(early)}: read only at launch, which is too early for python-dotenv. "
            "Start with: set -a; . ./THIS_FILE; set +a; PROGRAM"
        )
    if quoted := [name for name, value in variables.items() if value and not is_portable(value)]:
        comments.append(
            f"Do not give this file to docker --env-file, which keeps the quotes of "
            f'{", ".join(quoted)} in the value. Use the "dockerfile" or "compose" export there.'
        )
    variables |= _tuned_for(choice, variables)
    lines = [
        merge.BEGIN,
        *(merge.COMMENT + one_line(comment) for comment in comments),
        *(merge.assignment(name, value) for name, value in variables.items()),
        merge.end_line(variables),
    ]
    return "".join(f"{line}\n" for line in lines)


def _existing(target: Path, path: disk.AnyPath) -> str:
    data = disk.read_bytes(target, envfile.MAX_ENV_BYTES) if target.exists() else b""
    text = envfile.decode(data, path)
    merge.mergeable_statements(text, path)
    envfile.check_kind(text, Path(path))
    return text


def check_target(path: disk.AnyPath) -> None:
    """Raise now what `write_env` would raise for `path`, whichever variables win."""
    _existing(disk.writable(path), path)


def write_env(choice: Choice, path: disk.AnyPath, instance: int | None = None) -> None:
    """Merge the block into the file at `path`, or create it."""
    block, variables = env_text(choice, instance), env_variables(choice, instance)
    target = disk.writable(path)
    merged = merge.merge(_existing(target, path), block, variables, path)
    disk.write_atomically(target, merged.encode("utf-8", "surrogateescape"))
