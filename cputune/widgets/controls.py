"""The form that describes a sweep."""

import shlex
from collections.abc import Callable
from typing import Any

import ipywidgets as w
from markupsafe import Markup

from cputune.engine.request import check_request
from cputune.errors import CputuneError, InputError
from cputune.hardware.machine import Machine
from cputune.kernels.backends import BACKEND, DEFAULT_BACKEND
from cputune.settings.axes import AFFINITY, LAUNCH_AXES, THREADS
from cputune.settings.axis import Value
from cputune.settings.space import named_grid, thread_counts
from cputune.settings.variables import split_values
from cputune.widgets import offers, parts
from cputune.widgets.axis_row import AxisRow
from cputune.widgets.layer_form import LayerForm
from cputune.widgets.machine_panel import MachinePanel
from cputune.workloads.base import Workload
from cputune.workloads.layers.weighted import Weighted

OBJECTIVES = {
    "latency": "The mean time of one call.",
    "p99": "The time that 99 calls in 100 stay under.",
    "throughput": "Calls per second, over all instances.",
    "cpu": "CPU time per call, over all threads.",
}
_BUDGET_HELP = "Seconds at most. A clear answer comes sooner."
_ENV_HELP = "Any variables, each with its values."


def _variables(text: str) -> dict[str, list[str]]:
    try:
        words = shlex.split(text)
    except ValueError:
        raise InputError("a quote is not closed; close it, or leave it out.") from None
    for word in words:
        if not word.partition("=")[2]:
            raise InputError(f"{word!r} has no values; write NAME=a,b.")
    variables: dict[str, list[str]] = {}
    for name, _, values in (word.partition("=") for word in words):
        variables.setdefault(name, []).extend(split_values(name, values))
    return variables


