"""The user's server, seen from the worker that starts it: its processes and its port.

The sweep ends it together with the worker, whose process group and marked environment it has.
"""

import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from cputune.errors import CputuneError
from cputune.hardware.libraries import loaded_libraries
from cputune.settings.runtimes import runtimes_in
from cputune.workloads.command.programs import how_it_ended
from cputune.workloads.job import SCRATCH_VARIABLE
from cputune.workloads.service.isolation import server_environment

HOST = "127.0.0.1"
# A listener on any of these is the one that a connection to HOST reaches.
_REACHED = (HOST, "0.0.0.0", "::", f"::ffff:{HOST}")
SHOWN_BYTES, SEARCHED_BYTES = 2000, 2**20
POLL_S = 0.05
# Processes that together use less of a CPU than this, for this long, have finished loading.
IDLE_SHARE, IDLE_S = 0.15, 0.2


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port() -> int:
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        return int(reserved.getsockname()[1])


class Server:
    def __init__(self, argv: Sequence[str], port: int, variables: Mapping[str, str]) -> None:
        self.argv, self.port = argv, port
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the worker
        self._listeners: list[psutil.Process] = []
        self._runtime = tempfile.TemporaryDirectory(dir=os.environ.get(SCRATCH_VARIABLE))
        try:
            self._popen = subprocess.Popen(
                argv,
                env={**server_environment(argv, Path(self._runtime.name)), **variables},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise CputuneError(f"the server could not be started: {error.strerror}") from None

    def processes(self) -> list[psutil.Process]:
        """The worker adopts orphans, so these include a server that went to the background."""
        return list(filter(is_alive, psutil.Process().children(recursive=True)))

    def _holders(self, status: str) -> dict[psutil.Process, set[tuple[str, int]]]:
        """The local addresses of each process's sockets in one state."""
        found = {}
        for process in self.processes():
            with suppress(psutil.Error):
                sockets = process.net_connections("tcp")
                found[process] = {(s.laddr[0], s.laddr[1]) for s in sockets if s.status == status}
        return found

    def _on_port(self, status: str) -> list[psutil.Process]:
        ours = {(address, self.port) for address in _REACHED}
        return [process for process, held in self._holders(status).items() if held & ours]

    def listeners(self) -> list[psutil.Process]:
        """Nothing is sent until there is one, as another program may have taken the port."""
        self._listeners = self._on_port(psutil.CONN_LISTEN)
        return self._listeners

    def other_addresses(self) -> list[str]:
        held = self._holders(psutil.CONN_LISTEN).values()
        return sorted({f"{address}:{port}" for each in held for address, port in each})

    def acceptors(self, connections: int) -> set[psutil.Process]:
        """The processes that take up some new connections. A worker that is loading takes none."""
        with ExitStack() as idle:
            for _ in range(connections):
                with suppress(OSError):
                    idle.enter_context(socket.create_connection((HOST, self.port), POLL_S))
                    time.sleep(0.002)  # or the first worker to wake would take them all
            return set(self._on_port(psutil.CONN_ESTABLISHED))

    def _output(self) -> str:
        end = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), SHOWN_BYTES, max(end - SHOWN_BYTES, 0))
        return tail.decode(errors="replace").strip()

    def fallback(self) -> str:
        """The first warning of the module `tuned`. Its words are cputune's, and may be stored."""
        start = os.pread(self._log.fileno(), SEARCHED_BYTES, 0).decode(errors="replace")
        found = re.search(r"Warning: cputune: (.{1,200})", start)
        return found[1].strip() if found else ""

    def failure(self, problem: str, *details: str) -> CputuneError:
        """The server's own text may hold secrets, so it goes in notes, which are never stored."""
        error = CputuneError(problem)
        for detail in filter(None, details):
            error.add_note(detail)
        if output := self._output():  # last, or what follows would look like part of it
            error.add_note(f"The server's output ended:\n{output}")
        return error

    def check(self) -> None:
        """Raise if the server has ended, or no longer has the port."""
        if any(map(is_alive, self._listeners)):
            return
        had_port = bool(self._listeners)
        if self.listeners():
            return
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(1.0 if had_port else 0)
        code = self._popen.returncode
        if not had_port and (code is None or (code == 0 and self.processes())):
            return  # it is still starting
        if code is None:
            raise self.failure("the server stopped listening")
        ended = how_it_ended(code)
        if any(words in self._output().lower() for words in ("already in use", "eaddrinuse")):
            ended += ", as a port that it needs is in use"
        raise self.failure(f"the server {ended}")

    def cpu_s(self) -> dict[int, float]:
        """The CPU time so far of each process."""
        used = {}
        for process in self.processes():
            with suppress(psutil.Error):
                used[process.pid] = sum(process.cpu_times()[:2])
        return used

    def wait_until_idle(self, patience_s: float) -> bool:
        """Returns whether it came to rest."""
        deadline, before = time.monotonic() + patience_s, self.cpu_s()
        while time.monotonic() < deadline:
            time.sleep(IDLE_S)
            now = self.cpu_s()
            used_s = sum(now.values()) - sum(before.values())
            if now.keys() == before.keys() and used_s < IDLE_SHARE * IDLE_S:
                return True
            before = now
        return False

    def forks_after_loading(self) -> bool:
        """Whether a process that holds a thread pool's library has forked the other listeners."""
        parents = set()
        for process in self.listeners():
            with suppress(psutil.Error):
                parents.add(process.ppid())
        masters = parents & {process.pid for process in self._listeners}
        return any(runtimes_in(loaded_libraries(pid)) for pid in masters)

    def memory_bytes(self) -> int:
        """Pages that workers share count once, where the system can tell."""
        total = 0
        for process in self.processes():
            with suppress(psutil.Error):
                memory = process.memory_full_info() if psutil.LINUX else process.memory_info()
                total += getattr(memory, "pss", memory.rss)
        return total
