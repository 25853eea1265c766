"""ct.dashboard."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import ipywidgets as w
from IPython.display import display
from markupsafe import Markup

from cputune.api.result import Result, load
from cputune.api.update import Update
from cputune.disk import AnyPath, reaching
from cputune.errors import CputuneError, InputError
from cputune.hardware.detect import machine
from cputune.present import fragments
from cputune.widgets import history, parts
from cputune.widgets.controls import Controls
from cputune.widgets.result_panel import ResultPanel
from cputune.widgets.runner import Runner
from cputune.workloads.base import Workload

DEFAULT_FOLDER = "cputune-runs"
_EARLIER = "Reopen an earlier sweep…"
_KEPT = Markup("<p>The dashboard's last result. Run the cell to get the controls back.</p>")


class Dashboard(w.VBox):  # type: ignore[misc]
    """Controls, Run and Stop, and the result. `.result` is the one on show."""

    def __init__(self, subject: Workload | Result | None, folder: Path) -> None:
        self._folder = folder
        self._runner: Runner | None = None
        self._path: Path | None = None
        self._snapshots: list[Any] = []
        self._listing = False
        self.run_button = w.Button(description="Run", button_style="primary", icon="play")
        self.stop_button = w.Button(description="Stop", icon="stop", disabled=True)
        self.progress = w.FloatProgress(max=1)
        self.status, self.notice = parts.classed(parts.html(), "ct-status"), parts.html()
        self.earlier = parts.classed(
            w.Dropdown(description="saved", layout={"width": "290px"}), "ct-right"
        )
        self.panel = ResultPanel(lambda: self._runner.hurry() if self._runner else None)
        self.controls = None
        bar, above = [self.earlier], []
        if not isinstance(subject, Result):
            self.controls = Controls(subject, machine(), self._describe)
            bar = [self.run_button, self.stop_button, self.status, self.earlier]
            above = [self.controls.widget]
        below = [self.progress, self.notice, self.panel.widget]
        super().__init__([*above, parts.classed(parts.line(*bar), "ct-bar"), *below])
        parts.classed(self, "ct-dashboard", *fragments.CLASSES.split())
        parts.reveal(self.progress, False)
        self.run_button.on_click(lambda _: self.run())
        self.stop_button.on_click(lambda _: self.stop())
        parts.watch([self.earlier], self._reopen)
        self._list_earlier()
        if self.controls:
            self.controls.refresh()
        if isinstance(subject, Result):
            self._present(subject)

    @property
    def result(self) -> Result | None:
        """The result on show; during a sweep, what had been measured at the last redraw."""
        return self.panel.result

    def run(self) -> None:
        """Press Run. It returns at once."""
        if self._runner or not (self.controls and self.controls.sweep):
            return
        workload, options = self.controls.sweep
        parts.say(self.notice, "")
        try:
            self._path = history.new_file(self._folder, workload.name)
        except OSError as error:
            self._path = None
            problem = f"This sweep is not being saved: {self._folder}: {error.strerror}."
            parts.say(self.notice, f"{problem} Give ct.dashboard another folder=.", error=True)
        runner = Runner(workload, {**options, "save": self._path}, self._redraw, self._ended)
        self._runner, self.progress.value = runner, 0
        self.panel.clear()
        parts.say(self.status, "Starting")
        self._arm()
        runner.thread.start()

    def stop(self) -> None:
        """Press Stop. What was measured is kept."""
        if runner := self._runner:
            runner.stop.set()

    def wait(self, timeout: float | None = None) -> Result | None:
        """The result, once the sweep has ended or `timeout` seconds have passed."""
        if runner := self._runner:
            runner.thread.join(timeout)
        return self.result

    def close(self) -> None:
        if hasattr(self, "_runner"):
            self.stop()
        super().close()

    def _describe(self) -> None:
        assert self.controls
        self.run_button.disabled = bool(self._runner) or not self.controls.sweep
        if not self._runner:
            parts.say(self.status, self.controls.estimate)

    def _arm(self) -> None:
        """Set every control for a sweep that is running, or for none."""
        assert self.controls
        running = bool(self._runner)
        self.stop_button.disabled, self.earlier.disabled = not running, running
        parts.reveal(self.progress, running)
        self.controls.lock(running)

    def _redraw(self, update: Update) -> None:
        assert self._runner
        self.progress.value = update.fraction
        parts.say(self.status, update.message)
        if result := update.result():
            self.panel.show(result, live=True)
        self.panel.canvas.await_paint(self._runner.stop.is_set)

    def _ended(self, result: Result | None, problem: str) -> None:
        try:
            with suppress(OSError):
                if self._path and not self._path.stat().st_size:
                    self._path.unlink()
            if problem:
                parts.say(self.notice, problem, error=True)
            if result:
                self._present(result)
            self._list_earlier(self._path)
        finally:
            self._runner = None
            self._arm()

    def _list_earlier(self, current: Path | None = None) -> None:
        paths = history.saved(self._folder)
        self._listing = True
        self.earlier.options = [(_EARLIER, ""), *((history.title(path), path) for path in paths)]
        self.earlier.value = current if current in paths else ""
        self._listing = False
        parts.reveal(self.earlier, paths)

    def _reopen(self) -> None:
        if self._listing or not self.earlier.value:
            return
        try:
            result = load(self.earlier.value)
        except CputuneError as error:
            parts.say(self.notice, str(error), error=True)
            return
        parts.say(self.notice, "")
        self.panel.clear()
        self._present(result)

    def _present(self, result: Result) -> None:
        self.panel.show(result)
        for snapshot in self._snapshots:
            snapshot.update(self._snapshot(), raw=True)

    def _snapshot(self) -> dict[str, str]:
        """What a notebook keeps when its kernel is gone. The live dashboard's style hides it."""
        kept = Result(self.result.run.stored()) if self.result else None
        inside = _KEPT + Markup(kept._repr_html_()) if kept else ""
        html = Markup('<div class="ct-snapshot">{}</div>').format(inside)
        return {"text/html": str(html), "text/plain": repr(kept) if kept else ""}

    def _ipython_display_(self) -> None:
        show: Any = display
        show(self._repr_mimebundle_(), raw=True)
        self._snapshots += filter(None, [show(self._snapshot(), raw=True, display_id=True)])

    def __repr__(self) -> str:
        return "The cputune dashboard. Run this cell in JupyterLab to use it."


def dashboard(
    subject: Workload | Result | AnyPath | None = None, *, folder: AnyPath = DEFAULT_FOLDER
) -> Dashboard:
    """Tune in widgets: a built-in layer, or the workload given. A result or its file is explored.

    Each sweep is saved to a new file in `folder`, from where it can be reopened.
    """
    if isinstance(subject, str | os.PathLike):
        subject = load(subject)
    if not isinstance(subject, Workload | Result | None):
        raise InputError(
            f"a {type(subject).__name__} cannot be shown in the dashboard; give one workload, "
            "such as ct.function(fn), or one result."
        )
    with reaching(folder or ".", "save to") as given:
        where = given.absolute()
    return Dashboard(subject, where)
