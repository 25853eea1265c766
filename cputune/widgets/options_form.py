"""The keywords of a sweep other than its axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as w

from cputune.analysis.quality import parsed_floor
from cputune.envfile.baseline import read_baseline
from cputune.settings.limits import checked_limits
from cputune.widgets import parts, typed
from cputune.workloads.base import Workload

OBJECTIVES = {
    "latency": "The mean time of a call.",
    "p99": "What 99 calls in 100 stay under.",
    "throughput": "Calls per second, in all.",
    "cpu": "CPU time per call.",
}


def _limits(text: str) -> dict[str, float]:
    return checked_limits(typed.assignments(text, "p99=150ms"))


def _baseline(path: str) -> str:
    read_baseline(path, ())
    return path


def _items(text: str) -> float | str:
    return text if text.isidentifier() else typed.number("items", text)


# For each: an example, what it means, and how it is read.
_FOLDED: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "quality": (
        "cosine:0.999 or same_label:0.99",
        "A floor that lets a model try bfloat16 and int8.",
        parsed_floor,
    ),
    "limits": ("p99=150ms memory=2GB", "A row that breaks one cannot win.", _limits),
    "baseline": ("production.env", "An env file with today's settings.", _baseline),
    "items": ("32, or a param's name", "Items in one call; costs are then per item.", _items),
    "gap": ("0", "Idle seconds between calls.", partial(typed.number, "gap")),
    "timeout": ("automatic", "Seconds for set-up or one call.", partial(typed.number, "timeout")),
    "tolerance": (
        "automatic",
        "The relative error allowed in the output.",
        partial(typed.number, "tolerance"),
    ),
}
_PARAMS_HELP = "Your own keywords, or {name} in a command."


class OptionsForm:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.objective = parts.labelled(
            w.Dropdown(options=list(OBJECTIVES)), "objective", shown=False
        )
        self.budget = parts.classed(parts.entry("budget in seconds", width=180), "ct-right")
        self.fields = {name: parts.entry(name, _FOLDED[name][0], shown=False) for name in _FOLDED}
        self.params = parts.entry("params", "optional: batch_size=4,8,32", 220, shown=False)
        self._remarks = {name: parts.html() for name in (*_FOLDED, "objective", "budget", "params")}
        self._objective = Workload.default_objective
        aim = parts.line(self.objective, self._remarks["objective"], self.budget)
        self.widget = parts.field("objective", aim, self._remarks["budget"])
        self.params_widget = parts.field("params", self.params, self._remarks["params"])
        self.fold = parts.Fold("Quality, limits and baseline")
        self.fold.body.children = [
            parts.field(name, field, self._remarks[name]) for name, field in self.fields.items()
        ]
        self._inputs = [self.objective, self.budget, self.params, *self.fields.values()]
        parts.watch(self._inputs, changed)

    def lock(self, locked: bool) -> None:
        for control in self._inputs:
            control.disabled = locked

    def follow(self, workload: Workload) -> None:
        """Show this workload's defaults."""
        self.budget.placeholder = f"{workload.default_budget_s:g}"
        if workload.default_objective != self._objective:
            self.objective.value = self._objective = workload.default_objective

    def read(self, problems: list[str], *, params: bool, verbatim: bool) -> dict[str, Any]:
        found: dict[str, Any] = {"objective": self.objective.value}
        parts.say(self._remarks["objective"], OBJECTIVES[found["objective"]])
        with parts.remarked(self._remarks["budget"], "", problems):
            if self.budget.value.strip():
                found["budget"] = typed.number("budget", self.budget.value)
        parts.reveal(self.params_widget, params)
        with parts.remarked(self._remarks["params"], _PARAMS_HELP, problems):
            if params and self.params.value.strip():
                found["params"] = typed.params(self.params.value, verbatim=verbatim)
        earlier, texts = len(problems), {n: f.value.strip() for n, f in self.fields.items()}
        for name, (_, advice, parsed) in _FOLDED.items():
            with parts.remarked(self._remarks[name], advice, problems):
                if texts[name]:
                    found[name] = parsed(texts[name])
        self.fold.holds(filter(texts.get, texts), wrong=len(problems) > earlier)
        return found
