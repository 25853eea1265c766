"""Kernel > Interrupt, for a sweep that runs in a thread.

Python hands SIGINT to the main thread alone, and an idle kernel ignores it. Jupyter sends it to
the kernel's whole process group, though, so a small child there can listen in its place.
VS Code sends it to the kernel alone, so the kernel passes on what it hears as well.
"""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cputune.widgets.notebook_form import shell

# It may inherit the idle kernel's "ignore", and ends by itself when the kernel's pipe closes.
_LISTEN = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); print(flush=True); "
    "sys.stdin.read()"
)
_listening: list[threading.Event] = []


def _interrupted(*_: object) -> None:
    for event in _listening[:]:
        event.set()


def _cell_ended(outcome: object) -> None:
    if isinstance(getattr(outcome, "error_in_exec", None), KeyboardInterrupt):
        _interrupted()


@cache
def listen_in_kernel() -> None:
    """Call this from a cell. In a kernel that works otherwise, only the child listens."""
    if not (kernel := getattr(shell(), "kernel", None)):
        return
    shell().events.register("post_run_cell", _cell_ended)
    # ipykernel installs this handler when the cell ends. With no sweep, ours does nothing either.
    if getattr(kernel, "saved_sigint_handler", None) is signal.SIG_IGN:
        kernel.saved_sigint_handler = _interrupted


@contextmanager
def set_on_interrupt(event: threading.Event) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _LISTEN]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as listener:

        def wait() -> None:
            if listener.wait() == -signal.SIGINT:
                event.set()

        _listening.append(event)
        try:
            assert listener.stdout
            listener.stdout.readline()
            threading.Thread(target=wait, name="cputune-interrupt", daemon=True).start()
            yield
        finally:
            _listening.remove(event)
            listener.kill()
