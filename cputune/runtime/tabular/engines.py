"""One backend with one ensemble loaded, and the choice among several by the number of rows."""

import json
import os
from bisect import bisect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import forks
from .backends import engine_named
from .ensembles import Ensemble
from .links import choices
from .tables import Step, real

DESCRIPTION = "ensemble.json"
ORIGINAL = "original"
"""In place of a backend's name, it stands for the model's own method."""
ALL_THREADS = 0


def usable_threads() -> int:
    """OMP_NUM_THREADS if it is set, and otherwise the CPUs that the process may use."""
    if (given := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        return max(int(given), 1)
    try:
        from joblib import cpu_count
    except ImportError:  # A Booster does not need it.
        is_linux = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if is_linux else os.cpu_count() or 1
    return int(cpu_count())


class Engine:
    def __init__(self, ensemble: Ensemble, folder: Path, threads: int) -> None:
        """`folder` holds the ensemble's conversion for one backend."""
        described = json.loads((folder / DESCRIPTION).read_text())
        self.name, self._doubt = described["backend"], described["rounding"]
        self.ensemble, self.folder, self._threads = ensemble, folder, threads or usable_threads()
        self._opened: dict[None, Any] = {}
        if self._threads > 1:
            forks.close_before_forking(self, self._opened)
        self._open()

    def _open(self) -> Any:
        with forks.LOCK:
            if not self._opened:
                forks.require_safe()
                options = {"threads": self._threads, "ensemble": self.ensemble}
                self._opened[None] = engine_named(self.name)(self.folder, options, None)
            return self._opened[None]

    def method(self, name: str) -> Step:
        """A function from the rows that the ensemble has read to this method's answer."""
        ensemble, opened, reopen = self.ensemble, self._opened.get, self._open
        if finish := ensemble.finishers.get(name):
            return lambda rows: finish((opened(None) or reopen())((rows,))[0])
        classes, middle, doubt = ensemble.classes, ensemble.middle, self._doubt

        def labels(rows: Any) -> Any:
            chosen, is_close = choices((opened(None) or reopen())((rows,))[0], middle, doubt)
            if 1 in is_close.tobytes():  # Only the library's own rounding can settle a tie.
                chosen[is_close] = ensemble.choices(rows[is_close], 1)
            return classes.take(chosen)

        return labels


Route = Sequence[tuple[int, Engine | None]]
"""Each engine with the fewest rows that it takes, in order. None is the original."""


def routed(ensemble: Ensemble, route: Route, method: str, original: Step) -> Step:
    read, limits = ensemble.read, [rows for rows, _ in route[1:]]
    answers = [engine and engine.method(method) for _, engine in route]

    def answer(x: Any) -> Any:
        rows = read(x)
        chosen = answers[bisect(limits, len(rows))]
        return chosen(rows) if chosen else original(real(x))

    return answer
