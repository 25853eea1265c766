"""The keywords of a sweep other than its axes."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ipywidgets as w

from cputune.analysis.quality import parsed_floor
from cputune.envfile.baseline import read_baseline
from cputune.records.load import SERVICE
from cputune.settings.limits import checked_limits
from cputune.settings.params import Param
from cputune.widgets import offers, parts, typed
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
# An example, and what it means.
_PARAMS = "optional: batch_size=4,8,32", "Your own keywords, or {name} in a command."
_SERVICE_PARAMS = "optional: workers=1,2,4", "Worker counts to try, or any {name} in the command."
_NOT_FOR_SERVICES, _SERVICE_LIMITS = ("items", "gap"), "memory=2GB"
_SERVICE_OBJECTIVE = "The top rate within the p99 limit."


class OptionsForm:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.objective = parts.labelled(
            w.Dropdown(options=list(OBJECTIVES)), "objective", shown=False
        )
        self.budget = parts.classed(parts.entry("budget in seconds", width=180), "ct-right")
        self.fields = {name: parts.entry(name, _FOLDED[name][0], shown=False) for name in _FOLDED}
        self.params = parts.entry("params", width=220, shown=False)
        self._is_service, self._params_help = False, ""
        self._remarks = {name: parts.html() for name in (*_FOLDED, "objective", "budget", "params")}
        self._objective = Workload.default_objective
        aim = parts.line(self.objective, self._remarks["objective"], self.budget)
        self.widget = parts.field("objective", aim, self._remarks["budget"])
        self.params_widget = parts.field("params", self.params, self._remarks["params"])
        self.fold = parts.Fold("Quality, limits and baseline")
        self._lines = {
            n: parts.field(n, field, self._remarks[n]) for n, field in self.fields.items()
        }
        self.fold.body.children = list(self._lines.values())
        self._inputs = [self.objective, self.budget, self.params, *self.fields.values()]
        parts.watch(self._inputs, changed)

    def lock(self, locked: bool) -> None:
        for control in self._inputs:
            control.disabled = locked

    def follow(self, workload: Workload | type[Workload]) -> None:
        """Show this workload's defaults, and offer the objectives that it accepts."""
        self.budget.placeholder = f"{workload.default_budget_s:g}"
        self._is_service = workload.kind == SERVICE
        self.params.placeholder, self._params_help = (
            _SERVICE_PARAMS if self._is_service else _PARAMS
        )
        for name in _NOT_FOR_SERVICES:
            parts.reveal(self._lines[name], not self._is_service or self.fields[name].value)
        limits = _SERVICE_LIMITS if self._is_service else _FOLDED["limits"][0]
        self.fields["limits"].placeholder, chosen = limits, self.objective.value
        if workload.default_objective != self._objective:
            chosen = self._objective = workload.default_objective
        # The user's choice stays even if it is now refused, so that the refusal is shown.
        offered = {*offers.objectives(workload), chosen}
        self.objective.options = [name for name in OBJECTIVES if name in offered]
        self.objective.value = chosen

    def name_baseline(self, params: Iterable[Param]) -> None:
        """Say which value of each parameter the others are compared with."""
        if values := ", ".join(f"{param.name}={param.baseline_value}" for param in params):
            parts.say(self._remarks["params"], f"{self._params_help} The baseline has {values}.")

    def read(self, problems: list[str], *, params: bool, verbatim: bool) -> dict[str, Any]:
        found: dict[str, Any] = {"objective": self.objective.value}
        meaning = _SERVICE_OBJECTIVE if self._is_service else OBJECTIVES[found["objective"]]
        parts.say(self._remarks["objective"], meaning)
        with parts.remarked(self._remarks["budget"], "", problems):
            if self.budget.value.strip():
                found["budget"] = typed.number("budget", self.budget.value)
        parts.reveal(self.params_widget, params)
        with parts.remarked(self._remarks["params"], self._params_help, problems):
            if params and self.params.value.strip():
                found["params"] = typed.params(self.params.value, verbatim=verbatim)
        earlier, texts = len(problems), {n: f.value.strip() for n, f in self.fields.items()}
        for name, (_, advice, parsed) in _FOLDED.items():
            with parts.remarked(self._remarks[name], advice, problems):
                if texts[name]:
                    found[name] = parsed(texts[name])
        self.fold.holds(filter(texts.get, texts), wrong=len(problems) > earlier)
        return found
