"""One worker process, seen from the parent."""

import math
import os
import pickle
import shutil
import signal
import subprocess
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from cputune.engine.workers.activity import SAMPLE_INTERVAL_MS
from cputune.engine.workers.child import Child, readable, start_child
from cputune.engine.workers.contract import Budget, Deadline, WorkerFailure
from cputune.records.replies import TEARDOWN_FAILED, Fault, Prepared, TemplateReady
from cputune.worker import interrupt
from cputune.workloads.command.programs import how_it_ended

POLL_MS, MAX_POLL_MS = 50, 100
WATCH_SHARE = 0.05
RESEND_S = 0.05
KEPT_OUTPUT_BYTES = 4096
DESCRIPTORS_PER_PROCESS = 2

Reply = TypeVar("Reply")


def new_interpreter(environment: Mapping[str, str], python: str | None, home: Path | None) -> Child:
    popen, connection = start_child(
        "cputune.worker.main",
        environment,
        python=python,
        home=home,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert popen.stdout
    return Child(popen, connection, popen.stdout)


class Process:
    """An interpreter in a session of its own, so that its whole tree can be signalled."""

    def __init__(self, child: Child, template: TemplateReady | None = None) -> None:
        """`template` describes the process that this one is a fork of, if any."""
        self.template = template
        self._launched = time.monotonic() - (template.import_s if template else 0.0)
        self.setup_s = 0.0
        """From its launch until its job was prepared, as a new interpreter would take."""
        self._popen, self._socket, self._output = child
        self.pid = self._popen.pid
        self._replies = self._socket.makefile("rb")
        os.set_blocking(self._output.fileno(), False)
        self._family: list[psutil.Process] = []
        self._folders: set[str] = set()
        """Temporary folders that it would have removed at exit."""
        self._tail = b""
        self.printed_bytes = 0
        self._reply: object = None
        self.has_teardown = False
        self.failure: WorkerFailure | None = None
        self.busy = False

    def ask(self, request: str, *arguments: object) -> None:
        self._signal(signal.SIGCONT)
        self.busy = True
        with suppress(OSError):  # it has died, which `collect` will find
            self._socket.sendall(pickle.dumps((request, arguments)))

    def answer(self, kind: type[Reply]) -> Reply:
        assert isinstance(self._reply, kind)
        return self._reply

    def terminate(self) -> None:
        self._popen.terminate()
        self._signal(signal.SIGCONT)

    def wait_for_teardown(self, timeout_s: float) -> None:
        """A teardown that failed may have left something behind, so the user is told."""
        # Any thread of a suspended process may take a signal, which leaves the main thread blocked
        # and the handler waiting for it. Once the process runs, a signal goes to the main thread.
        for _ in range(math.ceil(timeout_s / RESEND_S)):
            try:
                self._popen.wait(RESEND_S)
                break
            except subprocess.TimeoutExpired:
                self._popen.terminate()  # A worker ignores this once its teardown has begun.
        if self._popen.returncode is None:
            warnings.warn(
                f"cputune: a job's teardown was ended after {timeout_s:g} s.", stacklevel=1
            )
        elif self._popen.returncode == TEARDOWN_FAILED:
            self._drain()
            cause = self._tail.decode(errors="replace").strip().rpartition("\n")[2]
            warnings.warn(f"cputune: a job's teardown failed: {cause}", stacklevel=1)

    def is_asleep(self) -> bool:
        with suppress(psutil.Error):
            status = psutil.Process(self.pid).status()
            return status in (psutil.STATUS_SLEEPING, psutil.STATUS_DISK_SLEEP)
        return False

    def interrupt(self) -> None:
        """End a first call that may be cut."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, interrupt.SIGNAL)

    def suspend(self) -> None:
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        if self._popen.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, number)
        for member in self._family:  # some may have left the group
            with suppress(psutil.Error):
                member.send_signal(number)

    def tree(self) -> list[psutil.Process]:
        """The worker and what it has started."""
        with suppress(psutil.Error):
            if self._popen.returncode is None:
                worker = psutil.Process(self._popen.pid)
                latest = worker.children(recursive=True) if self.busy or self.failure else []
                return list({worker, *latest, *self._family})
        return self._family

    def close(self) -> None:
        if self._popen.returncode is None:  # until it is reaped, nobody else can have its id
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            with suppress(ProcessLookupError):  # A new fork may not have its own group yet.
                os.kill(self.pid, signal.SIGKILL)
        self._popen.wait()
        self._replies.close()
        self._socket.close()
        self._output.close()
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def descriptors(self) -> list[int]:
        printing = [] if self._output.closed else [self._output.fileno()]
        return [self._socket.fileno(), *printing]

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            if not self._output.closed:
                chunk = os.read(self._output.fileno(), 2**16)
                self.printed_bytes += len(chunk)
                self._tail = (self._tail + chunk)[-KEPT_OUTPUT_BYTES:]
                if not chunk:
                    self._output.close()

    def collect(self) -> None:
        """Take in what it has printed, and its reply if there is one."""
        ended = self._popen.poll() is not None
        self._drain()
        try:
            if readable([self._socket.fileno()], 0):
                self._reply, family, self._folders = pickle.load(self._replies)
                self.busy = False
                self._adopt(family)
                if isinstance(reply := self._reply, Fault):
                    self.failure = WorkerFailure(reply.status, reply.reason, reply.detail)
                elif isinstance(reply, Prepared):
                    self.has_teardown = reply.has_teardown
                    self.setup_s = time.monotonic() - self._launched
            elif ended:  # a fork of it may still hold the socket open
                self._died()
        except (EOFError, OSError, pickle.UnpicklingError):  # the last: it died while replying
            self._died()

    def _adopt(self, pids: list[int]) -> None:
        self._family = []
        for pid in pids:
            with suppress(psutil.Error):
                self._family.append(psutil.Process(pid))

    def _died(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(0.5)
        with suppress(ProcessLookupError, PermissionError):  # or its orphans would run on
            os.killpg(self._popen.pid, signal.SIGTERM)
        self._drain()
        code = self._popen.returncode
        if code is None:
            cause = "closed its connection"
        elif code < 0:
            cause = f"{how_it_ended(code)} ({signal.strsignal(-code)})"
        else:
            cause = f"exited early with status {code}"
        printed = self._tail.decode(errors="replace").strip()
        self.failure = WorkerFailure("failed", f"the worker {cause}", printed)
        self.busy = False


def wait(
    processes: Sequence[Process],
    budget: Budget,
    deadline: Deadline,
    watch: Callable[[], None] | None = None,
    *,
    together: bool = False,
) -> None:
    """Until each process has replied, failed or run out of time. `watch` is called meanwhile.

    Instances that run `together` wait for each other, so the first failure ends the wait.
    """
    began = budget.now()
    while busy := [process for process in processes if process.busy]:
        budget.check()
        if together and any(process.failure for process in processes):
            return
        if watch:
            watch()
        descriptors = [number for process in busy for number in process.descriptors()]
        # Watching takes CPU time from a call, so a long one is watched less and less often.
        watching_ms = max(SAMPLE_INTERVAL_MS, int(WATCH_SHARE * 1000 * (budget.now() - began)))
        readable(descriptors, min(watching_ms, MAX_POLL_MS) if watch else POLL_MS)
        for process in busy:
            process.collect()
            if process.busy and (failure := deadline.failure(budget.now() - began)):
                process.failure, process.busy = failure, False
