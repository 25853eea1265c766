"""ct.dashboard."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w
from IPython.display import display

from cputune.api.result import Result, load
from cputune.api.sweep import sweep
from cputune.api.update import Update
from cputune.disk import AnyPath, reaching
from cputune.errors import CputuneError, InputError
from cputune.hardware.detect import machine
from cputune.present import fragments
from cputune.present.errors import error_text
from cputune.widgets import history, interrupt, parts
from cputune.widgets.controls import Controls
from cputune.widgets.notebook_form import shell
from cputune.widgets.page import Page
from cputune.widgets.result_panel import ResultPanel
from cputune.widgets.runner import Runner
from cputune.widgets.stop_button import StopButton
from cputune.workloads.base import Workload

_EARLIER = "Reopen an earlier sweep…"
_MOVED = "The sweep goes on, and a newer dashboard shows it."


def _execution() -> tuple[object, object]:
    """The cell that is running, and this run of it."""
    request = getattr(shell(), "parent_header", None) or {}
    return request.get("metadata", {}).get("cellId"), request.get("msg_id")


class Dashboard(w.VBox):  # type: ignore[misc]
    """Controls, Run and Stop, and the result. `.result` is the one on show."""

    def __init__(self, subject: Workload | Result | None, folder: Path) -> None:
        self._folder = folder
        self._runner: Runner | None = None
        self._made_by = _execution()
        self._typed_codes: dict[Path | None, str] = {}
        """The workloads as they were typed, by the file of each sweep."""
        self._listing = self._refused = False
        self.run_button = w.Button(description="Run", button_style="primary", icon="play")
        self.continue_button = w.Button(
            description="Continue", icon="forward", tooltip="Go on from what has been measured"
        )
        self._path: Path | None = None
        self.stop_button = StopButton(self.stop)
        self.page = Page()
        self.progress = w.FloatProgress(max=1)
        self.status, self.notice = parts.classed(parts.html(), "ct-status"), parts.html()
        self.earlier = parts.classed(parts.labelled(w.Dropdown(), "saved"), "ct-right", "ct-saved")
        self.panel = ResultPanel(lambda: self._runner.hurry() if self._runner else None)
        self.controls = None
        bar, above = [self.earlier], []
        if not isinstance(subject, Result):
            self.controls = Controls(subject, machine(), self._describe)
            bar = [
                self.run_button,
                self.continue_button,
                self.stop_button,
                self.status,
                self.earlier,
            ]
            above = [self.controls.widget]
        below = [self.progress, self.notice, self.panel.widget, self.page]
        super().__init__([*above, parts.classed(parts.line(*bar), "ct-bar"), *below])
        parts.classed(self, "ct-dashboard", *fragments.CLASSES.split())
        parts.reveal(self.progress, False)
        self.run_button.on_click(lambda _: self.panel.exports.handover.when_current(self.run))
        self.continue_button.on_click(lambda _: self.resume())
        parts.reveal(self.continue_button, False)
        parts.watch([self.earlier], self._reopen)
        self._list_earlier()
        if self.controls:
            self.controls.refresh()
            interrupt.listen_in_kernel()
            Runner.join_oldest(self, self._take_over)
        if isinstance(subject, Result):
            self._present(subject)

    @property
    def result(self) -> Result | None:
        """The result on show; during a sweep, what had been measured at the last redraw."""
        return self.panel.result

    def run(self) -> None:
        """Press Run. It returns at once."""
        if not self.controls or (self._runner and self._runner.watchers[0] is self):
            return
        self.controls.reread()
        parts.say(self.notice, self.controls.problem, error=True)
        if not self.controls.sweep:
            self._refused = True
            return
        self._let_go()
        workload, options = self.controls.sweep
        try:
            path = history.new_file(self._folder, workload.name)
        except OSError as error:
            path = None
            problem = f"This sweep is not being saved: {self._folder}: {error.strerror}."
            parts.say(self.notice, f"{problem} Give ct.dashboard another folder=.", error=True)
        runner = Runner(workload.name, path, partial(sweep, workload, save=path, **options), self)
        self._typed_codes[path] = self.controls.picker.source.code
        self._watch(runner, "Starting")
        runner.start()

    def resume(self) -> None:
        """Press Continue: the sweep on show goes on for as long again. It returns at once."""
        if (result := self.result) and result.can_resume and self.controls and not self._runner:
            runner = Runner(result.run.header.workload.name, self._path, result.resume, self)
            self._watch(runner, "Continuing")
            runner.start()

    def stop(self) -> None:
        """Press Stop. What was measured is kept."""
        if runner := self._runner:
            runner.stop.set()
            self.stop_button.heard()

    def wait(self, timeout: float | None = None) -> Result | None:
        """The result, once the sweep has ended or `timeout` seconds have passed."""
        if runner := self._runner:
            runner.done.wait(timeout)
        return self.result

    def close(self) -> None:
        if getattr(self, "controls", None):
            assert self.controls
            self.controls.picker.close()
            if self._runner and self._runner.watchers == [self]:
                self.stop()
        super().close()

    def _clear(self, path: Path | None) -> None:
        """Make way for the sweep in this file."""
        self.panel.clear()
        self.panel.exports.typed_code = self._typed_codes.get(path, "")

    def _watch(self, runner: Runner, status: str) -> None:
        self._runner, self.progress.value = runner, 0
        self._clear(runner.path)
        self.page.keep_unfinished(runner.name, runner.path)
        parts.reveal(self.continue_button, False)
        parts.say(self.status, status)
        self._arm()

    def _take_over(self, runner: Runner) -> None:
        """A sweep outlives its cell's output, and would block this dashboard unseen."""
        for older in runner.watchers:
            if isinstance(older, Dashboard):
                parts.say(older.status, _MOVED)
                self._typed_codes |= older._typed_codes
        self._watch(runner, "Running")
        parts.say(self.notice, f"This is the sweep of {runner.name} that was already running.")

    def _let_go(self) -> None:
        """Leave a sweep that was taken over. If this cell's last run began it, it is replaced."""
        if runner := self._runner:
            owner = runner.watchers[0]
            runner.watchers.remove(self)
            if isinstance(owner, Dashboard):
                (cell, run), (own_cell, own_run) = owner._made_by, self._made_by
                if cell and cell == own_cell and run != own_run:
                    runner.stop.set()

    def _describe(self) -> None:
        assert self.controls
        if not self._runner:
            problem = fragments.note(" ".join(self.controls.problem.splitlines()[:2]), "problem")
            self.status.value = str(problem or fragments.note(self.controls.estimate))
            if self._refused:
                parts.say(self.notice, "")
            self._refused = False

    def _arm(self) -> None:
        """Set every control for a sweep that is running, or for none."""
        assert self.controls
        running = bool(self._runner)
        self.run_button.disabled = self.earlier.disabled = running
        self.stop_button.arm(running)
        parts.reveal(self.progress, running)
        self.controls.lock(running)

    def redraw(self, runner: Runner, update: Update) -> None:
        if runner is not self._runner:
            return
        self.progress.value = update.fraction
        parts.say(self.status, update.message)
        if update.stage == "planning":
            parts.say(self.notice, f"{update.message}.")
        if result := update.result():
            self.panel.show(result, live=True)
        self.panel.canvas.await_paint(runner.stop.is_set)

    def ended(self, runner: Runner, result: Result | None, problem: str) -> None:
        if runner is not self._runner:
            return
        try:
            with suppress(OSError):
                if runner.path and not runner.path.stat().st_size:
                    runner.path.unlink()
            if problem or runner.path:
                parts.say(self.notice, problem, error=True)
            self._path = runner.path
            self._present(result)
            self._list_earlier(runner.path)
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
        self._clear(self.earlier.value)
        try:
            result, problem = load(self.earlier.value), ""
        except CputuneError as error:
            result, problem = None, error_text(error)
        parts.say(self.notice, problem, error=True)
        self._present(result)

    def _present(self, result: Result | None) -> None:
        can_go_on = bool(self.controls and result and result.can_resume and result.verdict.is_open)
        if result:
            self.panel.show(result, continues=can_go_on)
        parts.reveal(self.continue_button, can_go_on)
        self.page.keep(result)

    def _ipython_display_(self) -> None:
        show: Any = display
        show(self._repr_mimebundle_(), raw=True)
        self.page.display_kept()

    def __repr__(self) -> str:
        return "The cputune dashboard. Run this cell in JupyterLab to use it."


def dashboard(
    subject: Workload | Result | AnyPath | None = None, *, folder: AnyPath = history.DEFAULT_FOLDER
) -> Dashboard:
    """Tune in widgets: the workload given, or one picked there. A result or its file is explored.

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
