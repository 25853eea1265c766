"""What a race does and does not show about two of its rows."""

from dataclasses import dataclass
from statistics import median

from cputune.analysis.why import NOTICEABLE
from cputune.api.result import Result
from cputune.records.summary import Row
from cputune.settings.axis import Value

CLEAR_SHARE, FEWEST_ROUNDS = 0.8, 3
# A ratio this large needs less support; the race may drop such a loser after two rounds.
ROUT, ROUT_SHARE, ROUT_ROUNDS = 1.5, 0.7, 2


@dataclass(frozen=True, slots=True)
class Contrast:
    """A change, against the row without it."""

    speedup: float
    ahead: int
    """The rounds in which the change was the faster."""
    rounds: int

    def _clear(self, ratio: float, won: int) -> bool:
        share, fewest = (ROUT_SHARE, ROUT_ROUNDS) if ratio >= ROUT else (CLEAR_SHARE, FEWEST_ROUNDS)
        return ratio >= NOTICEABLE and self.rounds >= fewest and won >= share * self.rounds

    @property
    def faster(self) -> bool:
        return self._clear(self.speedup, self.ahead)

    @property
    def slower(self) -> bool:
        return self._clear(1 / self.speedup, self.rounds - self.ahead)

    def told(self, change: str, before: str) -> str:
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


class Evidence:
    """The race of one result, round by round."""

    def __init__(self, result: Result) -> None:
        self._times: dict[int, dict[tuple[int, int], float]] = {}
        for heat, slices in result.run.heats("race").items():
            for piece in slices:
                seconds = piece.timing.elapsed_s / piece.timing.calls
                self._times.setdefault(piece.candidate, {})[heat, piece.round] = seconds
        challengers = result.summary.rows[1:]
        self.rows = [row for row in challengers if row.status == "ok" and self._of(row)]
        """The challengers that were measured."""
        self.gaps = [
            f"Not measured: {row.label} ({row.reason.rstrip('.')})."
            for row in challengers
            if row.status != "ok"
        ]
        rounds = [set(self._of(row)) for row in self.rows]
        self._shared = set.intersection(*rounds) if rounds else set()

    def _of(self, row: Row) -> dict[tuple[int, int], float]:
        return self._times.get(row.index if row.same_as is None else row.same_as, {})

    def row(self, **settings: Value | None) -> Row | None:
        matching = (
            row
            for row in self.rows
            if all(row.configuration.get(axis) == value for axis, value in settings.items())
        )
        return next(matching, None)

    def seconds(self, row: Row) -> float:
        """The median time of a call, over the rounds that all rows ran, so that drift is shared."""
        times = self._of(row)
        return median(times[key] for key in self._shared or times)

    def contrast(self, change: Row, before: Row) -> Contrast:
        new, old = self._of(change), self._of(before)
        both = new.keys() & old.keys()
        ahead = sum(new[key] < old[key] for key in both)
        return Contrast(self.seconds(before) / self.seconds(change), ahead, len(both))

    def flag(self, axis: str) -> Contrast | None:
        """On against off, if both were measured."""
        on, off = self.row(**{axis: True}), self.row(**{axis: False})
        return self.contrast(on, off) if on and off else None
