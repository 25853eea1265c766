"""The OpenMP runtime behind a library: which one it is, and what it was started with."""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from cputune.errors import UnsupportedError
from cputune.settings.runtimes import GNU_OPENMP, INTEL_OPENMP
from cputune.settings.variables import with_agreeing

INFINITE_BLOCKTIME = 2**31 - 1
ACTIVE_SPIN_COUNT = 30_000_000_000  # what OMP_WAIT_POLICY=ACTIVE means to GNU OpenMP
PAUSE_SOFT, PAUSE_HARD = 1, 2


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


class OpenMP:
    def __init__(self, path: str) -> None:
        # PyDLL keeps the interpreter's lock, which makes these short calls cheaper.
        self.library = ctypes.PyDLL(path)
        self.runtime = INTEL_OPENMP if hasattr(self.library, "kmp_get_blocktime") else GNU_OPENMP
        self.library.omp_get_max_threads()  # Intel's reads its variables at the first call
        self._can_fork, self._stranded = True, False
        # Intel's restarts by itself, unless this variable says not to. scikit-learn sets it so.
        restarts = os.environ.get("KMP_INIT_AT_FORK", "").upper() != "FALSE"
        if self.runtime is GNU_OPENMP or not restarts:
            os.register_at_fork(before=self._release_threads, after_in_child=self._forked)

    def _release_threads(self) -> None:
        """A child would wait for ever on the pool's threads. Both processes start new ones."""
        omp = self.library
        threads, dynamic = omp.omp_get_max_threads(), omp.omp_get_dynamic()
        levels = omp.omp_get_max_active_levels()
        depth = PAUSE_SOFT if self.runtime is GNU_OPENMP else PAUSE_HARD  # It ends the threads.
        pause = getattr(omp, "omp_pause_resource_all", None)
        self._can_fork = pause is not None and pause(depth) == 0
        # A pause forgets the calling thread's settings.
        omp.omp_set_num_threads(threads)
        omp.omp_set_dynamic(dynamic)
        omp.omp_set_max_active_levels(levels)

    def _forked(self) -> None:
        self._stranded = self._stranded or not self._can_fork

    def check_alive(self) -> None:
        if self._stranded:
            raise UnsupportedError(
                "this OpenMP cannot restart its threads after a fork; make the first layer "
                'after forking, or start processes with "spawn".'
            )

    @property
    def wait(self) -> str | None:
        """Spin or sleep; None for the default, which spins for a while."""
        if self.runtime is GNU_OPENMP:
            return self._gnu_wait
        return {0: "sleep", INFINITE_BLOCKTIME: "spin"}.get(self.library.kmp_get_blocktime())

    @cached_property
    def _gnu_wait(self) -> str | None:
        if not hasattr(self.library, "omp_display_env"):  # an old one cannot be asked
            policy = os.environ.get("OMP_WAIT_POLICY", "").upper()
            return {"ACTIVE": "spin", "PASSIVE": "sleep"}.get(policy)
        # It tells its settings only by printing them.
        with tempfile.TemporaryFile() as printed:
            stderr = os.dup(2)
            try:
                os.dup2(printed.fileno(), 2)
                self.library.omp_display_env(1)
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
            printed.seek(0)
            found = re.search(rb"GOMP_SPINCOUNT = '(\d+)'", printed.read())
        spins = int(found[1]) if found else -1
        return "sleep" if spins == 0 else "spin" if spins >= ACTIVE_SPIN_COUNT else None

    def team(self, threads: int) -> int:
        """How many threads a parallel region really gets. Several variables can withhold some."""
        members: list[None] = []
        join = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(members.append)
        dynamic = self.library.omp_get_dynamic()
        self.library.omp_set_dynamic(0)
        try:  # Intel's and LLVM's runtimes have GNU's entry points too
            ctypes.CDLL(self.library._name).GOMP_parallel(join, None, threads, 0)
        finally:
            self.library.omp_set_dynamic(dynamic)
        return len(members)

    def check_wait(self, wait: str | None) -> None:
        if wait and self.wait != wait:
            raise UnsupportedError(
                f"{self.runtime.name} has already started without wait={wait}, and keeps one "
                "policy per process; ask for it in the first layer of a new process."
            )


_runtime_in = cache(OpenMP)


def serving(library: ctypes.CDLL | None = None) -> OpenMP | None:
    """The runtime that the loader gives a library now: one in the global scope beats its own."""
    process = ctypes.CDLL(None)
    for scope in (process, library):
        if symbol := getattr(scope, "omp_get_max_threads", None):
            info = _SymbolInfo()
            process.dladdr(symbol, ctypes.byref(info))
            return _runtime_in(os.fsdecode(info.file))
    return None


@contextmanager
def starting_with(wait: str | None) -> Iterator[None]:
    """A runtime that starts in this block waits as asked. The environment is then put back."""
    wanted = with_agreeing(INTEL_OPENMP.wait[wait], os.environ) if wait else {}
    before = {name: os.environ.get(name) for name in wanted}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
