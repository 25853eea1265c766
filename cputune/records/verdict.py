"""The answer of a sweep."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from cputune.records.header import Objective, Question
from cputune.records.remarks import Remark
from cputune.settings.axes import label
from cputune.settings.axis import Value

Outcome = Literal[
    "improved",
    "keep",
    "inconclusive",
    "unconfirmed",
    "none-fits",
    "faster",
    "slower",
    "same",
    "wrong",
]
"""The last four answer `versus` and `check`."""

SAME_WITHIN = 1.05
MIN_PAIRS, FEWEST_PAIRS = 4, 2
"""The pairs of fresh processes that a verdict needs: usually, and for a large difference."""
# An interval whose ends are further apart than this factor is not worth reading.
WIDEST_SHOWN = 5

_BETTER: dict[Objective, str] = {
    "latency": "faster than",
    "p99": "faster at the 99th percentile than",
    "throughput": "the throughput of",
    "cpu": "less CPU time per call than",
}


def interval_text(low: float, high: float) -> str:
    """Such as "1.55-1.70". Of a very wide interval, only the end that says something is given."""
    if high <= WIDEST_SHOWN * low:
        return f"{low:.2f}-{high:.2f}"
    return f"from {low:.2f}" if low > 1 else f"up to {high:.2f}" if high < 1 else "too wide to tell"


@dataclass(frozen=True, slots=True)
class Estimate:
    """A speedup over the baseline, with a 95% interval if there was enough data for one."""

    speedup: float
    low: float | None = None
    high: float | None = None
    samples: int = 0
    """Pairs of processes, in confirmation."""
    processes: int = 1
    """The challenger's processes, where it was not confirmed."""

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return "too few measurements for an interval"
        return f"95% interval {interval_text(self.low, self.high)}"


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    """The figures are those of the best challenger, or None if none was measured."""

    outcome: Outcome
    objective: Objective = "latency"
    candidate: int | None = None
    configuration: dict[str, Value] = field(default_factory=dict)
    estimate: Estimate | None = None
    finalists: dict[int, Estimate] = field(default_factory=dict)
    """The candidates whose figures come from confirmation."""
    variables_alone: Estimate | None = None
    """The gain from the winner's variables without its mask and options, if measured."""
    advice: str = ""
    """What was left undone, and what would help. The next four fields say it in figures."""
    notes: tuple[Remark, ...] = ()
    tried: int = 0
    total: int = 0
    """The configurations that could have been tried."""
    rivals: tuple[int, ...] = ()
    """Rows that could not be shown to be slower than the best one, or within 3% of it."""
    budget_needed: float | None = None
    """Seconds in which the sweep would probably finish, if a larger budget can help."""
    env_file_failed: str = ""
    """Why the winner's variables failed when they ran without its mask and options."""
    baseline_breaks: str = ""
    """The limit that the baseline breaks. The best row within the limits then wins."""
    zero_baseline: bool = False
    """Whether the baseline's rate is 0, so that no speedup is a multiple of it."""
    question: Question = "sweep"
    at_least: float | None = None
    leader: int | None = None
    """With no confirmed winner, the row that clearly leads, as `row=` takes it in the exports."""

    @property
    def passed(self) -> bool:
        """For `versus` and `check`: shown to be right, and no slower or as fast as was asked."""
        if self.failed or self.pairs < MIN_PAIRS or self.low is None:
            return False
        return self.low >= (self.at_least or 1 / SAME_WITHIN)

    @property
    def failed(self) -> bool:
        """Shown to be wrong, slower or short of `at_least`. If neither holds, nobody can tell."""
        if self.at_least and self.pairs >= MIN_PAIRS and self.outcome != "wrong":
            return (self.high or math.inf) < self.at_least
        return self.outcome in ("slower", "wrong")

    @property
    def output_checked(self) -> bool:
        return not self.noted("output-not-checked")

    @property
    def pairs(self) -> int:
        """Pairs of fresh processes behind the figures."""
        confirmed = self.estimate and self.candidate in self.finalists
        return self.estimate.samples if self.estimate and confirmed else 0

    @property
    def improved(self) -> bool:
        return self.outcome in ("improved", "faster")

    @property
    def is_open(self) -> bool:
        """Whether more time could change the answer."""
        is_undecided = self.outcome in ("inconclusive", "unconfirmed")
        return is_undecided or bool(self.rivals) or self.tried < self.total

    def noted(self, kind: str) -> list[Remark]:
        return [note for note in self.notes if note.kind == kind]

    def advising(self, *clauses: str) -> "Verdict":
        return replace(self, advice="; ".join(filter(None, [self.advice, *clauses])))

    def _against_baseline(self, ratio: float | None) -> float | None:
        return math.inf if ratio and self.zero_baseline else ratio

    @property
    def speedup(self) -> float | None:
        return self._against_baseline(self.estimate.speedup if self.estimate else None)

    @property
    def low(self) -> float | None:
        return self._against_baseline(self.estimate.low if self.estimate else None)

    @property
    def high(self) -> float | None:
        return self._against_baseline(self.estimate.high if self.estimate else None)

    def __str__(self) -> str:
        subject = "sweep" if self.question == "sweep" else "comparison"
        opening = {
            "improved": "",
            "keep": "Keep your current settings: ",
            "inconclusive": f"The {subject} was inconclusive: ",
            "unconfirmed": f"The {subject} is unconfirmed: ",
            "none-fits": "Nothing stays within the limits: ",
            "same": "The same within 5%: ",
        }.get(self.outcome, f"{self.outcome.capitalize()}: ")
        finding = self._finding() if self.question == "sweep" else self._duel()
        return f"{opening}{'; '.join(filter(None, [finding, self.advice, *map(str, self.notes)]))}."

    def _duel(self) -> str:
        new, old = ("the new version", "the old")
        if self.question == "check":
            new, old = ("the shipped file", "no tuning")
        if self.outcome == "wrong":
            return f"{new} fails, or computes another answer"
        if (found := self.estimate) is None or not self.pairs:
            return ""
        text = f"{new} runs at {found.speedup:.2f}x the speed of {old} ({found.interval})"
        if self.at_least and (self.passed or self.failed):
            text += (
                f", {'which meets' if self.passed else 'short of'} the {self.at_least:g}x asked for"
            )
        return text

    __repr__ = __str__

    def _finding(self) -> str:
        unfit = f"with your current settings, {self.baseline_breaks}"
        if (found := self.estimate) is None:
            return unfit if self.baseline_breaks else ""
        gain, settings = f"{found.speedup:.2f}x", label(self.configuration)
        if self.baseline_breaks:
            best = f"{unfit}; the best that fits is {settings}"
            if not self.zero_baseline:
                best += f", at {gain} their speed ({found.interval})"
            return best[0].upper() + best[1:] if self.improved else best
        if self.outcome == "improved":
            better = _BETTER[self.objective]
            return f"{gain} {better} your current settings ({found.interval}): {settings}"
        if self.outcome == "keep":
            return f"the best alternative was {gain} ({found.interval})"
        basis = "in one process" if found.processes == 1 else f"in {found.processes} processes"
        if self.pairs:
            basis = found.interval
        if self.pairs and found.low is None:
            basis = "in one fresh pair of processes after the race, too few for an interval"
        if self.leader is not None:
            return f"{settings} leads at {gain} ({basis}), but that is not confirmed"
        return f"the best alternative ({settings}) was {gain} ({basis})"
