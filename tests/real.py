"""Shared by the tests that start real workers."""

import threading
import time
from contextlib import suppress

import psutil

import cputune as ct
from cputune.workloads.job import SCRATCH_VARIABLE


def cell(source, earlier=()):
    """Run `source` as a notebook cell would, so that its functions are pickled by value."""
    namespace = {"__name__": "__main__", **dict(earlier)}
    exec(source, namespace)
    return namespace


def sleeper(body="pass"):
    """8 ms a call, or 1 ms with MODE=fast: a gain that no noise hides. `body` runs first."""
    source = f"""
import ctypes, os, signal, subprocess, sys, time
def nap():
    mode = os.environ.get("MODE")
    {body}
    time.sleep(0.001 if mode == "fast" else 0.008)
    return 42
"""
    return ct.function(cell(source)["nap"])


def race_only(workload, **options):
    """Sweep as far as the first round, for tests of what a worker ran with."""

    stop = threading.Event()

    def progress(update):
        if update.stage in ("racing", "playoff", "confirming"):
            stop.set()

    return ct.sweep(workload, progress=progress, stop=stop, **options)


def rows_by(result, axis):
    return {row.configuration.get(axis): row for row in result.summary.rows[1:]}


def processes_under(folder):
    """Living workers, and their descendants, of sweeps whose temporary folder is `folder`."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(SCRATCH_VARIABLE, "").startswith(str(folder)):
                found.append(process)
    return found


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds
