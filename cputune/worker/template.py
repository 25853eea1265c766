"""A template: a process that has only imported the workload's libraries, and forks workers."""

import gc
import os
import pickle
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from cputune.hardware.sysfs import read
from cputune.records.replies import Setup, TemplateReady
from cputune.settings.runtimes import PYTORCH, RUNTIMES
from cputune.worker import main
from cputune.worker.imports import import_logged
from cputune.worker.readback import runtimes_of_pool
from cputune.worker.usage import descendants, mapped_file_bytes

MESSAGE_BYTES = 2**20
# jemalloc, which Arrow carries, handles a fork by itself.
FORK_SAFE_THREADS = {"jemalloc_bg_thd"}


def _can_fork() -> bool:
    """A fork has none of its parent's other threads, and would wait for them for ever."""
    if not (trial := os.fork()):  # Pools that survive a fork, such as OpenBLAS's, end here.
        os._exit(0)
    os.waitpid(trial, 0)
    others = (task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid()))
    names = {read(task / "comm").strip() for task in others} - {""}
    return names <= FORK_SAFE_THREADS and not descendants()


def _resize_pools(changed: Mapping[str, str]) -> None:
    """Give the pools that are loaded already the sizes that they would have read at their start."""
    import threadpoolctl

    def asked(name: str) -> int | None:
        found = [each for each in RUNTIMES[name].thread_variables if each in os.environ]
        return int(changed[found[0]]) if found and found[0] in changed else None

    for pool in threadpoolctl.ThreadpoolController().lib_controllers:
        for name in runtimes_of_pool(pool.info()):
            # Setting even the same size brings back the threads that OpenBLAS ended for the fork.
            if count := asked(name) or (pool.internal_api == "openblas" and pool.num_threads):
                pool.set_num_threads(count)
    if "torch" in sys.modules and (count := asked(PYTORCH.name)):
        sys.modules["torch"].set_num_threads(count)


def _become_worker(variables: Mapping[str, str], descriptors: Sequence[int]) -> NoReturn:
    try:
        connection, output = descriptors
        os.setsid()
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        os.environ.update(variables)
        _resize_pools(variables)
        main.serve(connection, is_fork=True)
    finally:
        os._exit(1)


def _loaded(setup: Setup) -> TemplateReady:
    usual = gc.get_threshold()
    gc.set_threshold(main.SETUP_GC_THRESHOLD)
    main.enter(setup)
    import threadpoolctl  # noqa: F401 - Every fork needs it.

    import_logged(setup.import_log)
    gc.collect()  # Otherwise each fork would do it, and copy every page that holds an object.
    gc.set_threshold(*usual)
    sys.stdout.flush()
    return TemplateReady(_can_fork(), time.thread_time(), mapped_file_bytes())


def serve(descriptor: int) -> None:
    """The first message is a Setup. After that, a message asks to fork or to reap a worker."""
    with socket.socket(fileno=descriptor) as parent:
        parent.set_inheritable(False)
        parent.sendall(pickle.dumps(_loaded(pickle.loads(parent.recv(MESSAGE_BYTES)))))
        while True:
            message, descriptors, _, _ = socket.recv_fds(parent, MESSAGE_BYTES, 2)
            if not message:
                return
            if not descriptors:
                reply = os.waitstatus_to_exitcode(os.waitpid(pickle.loads(message), 0)[1])
            elif not (reply := os.fork()):
                parent.close()
                _become_worker(pickle.loads(message), descriptors)
            for each in descriptors:
                os.close(each)
            parent.sendall(pickle.dumps(reply))
