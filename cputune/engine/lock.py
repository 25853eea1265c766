"""One sweep at a time on a machine, since two would spoil each other's timings."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cputune.errors import InputError
from cputune.workloads.job import SCRATCH_VARIABLE

# Not under TMPDIR, which differs between users and between batch jobs on one machine.
DEFAULT_LOCK = "/tmp/cputune.lock"
LOCK_VARIABLE = "CPUTUNE_LOCK"
POLL_S = 0.1


@contextmanager
def machine_lock(while_waiting: Callable[[], None]) -> Iterator[None]:
    """`while_waiting` is called at each failed try, and may raise to give up."""
    if SCRATCH_VARIABLE in os.environ:
        raise InputError(
            "a sweep cannot start inside another sweep's workload, whose timings it would spoil; "
            'if a script that is being swept calls it, put that under if __name__ == "__main__":'
        )
    path = os.environ.get(LOCK_VARIABLE) or DEFAULT_LOCK
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)  # other users must be able to lock it too
        os.close(created)
    with open(path, "rb") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                while_waiting()
                time.sleep(POLL_S)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if the process has forked
