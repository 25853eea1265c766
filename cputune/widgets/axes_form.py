"""The rows of ticks for a workload's axes. What is ticked is what runs."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w

from cputune.hardware.machine import Machine
from cputune.kernels.backends import BACKEND, DEFAULT_BACKEND
from cputune.models.backends import PRECISION
from cputune.settings.axes import AFFINITY, LAUNCH_AXES, THREADS
from cputune.settings.axis import Value
from cputune.settings.space import named_grid, thread_counts
from cputune.widgets import offers, parts, typed
from cputune.widgets.axis_row import AxisRow
from cputune.workloads.base import Workload
from cputune.workloads.layers.weighted import Weighted

_RARE = LAUNCH_AXES.keys() - {THREADS.name, AFFINITY.name}
_ENV_HELP = "Any variables, each with its values."


class AxesForm:
    def __init__(self, machine: Machine, changed: Callable[[], None]) -> None:
        self._machine, self._changed = machine, changed
        self._is_layer: bool | None = None
        self._was_automatic = False
        self.rows: dict[str, AxisRow] = {}
        self._kept: dict[str, AxisRow] = {}
        """Also the rows of earlier workloads, whose ticks come back with them."""
        self.automatic = w.Checkbox(description="Let cputune choose", indent=False)
        self.variables = parts.entry("env", "NAME=a,b OTHER=1,2", shown=False)
        self._advice, self._env_remark = parts.html(), parts.html()
        self._heading = parts.field("axes", parts.line(self.automatic, self._advice))
        self._env = parts.field("env", self.variables, self._env_remark)
        self.widget = parts.classed(w.VBox(), "ct-rows")
        self.fold = parts.Fold("More axes")
        parts.watch([self.automatic, self.variables], changed)

    def _tick_usual(self) -> None:
        counts = thread_counts(self._machine)
        usual: dict[str, list[Value]] = {
            BACKEND.name: [DEFAULT_BACKEND],
            THREADS.name: [counts[0], counts[len(counts) // 2]],
            AFFINITY.name: ["none", "cores"],
        }
        for name, row in self.rows.items():
            both_ways = row.axis.is_flag and name not in _RARE
            row.tick(row.axis.values if both_ways else usual.get(name, ()))

    def follow(self, workload: Workload | type[Workload]) -> None:
        """Offer this workload's axes. Ticks stay, unless it is another sort of workload."""
        is_layer = isinstance(workload, Weighted)
        fresh, self._is_layer = is_layer != self._is_layer, is_layer
        self._kept, self.rows = ({} if fresh else self._kept | self.rows), {}
        # The backend comes first, as what the other rows offer depends on it.
        for axis in sorted(workload.axes, key=lambda a: a.name != BACKEND.name):
            row = old = self._kept.get(axis.name)
            if not row or row.axis != axis:
                row = AxisRow(axis, self._machine, self._changed)
                row.tick(old.ticked() if old else ())
            self.rows[axis.name] = row
        if fresh:
            # What is worth trying in a program depends on what it loads, which only a worker sees.
            self.automatic.value, self.variables.value = not is_layer, ""
        automatic, before = self.automatic.value, self._was_automatic
        self._was_automatic = automatic
        if automatic and not before:
            for row in self.rows.values():
                row.tick(())
        elif is_layer and not automatic and (fresh or before) and not self._any_set():
            self._tick_usual()

    def _any_set(self) -> bool:
        return any(row.is_set() for row in self.rows.values())

    def _folded(self) -> list[str]:
        if self.automatic.value:
            return [name for name in self.rows if name not in (BACKEND.name, PRECISION.name)]
        return [name for name in self.rows if name in _RARE]

    def _arrange(self) -> None:
        folded = self._folded()
        shown = [row.widget for name, row in self.rows.items() if name not in folded]
        self.widget.children = [self._heading, *shown]
        self.fold.body.children = [*(self.rows[name].widget for name in folded), self._env]
        advice = "Tick values to sweep; an axis with none is left alone."
        if self.automatic.value:
            where = "here or under" if shown else "under"
            advice = f"It tries what suits the workload, and what you tick {where} More axes."
        parts.say(self._advice, advice)

    def _variables(self, problems: list[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        with parts.remarked(self._env_remark, _ENV_HELP, problems):
            found = typed.variables(self.variables.value)
            named_grid({"env": found}, (), self._machine)
        if found and not problems:
            read = (f"{name}: {' | '.join(values)}" for name, values in found.items())
            parts.say(self._env_remark, "; ".join(read))
        return found

    def read(
        self, workload: Workload | None, problems: list[str], *, locked: bool
    ) -> dict[str, Any]:
        """The axes that are named, as keywords of ct.sweep."""
        self._arrange()
        self.automatic.disabled = self.variables.disabled = locked
        axes: dict[str, Any] = {}
        backends: list[Value] = []
        wrong: dict[str, list[str]] = {name: [] for name in (*self.rows, "env")}
        for name, row in self.rows.items():
            refusals = {
                value: offers.refusal(workload, self._machine, name, value, backends)
                for value in row.boxes
                if workload
            }
            row.restrict(refusals, locked=locked)
            axes[name] = row.read(wrong[name])
            if name == BACKEND.name and workload:
                backends = axes[name] or self._left_alone(workload)
        axes["env"] = self._variables(wrong["env"])
        problems += [problem for found in wrong.values() for problem in found]
        folded = [*self._folded(), "env"]
        self.fold.holds(
            (name for name in folded if axes[name] or wrong[name]),
            wrong=any(wrong[name] for name in folded),
        )
        named = {name: values for name, values in axes.items() if values}
        return {BACKEND.name: backends} | named if named and backends else named

    def _left_alone(self, workload: Workload) -> list[Value]:
        """The baseline's backend. Unless it is named, a layer moves to a library of its choice."""
        own = workload.complete({}).get(BACKEND.name)
        return [] if own is None or self.automatic.value else [own]
