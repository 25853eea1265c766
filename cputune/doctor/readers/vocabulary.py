"""The commands that the doctor knows. For any other it cannot tell how many processes run."""

import re
from typing import NamedTuple


class Launcher(NamedTuple):
    """A program that starts several processes."""

    options: tuple[str, ...]
    """Those that give the count. A finding names the first."""
    has_plain_default: bool = False
    """Whether, without them, it starts one process or takes the count from a variable."""
    runs_command: bool = False
    """Whether its own options end where the command that it runs begins."""


_WEB = Launcher(("--workers", "-w"), has_plain_default=True)
MPI = ("mpirun", "mpiexec")
LAUNCHERS = {
    **dict.fromkeys(("gunicorn", "uvicorn", "hypercorn", "granian", "fastapi"), _WEB),
    **dict.fromkeys(MPI, Launcher(("-np", "--np", "-n"), runs_command=True)),
    "celery": Launcher(("--concurrency", "-c")),
    "uwsgi": Launcher(("--processes", "--workers", "-p")),
    "torchrun": Launcher(("--nproc_per_node", "--nproc-per-node"), True, True),
    "xargs": Launcher(("-P", "--max-procs"), True, True),
    "parallel": Launcher(("--jobs", "-j"), runs_command=True),
}
# With one of these, a launcher's count is not that of the processes on this host.
OTHER_MEANING = re.compile(r"--?(host(s|file)?|machinefile|H|autoscale|pool|P|sshlogin)(=.*)?")
# An option of a user's own program that may well be a count of processes.
COUNT_OPTION = re.compile(r"--?[\w-]*(workers?|procs?|processes|jobs|concurrency|parallel)(=.*)?")
ADDRESS_OPTIONS = ("-b", "--bind", "--host", "--port")
PYTHON = re.compile(r"i?python[\d.]*")
SHELL = re.compile(r"(ba|da|a|z)?sh")
# These words stand directly before a command.
PREFIX = re.compile(r"env|exec|export|do|then|else")
# These programs run the command among their arguments once.
WRAPPER = re.compile(
    r"srun|taskset|numactl|nohup|nice|time|timeout|stdbuf|tini|dumb-init|gosu|su-exec"
    r"|uv|poetry|pipenv|pixi|conda|ddtrace-run|opentelemetry-instrument|newrelic-admin"
)
# These programs do no numerical work, and start nothing that does.
CHORE = re.compile(
    r"[:.[]|source|set|unset|shift|exit|return|break|continue|true|false|test|trap|wait|read|fi|done"
    r"|echo|printf|cd|pwd|ls|cat|cp|mv|rm|ln|mkdir|touch|chmod|chown|sleep|date|hostname|ulimit"
    r"|umask|grep|sed|awk|head|tail|tee|sort|seq|wc|tar|gzip|curl|wget|rsync|git|module|pip3?"
    r"|alembic|nvidia-smi|lscpu|nproc"
)
OTHER_LANGUAGE = re.compile(r"node|npm|npx|yarn|pnpm|bun|deno|ruby|php(-fpm)?")
