"""Lesson 7: latency against throughput, and starting a program with the winner's settings."""

import shlex
from pathlib import Path, PurePosixPath
from typing import Any

from cputune.api.result import Result
from cputune.charts.pareto import front, pareto
from cputune.course.finding import Aside, Finding
from cputune.course.racing import usable_cores
from cputune.errors import InputError
from cputune.export.choice import Choice
from cputune.export.env import env_variables
from cputune.hardware import detect
from cputune.hardware.cpulist import format_cpus
from cputune.hardware.machine import Machine
from cputune.records.summary import Row
from cputune.units import duration

# Each instance is a process to start, several times over.
MOST_INSTANCES = 4


def split(machine: Machine | None = None) -> dict[str, Any]:
    """Axes for a share of the cores in one process, and for all shares side by side."""
    cores = usable_cores(machine or detect.machine())
    instances = min(cores, MOST_INSTANCES)
    return {"threads": cores // instances, "instances": sorted({1, instances})}


def _figures(row: Row) -> str:
    basis = "" if row.confirmed else " (not confirmed)"
    rate = f"{row.throughput:,.0f} calls a second"
    return f"{row.label}, at {duration(row.seconds or 0)} a call and {rate}{basis}"


def trade_off(result: Result) -> Finding:
    """The verdict, and the two ends of the Pareto front."""
    sentences: list[str] = [Aside(result.verdict.headline)]
    best = front(row for row in result.summary.rows if row.seconds and row.throughput)
    if len(best) > 1:
        sentences += [
            f"Quickest answer: {_figures(best[0])}.",
            f"Most answers: {_figures(best[-1])}.",
        ]
    elif best:
        sentences.append(f"No trade-off showed. One row led on both: {_figures(best[0])}.")
    return Finding(sentences, [pareto(result.summary)], [result])


def _require_export(result: Result, env_file: str) -> None:
    path = Path(env_file)
    if not path.is_file() or result.to_env().strip() not in path.read_text(encoding="utf-8"):
        raise InputError(
            f"{env_file} does not hold this sweep's winner; write it with "
            f"result.to_env({env_file!r}), or name the file that does."
        )


def recipes(result: Result, env_file: str, program: str = "python serve.py") -> Finding:
    """Ways to start `program` with `result.to_env(env_file)` and what a file cannot carry.

    With no winner they leave the file out: an export then keeps whatever it held before.
    """
    choice = Choice.of(result.summary, None)
    several, quoted = len(choice.launches) > 1, shlex.quote(env_file)
    shared, shell, docker_file, unit_file = {}, [], [], []
    if choice.is_winner:
        _require_export(result, env_file)
        shared = env_variables(choice)
        shell = [f"set -a; . {quoted if '/' in env_file else f'./{quoted}'}; set +a"]
        docker_file = [f"--env-file {quoted}"]
        unit_file = [f"EnvironmentFile={PurePosixPath('/srv/model', env_file)}"]
    docker, units = [], []
    for number, launch in enumerate(choice.launches):
        cpus = format_cpus(launch.cpus)
        own = [f"{k}={v}" for k, v in env_variables(choice, number).items() if k not in shared]
        words, flags = list(own), [f"-e {shlex.quote(variable)}" for variable in own]
        service = [f"Environment={variable}" for variable in own]
        if cpus:
            words.append(f"taskset -c {cpus}")
            flags.append(f"--cpuset-cpus {cpus}")
            service.append(f"CPUAffinity={cpus}")
        shell.append(" ".join([*words, f"{program} &" if several else program]))
        docker.append(" ".join(["docker run -d", *docker_file, *flags, "IMAGE", program]))
        units.append(
            [
                "[Service]",
                "WorkingDirectory=/srv/model",
                *unit_file,
                *service,
                f"ExecStart=/srv/model/.venv/bin/{program}",
            ]
        )
    sentences = [
        f"These start the winner: {choice.row.label}."
        if choice.is_winner
        else f"No gain was confirmed, so these start your program unchanged, without {env_file}."
    ]
    if choice.is_winner:
        sentences.append("set -a makes the shell pass the file's variables on to your program.")
    if choice.launches[0].cpus:
        sentences.append("taskset, --cpuset-cpus and CPUAffinity each set an affinity.")
    if several:
        sentences.append("& starts a process without waiting for it to end.")
    if choice.launches[0].options:
        sentences.append("The library's own options are only in the Python module: use that too.")
    unit = f"systemd (the first of {len(units)} units, one for each process)"
    blocks = {"Shell": shell, "Docker": docker, unit if several else "systemd": units[0]}
    return Finding(sentences, blocks={name: "\n".join(lines) for name, lines in blocks.items()})
