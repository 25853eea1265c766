"""What a sweep returns."""

import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, overload

from cputune import disk
from cputune.analysis.summarise import summarise
from cputune.analysis.tokens import with_token_rates
from cputune.analysis.why import explain
from cputune.api.profile import Profile
from cputune.disk import AnyPath
from cputune.errors import InputError, OverwriteError
from cputune.export import formats
from cputune.export.code import sweep_call
from cputune.hardware.machine import Machine
from cputune.present import table
from cputune.records import file
from cputune.records.run import Run
from cputune.records.summary import Effect, Row, Summary
from cputune.records.terms import LOADED, PYTHON, Terms
from cputune.records.verdict import Verdict

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd

    from cputune.api.update import Update


class Result:
    """The measurements of one sweep, its verdict and its exports."""

    def __init__(self, run: Run, resume: "Callable[..., Result] | None" = None) -> None:
        self.run = run
        """The raw records: the header, and every slice."""
        self._resume = resume

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has the records without the workload."""
        return type(self), (self.run,)

    @property
    def can_resume(self) -> bool:
        """False for a result that came from a file or from another machine."""
        return self._resume is not None

    def resume(
        self,
        budget: float | None = None,
        *,
        progress: "Callable[[Update], None] | None" = None,
        stop: Event | None = None,
    ) -> "Result":
        """Go on for up to `budget` more seconds, by default as many as before.

        No finished measurement is repeated. It returns a new result, and adds to the sweep's
        `save=` file if it has one.
        """
        if not self._resume:
            raise InputError(
                "this result has no workload to go on with, since files hold no code or data; "
                "run the same sweep again with save= naming its file."
            )
        return self._resume(budget, progress, stop)

    @cached_property
    def summary(self) -> Summary:
        return with_token_rates(summarise(self.run))

    @cached_property
    def stored_summary(self) -> Summary:
        """Without the workload's own error text. Whatever is written is made from this."""
        return with_token_rates(summarise(self.run.stored()))

    @property
    def verdict(self) -> Verdict:
        return self.summary.verdict

    @property
    def best(self) -> dict[str, Any]:
        """The winner's value on each axis; empty unless the outcome is "improved"."""
        if not (winner := self.summary.winner):
            return {}
        params = self.summary.params(winner)
        own = {p.axis: params[p.name] for p in self.run.header.params if p.name in params}
        return self.verdict.configuration | own

    @property
    def passed(self) -> bool:
        """For `versus` and `check`: shown to be right, and no slower or as fast as was asked."""
        return self.verdict.passed

    @property
    def frame(self) -> "pd.DataFrame":
        """A row per configuration. The index is what `row=` takes in the exports."""
        return table.frame(self.summary)

    @property
    def effects(self) -> tuple[Effect, ...]:
        """What each axis did within one backend, the largest effect first."""
        return self.summary.effects

    @property
    def profile(self) -> Profile | None:
        """Where the baseline's time goes; None if the sweep took no profile."""
        return self._profile_of(self.summary.rows[0])

    @property
    def tuned_profile(self) -> Profile | None:
        """Where the winner's time goes; None without a winner, or if its calls are long."""
        return self._profile_of(self.summary.winner)

    def _profile_of(self, row: Row | None) -> Profile | None:
        record = row.profile if row else None
        return Profile(self.run.header.workload.name, record, self.machine) if record else None

    @property
    def machine(self) -> Machine:
        return self.run.header.machine

    @property
    def why(self) -> str:
        """Up to three sentences on what the measurements say about the verdict's cause."""
        return str(explain(self.summary))

    @property
    def views(self) -> tuple[str, ...]:
        """The names for `chart` that have something to show for this sweep."""
        from cputune.charts.views import informative

        return informative(self.summary)

    def chart(self, view: str = "ranking") -> "alt.LayerChart":
        """An Altair chart, which a notebook draws with no internet.

        The views are "ranking", "effects", "scaling", "heatmap", "packing", "fusion",
        "distribution", "pareto", "quality", "tokens", "engines", "load", "time", "cores" and
        "machine". One that lacks its data says what to sweep.
        """
        from cputune.charts.render import offline  # Altair takes seconds to import
        from cputune.charts.views import VIEWS

        if not isinstance(view, str) or view not in VIEWS:
            raise InputError(f"there is no view {view!r}; use one of {', '.join(VIEWS)}.")
        return offline(VIEWS[view].draw(self.summary))

    def to_code(self) -> str:
        """The call that repeats this sweep."""
        return sweep_call(self.run.header)

    @overload
    def export(
        self, name: str, path: None = None, *, row: int | None = None, **options: object
    ) -> str: ...
    @overload
    def export(
        self,
        name: str,
        path: AnyPath,
        *,
        row: int | None = None,
        overwrite: bool = False,
        **options: object,
    ) -> Path: ...
    def export(  # type: ignore[misc]
        self,
        name: str,
        path: AnyPath | None = None,
        *,
        row: int | None = None,
        overwrite: bool = False,
        **options: object,
    ) -> str | Path:
        """The winner, or `row`, in a format such as "env" or "python"; with no path, its text.

        With no winner and no `row`, an existing file is left alone, with a warning.
        `options` are the format's own, such as `instance` for "env".
        """
        return self._export(name, path, row, overwrite, options)

    def _export(
        self,
        name: str,
        path: AnyPath | None,
        row: int | None,
        overwrite: bool,
        options: dict[str, object],
    ) -> str | Path:
        if path is None:
            return formats.text(name, self.stored_summary, row, **options)
        if not formats.write(name, self.stored_summary, path, row, overwrite, **options):
            warnings.warn(f"cputune: {formats.left_alone(path)}", stacklevel=3)
        return Path(path)

    @overload
    def to_env(
        self, path: None = None, *, row: int | None = None, instance: int | None = None
    ) -> str: ...
    @overload
    def to_env(
        self, path: AnyPath, *, row: int | None = None, instance: int | None = None
    ) -> Path: ...
    def to_env(
        self, path: AnyPath | None = None, *, row: int | None = None, instance: int | None = None
    ) -> str | Path:
        """The winner, or `row`, as an env file; with no path, its text.

        In an existing file only cputune's own block is replaced, and lines that it supersedes
        are commented out. `instance` gives the file for one of several processes.
        """
        return self._export("env", path, row, False, {"instance": instance})

    @overload
    def to_python(self, path: None = None, *, row: int | None = None) -> str: ...
    @overload
    def to_python(
        self, path: AnyPath, *, row: int | None = None, overwrite: bool = False
    ) -> Path: ...
    def to_python(
        self, path: AnyPath | None = None, *, row: int | None = None, overwrite: bool = False
    ) -> str | Path:
        """The winner, or `row`, as a module with `apply()`; with no path, its text."""
        return self._export("python", path, row, overwrite, {})

    @overload
    def to_html(self, path: None = None) -> str: ...
    @overload
    def to_html(self, path: AnyPath, *, overwrite: bool = False) -> Path: ...
    def to_html(self, path: AnyPath | None = None, *, overwrite: bool = False) -> str | Path:
        """The verdict, the charts and the exports as one page; with no path, its text."""
        return self._export("html", path, None, overwrite, {})

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the result file. It replaces only an unedited result of the same workload."""
        target = disk.replaceable(path, file.untouched, overwrite)
        if not overwrite and disk.has_content(target):
            old, new = file.read(path).header.workload, self.run.header.workload
            if (old.kind, old.name, old.digest) != (new.kind, new.name, new.digest):
                other = "other code or data" if old.name == new.name else "another workload"
                raise OverwriteError(
                    f"{path} holds a result for {other} ({old.name}); choose another name, "
                    "or pass overwrite=True."
                )
        disk.write_atomically(target, file.encode(self.run.stored()))
        return Path(path)

    @property
    def _terms(self) -> Terms:
        return PYTHON if self.can_resume else LOADED

    def __repr__(self) -> str:
        return table.text(self.summary, terms=self._terms)

    def _repr_html_(self) -> str:
        from cputune.charts.render import image
        from cputune.present import fragments

        return fragments.styled(fragments.verdict(self.summary, self._terms), image(self.chart()))


def load(path: AnyPath) -> Result:
    """Open a saved result. The file is plain data, and loading it runs no code."""
    return Result(file.read(path))
