"""What a race does and does not show about two of its rows."""

from dataclasses import dataclass
from itertools import combinations

from cputune.analysis.why import NOTICEABLE
from cputune.api.result import Result
from cputune.charts import style
from cputune.course.finding import Aside
from cputune.records.summary import Row
from cputune.settings.axes import label
from cputune.settings.axis import Value

CLEAR_SHARE, FEWEST_ROUNDS = 0.8, 3
# Two processes seldom differ this much by chance, and the race drops such a loser in two rounds.
LARGE, LARGE_SHARE, LARGE_ROUNDS = 1.25, 0.7, 2


@dataclass(frozen=True, slots=True)
class Contrast:
    """A change, against the row without it."""

    speedup: float
    ahead: int
    """The rounds in which the change was the faster."""
    rounds: int
    same: bool = False
    """Whether the two turned out to be one configuration, which was timed once."""

    def _clear(self, ratio: float, won: int) -> bool:
        share, fewest = CLEAR_SHARE, FEWEST_ROUNDS
        if ratio >= LARGE:
            share, fewest = LARGE_SHARE, LARGE_ROUNDS
        return ratio >= NOTICEABLE and self.rounds >= fewest and won >= share * self.rounds

    @property
    def faster(self) -> bool:
        return self._clear(self.speedup, self.ahead)

    @property
    def slower(self) -> bool:
        return self._clear(1 / self.speedup, self.rounds - self.ahead)

    @property
    def spoilt(self) -> bool:
        """Whether the rounds fail to bear out a large ratio, or all contradict a smaller one."""
        ratio = max(self.speedup, 1 / self.speedup)
        agreeing = self.ahead if self.speedup > 1 else self.rounds - self.ahead
        doubtful = ratio >= LARGE or (ratio >= NOTICEABLE and not agreeing)
        return doubtful and not (self.faster or self.slower)

    def told(self, change: str, before: str) -> str:
        if self.same:
            return f"{change} ran with the same settings as {before}, so they were timed as one."
        rounds = f"in {self.ahead} of {self.rounds} rounds"
        if self.faster:
            return f"{change} was {self.speedup:.2f}x as fast as {before} (ahead {rounds})."
        if self.slower:
            behind = f"behind in {self.rounds - self.ahead} of {self.rounds} rounds"
            return f"{change} took {1 / self.speedup:.2f}x as long as {before} ({behind})."
        if self.spoilt:
            return (
                f"{change} averaged {self.speedup:.2f}x the speed of {before} (ahead {rounds}), "
                "but so few or such uneven rounds do not settle it. Run the cell again."
            )
        if max(self.speedup, 1 / self.speedup) >= NOTICEABLE:
            return (
                f"{change} looked {self.speedup:.2f}x as fast as {before}, but this run cannot "
                f"tell that from noise (ahead {rounds})."
            )
        return (
            f"{change} showed no clear difference from {before} "
            f"({self.speedup:.2f}x as fast, ahead {rounds})."
        )


def _timed_as(row: Row) -> int:
    return row.index if row.same_as is None else row.same_as


class Evidence:
    """The rows of one result, with their own figures and the rounds of the race behind them."""

    def __init__(self, result: Result) -> None:
        self.summary = result.summary
        self._times: dict[int, dict[tuple[int, int], float]] = {}
        for heat, slices in result.run.heats("race").items():
            for piece in slices:
                seconds = piece.timing.call_s
                self._times.setdefault(piece.candidate, {})[heat, piece.round] = seconds
        # Later rows are the search's own ideas, not the lesson's experiment.
        challengers = result.summary.rows[1 : len(result.run.header.candidates)]
        self.rows = [row for row in challengers if row.status == "ok" and self._of(row)]
        """The challengers that were measured."""
        self._varying = style.varying([row.configuration for row in challengers])
        self.missing = [row for row in challengers if row.status != "ok"]
        self.gaps: list[str] = [
            Aside(f"Not measured: {self.name(row)} ({row.reason.rstrip('.')}).")
            for row in self.missing
        ]

    def name(self, row: Row) -> str:
        """The row by the settings in which the challengers differ."""
        own = {axis: value for axis, value in row.configuration.items() if axis in self._varying}
        return label(own) or row.label

    @property
    def spoilt(self) -> bool:
        return any(self.contrast(*pair).spoilt for pair in combinations(self.rows, 2))

    def _of(self, row: Row) -> dict[tuple[int, int], float]:
        return self._times.get(_timed_as(row), {})

    def row(self, **settings: Value | None) -> Row | None:
        matching = (
            row
            for row in self.rows
            if all(row.configuration.get(axis) == value for axis, value in settings.items())
        )
        return next(matching, None)

    def seconds(self, row: Row) -> float:
        return row.seconds or 0

    def contrast(self, change: Row, before: Row) -> Contrast:
        new, old = self._of(change), self._of(before)
        # Rows of different heats never met, so their rounds are paired in order.
        met = [(new[key], old[key]) for key in new.keys() & old.keys()]
        both = met or list(zip(new.values(), old.values(), strict=False))
        ahead = sum(new_s < old_s for new_s, old_s in both)
        speedup = self.seconds(before) / self.seconds(change)  # in time, whatever the objective
        return Contrast(speedup, ahead, len(both), _timed_as(change) == _timed_as(before))

    def flag(self, axis: str) -> Contrast | None:
        """On against off, if both were measured."""
        on, off = self.row(**{axis: True}), self.row(**{axis: False})
        return self.contrast(on, off) if on and off else None
