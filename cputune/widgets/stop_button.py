"""Stop, for a kernel that may be busy with a cell."""

from collections.abc import Callable
from pathlib import Path

import anywidget
import traitlets


class StopButton(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("stop_button.js").read_text(encoding="utf-8")

    state = traitlets.Enum(("idle", "running", "stopping"), "idle").tag(sync=True)
    sweep = traitlets.Int().tag(sync=True)
    """Counts the sweeps. A click that waited behind a cell must not stop a later one."""
    comm_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__()
        self.comm_id = self.model_id
        self.on_msg(lambda _, sent, __: stop() if sent.get("stop") == self.sweep else None)

    def arm(self, running: bool) -> None:
        self.sweep += 1
        self.state = "running" if running else "idle"

    def heard(self) -> None:
        if self.state == "running":
            self.state = "stopping"
