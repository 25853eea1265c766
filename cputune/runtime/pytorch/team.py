"""Looking after PyTorch's team of OpenMP threads."""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from . import private

OMP_PAUSE_SOFT = 1


@functools.cache
def _openmp() -> Any:
    """The runtime that serves PyTorch, if any. One in the global scope beats PyTorch's own."""
    # PyDLL keeps the interpreter's lock, which makes short calls cheaper.
    scopes = (ctypes.PyDLL(None), private.library_scope())
    return next((scope for scope in scopes if hasattr(scope, "omp_get_dynamic")), None)


@functools.cache
def _granted(threads: int) -> int:
    """How many of these threads a parallel region gets. Several variables can withhold some."""
    members: list[None] = []
    join = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(members.append)
    ctypes.CDLL(_openmp()._name).GOMP_parallel(join, None, threads, 0)
    return len(members)


def keep_full_team(*_: Any) -> None:
    """oneDNN leaves out the work of a thread that it planned for and did not get.

    So the calling thread gives up dynamic teams, and asks for no more than OpenMP grants.
    """
    if (threads := torch.get_num_threads()) > 1 and (openmp := _openmp()):
        if openmp.omp_get_dynamic():
            openmp.omp_set_dynamic(0)
        if _granted(threads) < threads:
            openmp.omp_set_num_threads(_granted(threads))


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Run PyTorch's parallel loops on the calling thread alone. Other threads are not affected."""
    threads, openmp = torch.get_num_threads(), _openmp()
    # Once MKL has been given a count of its own, it no longer follows OpenMP's.
    set_mkl = getattr(private.library_scope(), "MKL_Set_Num_Threads_Local", lambda count: 0)
    mkl_threads = set_mkl(1)
    try:
        if openmp:
            openmp.omp_set_num_threads(1)
        yield
    finally:
        set_mkl(mkl_threads)
        if openmp:
            openmp.omp_set_num_threads(threads)


def dismiss_team() -> None:
    """End the calling thread's team. The next parallel loop starts another.

    A forked child would wait for ever for those threads. And while GNU OpenMP has more threads than
    CPUs, even idle ones, another library's team sleeps and is woken at each of its own loops.
    """
    if pause := getattr(_openmp(), "omp_pause_resource_all", None):
        pause(OMP_PAUSE_SOFT)


os.register_at_fork(before=dismiss_team)
