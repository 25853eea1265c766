"""ct.profile."""

from typing import TYPE_CHECKING

from cputune.analysis.findings import ceiling, findings
from cputune.envfile.baseline import BaselineArgument
from cputune.errors import InputError
from cputune.hardware import detect
from cputune.hardware.machine import Machine
from cputune.present import fragments
from cputune.present import profile as shown
from cputune.present.progress import display
from cputune.records.load import SERVICE
from cputune.records.profile import Finding, TimeProfile

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd

    from cputune.workloads.base import Workload

DEFAULT_BUDGET_S = 10.0


class Profile:
    """Where a workload's time goes."""

    def __init__(self, name: str, record: TimeProfile, machine: Machine) -> None:
        self.name, self.machine = name, machine
        self.record = record
        """The measurements, as a result file holds them."""

    @property
    def shares(self) -> dict[str, float]:
        """The shares of the time in "python", in "native" code and "waiting". They add up to 1.

        Where stacks cannot be read, "running" takes the place of the first two.
        """
        return self.record.shares

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each costly line of your code, with the library that it calls."""
        return shown.frame(self.record)

    @property
    def operators(self) -> dict[str, float]:
        """The share of the time in each operator of a PyTorch or ONNX model."""
        return dict(self.record.operators)

    @property
    def busy_cores(self) -> float:
        """CPU time over wall time, for all threads and child processes."""
        return self.record.busy_cores

    @property
    def ceiling(self) -> float | None:
        """The most that settings can give, where Python and waiting set a limit to it."""
        return ceiling(self.record)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Causes of lost time, the largest first. Each has a `kind`, `evidence` and `remedy`."""
        return findings(self.record, self.machine)

    def chart(self, view: str = "time") -> "alt.LayerChart":
        """The view "time" shows the costliest lines, and "cores" a timeline of the threads."""
        from cputune.charts.profile import cores_chart, time_chart  # Altair takes seconds
        from cputune.charts.render import offline

        if view not in ("time", "cores"):
            raise InputError(f"there is no view {view!r}; use time or cores.")
        own = {"": self.record}
        return offline(time_chart(own) if view == "time" else cores_chart(own, self.machine))

    def __repr__(self) -> str:
        return shown.text(self.name, self.record, self.machine)

    def _repr_html_(self) -> str:
        from cputune.charts.render import image

        words = shown.html(self.name, self.record, self.machine)
        return fragments.styled(words, image(self.chart()), image(self.chart("cores")))


def profile(
    workload: "Workload", *, budget: float | None = None, baseline: BaselineArgument = None
) -> Profile:
    """Run a workload in a worker, under your current settings, and see where its time goes.

    budget:   about how many seconds to watch for at most, after set-up; by default 10.
              A call that takes longer is ended, and only its start is seen.
    baseline: an env file or a dict of tuning variables, in place of the inherited ones.
    """
    # These are imported late, so that opening a saved result loads nothing of the engine.
    from cputune.engine.profiling.alone import profile_alone
    from cputune.engine.request import check_request, checked_workload

    if checked_workload(workload).kind == SERVICE:
        raise InputError("a service cannot be profiled; profile the function that it serves.")
    budget = DEFAULT_BUDGET_S if budget is None else budget
    request = check_request(workload, detect.machine(), {}, baseline=baseline, budget=budget)
    with display() as show:
        return Profile(workload.name, profile_alone(request, show), request.machine)
