"""Keeps the instances of one worker running for as long as any of them is being timed."""

import mmap
import os
from typing import NamedTuple


class StateSlot(NamedTuple):
    """An instance's place in a file with one byte for each, all zero as a slice starts."""

    file: str
    place: int


WARM, TIMED = 1, 2


class SharedStates:
    def __init__(self, slot: StateSlot) -> None:
        descriptor = os.open(slot.file, os.O_RDWR)
        try:
            self._states, self._place = mmap.mmap(descriptor, 0), slot.place
        finally:
            os.close(descriptor)

    def all_are(self, state: int) -> bool:
        """Say that this instance has reached `state`, and see whether the others have."""
        self._states[self._place] = state
        return min(self._states[:]) >= state

    def close(self) -> None:
        """Nobody waits for an instance that has finished or failed."""
        self._states[self._place] = TIMED
        self._states.close()
