"""Keeping converted models usable on both sides of a fork.

A child process inherits a backend's thread pool without its threads, and would hang or abort in
it. So every backend is closed before a fork, and each side opens its own at its next call.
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
_inherited: list[Any] = []


def close_before_forking(owner: object, backends: dict[Any, Any]) -> None:
    """While `owner` lives, `backends` is emptied before each fork."""
    _open[owner] = backends


def require_safe() -> None:
    if _inherited:
        raise Fallback("the process was forked during a long call of the model in another thread")


def _before() -> None:
    LOCK.acquire()
    for backends in list(_open.values()):
        _closing.update(backends.values())
        backends.clear()
    deadline = time.monotonic() + LONGEST_WAIT_S
    while _closing and time.monotonic() < deadline:  # Other threads are finishing their calls.
        time.sleep(0.001)


def _in_child() -> None:
    _inherited.extend(_closing)  # A running call kept these alive, and closing them would hang.
    LOCK.release()


os.register_at_fork(before=_before, after_in_parent=LOCK.release, after_in_child=_in_child)
