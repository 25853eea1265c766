"""Ends a sweep's processes, also when the process that started them is killed.

Every worker's environment names the sweep's scratch folder, and its descendants inherit
that. So they are found even after their parent has died or they have left its session.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

POLL_S = 0.2
# Time for joblib's and multiprocessing's trackers to clear /dev/shm once the rest has ended.
GRACE_S = 0.5


def marked(variable: str, scratch: str) -> "list[psutil.Process]":
    import psutil

    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(variable) == scratch:
                found |= {process, *process.children(recursive=True)}
    return list(found)


def end_all(processes: "Collection[psutil.Process]") -> None:
    """Ask first, then kill."""
    import psutil

    def alive(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for process in processes:
            for number in signals:
                with suppress(psutil.Error):
                    process.send_signal(number)
        deadline = time.monotonic() + GRACE_S
        while (processes := list(filter(alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.002)


def clean_up(variable: str, scratch: str) -> None:
    for _ in range(3):  # a process may have started another while it was being ended
        if not (processes := marked(variable, scratch)):
            break
        end_all(processes)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    parent, *sweep = sys.argv[1:]
    while os.getppid() == int(parent):
        time.sleep(POLL_S)
    clean_up(*sweep)
