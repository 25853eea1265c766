"""What to tune: the user's own work, or a built-in layer."""

from collections.abc import Callable, Collection

from markupsafe import Markup

from cputune.widgets import parts
from cputune.widgets.file_forms import CommandForm, OnnxForm, ServiceForm
from cputune.widgets.layer_form import LayerForm
from cputune.widgets.notebook_form import NotebookForm, shell
from cputune.widgets.source import Given, Source
from cputune.workloads.base import Workload


class Picker:
    def __init__(self, given: Workload | None, changed: Callable[[], None]) -> None:
        self._changed = changed
        names = dict(getattr(shell(), "user_ns", {}))
        self.sources: list[Source] = [Given(given, names)] if given else []
        if not given:
            forms = (NotebookForm, OnnxForm, CommandForm, ServiceForm, LayerForm)
            self.sources = [form(changed) for form in forms]
        self.tabs = parts.tabs((source.label, source) for source in self.sources)
        self.tabs.value = self.sources[-1]
        self._form, self.remark = parts.line(self.source.widget), parts.html()
        heading = parts.html(Markup("<b>{}</b>").format(given.name)) if given else self.tabs
        self.widget = parts.field("workload", heading, self._form, self.remark)
        parts.watch([self.tabs], self._switched)
        self._shell = None if given else shell()
        if self._shell:
            self._shell.events.register("post_run_cell", self._cell_ran)

    @property
    def source(self) -> Source:
        source: Source = self.tabs.value
        return source

    def _switched(self) -> None:
        self.source.forget()
        self.source.look_around()
        self._changed()
        self._form.children = [self.source.widget]

    def _cell_ran(self, _: object) -> None:
        if not self.tabs.disabled:
            self.source.look_around()

    def close(self) -> None:
        if self._shell:
            self._shell.events.unregister("post_run_cell", self._cell_ran)
            self._shell = None

    def lock(self, locked: bool) -> None:
        for control in (self.tabs, *(each for source in self.sources for each in source.inputs)):
            control.disabled = locked

    def read(self, problems: list[str]) -> Workload | None:
        with parts.remarked(self.remark, "", problems):
            workload = self.source.workload()
        if problems:
            return None
        parts.say(self.remark, self.source.advice)
        return workload

    def check_call(self, workload: Workload, params: Collection[str], problems: list[str]) -> None:
        with parts.remarked(self.remark, self.source.advice, problems):
            self.source.check_call(workload, params)
