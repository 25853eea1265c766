"""The control for one axis: values to tick, a place for others, and a line of explanation."""

from collections.abc import Callable, Collection, Mapping

import ipywidgets as w

from cputune.hardware.machine import Machine
from cputune.settings.axis import Axis, Value
from cputune.widgets import parts
from cputune.widgets.offers import offered

_EXAMPLES = {"count": "others: 3, 6", "affinity": "CPUs: 0-3,8"}


def _word(axis: Axis, value: Value) -> str:
    return (axis.words or ("off", "on"))[bool(value)] if axis.is_flag else str(value)


class AxisRow:
    def __init__(self, axis: Axis, machine: Machine, changed: Callable[[], None]) -> None:
        self.axis, self._machine, self._kind = axis, machine, axis.kind
        self.boxes = {
            value: parts.classed(
                w.Checkbox(description=_word(axis, value), indent=False), "ct-chip"
            )
            for value in offered(axis, machine)
        }
        self.others = parts.entry(
            f"other {axis.name}", _EXAMPLES.get(self._kind, ""), 100, shown=False
        )
        self.remark = parts.html()
        controls = list(self.boxes.values())
        if self._kind in _EXAMPLES:
            controls.append(self.others)
        self.widget = parts.field(axis.name, parts.line(*controls), self.remark)
        self.widget.add_class(f"ct-axis-{axis.name}")
        self._refusals: Mapping[Value, str] = {}
        parts.watch(controls, changed)

    def tick(self, values: Collection[Value]) -> None:
        for value, box in self.boxes.items():
            box.value = value in values

    def restrict(self, refusals: Mapping[Value, str], *, locked: bool) -> None:
        """Grey out the values that have a reason; with `locked`, all of them."""
        self._refusals = {value: reason for value, reason in refusals.items() if reason}
        for value, box in self.boxes.items():
            box.disabled = locked or value in self._refusals
            box.tooltip = self._refusals.get(value)
            (box.add_class if box.tooltip else box.remove_class)("ct-refused")
        self.others.disabled = locked

    def ticked(self) -> list[Value]:
        return [v for v, box in self.boxes.items() if box.value and v not in self._refusals]

    def is_set(self) -> bool:
        return bool(self.ticked() or self.others.value.strip())

    def _typed(self) -> list[Value]:
        words = self.others.value.replace(", ", ",").split()
        return [value for word in words for value in self.axis.parsed(word)]

    def read(self, problems: list[str]) -> list[Value]:
        """The values to sweep. One that is wrong is named in the remark and in `problems`."""
        typed: list[Value] = []
        reasons = " ".join(dict.fromkeys(self._refusals.values()))
        advice = f"{self.axis.help} Struck out: {reasons}" if reasons else self.axis.help
        with parts.remarked(self.remark, advice, problems):
            typed = [self.axis.checked(value, self._machine) for value in self._typed()]
        return list(dict.fromkeys([*self.ticked(), *typed]))
