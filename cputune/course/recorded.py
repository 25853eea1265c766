"""Sweeps that ship with cputune, for machines that cannot run an experiment."""

from collections.abc import Collection, Mapping
from typing import Any

import altair as alt

from cputune.api.result import Result
from cputune.bundled import bundled
from cputune.errors import InputError
from cputune.present import fragments
from cputune.records import file
from cputune.workloads.base import Workload

_NOT_THE_EXPERIMENT = ("budget", "seed", "timeout")


def _listed(value: Any) -> Any:
    """One value and a list of it ask for the same thing."""
    if isinstance(value, Mapping):
        return {name: _listed(each) for name, each in value.items()}
    return list(value) if isinstance(value, list | tuple | range) else [value]


class Recorded(Result):
    """A result from another machine, which says so wherever it is shown."""

    def __init__(self, name: str, reason: str, remedy: str = "") -> None:
        files = {path.stem: path for path in (bundled("data") / "recorded").glob("*.jsonl")}
        if name not in files:
            raise InputError(f"there is no recording {name!r}; use {', '.join(sorted(files))}.")
        super().__init__(file.read(files[name]))
        self.label = (
            f"Recorded on {self.machine}, not on this machine, since {reason}. "
            f"It shows {self.experiment}. {remedy}"
        ).rstrip()

    @property
    def experiment(self) -> str:
        header = self.run.header
        settings = [
            f"{name}={value[0] if isinstance(value, list) and len(value) == 1 else value!r}"
            for name, value in header.arguments.items()
            if name not in ("baseline", *_NOT_THE_EXPERIMENT)
        ]
        return f"{header.workload.code} with {', '.join(settings)}"

    def is_of(
        self, workload: Workload, options: Mapping[str, Any], apart_from: Collection[str] = ()
    ) -> bool:
        header, ignored = self.run.header, {*_NOT_THE_EXPERIMENT, *apart_from}
        asked, recorded = (
            {name: _listed(value) for name, value in each.items() if name not in ignored}
            for each in (options, header.arguments)
        )
        return workload.code == header.workload.code and asked == recorded

    def chart(self, view: str = "ranking") -> alt.LayerChart:
        chart = super().chart(view)
        chart.title.subtitle = [f"Recorded on {self.machine}.", *chart.title.subtitle]
        return chart

    def __repr__(self) -> str:
        return f"{self.label}\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return fragments.styled(fragments.note(self.label, "error")) + super()._repr_html_()
