"""Everything known about one sweep: its header, and its entries so far."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from cputune.records.entries import (
    Added,
    Failure,
    HeatEnded,
    Readback,
    Resumed,
    Same,
    Slice,
    Stage,
)
from cputune.records.header import BASELINE, Candidate, Header
from cputune.records.load import SERVICE, Probe, Trial
from cputune.records.profile import TimeProfile
from cputune.records.remarks import Note, Remark
from cputune.records.verdict import Verdict

Entry = (
    Slice
    | Readback
    | Failure
    | Note
    | HeatEnded
    | Resumed
    | Verdict
    | Added
    | Same
    | Probe
    | Trial
    | TimeProfile
)
SCORED: tuple[Stage, ...] = ("race", "playoff", "confirm")
_LASTING = ("wrong-output", "unsupported", "too-slow")
E = TypeVar("E", bound=Entry)


def _without_text(entry: Entry) -> Entry:
    if isinstance(entry, Readback) and entry.writing:
        return replace(entry, writing=replace(entry.writing, text=""))
    return replace(entry, detail="") if isinstance(entry, Failure) else entry


@dataclass(slots=True)
class Run:
    header: Header
    entries: list[Entry] = field(default_factory=list)
    listener: Callable[[Entry], None] | None = field(default=None, compare=False)
    candidates: list[Candidate] = field(init=False, compare=False)
    """The header's, with those added since and those found to be the same as another."""

    def __post_init__(self) -> None:
        self.candidates = list(self.header.candidates)
        for entry in self.entries:
            self._follow(entry)

    def _follow(self, entry: Entry) -> None:
        if isinstance(entry, Added):
            self.candidates.append(entry.added)
        elif isinstance(entry, Same):
            for index, candidate in enumerate(self.candidates):
                if entry.candidate in (index, candidate.same_as):
                    self.candidates[index] = replace(candidate, same_as=entry.same_as)

    @property
    def is_service(self) -> bool:
        return self.header.workload.kind == SERVICE

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._follow(entry)
        if self.listener:
            self.listener(entry)

    def note(self, candidate: int | None, remark: Remark | None) -> None:
        """Add a Note, unless it is None or already there."""
        if remark and (note := Note(candidate, remark)) not in self.all(Note):
            self.add(note)

    def remarks(self, candidate: int | None) -> list[Remark]:
        return [note.remark for note in self.all(Note) if note.candidate == candidate]

    def snapshot(self) -> "Run":
        return Run(self.header, list(self.entries))

    def stored(self) -> "Run":
        """What may be written to a file: none of the workload's own text."""
        return Run(self.header, list(map(_without_text, self.entries)))

    def all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def latest(self, kind: type[E]) -> list[E]:
        """The entries of one kind since the sweep was last resumed. Slices may be kept."""
        found: list[E] = []
        for entry in self.entries:
            if isinstance(entry, Resumed) and not (entry.keeps_pairs and kind is Slice):
                found.clear()
            elif isinstance(entry, kind):
                found.append(entry)
        return found

    def heats(self, stage: Stage) -> dict[int, list[Slice]]:
        """A stage's slices by heat. Only the race and the play-off carry over a resume."""
        heats: dict[int, list[Slice]] = {}
        for entry in self.all(Slice) if stage in ("race", "playoff") else self.latest(Slice):
            if entry.stage == stage:
                heats.setdefault(entry.heat, []).append(entry)
        return heats

    def scored(self) -> dict[int, list[Slice]]:
        """The slices that count in each candidate's figures."""
        slices: dict[int, list[Slice]] = {}
        for stage in SCORED:
            for piece in (piece for heat in self.heats(stage).values() for piece in heat):
                slices.setdefault(piece.candidate, []).append(piece)
        return slices

    def failures(self) -> dict[int, Failure]:
        """A resumed sweep gives another chance to what crashed, hung or did not fit."""
        lasting = [f for f in self.all(Failure) if f.status in _LASTING]
        return {failure.candidate: failure for failure in (*lasting, *self.latest(Failure))}

    def challengers(self) -> list[int]:
        """The candidates that can be started, and that differ from every other."""
        return [
            index
            for index, candidate in enumerate(self.candidates)
            if index != BASELINE and candidate.launches and candidate.same_as is None
        ]

    def measured_as(self, index: int) -> int:
        """The candidate whose measurements this one shares, or else itself."""
        twin = self.candidates[index].same_as
        return index if twin is None else twin

    def readbacks(self) -> dict[int, Readback]:
        return {readback.candidate: readback for readback in self.all(Readback)}
