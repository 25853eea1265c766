"""The answer of a sweep."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from cputune.records import verdict_text
from cputune.records.header import Objective, Question
from cputune.records.remarks import CAUSES, Remark
from cputune.records.terms import PYTHON, Terms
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


def interval_text(low: float, high: float) -> str:
    """Such as "1.55-1.70". Of a very wide interval, only the end that says something is given."""
    if high <= WIDEST_SHOWN * low:
        return f"{low:.2f}-{high:.2f}"
    if low > 1:
        return f"{low:.2f} or more"
    return f"{high:.2f} or less" if high < 1 else "too wide to tell"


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
    resume_budget: float | None = None
    """The seconds to ask for when going on from here."""
    export_as: Literal["python", "env", "gunicorn", "dockerfile", ""] = "python"
    """The export that suits the best row; empty if the row changes only `own_params`."""
    own_params: str = ""
    """The best row's parameters, as name=value. Only the user's own code can pass them."""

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

    def remarking(self, *notes: Remark) -> "Verdict":
        return replace(self, notes=(*self.notes, *notes))

    @property
    def advice(self) -> str:
        """Why it ended as it did, what was left undone, and the budget that would help."""
        kinds = CAUSES | {"first-failure", "untried", "rivals", "env-file-fails"}
        clauses = [str(note) for note in self.notes if note.kind in kinds]
        if self.budget_needed and not self.noted("advice"):  # an older file's advice has it
            clauses.append(f"budget={self.budget_needed:.0f} would probably finish")
        return "; ".join(clauses)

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

    @property
    def headline(self) -> str:
        """The outcome, the figure and the settings, in at most 160 characters."""
        return verdict_text.headline(self)

    def lines(self, terms: Terms = PYTHON) -> list[str]:
        """The headline, a line for each remark, and what to do next."""
        remarks = verdict_text.remark_lines(self)
        return [self.headline, *remarks, verdict_text.next_step(self, terms)]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    __repr__ = __str__
