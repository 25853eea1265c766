"""Keeping a process on the CPUs that it was given.

A snippet that has no runtime holds the same code; see export/snippet.template.
"""

import os
import re
import sys
import threading
from collections.abc import Collection
from contextlib import suppress


class MaskKeeper(threading.local):
    """An OpenMP runtime pins the thread that loads it, so the next library would see one CPU.

    This import hook gives the thread its mask back before each import. It finds no module itself.
    """

    def __init__(self) -> None:
        self.mask, self.runtimes = os.sched_getaffinity(0), self._runtimes()

    def _runtimes(self) -> set[bytes]:
        with open("/proc/self/maps", "rb") as file:
            return set(re.findall(rb"/.*/lib[gi]?omp[-.5].*", file.read()))

    def find_spec(self, *_: object) -> None:
        if (mask := os.sched_getaffinity(0)) != self.mask:
            before, self.runtimes = self.runtimes, self._runtimes()
            if self.runtimes != before and mask < self.mask:
                os.sched_setaffinity(0, self.mask)
            else:  # The program chose this mask itself.
                self.mask = mask


def pin(cpus: Collection[int], keep_mask: bool) -> None:
    """Move every thread onto `cpus`. `keep_mask` is for a process whose OpenMP binds threads."""
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):  # The thread has just ended.
            if not os.sched_getaffinity(thread) <= set(cpus):
                os.sched_setaffinity(thread, cpus)
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, MaskKeeper)]
    if keep_mask:
        sys.meta_path.insert(0, MaskKeeper())
