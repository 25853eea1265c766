"""The remote side: a Dask task that runs `ct.sweep` in a process of its own, and relays news.

In the Dask worker itself, the user's modules would stay imported after they were edited, an
OpenMP runtime could pin the worker, and a model would count against its memory limit.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Event
from typing import Any

from cputune.api.sweep import sweep
from cputune.api.update import Update
from cputune.cluster.parcel import Parcel
from cputune.errors import CputuneError
from cputune.records.progress import Progress
from cputune.records.run import Run

# The Dask worker shares the CPUs that are being timed, so it wakes seldom.
RELAY_INTERVAL_S = 0.5

_BOOT = (
    "import sys; descriptor, *sys.path = sys.argv[1:]; "
    "from cputune.cluster.host import serve; serve(int(descriptor))"
)


@dataclass(frozen=True, slots=True)
class Errand:
    """One machine's sweep."""

    parcel: Parcel
    options: dict[str, Any]
    cpus: tuple[int, ...]
    """The mask that the machine was described with; a task's thread may have another."""
    folder: str
    """The notebook's working directory, which is used if the host has it."""
    saved: tuple[str, bytes] | None
    """The name and contents of a result file to resume."""


@dataclass(frozen=True, slots=True)
class News:
    progress: Progress
    run: Run | None = None
    error: CputuneError | None = None


class _Hangup(Event):
    """Set once the task has stopped sending, whether it chose to or its worker died."""

    def __init__(self, task: Connection) -> None:
        self._task = task

    def is_set(self) -> bool:
        return self._task.poll()


class _Reporter:
    def __init__(self, task: Connection) -> None:
        self._task, self._stage, self._due = task, "", 0.0

    def send(self, news: News) -> None:
        with suppress(OSError):  # the worker has died, and the sweep is about to notice
            self._task.send_bytes(pickle.dumps(news))

    def __call__(self, update: Update) -> None:
        if update.stage != self._stage or time.monotonic() > self._due:
            result = update.result()
            progress = Progress(update.stage, update.message, update.fraction)
            self.send(News(progress, result.run if result else None))
            self._stage, self._due = update.stage, time.monotonic() + RELAY_INTERVAL_S


def _sweep(errand: Errand, folder: Path, report: _Reporter, stop: Event) -> None:
    if errand.cpus:
        os.sched_setaffinity(0, errand.cpus)
    with suppress(OSError):
        os.chdir(errand.folder)
    try:
        workload = errand.parcel.unpack(folder)
    except ImportError as error:
        raise CputuneError(f"cannot load the workload ({error}); install that there.") from None
    save = None
    if errand.saved:
        save = folder / errand.saved[0]
        save.write_bytes(errand.saved[1])
    sweep(workload, **errand.options, save=save, progress=report, stop=stop)


def serve(descriptor: int) -> None:
    """The sweep's process. Its last news has the stage "done"."""
    os.set_inheritable(descriptor, False)
    task = Connection(descriptor)
    report = _Reporter(task)
    try:
        with tempfile.TemporaryDirectory(prefix="cputune-") as folder:
            _sweep(task.recv(), Path(folder), report, _Hangup(task))
    except Exception as error:  # importing the user's modules may raise anything
        cause = CputuneError(f"{type(error).__name__}: {error}")
        cause = error if isinstance(error, CputuneError) else cause
        report.send(News(Progress("done", str(cause), 1.0), error=cause))


def relay(errand: bytes, channel: str, stop_name: str) -> int:
    """The Dask task. Returns the exit status of the sweep's process, once that has ended."""
    import distributed

    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    stop = distributed.Event(stop_name)

    def unwanted() -> bool:
        # The scheduler cancels the tasks of a notebook that has died.
        return task.state == "cancelled" or bool(stop.is_set())

    with closing(distributed.Queue(channel)) as queue:
        # In this order, a client that has asked to stop and heard nothing need not wait.
        queue.put(pickle.dumps(News(Progress("starting", "Loading the workload", 0.0))))
        if unwanted():
            return 0
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with process, ours, Connection(os.dup(ours.fileno())) as link, suppress(EOFError, OSError):
            link.send_bytes(errand)
            while process.poll() is None or link.poll():
                if link.poll(RELAY_INTERVAL_S):
                    queue.put(link.recv_bytes())
                if unwanted():
                    with suppress(OSError):  # it has just ended, and its last news is waiting
                        ours.shutdown(socket.SHUT_WR)
        return process.returncode
