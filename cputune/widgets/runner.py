"""A sweep in a thread, so that the kernel stays free, with time for redraws between slices."""

import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from cputune.api.result import Result
from cputune.api.sweep import sweep
from cputune.api.update import Update
from cputune.errors import CputuneError
from cputune.present.errors import error_text
from cputune.widgets.interrupt import set_on_interrupt
from cputune.workloads.base import Workload

MIN_REDRAW_GAP_S = 0.4
# Redraws come out of the sweep's budget: this keeps them to a seventh of it.
MEASURING_PER_REDRAW = 6


class Runner:
    """`redraw` is called while every worker is suspended; `ended` gets a result or an error."""

    def __init__(
        self,
        workload: Workload,
        options: Mapping[str, Any],
        redraw: Callable[[Update], None],
        ended: Callable[[Result | None, str], None],
    ) -> None:
        self._redraw, self._ended = redraw, ended
        self.stop = threading.Event()
        self._due, self._message = 0.0, ""
        self._partial: Callable[[], Result | None] = lambda: None
        self.thread = threading.Thread(
            target=self._run, args=(workload, options), name="cputune-sweep", daemon=True
        )

    def hurry(self) -> None:
        """Redraw at the next pause between slices."""
        self._due, self._message = 0.0, ""

    def _progress(self, update: Update) -> None:
        self._partial, began = update.result, time.monotonic()
        ending = update.stage == "done" or self.stop.is_set()
        if began >= self._due and update.message != self._message and not ending:
            self._message = update.message
            self._redraw(update)
            now = time.monotonic()
            if self._message:  # or else `hurry` was called meanwhile
                self._due = now + max(MIN_REDRAW_GAP_S, MEASURING_PER_REDRAW * (now - began))

    def _run(self, workload: Workload, options: Mapping[str, Any]) -> None:
        try:
            with set_on_interrupt(self.stop):
                result = sweep(workload, progress=self._progress, stop=self.stop, **options)
        except CputuneError as error:
            self._ended(self._partial(), error_text(error))
        except Exception:  # a thread's traceback would reach no cell
            self._ended(self._partial(), traceback.format_exc())
        else:
            self._ended(result, "")
