"""The one line that shows a sweep's progress, in a terminal, a notebook or a log."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from cputune.records.progress import Progress

BAR_WIDTH = 10


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Display:
    """It has no thread and draws only when called, which a sweep does between slices."""

    def __init__(self, log_stages: bool) -> None:
        self._log_stages, self._notebook = log_stages, _in_notebook()
        self._stream = sys.stdout if self._notebook else sys.stderr  # a notebook's stderr is red
        self._live = self._notebook or bool(self._stream and self._stream.isatty())
        self._fractions: dict[str, float] = {}
        self._logged: set[tuple[str, str]] = set()
        self._line = ""

    def __call__(self, progress: Progress, name: str = "") -> None:
        """`name` is the machine's, where several sweep at once. The bar is then their mean."""
        self._fractions[name] = progress.fraction
        message = f"{name}: {progress.message}" if name else progress.message
        message = "".join(c if c.isprintable() else " " for c in message)
        logged = self._log_stages and not self._live and progress.stage != "done"
        is_lasting = progress.stage in ("waiting", "planning")
        if (logged or is_lasting) and (name, progress.stage) not in self._logged:
            self._logged.add((name, progress.stage))
            self.clear()
            print(f"cputune: {message}.", file=sys.stderr)
        # A browser paints after this returns, when the next slice of a race is already running.
        disturbs = self._notebook and not name and progress.stage == "racing"
        if self._live and not disturbs:
            fraction = fmean(self._fractions.values())
            bar = "#" * round(BAR_WIDTH * fraction)
            self._draw(f"cputune: [{bar:-<{BAR_WIDTH}}] {fraction:4.0%} {message}")

    def clear(self) -> None:
        self._draw("")

    def _draw(self, line: str) -> None:
        line = line[: shutil.get_terminal_size().columns - 1]
        if line != self._line:
            padded = line.ljust(len(self._line))
            print(f"\r{padded}", end="" if line else "\r", file=self._stream, flush=True)
            self._line = line


@contextmanager
def display(*, log_stages: bool = False) -> Iterator[Display]:
    """A line that rewrites itself and is gone at the end.

    A log gets only the reason for a wait and the plan for a long job. With `log_stages`, it also
    gets a line as each stage begins.
    """
    shown = Display(log_stages)
    try:
        yield shown
    finally:
        shown.clear()
