"""Starting a Python process that runs one of cputune's modules."""

import select
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import cputune

_BOOT = (
    "import sys; home, module, descriptor = sys.argv[1:]; del sys.argv[1:]; "
    "sys.path.append(home); __import__(module); sys.modules[module].serve(int(descriptor))"
)


class Handle(Protocol):
    """The part of Popen that a worker needs."""

    pid: int
    returncode: int | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def terminate(self) -> None: ...


class Child(NamedTuple):
    handle: Handle
    connection: socket.socket
    output: IO[bytes]
    """Its standard output and standard error together."""


def readable(descriptors: Sequence[int], timeout_ms: int) -> bool:
    poller = select.poll()  # unlike select, it takes descriptors above 1023
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(timeout_ms))


def start_child(
    module: str,
    environment: Mapping[str, str] | None = None,
    *,
    python: str | None = None,
    home: Path | None = None,
    **options: Any,
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    """Run `module.serve(descriptor)` in a session of its own, so that its tree can be signalled.

    The descriptor is the other end of the returned socket. `home` is where `python` finds
    cputune, and `options` go to Popen.
    """
    home = home or Path(cputune.__file__).parents[1]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for end in (ours, theirs):
            end.setblocking(True)  # whatever default timeout the notebook has set
        process = subprocess.Popen(
            [python or sys.executable, "-P", "-c", _BOOT, str(home), module, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            env=environment,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            **options,
        )
        return process, ours.dup()
