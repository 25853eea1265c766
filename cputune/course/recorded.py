"""Sweeps that ship with cputune, for machines that cannot run an experiment."""

import altair as alt

from cputune.api.result import Result
from cputune.bundled import bundled
from cputune.errors import InputError
from cputune.present import fragments
from cputune.records import file


class Recorded(Result):
    """A result from another machine, which says so wherever it is shown."""

    def __init__(self, name: str, reason: str) -> None:
        files = {path.stem: path for path in (bundled("data") / "recorded").glob("*.jsonl")}
        if name not in files:
            raise InputError(f"there is no recording {name!r}; use {', '.join(sorted(files))}.")
        super().__init__(file.read(files[name]))
        self.label = f"Recorded on {self.machine}, not on this machine, since {reason}."

    def chart(self, view: str = "ranking") -> alt.LayerChart:
        chart = super().chart(view)
        chart.title.subtitle = [f"Recorded on {self.machine}.", *chart.title.subtitle]
        return chart

    def __repr__(self) -> str:
        return f"{self.label}\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return fragments.styled(fragments.note(self.label, "error")) + super()._repr_html_()
