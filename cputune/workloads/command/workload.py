"""ct.command: any program, timed whole or by a number that it prints."""

import copy
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from cputune.errors import CputuneError, InputError
from cputune.records.entries import ZERO_RATE_S
from cputune.settings.launch import Options
from cputune.settings.params import NO_DEFAULT
from cputune.workloads.base import Workload
from cputune.workloads.command.footprint import Footprint
from cputune.workloads.command.metric import last_number
from cputune.workloads.command.programs import (
    check_on_path,
    check_placeholder,
    filled,
    how_it_ended,
)
from cputune.workloads.data.values import Printed
from cputune.workloads.job import SCRATCH_VARIABLE, Inspection, Job

# This much of the end of each stream is kept, for the metric and for the output check.
KEPT_OUTPUT_BYTES = 2**20
KEPT_RUNS = 32
SHOWN_CHARACTERS = 2000
POLL_S = 0.01
SCRIPTS = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".jar", ".pl", ".rb", ".lua", ".m")


def _run_to_exit(
    argv: list[str], env: Mapping[str, str] | None, in_child: Callable[[], None] | None
) -> tuple[int, Printed, str]:
    """The exit status, the end of each stream, and the end of both in the order of arrival."""
    both = bytearray()
    with subprocess.Popen(
        argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=in_child
    ) as process:
        tails = {pipe.fileno(): bytearray() for pipe in (process.stdout, process.stderr) if pipe}
        still_open = list(tails)
        while still_open:
            # A pipe's end is not enough, as a child left in the background holds it open.
            exited = process.poll() is not None
            ready = select.select(still_open, [], [], 0 if exited else POLL_S)[0]
            if exited and not ready:
                break
            for descriptor in ready:
                if not (chunk := os.read(descriptor, 2**16)):
                    still_open.remove(descriptor)
                for tail in (tails[descriptor], both):
                    tail += chunk
                    del tail[:-KEPT_OUTPUT_BYTES]
    printed = Printed(*(tail.decode(errors="backslashreplace") for tail in tails.values()))
    return process.returncode, printed, both.decode(errors="replace")


def _failure(problem: str, output: str) -> CputuneError:
    """The command's output may hold secrets, so it goes in a note, which is never stored."""
    error = CputuneError(f"the command {problem}")
    if ending := output[-SHOWN_CHARACTERS:].strip():
        error.add_note(f"Its output ended:\n{ending}")
    return error


class _CommandJob(Job):
    def __init__(self, command: "Command", argv: list[str]) -> None:
        super().__init__(self._run)
        self._command, self._argv = command, argv
        self._runs: deque[tuple[float, Printed]] = deque(maxlen=KEPT_RUNS)
        self._footprint: Footprint | None = None
        self.self_timed = command.metric is not None

    def _run(self, environment: Mapping[str, str] | None = None) -> float | None:
        started = time.perf_counter()
        returncode, printed, text = _run_to_exit(self._argv, environment, self.in_child)
        if self._command.shows_output:
            self._runs.append((time.perf_counter() - started, printed))
        if returncode:
            raise _failure(how_it_ended(returncode), text)
        if self._command.metric is None:
            return None
        if (number := last_number(self._command.metric, text, self._command.prints_rate)) is None:
            raise _failure("printed nothing that matches the metric", text)
        if self._command.prints_rate:
            return 1 / number if number else ZERO_RATE_S
        return number

    def first(self) -> object:
        """Run once, noting what the program and its children load."""
        # The folder outlasts the run, as a child left in the background goes on writing to it.
        folder = tempfile.TemporaryDirectory(
            dir=os.environ.get(SCRATCH_VARIABLE), ignore_cleanup_errors=True
        )
        self.teardown, self._footprint = folder.cleanup, Footprint(Path(folder.name))
        self._run(self._footprint.environment)
        return self._comparable(self._runs.pop()[1]) if self._runs else None

    def later(self, calls: int, seconds: float) -> Iterator[tuple[float, object]]:
        """The timed runs have left their output, so it takes a new one only if there were none."""
        if not self._runs:
            self._run()
        while self._runs:
            took_s, printed = self._runs.popleft()
            yield took_s, self._comparable(printed)

    def _comparable(self, printed: Printed) -> Printed:
        """Without the metric, and without what a progress bar has written over."""
        metric = self._command.metric or "(?!)"
        texts = (re.sub(metric, "", text, flags=re.MULTILINE) for text in printed)
        return Printed(*(re.sub(r"(?m)^.*\r(?=.)", "", text).rstrip() for text in texts))

    def inspect(self) -> Inspection:
        if not self._footprint:
            return Inspection(unseen_processes=True)
        libraries = {Path(path).name for path in self._footprint.libraries()}
        versions = self._footprint.versions(self._argv[0])
        return Inspection(libraries=libraries, unseen_processes=not libraries, versions=versions)


class Command(Workload):
    kind = "command"
    warms_up = False
    prints_rate = False
    shows_output = False

    def __init__(self, argv: list[str], metric: str | None) -> None:
        self.argv, self.metric = argv, metric
        # Arguments may hold secrets, so a result keeps only the name of a script.
        files = [Path(word) for word in argv[1:] if os.path.isfile(word)]
        scripts = [file.name for file in files if file.suffix.lower() in SCRIPTS]
        self.name = " ".join([Path(argv[0]).name, *scripts[:1]])
        self.program = f"the command {self.name}"
        self.code = f"ct.command(argv, metric={metric!r})" if metric else "ct.command(argv)"

    def for_objective(self, objective: str) -> "Command":
        # This is not checked earlier, since only a cluster's hosts may have the program.
        check_on_path(self.argv[0])
        if objective == "cpu" and self.metric:
            raise InputError('objective "cpu" does not read a metric; leave one of them out.')
        twin = copy.copy(self)
        twin.prints_rate = objective == "throughput"
        return twin

    def prepare(self, options: Options) -> Job:
        return _CommandJob(self, filled(self.argv, self.params_in(options)))

    def param_default(self, name: str) -> object:
        check_placeholder(self.argv, name)
        return NO_DEFAULT

    def showing_output(self) -> "Command":
        """The command to compare with another, for which even printed text is worth checking."""
        twin = copy.copy(self)
        twin.shows_output = True
        return twin

    def digest(self) -> str:
        from cputune.workloads.data.pickling import digest_of, digest_of_file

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