class Controls:
    def __init__(
        self, workload: Workload | None, machine: Machine, changed: Callable[[], None]
    ) -> None:
        self._given, self._machine, self._changed = workload, machine, changed
        self._locked, self._ready = False, False
        self._last_valid = workload
        self.sweep: tuple[Workload, dict[str, Any]] | None = None
        """The arguments of ct.sweep; None while a control shows an error."""
        self.estimate = ""

        self.layer = None if workload else LayerForm(self.refresh)
        applicable = workload.axes if workload else Weighted.axes
        # The backend comes first, as what the other rows offer depends on it.
        ordered = sorted(applicable, key=lambda axis: axis.name != BACKEND.name)
        self.rows = {axis.name: AxisRow(axis, machine, self.refresh) for axis in ordered}
        self._folded = LAUNCH_AXES.keys() - {THREADS.name, AFFINITY.name} | {"env"}
        self.automatic = w.Checkbox(description="Let cputune choose", indent=False)
        self.variables = w.Text(placeholder="NAME=a,b OTHER=1,2", layout={"width": "260px"})
        self.objective = w.Dropdown(options=list(OBJECTIVES), layout={"width": "110px"})
        self.budget = w.FloatText(Workload.default_budget_s, step=10, layout={"width": "110px"})
        self._remarks = {name: parts.html() for name in ("axes", "env", "objective", "budget")}
        self.machine = MachinePanel(machine)
        self._tick_defaults(workload)
        self.widget = self._arranged(workload)
        self._others = [self.automatic, self.variables, self.objective, self.budget]
        parts.watch(self._others, self.refresh)
        self._ready = True

    def _tick_defaults(self, workload: Workload | None) -> None:
        counts = thread_counts(self._machine)
        defaults: dict[str, list[Value]] = {
            BACKEND.name: [DEFAULT_BACKEND],
            THREADS.name: [counts[0], counts[len(counts) // 2]],
            AFFINITY.name: ["none", "cores"],
        }
        for name, row in self.rows.items():
            both_ways = row.axis.is_flag and name not in self._folded
            row.tick(row.axis.values if both_ways else defaults.get(name, ()))
        # What is worth trying in a program depends on what it loads, which only a worker sees.
        self.automatic.value = workload is not None and not isinstance(workload, Weighted)

    def _arranged(self, workload: Workload | None) -> Any:
        remarks, name = self._remarks, parts.html()
        if workload:
            name.value = str(Markup("<b>{}</b>").format(workload.name))
        rest = [row.widget for axis, row in self.rows.items() if axis in self._folded]
        rest.append(parts.field("env", self.variables, remarks["env"]))
        self._more = w.Accordion([w.VBox(rest)], titles=["More axes"])
        form = [
            self.layer.widget if self.layer else parts.field("workload", name),
            parts.field("objective", self.objective, remarks["objective"]),
            parts.field("budget", self.budget, remarks["budget"]),
            parts.field("axes", parts.line(self.automatic, remarks["axes"])),
            *(row.widget for axis, row in self.rows.items() if axis not in self._folded),
            self._more,
        ]
        columns = [parts.classed(w.VBox(form), "ct-form"), self.machine.widget]
        return parts.classed(w.HBox(columns), "ct-controls")

    def lock(self, locked: bool) -> None:
        self._locked = locked
        for control in self._others:
            control.disabled = locked
        if self.layer:
            self.layer.lock(locked)
        self.machine.lock(locked)
        self.refresh()

    def _axes(self, workload: Workload | None) -> dict[str, Any] | None:
        """The axes that the rows name, or None if one is wrong."""
        automatic, backends = self.automatic.value, list[Value]()
        axes: dict[str, Any] = {}
        for axis, row in self.rows.items():
            refusals = {
                value: offers.refusal(workload, self._machine, axis, value, backends)
                for value in row.boxes
                if workload
            }
            row.restrict(refusals, locked=self._locked or automatic)
            axes[axis] = row.read()
            backends = row.ticked() if axis == BACKEND.name else backends
        self.variables.disabled = self._locked or automatic
        try:
            axes["env"] = _variables(self.variables.value)
            named_grid({"env": axes["env"]}, (), self._machine)
            parts.say(self._remarks["env"], _ENV_HELP)
        except InputError as error:
            axes["env"] = None
            parts.say(self._remarks["env"], str(error), error=True)
        folded = [axis for axis, values in axes.items() if axis in self._folded and values != []]
        folded = [axis for axis in folded if axes[axis] != {}]
        self._more.titles = [f"More axes: {', '.join(folded)}" if folded else "More axes"]
        if automatic:
            return {}
        return None if None in axes.values() else {a: v for a, v in axes.items() if v}

    def refresh(self) -> None:
        """Bring every remark, `sweep` and `estimate` up to date with the controls."""
        if not self._ready:
            return
        workload = self.layer.read() if self.layer else self._given
        self._last_valid = workload or self._last_valid  # a typing slip lifts no refusal
        axes = self._axes(self._last_valid)
        advice = "Tick values to sweep; an axis with none is left alone."
        if self.automatic.value:
            advice = "It picks what suits the workload and this machine."
        parts.say(self._remarks["axes"], advice)
        objective, budget = self.objective.value, self.budget.value
        problem = "" if budget > 0 else f"budget={budget:g} is not valid; use a number above 0."
        parts.say(self._remarks["objective"], OBJECTIVES[objective])
        parts.say(self._remarks["budget"], problem or _BUDGET_HELP, error=bool(problem))
        self.sweep, self.estimate = None, "Correct the marked control to run a sweep."
        if workload and axes is not None and not problem:
            self.machine.follow(
                axes.get(AFFINITY.name, []), max(axes.get(THREADS.name, []), default=None)
            )
            options = {"objective": objective, "budget": budget}
            unset: dict[str, Any] = {"baseline": None, "timeout": None, "tolerance": None}
            try:
                request = check_request(
                    workload, self._machine, axes, gap=0, seed=0, **options, **unset
                )
                self.sweep, self.estimate = (workload, axes | options), offers.estimate(request)
            except CputuneError as error:
                parts.say(self._remarks["axes"], str(error), error=True)
        self._changed()
