"""A chart on the page. The kernel draws it; the page only shows it and reports back."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import altair as alt
import anywidget
import traitlets

from cputune.charts.render import svg
from cputune.present import fragments

HERE = Path(__file__).parent
# A page that was closed never answers.
ANSWER_TIMEOUT_S = 1.0
# The answer itself makes JupyterLab repaint its kernel indicator.
AFTERMATH_S = 0.05
POLL_S = 0.05


class Canvas(anywidget.AnyWidget):
    _esm = (HERE / "canvas.js").read_text(encoding="utf-8")
    _css = fragments.CSS + (HERE / "dashboard.css").read_text(encoding="utf-8")

    picture = traitlets.Unicode().tag(sync=True)
    selected = traitlets.Int(-1).tag(sync=True)
    """The row to mark. A click on a mark sets it."""

    def __init__(self) -> None:
        super().__init__()
        self._asked, self._painted = 0, threading.Event()
        self._watched = False
        self.on_msg(self._heard)

    def draw(self, chart: alt.TopLevelMixin) -> None:
        self.picture = str(svg(chart))

    def _heard(self, _: object, content: dict[str, Any], __: object) -> None:
        self._watched = True
        if content.get("painted") == self._asked:
            self._painted.set()

    def await_paint(self, give_up: Callable[[], bool]) -> None:
        """Until the page has painted everything sent so far, by any widget."""
        self._painted.clear()
        self._asked += 1
        self.send({"paint": self._asked})
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while self._watched and not give_up():
            if self._painted.wait(POLL_S):
                time.sleep(AFTERMATH_S)
                return
            self._watched = time.monotonic() < deadline
