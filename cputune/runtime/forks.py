"""Keeping converted models usable on both sides of a fork.

A child process inherits a backend's thread pool without its threads, and would hang or abort in
it. So a backend is closed before a fork, and each side opens its own at its next call. One that
has no threads stays open, and both sides then share its weights.
"""

import os
import threading
import time
import weakref
from typing import Any

from .fallback import Fallback

LONGEST_WAIT_S = 10

LOCK = threading.RLock()
"""Held while a backend is opened, so that no fork comes in between."""

_open: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
_closing: weakref.WeakSet[Any] = weakref.WeakSet()
_unreleased: weakref.WeakSet[Any] = weakref.WeakSet()
_inherited: list[Any] = []


class _LastAttribute:
    """A backend's weak references end before its attributes do, while its threads still run.

    This is released after all of its other attributes, and so shows that it has really closed.
    """


def _close(backend: Any) -> None:
    _closing.add(backend)
    backend._last_attribute = last = _LastAttribute()
    _unreleased.add(last)


def close_before_forking(owner: object, backends: dict[Any, Any]) -> None:
    """While `owner` lives, each fork first closes those of `backends` that need it."""
    _open[owner] = backends


def require_safe() -> None:
    if _inherited:
        raise Fallback("the process was forked during a long call of the model in another thread")


def _before() -> None:
    LOCK.acquire()
    is_alone = threading.active_count() == 1  # A call in another thread could hold a lock.
    for backends in list(_open.values()):
        for key in list(backends):
            if not (is_alone and getattr(backends[key], "survives_fork", False)):
                _close(backends.pop(key))
    deadline = time.monotonic() + LONGEST_WAIT_S
    while _unreleased and time.monotonic() < deadline:  # Other threads are finishing their calls.
        time.sleep(0.001)


def _in_child() -> None:
    _inherited.extend(_closing)  # A running call kept these alive, and closing them would hang.
    LOCK.release()


os.register_at_fork(before=_before, after_in_parent=LOCK.release, after_in_child=_in_child)
