"""The one line that a sweep shows about itself when nobody asked for its progress."""

import shutil
import sys

from cputune.records.progress import Progress


def _watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stdout and sys.stdout.isatty())


class StatusLine:
    """In a notebook or a terminal it rewrites itself. In a log, only a wait is mentioned."""

    def __init__(self) -> None:
        self._live, self._stage, self._length = _watched(), "", 0

    def __call__(self, progress: Progress) -> None:
        if progress.stage == "waiting" and self._stage != "waiting":
            print(f"cputune: {progress.message}.", file=sys.stderr)
        # After these, workers start; so no slice runs while the line is being drawn.
        if progress.stage in ("starting", "confirming"):
            self._write(f"cputune: {progress.message} ({progress.fraction:.0%})")
        self._stage = progress.stage

    def clear(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        if self._live and (text or self._length):
            print(f"\r{text:<{self._length}}", end="" if text else "\r", flush=True)
            self._length = len(text)
