"""What a race does and does not show about two of its rows."""

from dataclasses import dataclass

from cputune.analysis.why import NOTICEABLE
from cputune.api.result import Result
from cputune.records.summary import Row
from cputune.settings.axis import Value

CLEAR_SHARE, FEWEST_ROUNDS = 0.8, 3
# A ratio this large needs less support; the race may drop such a loser after two rounds.
LARGE, LARGE_SHARE, LARGE_ROUNDS = 1.5, 0.7, 2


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

    def told(self, change: str, before: str) -> str:
        if self.same:
            return f"{change} ran with the same settings as {before}, so they were timed as one."
        rounds = f"in {self.ahead} of {self.rounds} rounds"
        if self.faster:
            return f"{change} was {self.speedup:.2f}x as fast as {before} (ahead {rounds})."
        if self.slower:
            behind = f"behind in {self.rounds - self.ahead} of {self.rounds} rounds"
            return f"{change} took {1 / self.speedup:.2f}x as long as {before} ({behind})."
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
                seconds = piece.timing.elapsed_s / piece.timing.calls
                self._times.setdefault(piece.candidate, {})[heat, piece.round] = seconds
        # Later rows are the search's own ideas, not the lesson's experiment.
        challengers = result.summary.rows[1 : len(result.run.header.candidates)]
        self.rows = [row for row in challengers if row.status == "ok" and self._of(row)]
        """The challengers that were measured."""
        self.gaps = [
            f"Not measured: {row.label} ({row.reason.rstrip('.')})."
            for row in challengers
            if row.status != "ok"
        ]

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
        both = new.keys() & old.keys()
        ahead = sum(new[key] < old[key] for key in both)
        speedup = (change.speedup or 1) / (before.speedup or 1)
        return Contrast(speedup, ahead, len(both), _timed_as(change) == _timed_as(before))

    def flag(self, axis: str) -> Contrast | None:
        """On against off, if both were measured."""
        on, off = self.row(**{axis: True}), self.row(**{axis: False})
        return self.contrast(on, off) if on and off else None
