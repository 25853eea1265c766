"""A sweep in a thread, so that the kernel stays free, with time for redraws between slices."""

import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Protocol

from cputune.api.result import Result
from cputune.api.update import Update
from cputune.errors import CputuneError
from cputune.present.errors import error_text
from cputune.widgets.interrupt import set_on_interrupt

MIN_REDRAW_GAP_S = 0.4
# Redraws come out of the sweep's budget: this keeps them to a seventh of it.
MEASURING_PER_REDRAW = 6


class Watcher(Protocol):
    def redraw(self, runner: "Runner", update: Update) -> None:
        """Called while every worker is suspended."""

    def ended(self, runner: "Runner", result: Result | None, problem: str) -> None: ...


class Runner:
    """Only the newest watcher is redrawn, as that takes time. All of them hear the end."""

    _running: ClassVar[list["Runner"]] = []
    _joining = threading.Lock()

    def __init__(
        self, name: str, path: Path | None, sweep: Callable[..., Result], watcher: Watcher
    ) -> None:
        """`sweep` takes `progress` and `stop`, and saves to `path` if there is one."""
        self.name, self.path = name, path
        self.watchers = [watcher]
        self.stop, self.done = threading.Event(), threading.Event()
        self._due, self._message = 0.0, ""
        self._partial: Callable[[], Result | None] = lambda: None
        self._thread = threading.Thread(
            target=self._run, args=(sweep,), name="cputune-sweep", daemon=True
        )

    def start(self) -> None:
        self._running.append(self)
        self._thread.start()

    @classmethod
    def join_oldest(cls, watcher: Watcher, joined: Callable[["Runner"], None]) -> None:
        """If this kernel has a sweep under way, watch it. It cannot end before `joined` returns."""
        with cls._joining:
            for runner in cls._running[:1]:
                joined(runner)
                runner.watchers.append(watcher)
                runner.hurry()

    def _ended(self, result: Result | None, problem: str) -> None:
        with self._joining:
            self._running.remove(self)
        try:
            for watcher in self.watchers[::-1]:
                watcher.ended(self, result, problem)
        finally:
            self.done.set()

    def hurry(self) -> None:
        """Redraw at the next pause between slices."""
        self._due, self._message = 0.0, ""

    def _progress(self, update: Update) -> None:
        self._partial, began = update.result, time.monotonic()
        ending = update.stage == "done" or self.stop.is_set()
        is_due = began >= self._due or update.stage == "planning"
        if is_due and update.message != self._message and not ending:
            self._message = update.message
            self.watchers[-1].redraw(self, update)
            now = time.monotonic()
            if self._message:  # or else `hurry` was called meanwhile
                self._due = now + max(MIN_REDRAW_GAP_S, MEASURING_PER_REDRAW * (now - began))

    def _run(self, sweep: Callable[..., Result]) -> None:
        try:
            with set_on_interrupt(self.stop):
                result = sweep(progress=self._progress, stop=self.stop)
        except CputuneError as error:
            self._ended(self._partial(), error_text(error))
        except Exception:  # a thread's traceback would reach no cell
            self._ended(self._partial(), traceback.format_exc())
        else:
            self._ended(result, "")
