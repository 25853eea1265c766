"""Stop, for a kernel that may be busy with a cell."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

import anywidget
import traitlets

from cputune.widgets.notebook_form import shell

_numbers = count(1)
_stops: dict[int, Callable[[], None]] = {}


def _press(sent: Mapping[str, int]) -> None:
    """The page names the sweep, as a click that waited behind a cell must not stop a later one."""
    if stop := _stops.get(sent["stop"]):
        stop()


class StopButton(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("stop_button.js").read_text(encoding="utf-8")

    state = traitlets.Enum(("idle", "running", "stopping"), "idle").tag(sync=True)
    sweep = traitlets.Int().tag(sync=True)

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__()
        self._stop = stop
        self.on_msg(lambda _, sent, __: _press(sent))
        handlers = getattr(getattr(shell(), "kernel", None), "control_handlers", {})
        handlers["cputune_stop"] = lambda _, __, message: _press(message["content"])

    def arm(self, running: bool) -> None:
        _stops.pop(self.sweep, None)
        if running:
            self.sweep = next(_numbers)
            _stops[self.sweep] = self._stop
        self.state = "running" if running else "idle"

    def heard(self) -> None:
        if self.state == "running":
            self.state = "stopping"
