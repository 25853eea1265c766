"""What a sweep returns."""

import ast
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, overload

from cputune import disk
from cputune.analysis.summarise import summarise
from cputune.analysis.why import explain
from cputune.disk import AnyPath
from cputune.envfile import parse as envfile
from cputune.errors import InputError
from cputune.export import snippet
from cputune.export.choice import Choice
from cputune.export.env import env_block, merged_into
from cputune.hardware.machine import Machine
from cputune.present import table
from cputune.records import file
from cputune.records.run import Run
from cputune.records.summary import Effect, Summary
from cputune.records.verdict import Verdict
from cputune.settings.axis import Value

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd


def _free_names(code: str) -> list[str]:
    with suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse(code))
        return sorted({node.id for node in nodes if isinstance(node, ast.Name)} - {"ct"})
    return []


class Result:
    """The measurements of one sweep, its verdict and its exports."""

    def __init__(self, run: Run) -> None:
        self.run = run
        """The raw records: the header, and every slice."""

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.run)

    @property
    def verdict(self) -> Verdict:
        return self.summary.verdict

    @property
    def best(self) -> dict[str, Value]:
        """The winner's value on each axis; empty unless the outcome is "improved"."""
        return dict(self.verdict.configuration) if self.verdict.improved else {}

    @property
    def frame(self) -> "pd.DataFrame":
        """A row per configuration. The index is what `row=` takes in the exports."""
        return table.frame(self.summary)

    @property
    def effects(self) -> tuple[Effect, ...]:
        """What each axis did within one backend, the largest effect first."""
        return self.summary.effects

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
        "distribution", "pareto" and "machine". One that lacks its data says what to sweep.
        """
        from cputune.charts.render import offline  # Altair takes seconds to import
        from cputune.charts.views import VIEWS

        if not isinstance(view, str) or view not in VIEWS:
            raise InputError(f"there is no view {view!r}; use one of {', '.join(VIEWS)}.")
        return offline(VIEWS[view].draw(self.summary))

    def to_code(self) -> str:
        """The call that repeats this sweep."""
        header = self.run.header
        arguments = [f"{name}={value!r}" for name, value in header.arguments.items()]
        code = header.workload.code
        # A result keeps none of the user's code or data, so the call can only name them.
        names = _free_names(code)
        if not arguments and not names:
            return f"ct.sweep({code})"
        remark = f"  # supply {', '.join(names)} as in the original sweep" * bool(names)
        lines = "".join(f"    {part},\n" for part in arguments)
        return f"ct.sweep(\n    {code},{remark}\n{lines})"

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
        choice = Choice.of(self.summary, row)
        if path is None:
            return env_block(choice, instance)[0]
        target = disk.writable(path)
        before = disk.read_bytes(target, envfile.MAX_ENV_BYTES) if target.exists() else b""
        if existing := envfile.decode(before, path):
            envfile.check_kind(existing, Path(path))
        merged = merged_into(existing, choice, instance, row is not None)
        disk.write_atomically(target, merged.encode("utf-8", "surrogateescape"))
        return Path(path)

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
        text = snippet.python_module(Choice.of(self.summary, row))
        if path is None:
            return text
        disk.write_atomically(disk.replaceable(path, snippet.untouched, overwrite), text.encode())
        return Path(path)

    @overload
    def to_html(self, path: None = None) -> str: ...
    @overload
    def to_html(self, path: AnyPath, *, overwrite: bool = False) -> Path: ...
    def to_html(self, path: AnyPath | None = None, *, overwrite: bool = False) -> str | Path:
        """The verdict, the charts and the exports as one page; with no path, its text."""
        from cputune.export import report

        target = None if path is None else disk.replaceable(path, report.untouched, overwrite)
        texts = {"The call that repeats this sweep": self.to_code()}
        if self.summary.winner:
            texts = {"Env file": self.to_env(), "Python snippet": self.to_python(), **texts}
        text = report.page(self.summary, texts)
        if path is None or target is None:
            return text
        disk.write_atomically(target, text.encode())
        return Path(path)

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        target = disk.replaceable(path, file.untouched, overwrite)
        disk.write_atomically(target, file.encode(self.run))
        return Path(path)

    def __repr__(self) -> str:
        return table.text(self.summary)

    def _repr_html_(self) -> str:
        from cputune.charts.render import image
        from cputune.present import fragments

        return fragments.styled(fragments.verdict(self.summary), image(self.chart()))


def load(path: AnyPath) -> Result:
    """Open a saved result. The file is plain data, and loading it runs no code."""
    return Result(file.read(path))
