"""The row that an export carries, and the facts about it that every format gives."""

from collections.abc import Callable
from dataclasses import dataclass

from cputune.errors import InputError
from cputune.hardware.cpulist import format_cpus
from cputune.records.header import BASELINE
from cputune.records.load import LIMIT, MODEL, SERVICE, WORKERS
from cputune.records.remarks import lower_precision
from cputune.records.summary import Row, Summary
from cputune.records.verdict import Estimate
from cputune.records.verdict_text import other_remarks
from cputune.settings.launch import Launch
from cputune.settings.params import PARAMS
from cputune.settings.runtimes import RUNTIMES, Runtime
from cputune.settings.variables import acts_only_at_launch, is_name
from cputune.units import duration, rate

_DYNAMIC = "OMP_DYNAMIC"
# A verdict gives these for the rows that it compares, which an export's row may not be among.
_RATE_REMARKS = ("holds-rate", "no-rate", "safe-rate")
# Each export has every mask in its settings, so its header need not list many.
MAX_NAMED_MASKS = 4


def shared(each: list[dict[str, str]]) -> dict[str, str]:
    """The variables that have the same value in every process."""
    return {name: v for name, v in each[0].items() if all(other.get(name) == v for other in each)}


def one_line(text: str) -> str:
    """`text` made safe inside a comment: nothing in it ends the line or continues it."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return f"{shown} ." if shown.endswith("\\") else shown


@dataclass(frozen=True, slots=True)
class Choice:
    summary: Summary
    row: Row

    @classmethod
    def of(cls, summary: Summary, index: int | None) -> "Choice":
        """The row asked for; else the winner; else the baseline."""
        if index is None:
            return cls(summary, summary.winner or summary.rows[BASELINE])
        if index not in range(len(summary.rows)):
            raise InputError(f"there is no row {index!r}; use 0 to {len(summary.rows) - 1}.")
        row = summary.rows[index]
        if row.status != "ok":
            raise InputError(
                f"row {index} has the status {row.status} ({row.reason}); export an ok row."
            )
        return cls(summary, row)

    @property
    def is_winner(self) -> bool:
        winner = self.summary.winner
        return winner is not None and winner.index in (self.row.index, self.row.same_as)

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self.row.launches or (Launch(),)

    @property
    def runtimes(self) -> list[Runtime]:
        """The thread pools that do the row's work."""
        names = self.summary.header.candidates[self.row.index].runtimes
        return [RUNTIMES[name] for name in names if name in RUNTIMES]

    @property
    def server_workers(self) -> int | None:
        """A server's own worker count. Another workload's parameter or axis may share its name."""
        if self.summary.header.workload.kind != SERVICE:
            return None
        count = self.row.configuration.get(WORKERS, self.summary.params(self.row).get(WORKERS))
        return count if type(count) is int else None

    @property
    def serves_model(self) -> bool:
        """Whether the row is of a server that imports the snippet."""
        workload = self.summary.header.workload
        return workload.kind == SERVICE and MODEL in workload.parameters

    @property
    def own_params(self) -> str:
        """The changed parameters, as name=value. Only the user's own code can pass them."""
        params = dict(self.launches[0].options.get(PARAMS, {}))
        if self.server_workers:
            params.pop(WORKERS, None)
        return ", ".join(f"{name}={literal}" for name, literal in params.items())

    def params_advice(self) -> list[str]:
        if not self.own_params:
            return []
        workload = self.summary.header.workload
        taker = (
            f"{workload.program} or its setup" if "setup=" in workload.code else workload.program
        )
        return [f"Pass {self.own_params} to {taker} yourself; no export does that."]

    def _measured(self, launch: Launch) -> dict[str, str]:
        """The launch's variables on top of the baseline's, since the two were measured together."""
        return dict(sorted({**self.summary.header.baseline_variables, **launch.variables}.items()))

    def _risks_short_teams(self, launch: Launch) -> bool:
        """Whether OpenMP may withhold threads from a library that then computes wrong numbers."""
        loaded: set[str] = set()
        for index in (BASELINE, self.row.index):
            loaded.update(self.summary.header.candidates[index].runtimes)
            if readback := self.summary.rows[index].readback:
                loaded.update(readback.runtimes)
        dynamic = self._measured(launch).get(_DYNAMIC, "false").strip().lower() != "false"
        return dynamic and any(RUNTIMES[name].needs_full_team for name in loaded & RUNTIMES.keys())

    def variables(self, launch: Launch) -> dict[str, str]:
        """The measured variables, with OMP_DYNAMIC turned off where it gives wrong numbers."""
        safe = {_DYNAMIC: "false"} if self._risks_short_teams(launch) else {}
        return self._measured(launch) | safe

    def refuse_values(self, can_hold: Callable[[str], bool], target: str) -> None:
        """Raise if `target` cannot hold one of the variables, since the gain may depend on it."""
        for launch in self.launches:
            for name, value in self.variables(launch).items():
                if not (is_name(name) and can_hold(value)):
                    raise InputError(
                        f"{target} cannot hold {one_line(name)}={value!r} so that it is read back "
                        'unchanged; export the "python" format (to_python), which can.'
                    )

    def _rates(self) -> list[str]:
        """A service's rates, for this row and no other."""
        row, workload = self.row, self.summary.header.workload
        if workload.kind != SERVICE:
            return []
        if not (row.throughput and row.safe_rate):
            return ["these settings have no safe rate to deploy at, as none was shown to hold"]
        limit = duration(workload.parameters[LIMIT])
        doubt = "" if row.baseline or self.is_winner else ", which is not confirmed"
        return [
            f"with these settings, 99% of requests finish within {limit} at up to "
            f"{rate(row.throughput)}{doubt}",
            f"the safe rate to deploy at is {rate(row.safe_rate)}, which leaves a margin",
        ]

    def notes(self) -> list[str]:
        """The verdict's notes, and what holds for this row alone."""
        row, header = self.row, self.summary.header
        own = None if row.baseline else row.index
        remarks = [r for r in other_remarks(self.summary.verdict) if r.kind not in _RATE_REMARKS]
        notes = self._rates() + [str(note) for note in remarks if not own or note.row != own]
        if own and row.reason:
            notes.append(row.reason)
        if header.quality and header.candidates[row.index].lossy and not self.is_winner:
            notes.append(str(lower_precision(header.quality, row.quality, bool(header.params))))
        if self._risks_short_teams(self.launches[0]):
            notes.append(
                f"{_DYNAMIC} is off here, though it was on when measuring: with it, oneDNN and "
                "PyTorch compute wrong numbers on a busy machine"
            )
        return notes

    def at_launch(self) -> dict[str, str]:
        """Variables that come too late once Python is running."""
        return {n: v for n, v in self.variables(self.launches[0]).items() if acts_only_at_launch(n)}

    def provenance(self) -> list[str]:
        header, verdict = self.summary.header, self.summary.verdict
        return [
            f"Workload: {header.workload.name} (objective: {header.objective})",
            f"Machine: {header.machine}",
            f"Date: {header.created[:10]}",
            f"Baseline: {header.workload.program}, with {header.baseline_source}",
            f"Verdict of the sweep: {verdict.headline}",
            *(f"Note: {note}" for note in self.notes()),
            f"Settings: {'your current ones, unchanged' if self.row.baseline else self.row.label}",
        ]

    def gain(self) -> str:
        """What the whole configuration delivers."""
        row = self.row
        if row.baseline or row.same_as == BASELINE:
            return "none, as nothing is changed"
        if self.summary.verdict.zero_baseline:
            return f"{self.summary.figure(row)}, against a rate of 0"
        if row.confirmed:
            return f"{row.speedup:.2f}x ({Estimate(1.0, row.low, row.high).interval})"
        return (
            f"gain not measured in fresh processes; one process showed {row.speedup:.2f}x"
            if row.processes == 1
            else f"gain not confirmed; {row.processes} processes showed {row.speedup:.2f}x"
        )

    def layout(self) -> list[str]:
        """The processes that the pinning assumes."""
        masks = [format_cpus(launch.cpus) for launch in self.launches if launch.cpus]
        if len(masks) > MAX_NAMED_MASKS:
            masks = [*masks[:2], "...", masks[-1]]
        if len(self.launches) > 1:
            where = f", on CPUs {' | '.join(masks)}" if masks else ""
            return [f"Assumes {len(self.launches)} processes side by side{where}."]
        return [
            f"Assumes one process on CPUs {mask}. Several with these settings would all "
            "crowd onto those CPUs."
            for mask in masks
        ]
