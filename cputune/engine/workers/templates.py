"""Templates, seen from the parent: one for each environment that must be there at launch."""

import os
import pickle
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import psutil

from cputune.engine.workers.child import Child, readable, start_child
from cputune.hardware.machine import Machine
from cputune.records.replies import Setup, TemplateReady
from cputune.settings.launch import Launch
from cputune.settings.runtimes import RUNTIMES, is_ignored
from cputune.settings.variables import BINDING_VARIABLES, THREAD_VARIABLES, UNSET_VALUES

# Where imports take less than this, a template that only one row may use is not worth keeping.
COSTLY_IMPORTS_S = 1.0
MAX_TEMPLATES = 8
POLL_S = 0.002


def _applies_after_fork(name: str, value: str, loaded: Collection[str], machine: Machine) -> bool:
    """Whether a variable still takes effect once the `loaded` runtimes have been imported."""
    if is_ignored(name, loaded) or UNSET_VALUES.get(name) == value:
        return True
    if name not in THREAD_VARIABLES or not value.isdecimal() or int(value) < 1:
        return False
    readers = (r for r in RUNTIMES.values() if r.name in loaded and name in r.thread_variables)
    # Some pools cap their variable at the number of cores, and do not cap a later call.
    is_resizable = int(value) <= machine.cores
    return all(not r.modules or (is_resizable and r.family != "other") for r in readers)


class Template:
    def __init__(self, environment: Mapping[str, str], setup: Setup) -> None:
        self._popen, self._socket = start_child(
            "cputune.worker.template",
            environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._socket.sendall(pickle.dumps(setup))
        self._replies = self._socket.makefile("rb")
        self._ready: TemplateReady | None = None
        self.forks = 0
        """How many of its workers have not been reaped."""
        self.was_used = False

    def _reply(self) -> Any:
        try:
            return pickle.load(self._replies)
        except (EOFError, OSError) as error:
            self._ready = TemplateReady(can_fork=False)
            raise ChildProcessError(0, "its template has ended") from error

    @property
    def ready(self) -> TemplateReady | None:
        """None while it is importing."""
        if self._ready is None and readable([self._socket.fileno()], 0):
            with suppress(ChildProcessError):
                self._ready = self._reply()
        return self._ready

    def allow(self, to_run: bool) -> None:
        self._popen.send_signal(signal.SIGCONT if to_run else signal.SIGSTOP)

    def _ask(self, message: object, descriptors: Iterable[int] = ()) -> int:
        self.allow(True)
        with suppress(OSError):  # It has ended, which the reply will show.
            socket.send_fds(self._socket, [pickle.dumps(message)], descriptors)
        return int(self._reply())

    def fork(self, variables: Mapping[str, str]) -> Child:
        """Raises OSError."""
        (ours, theirs), (output, printing) = socket.socketpair(), os.pipe()
        with ours, theirs, open(output, "rb") as reader, open(printing, "wb"):
            for end in (ours, theirs):
                end.setblocking(True)
            fork = Fork(self._ask(dict(variables), [theirs.fileno(), printing]), self)
            self.forks, self.was_used = self.forks + 1, True
            return Child(fork, ours.dup(), os.fdopen(os.dup(reader.fileno()), "rb"))

    def reap(self, pid: int) -> int:
        """The exit status of a fork that has ended."""
        self.forks -= 1
        with suppress(ChildProcessError):
            return self._ask(pid)
        return -signal.SIGKILL

    def close(self) -> None:
        self._popen.kill()
        self._popen.wait()
        self._replies.close()
        self._socket.close()


class Fork:
    """What Popen offers, for a process that is its template's child."""

    def __init__(self, pid: int, template: Template) -> None:
        self.pid, self._template = pid, template
        self._process = psutil.Process(pid)
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with suppress(psutil.NoSuchProcess):
            if self.returncode is not None or self._process.status() != psutil.STATUS_ZOMBIE:
                return self.returncode
        self.returncode = self._template.reap(self.pid)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(POLL_S)
        return code

    def terminate(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.terminate()


class Templates:
    """They import on whichever CPUs are free, and never while something is being timed."""

    def __init__(self, start: Callable[[Launch], Template], machine: Machine) -> None:
        self._start, self._machine = start, machine
        self._templates: dict[str, Template] = {}
        """By launch, the least recently used first."""
        self.loaded: Collection[str] = ()
        """The runtimes that the baseline loaded."""
        self.are_allowed = False
        self._expected: list[Launch] = [Launch()]

    def __len__(self) -> int:
        return len(self._templates)

    @property
    def imports_are_costly(self) -> bool:
        plain = self.are_allowed and self._templates.get(repr(Launch()))
        ready = plain and plain.ready
        return bool(ready and ready.can_fork and ready.import_s >= COSTLY_IMPORTS_S)

    def _launch_for(self, launch: Launch) -> Launch | None:
        """The launch of the template that would serve; None if a new interpreter is better."""
        if not self.are_allowed:
            return None
        fixed = {
            name: value
            for name, value in launch.variables.items()
            if not _applies_after_fork(name, value, self.loaded, self._machine)
        }
        # A library sizes its pool by the mask that it is loaded under.
        is_unmasked = set(launch.cpus) == set(self._machine.cpus)
        own = Launch(
            fixed, () if is_unmasked and not BINDING_VARIABLES & fixed.keys() else launch.cpus
        )
        return own if own == Launch() or self.imports_are_costly else None

    def expect(self, launches: Iterable[Launch]) -> None:
        """These are likely to be asked for, the earliest first. A wrong guess's template ends."""
        self._expected = [Launch(), *launches]
        kept = {repr(self._launch_for(launch)) for launch in self._expected}
        for key in [k for k, each in self._templates.items() if not (each.was_used or k in kept)]:
            self._templates.pop(key).close()

    def ready_for(self, launch: Launch) -> Template | None:
        key = repr(self._launch_for(launch))
        if (found := self._templates.get(key)) and found.ready and found.ready.can_fork:
            self._templates[key] = self._templates.pop(key)
            return found
        return None

    def _make_room(self, kept: Collection[str]) -> None:
        unused = (k for k, each in self._templates.items() if not each.forks and k not in kept)
        if len(self._templates) >= MAX_TEMPLATES and (oldest := next(unused, None)):
            self._templates.pop(oldest).close()

    def advance(self, cpus: int, needed: Iterable[Launch] = (), room: int = 0) -> bool:
        """Let this many templates import, the `needed` first. Whether those are all there.

        `room` is how many more processes fit in memory.
        """
        first, later = (
            {repr(own): own for own in map(self._launch_for, launches) if own}
            for launches in (needed, self._expected)
        )
        running: list[str] = []
        for key, launch in (first | later).items():
            if len(running) < cpus and key not in self._templates and room > 0:
                if key in first:
                    self._make_room([repr(Launch()), *first])
                if len(self._templates) < MAX_TEMPLATES:
                    with suppress(OSError):  # The worker's own start will report it.
                        self._templates[key], room = self._start(launch), room - 1
            if len(running) < cpus and key in self._templates and not self._templates[key].ready:
                running.append(key)
        for key, template in self._templates.items():
            if not template.ready:
                template.allow(key in running)
        return first.keys().isdisjoint(running)

    def close(self) -> None:
        while self._templates:
            self._templates.popitem()[1].close()
