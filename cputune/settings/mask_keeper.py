"""Workers run this class, and the exported snippet carries its source."""

import os
import re
import threading


class _MaskKeeper(threading.local):
    """An OpenMP runtime pins the thread that loads it, so the next library would see one CPU.

    This gives the thread its mask back before each import. It finds no module itself.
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
            else:  # the program's own choice
                self.mask = mask
