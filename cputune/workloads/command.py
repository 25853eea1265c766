"""ct.command: any program, timed whole or by a number that it prints."""

import copy
import os
import re
import select
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from threading import Event, Thread

from cputune.errors import CputuneError, InputError
from cputune.hardware.sysfs import read
from cputune.settings.launch import Options
from cputune.workloads.base import Workload
from cputune.workloads.job import Inspection, Job
from cputune.workloads.metric import last_number
from cputune.workloads.redaction import parts_of, redact

# The metric is looked for in this much of the end of the output.
KEPT_OUTPUT_BYTES = 2**20
WATCH_INTERVAL_S = 0.01


def _run_to_exit(argv: list[str]) -> tuple[int, str]:
    """The exit status, and the end of the output."""
    tail = bytearray()
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        while True:
            # The pipe's end is not enough, as a child left in the background holds it open.
            exited = process.poll() is not None
            if select.select([process.stdout], [], [], 0 if exited else WATCH_INTERVAL_S)[0]:
                if not (chunk := os.read(process.stdout.fileno(), 2**16)):
                    break
                tail += chunk
                del tail[:-KEPT_OUTPUT_BYTES]
            elif exited:
                break
    return process.returncode, tail.decode(errors="replace")


class _CommandJob(Job):
    def __init__(self, command: "Command") -> None:
        super().__init__(self._run)
        self._command = command
        self._libraries: set[str] = set()
        self.self_timed = command.metric is not None

    def _run(self) -> float | None:
        argv, metric = self._command.argv, self._command.metric
        returncode, text = _run_to_exit(argv)
        if returncode:
            raise CputuneError(f"the command exited with status {returncode}{self._ending(text)}")
        if metric is None:
            return None
        if (number := last_number(metric, text)) is None:
            raise CputuneError(
                f"the command printed nothing that matches {metric!r}{self._ending(text)}"
            )
        return 1 / number if self._command.prints_rate else number

    def _ending(self, output: str) -> str:
        words = [word for word in self._command.argv[1:] if not os.path.isfile(word)]
        hidden = dict.fromkeys([part for word in words for part in parts_of(word)], "<argument>")
        shown = redact(output, hidden)[-1000:].strip()
        return f"; its output ended: {shown}" if shown else ""

    def first(self) -> object:
        """Run once, noting which libraries the program and its children load."""
        import psutil

        done = Event()

        def watch() -> None:
            while not done.wait(WATCH_INTERVAL_S):
                for child in psutil.Process().children(recursive=True):
                    maps = read(Path(f"/proc/{child.pid}/maps"))
                    self._libraries.update(re.findall(r"[^/\n]+$", maps, re.MULTILINE))

        watcher = Thread(target=watch)
        watcher.start()
        try:
            self._run()
        finally:
            done.set()
            watcher.join()
        return None

    def inspect(self) -> Inspection:
        return Inspection(libraries=self._libraries, unseen_processes=not self._libraries)


class Command(Workload):
    kind = "command"
    warms_up = False
    prints_rate = False

    def __init__(self, argv: list[str], metric: str | None) -> None:
        self.argv, self.metric = argv, metric
        # Arguments may hold secrets, so a result keeps only the names of files.
        files = [Path(word).name for word in argv[1:] if os.path.isfile(word)]
        self.name = " ".join([Path(argv[0]).name, *files[:1]])
        self.program = f"the command {self.name}"
        self.code = f"ct.command(argv{f', metric={metric!r}' if metric else ''})"

    def for_objective(self, objective: str) -> "Command":
        if not shutil.which(self.argv[0]):  # only now, as a cluster's hosts may have it alone
            raise InputError(f"{self.argv[0]} is not a program on PATH; give its path.")
        if objective == "cpu" and self.metric:
            raise InputError('objective "cpu" does not read a metric; leave one of them out.')
        twin = copy.copy(self)
        twin.prints_rate = objective == "throughput"
        return twin

    def prepare(self, options: Options) -> Job:
        return _CommandJob(self)

    def digest(self) -> str:
        from cputune.workloads.pickling import digest_of, digest_of_file

        files = [shutil.which(self.argv[0]) or "", *self.argv[1:]]
        readable = [f for f in files if os.path.isfile(f) and os.access(f, os.R_OK)]
        return digest_of((self.argv, self.metric, [digest_of_file(Path(f)) for f in readable]))


def command(argv: Sequence[str | os.PathLike[str]], metric: str | None = None) -> Command:
    """One call is one run of a program, with no shell.

    `metric` is a regular expression with one group. The last number that it matches in the
    output counts in place of the run's duration: a time, or a rate if the objective is
    throughput.
    """
    if isinstance(argv, str):
        raise InputError(
            f"argv is one string, and no shell splits it; write a list: {argv.split()}."
        )
    words = [str(word) for word in argv]
    if not words:
        raise InputError(f"argv is empty; give a list such as [{sys.executable!r}, 'bench.py'].")
    if metric is not None:
        try:
            groups = re.compile(metric).groups
        except re.error as error:
            raise InputError(f"metric {metric!r} is not a regular expression: {error}.") from None
        if groups != 1:
            raise InputError(
                f"metric {metric!r} has {groups} groups; put one around the number, "
                "as in 'took ([0-9.]+)'."
            )
    return Command(words, metric)
