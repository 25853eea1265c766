"""ct.compare: several results side by side."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, overload

from markupsafe import Markup

from cputune import disk
from cputune.api.result import Result, load
from cputune.disk import AnyPath
from cputune.errors import CputuneError, InputError
from cputune.export import formats, report, seal
from cputune.present.errors import error_text
from cputune.records.terms import PLAIN
from cputune.units import counted

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd

NOT_PAIRED = (
    "These are separate runs, not a paired comparison: each speedup holds against its own "
    "baseline, but a difference between runs includes whatever drifted between them."
)
Comparable = Result | AnyPath | Mapping[str, Result | AnyPath]


class Comparison:
    """Results in order. Index it by position or by name."""

    def __init__(
        self, results: Mapping[str, Result], failures: Mapping[str, CputuneError] | None = None
    ) -> None:
        self.results = dict(results)
        self.failures: Mapping[str, CputuneError] = dict(failures or {})
        """Why a workload has no result, by its name."""

    def __getitem__(self, key: int | str) -> Result:
        if isinstance(key, str) and key not in self.results and key in self.failures:
            raise self.failures[key]
        return self.results[key] if isinstance(key, str) else list(self)[key]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results.values())

    def __len__(self) -> int:
        return len(self.results)

    @property
    def frame(self) -> "pd.DataFrame":
        """Every result's rows, with the run's name and its workload in front."""
        import pandas as pd

        frames = []
        for name, result in self.results.items():
            frames.append(result.frame)
            frames[-1].insert(0, "workload", result.run.header.workload.name, True)
            frames[-1].insert(0, "run", name, True)
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def chart(self, view: str = "speedup") -> "alt.LayerChart":
        """An Altair chart across the runs.

        "speedup" has each verdict, "time" the time per call before and after, and "effects"
        what the changes did in each run. The name of an axis gives its effect alone.
        """
        from cputune.charts import across  # Altair takes seconds to import
        from cputune.charts.render import offline

        runs = {name: result.summary for name, result in self.results.items()}
        views = {"speedup": across.speedups, "time": across.times, "effects": across.trends}
        axes = [axis for summary in runs.values() for axis in summary.axes]
        if view not in (known := list(dict.fromkeys([*views, *axes]))):
            raise InputError(f"there is no view {view!r}; use one of {', '.join(known)}.")
        return offline(views[view](runs) if view in views else across.trends(runs, view))

    def _views(self) -> list[str]:
        views = ["speedup"] if self.results else []
        if len({result.machine for result in self}) > 1:
            views.append("time")
        if sum(bool(result.effects) for result in self) > 1:
            views.append("effects")
        return views

    def _page(self) -> str:
        from cputune.charts.render import svg
        from cputune.present import fragments

        stored = Comparison({n: Result(result.run.stored()) for n, result in self.results.items()})
        views = dict.fromkeys(["speedup", "time", *self._views()] if self.results else [])
        parts = [fragments.note(NOT_PAIRED)]
        parts += [report.FIGURE.format(svg(stored.chart(view))) for view in views]
        for name, each in stored.results.items():
            parts.append(Markup("<h2>{}</h2>\n").format(name))
            parts.append(fragments.verdict(each.summary, PLAIN, linked=False))
            parts.append(report.FIGURE.format(svg(each.chart())))
        # Their errors may quote the workload, whose text is never written.
        parts += [fragments.note(f"{name} failed.", "error") for name in self.failures]
        heading = f"{counted(len(self), 'run')} side by side"
        page = report.whole_page("a comparison", heading, fragments.joined(parts))
        return seal.sealed(page, ("<!--", "-->"))

    @overload
    def to_html(self, path: None = None) -> str: ...
    @overload
    def to_html(self, path: AnyPath, *, overwrite: bool = False) -> Path: ...
    def to_html(self, path: AnyPath | None = None, *, overwrite: bool = False) -> str | Path:
        """The charts and each run's verdict and ranking as one page; with no path, its text."""
        if path is None:
            return self._page()
        disk.write_atomically(formats.check_target("html", path, overwrite), self._page().encode())
        return Path(path)

    def _repr_html_(self) -> str:
        from cputune.charts.render import image
        from cputune.present import fragments

        verdicts = {name: "\n".join(r.verdict.lines(PLAIN)) for name, r in self.results.items()}
        return fragments.styled(
            *(image(self.chart(view)) for view in self._views()),
            fragments.facts(verdicts),
            *(fragments.note(line, "error") for line in self._failed()),
            fragments.note(NOT_PAIRED),
        )

    def __repr__(self) -> str:
        lines = [f"{n}: " + "\n  ".join(r.verdict.lines(PLAIN)) for n, r in self.results.items()]
        return "\n".join([*lines, *self._failed(), "", NOT_PAIRED])

    def _failed(self) -> list[str]:
        return [f"{name} failed: {error_text(error)}" for name, error in self.failures.items()]


def _result(given: object) -> Result:
    if isinstance(given, str | os.PathLike):
        return load(given)
    if not isinstance(given, Result):
        raise InputError(f"a {type(given).__name__} cannot be compared; give results or files.")
    return given


def _entries(given: Iterable[object]) -> Iterator[tuple[str, object]]:
    for entry in given:
        if isinstance(entry, Mapping):
            yield from entry.items()
        elif isinstance(entry, Comparison):
            yield from entry.results.items()
        elif isinstance(entry, list | tuple | set | Iterator):
            yield from _entries(sorted(entry, key=str) if isinstance(entry, set) else entry)
        else:
            yield "", entry


def compare(*results: Comparable | Iterable[Comparable]) -> Comparison:
    """Set results side by side: results, saved files, lists of those, or dicts of names.

    A file is named by its stem, with its folder where two have one stem.
    """
    entries = list(_entries(results))
    files = {
        Path(each) for name, each in entries if name == "" and isinstance(each, str | os.PathLike)
    }
    stems = Counter(path.stem for path in files)
    given = []
    for name, each in entries:
        if name == "" and isinstance(each, str | os.PathLike):
            path = Path(each)
            name = path.stem if stems[path.stem] == 1 else str(Path(path.parent.name, path.stem))
        given.append((name, _result(each)))
    if not given:
        raise InputError("there is nothing to compare; give at least one result.")
    return _comparison(given, {})


def named(results: Iterable[Result], failures: Mapping[str, CputuneError]) -> Comparison:
    """Results under their workloads' names, beside the errors of workloads that gave none."""
    return _comparison([("", result) for result in results], failures)


def _comparison(
    given: list[tuple[str, Result]], failures: Mapping[str, CputuneError]
) -> Comparison:
    machines = {str(result.machine) for _, result in given}
    results: dict[str, Result] = {}
    for name, result in given:
        where = f" on {result.machine}" if len(machines) > 1 else ""
        stem = name = str(name) or f"{result.run.header.workload.name}{where}"
        copies = 1
        while name in results:
            name = f"{stem} ({(copies := copies + 1)})"
        results[name] = result
    return Comparison(results, failures)
