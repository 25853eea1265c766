"""The env file, in the subset that bash, Docker, Compose, systemd and python-dotenv share."""

from dataclasses import replace
from pathlib import Path

from cputune import disk
from cputune.envfile import parse as envfile
from cputune.envfile.merge import (
    BEGIN,
    COMMENT,
    TUNED_FOR,
    assignment,
    end_line,
    is_writable,
    merge,
    mergeable_statements,
)
from cputune.envfile.shipped import TunedFor
from cputune.errors import InputError
from cputune.export.choice import Choice, one_line
from cputune.export.deploy.deployment import WORKERS_VARIABLE, workers_note
from cputune.hardware.cpulist import format_cpus
from cputune.records.load import SERVICE
from cputune.settings.params import PARAMS
from cputune.settings.performance import is_performance
from cputune.settings.runtimes import RUNTIMES
from cputune.settings.variables import is_portable


def env_variables(choice: Choice, instance: int | None = None) -> dict[str, str]:
    """One instance's variables, or those that all instances share."""
    count = {WORKERS_VARIABLE: str(choice.server_workers)} if choice.server_workers else {}
    each = [choice.variables(launch) | count for launch in choice.launches]
    if instance is None:
        return {name: v for name, v in each[0].items() if all(o.get(name) == v for o in each)}
    if instance not in range(len(each)):
        raise InputError(f"there is no instance {instance!r}; use 0 to {len(each) - 1}.")
    return each[instance]


def _gain(choice: Choice, whole: bool) -> str:
    program = choice.summary.header.workload.program
    alone = choice.summary.verdict.variables_alone if choice.is_winner else None
    if choice.is_winner and (cause := choice.summary.verdict.env_file_failed):
        return f"Do not use this file alone: {program} failed with only its variables ({cause})."
    if whole:
        return f"Gain of this file alone, for {program}: {choice.gain()}."
    if alone:
        return f"Gain of this file alone, for {program}: {alone.speedup:.2f}x ({alone.interval})."
    return f"This file alone, for {program}: gain not measured."


def _carries_threads(choice: Choice) -> bool:
    """Whether a variable in the file gives the library the count that its option does."""
    launch = choice.launches[0]
    used = choice.summary.header.candidates[choice.row.index].runtimes
    names = [name for r in used if r in RUNTIMES for name in RUNTIMES[r].thread_variables]
    return str(launch.options.get("threads")) in map(choice.variables(launch).get, names)


def _left_out(choice: Choice) -> list[str]:
    launch = choice.launches[0]
    carried = {"cpus", PARAMS, "threads"} if _carries_threads(choice) else {"cpus", PARAMS}
    options = [f"{name}={v}" for name, v in launch.options.items() if name not in carried]
    parts = [f"library options ({', '.join(options)})"] if options else []
    if launch.cpus:
        parts.append("the process mask")
    if len(choice.launches) > 1:
        parts.append("the number of processes")
    advice = choice.params_advice()
    if parts and choice.summary.header.workload.kind == SERVICE:
        advice.append('The "gunicorn" export gives a server the rest.')
    elif parts:
        advice.append("The Python snippet (to_python) applies the rest to a process.")
    if choice.own_params:
        parts.insert(0, f"your own parameters ({choice.own_params})")
    return [f"Variables cannot carry {'; '.join(parts)}.", *advice] if parts else []


def _instances(choice: Choice, instance: int | None, shared: dict[str, str]) -> list[str]:
    lines = []
    for number, launch in enumerate(choice.launches):
        if len(choice.launches) > 1 and instance in (None, number):
            words = [assignment(n, v) for n, v in launch.variables.items() if n not in shared]
            if launch.cpus:
                words.append(f"taskset -c {format_cpus(launch.cpus)}")
            lines.append(f"Start instance {number} with: {' '.join([*words, 'PROGRAM'])}")
    return lines


def _tuned_for(choice: Choice, variables: dict[str, str]) -> dict[str, str]:
    """What `check` must be told. It assumes latency in one process, and takes no service."""
    header, count = choice.summary.header, len(choice.launches)
    if (header.objective, count) == ("latency", 1) or header.workload.kind == SERVICE:
        return {}
    swept = tuple(name for name, value in variables.items() if not is_performance(name, value))
    return {TUNED_FOR: str(TunedFor(header.objective, count, bool(choice.launches[0].cpus), swept))}


def env_text(choice: Choice, instance: int | None = None) -> str:
    """cputune's block, which is a whole env file."""
    variables = env_variables(choice, instance)
    choice.refuse_values(is_writable, "an env file")
    launch = choice.launches[0]
    carried = launch.variables_alone()
    if choice.server_workers and not choice.own_params and launch.options.keys() == {PARAMS}:
        carried = replace(carried, options=launch.options)
    whole = choice.launches == (carried,)
    comments = [*choice.provenance(), _gain(choice, whole), *_left_out(choice)]
    comments += choice.layout() + _instances(choice, instance, variables)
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
        BEGIN,
        *(COMMENT + one_line(comment) for comment in comments),
        *(assignment(name, value) for name, value in variables.items()),
        end_line(variables),
    ]
    return "".join(f"{line}\n" for line in lines)


def _existing(target: Path, path: disk.AnyPath) -> str:
    data = disk.read_bytes(target, envfile.MAX_ENV_BYTES) if target.exists() else b""
    text = envfile.decode(data, path)
    mergeable_statements(text, path)
    envfile.check_kind(text, Path(path))
    return text


def check_target(path: disk.AnyPath) -> None:
    """Raise now what `write_env` would raise for `path`, whichever variables win."""
    _existing(disk.writable(path), path)


def write_env(choice: Choice, path: disk.AnyPath, instance: int | None = None) -> None:
    """Merge the block into the file at `path`, or create it."""
    block, variables = env_text(choice, instance), env_variables(choice, instance)
    target = disk.writable(path)
    merged = merge(_existing(target, path), block, variables, path)
    disk.write_atomically(target, merged.encode("utf-8", "surrogateescape"))
