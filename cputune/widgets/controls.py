"""The form that describes a sweep."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w

from cputune.engine.request import check_request, with_quality
from cputune.engine.service.request import for_service
from cputune.errors import CputuneError
from cputune.hardware.machine import Machine
from cputune.present.errors import error_text
from cputune.records.load import SERVICE
from cputune.settings.axes import AFFINITY, THREADS
from cputune.widgets import offers, parts
from cputune.widgets.axes_form import AxesForm
from cputune.widgets.machine_panel import MachinePanel
from cputune.widgets.options_form import OptionsForm
from cputune.widgets.picker import Picker
from cputune.widgets.source import Source
from cputune.workloads.base import Workload

_NOTHING = 'Nothing is ticked. Tick a value to try, or "Let cputune choose".'


class Controls:
    def __init__(
        self, workload: Workload | None, machine: Machine, changed: Callable[[], None]
    ) -> None:
        self._machine, self._changed = machine, changed
        self._locked, self._refreshing = False, False
        self.sweep: tuple[Workload, dict[str, Any]] | None = None
        """The arguments of ct.sweep; None while there is a problem."""
        self.estimate = self.problem = ""

        self.picker = Picker(workload, self.refresh)
        self.machine = MachinePanel(machine)
        self._forms: dict[Source, tuple[OptionsForm, AxesForm]] = {}
        self._form = parts.classed(w.VBox(), "ct-form")
        self._show_tab()
        self.widget = parts.classed(w.HBox([self._form, self.machine.widget]), "ct-controls")

    def _show_tab(self) -> None:
        """Each tab has its own options and ticks, so that a look at another changes nothing."""
        if (source := self.picker.source) not in self._forms:
            self._forms[source] = OptionsForm(self.refresh), AxesForm(self._machine, self.refresh)
        self.options, self.axes = self._forms[source]
        if self.axes.widget in self._form.children:
            return
        folds = (self.axes.fold, self.options.fold)
        self._form.children = [
            self.picker.widget,
            self.options.params_widget,
            self.options.widget,
            self.axes.widget,
            parts.line(*(fold.toggle for fold in folds)),
            *(fold.body for fold in folds),
        ]

    def lock(self, locked: bool) -> None:
        self._locked = locked
        for part in (self.picker, self.options, self.machine):
            part.lock(locked)
        self.refresh()

    def reread(self) -> None:
        """Take up a function that was redefined, or a file that was changed."""
        self.picker.source.forget()
        self.refresh()

    def refresh(self) -> None:
        """Bring every remark, `sweep`, `estimate` and `problem` up to date with the controls."""
        if self._refreshing:
            return
        self._refreshing, self.sweep, self.estimate = True, None, ""
        try:
            self.problem = self._read()
        except CputuneError as error:
            self.problem = error_text(error)
        finally:
            self._refreshing = False
        self._changed()

    def _read(self) -> str:
        """The first problem, if there is one."""
        problems: list[str] = []
        self._show_tab()
        workload, source = self.picker.read(problems), self.picker.source
        shown = source.last_valid  # a typing slip lifts no refusal
        self.options.follow(shown or source.usual_class)
        is_program = hasattr(shown, "argv")
        options = self.options.read(problems, params=source.takes_params, verbatim=is_program)
        if workload and not problems:
            self.picker.check_call(workload, options.get("params", ()), problems)
        if shown and "quality" in options:
            try:
                shown = with_quality(shown)
            except CputuneError as error:
                problems.append(error_text(error))
        self.axes.follow(shown or source.usual_class)
        axes = self.axes.read(shown, problems, locked=self._locked)
        if problems or not workload:
            return problems[0]
        named, automatic = bool(axes or options.get("params")), self.axes.automatic.value
        if not (named or automatic):
            return _NOTHING
        if named and automatic:
            options["auto"] = True
        self.machine.follow(
            axes.get(AFFINITY.name, []), max(axes.get(THREADS.name, []), default=None)
        )
        request = check_request(workload, self._machine, axes, **options)
        if workload.kind == SERVICE:
            request = for_service(request)
        self.estimate = offers.estimate(request)
        self.options.name_baseline(request.workload.params)
        self.sweep = workload, axes | options
        return ""
