"""Ending a call that is under way, and leaving its worker able to answer."""

import signal
from typing import Self

SIGNAL = signal.SIGUSR2


class _Interrupted(BaseException):
    """Unlike KeyboardInterrupt, no library takes it as a request to return a partial result."""


class Interruptible:
    """Inside the `with` block, the first SIGNAL ends the block. Any later one does nothing."""

    has_fired = False

    def __enter__(self) -> Self:
        self._is_open = True
        signal.signal(SIGNAL, self._fire)
        return self

    def _fire(self, *_: object) -> None:
        if self._is_open:
            self._is_open, self.has_fired = False, True
            raise _Interrupted

    def __exit__(self, *_: object) -> bool:
        """The code that was interrupted may have raised another error while it cleaned up."""
        self._is_open = False
        return self.has_fired
