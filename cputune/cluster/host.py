"""The remote side: a Dask task that runs `ct.sweep` in a process of its own, and relays updates.

In the Dask worker itself, the user's modules would stay imported after they were edited, an
OpenMP runtime could pin the worker, and a model would count against its memory limit.
"""

import os
import pickle
import socket
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Event
from traceback import format_exception_only
from typing import Any

from cputune.api.sweep import sweep
from cputune.api.update import Update
from cputune.cluster.package import PackagedWorkload
from cputune.engine.workers.child import start_child
from cputune.errors import CputuneError
from cputune.records.progress import Progress
from cputune.records.run import Run

# The Dask worker shares the CPUs that are being timed, so it wakes seldom.
RELAY_INTERVAL_S = 0.5


@dataclass(frozen=True, slots=True)
class RemoteSweep:
    """One machine's sweep."""

    packaged: PackagedWorkload
    options: dict[str, Any]
    cpus: tuple[int, ...]
    """The mask that the machine was described with; a task's thread may have another."""
    folder: str
    """The notebook's working directory, which is used if the host has it."""
    saved: tuple[str, bytes] | None
    """The name and contents of a result file to resume."""


@dataclass(frozen=True, slots=True)
class RemoteUpdate:
    progress: Progress
    run: Run | None = None
    error: CputuneError | None = None


def foreign(what: str, error: BaseException) -> CputuneError:
    """Another's exception. Its text may hold a secret, so it goes in a note."""
    own = CputuneError(f"{what} with {type(error).__name__}.")
    own.add_note(str(error))
    return own


def _failed(error: Exception) -> RemoteUpdate:
    own = error if isinstance(error, CputuneError) else foreign("the sweep failed", error)
    if own.__cause__:  # a pickle keeps notes, but not the cause
        own.add_note("".join(format_exception_only(own.__cause__)).strip())
    return RemoteUpdate(Progress("done", "The sweep failed", 1.0), error=own)


class _Disconnected(Event):
    """Set once the task has stopped sending, whether it chose to or its worker died."""

    def __init__(self, task: Connection) -> None:
        self._task = task

    def is_set(self) -> bool:
        return self._task.poll()


class _Reporter:
    def __init__(self, task: Connection) -> None:
        self._task, self._stage, self._due = task, "", 0.0

    def send(self, update: RemoteUpdate) -> None:
        with suppress(OSError):  # the worker has died, and the sweep is about to notice
            self._task.send_bytes(pickle.dumps(update))

    def __call__(self, update: Update) -> None:
        if update.stage != self._stage or time.monotonic() > self._due:
            result = update.result()
            progress = Progress(update.stage, update.message, update.fraction)
            self.send(RemoteUpdate(progress, result.run if result else None))
            self._stage, self._due = update.stage, time.monotonic() + RELAY_INTERVAL_S


def _sweep(wanted: RemoteSweep, folder: Path, report: _Reporter, stop: Event) -> None:
    if wanted.cpus:
        os.sched_setaffinity(0, wanted.cpus)
    with suppress(OSError):
        os.chdir(wanted.folder)
    try:
        workload = wanted.packaged.unpack(folder)
    except ImportError as error:
        raise CputuneError("cannot load the workload; install what it imports there.") from error
    save = None
    if wanted.saved:
        save = folder / wanted.saved[0]
        save.write_bytes(wanted.saved[1])
    sweep(workload, **wanted.options, save=save, progress=report, stop=stop)


def serve(descriptor: int) -> None:
    """The sweep's process. Its last update has the stage "done"."""
    os.set_inheritable(descriptor, False)
    task = Connection(descriptor)
    report = _Reporter(task)
    try:
        sys.path[:] = task.recv()
        with tempfile.TemporaryDirectory(prefix="cputune-") as folder:
            _sweep(task.recv(), Path(folder), report, _Disconnected(task))
    except Exception as error:  # importing the user's modules may raise anything
        report.send(_failed(error))


def relay(pickled: bytes, channel: str, stop_name: str) -> int:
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
        queue.put(pickle.dumps(RemoteUpdate(Progress("starting", "Loading the workload", 0.0))))
        if unwanted():
            return 0
        process, ours = start_child(__name__)
        with process, ours, Connection(os.dup(ours.fileno())) as link, suppress(EOFError, OSError):
            link.send(sys.path)  # Dask adds to it, as for `upload_file`
            link.send_bytes(pickled)
            while process.poll() is None or link.poll():
                if link.poll(RELAY_INTERVAL_S):
                    queue.put(link.recv_bytes())
                if unwanted():
                    with suppress(OSError):  # it has just ended, and its last update is waiting
                        ours.shutdown(socket.SHUT_WR)
        return process.returncode
