"""Keeping oneDNN's threads whole in PyTorch. The exported snippet carries this module."""

import functools
from typing import Any


@functools.cache
def _openmp() -> "Any":
    """The runtime that serves PyTorch, if any. One in the global scope beats its own."""
    import ctypes

    import torch

    # PyDLL keeps the interpreter's lock, which makes short calls cheaper.
    scopes = (ctypes.PyDLL(name) for name in (None, torch._C.__file__))
    return next((scope for scope in scopes if hasattr(scope, "omp_get_dynamic")), None)


@functools.cache
def _granted(threads: int) -> int:
    """How many of these threads a parallel region gets. Several variables can withhold some."""
    import ctypes

    members: list[None] = []
    join = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(members.append)
    ctypes.CDLL(_openmp()._name).GOMP_parallel(join, None, threads, 0)
    return len(members)


def _keep_full_team(*_: "Any") -> None:
    """oneDNN leaves out the work of a thread that it planned for and did not get.

    So the calling thread gives up dynamic teams, and asks for no more than OpenMP grants.
    """
    import torch

    if (threads := torch.get_num_threads()) > 1 and (openmp := _openmp()):
        if openmp.omp_get_dynamic():
            openmp.omp_set_dynamic(0)
        if _granted(threads) < threads:
            openmp.omp_set_num_threads(_granted(threads))
