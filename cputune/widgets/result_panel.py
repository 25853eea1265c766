"""A result on the page: the verdict, the views, one selected row and its exports."""

import threading
from collections.abc import Callable
from dataclasses import replace

import ipywidgets as w

from cputune.api.result import Result
from cputune.charts.labels import one_line
from cputune.charts.views import VIEWS, placement
from cputune.export.choice import Choice
from cputune.present import fragments
from cputune.records.summary import Row, Summary
from cputune.records.terms import DASHBOARD, DashboardTerms, Terms
from cputune.widgets import parts
from cputune.widgets.canvas import Canvas
from cputune.widgets.export_panel import ExportPanel

MAX_LISTED = 300


def _listed(summary: Summary, selected: Row) -> list[tuple[str, int]]:
    """The best rows, those that failed, and always the baseline and the selected one."""
    ranked = summary.ranked()
    failed = [row for row in ranked if row.status not in ("ok", "not-run")]
    rows = [*ranked[:MAX_LISTED], *failed[:MAX_LISTED], summary.rows[0], selected]

    def name(row: Row) -> str:
        problem = "" if row.status == "ok" else summary.status(row)
        state = "winner" if row is summary.winner else problem
        title = f"[{row.index}] {one_line(row.label)}"
        return f"{title} ({state})" if state else title

    return list({row.index: (name(row), row.index) for row in rows}.values())


def _named(summary: Summary) -> Row:
    """The winner; else the row that leads, or led when the sweep was stopped; else the baseline."""
    verdict = summary.verdict
    leads = verdict.outcome == "unconfirmed" or verdict.leader is not None
    if leads and verdict.candidate is not None:
        return summary.rows[verdict.candidate]
    return summary.winner or summary.rows[0]


def _readable(row: Row) -> Row:
    """Without the facts that are lists or dicts in Python, which are for charts and exports."""
    if not row.readback:
        return row
    facts = {name: text for name, text in row.readback.facts.items() if text[:1] not in ("[", "{")}
    return replace(row, readback=replace(row.readback, facts=facts))


class _WithoutContinue(DashboardTerms):
    go_on = Terms.go_on


class ResultPanel:
    """While a sweep is `live`, a click only calls `wanted`: the next `show` acts on it."""

    def __init__(self, wanted: Callable[[], None]) -> None:
        self._wanted = wanted
        self.result: Result | None = None
        self._live = self._filling = False
        self._terms = DASHBOARD
        self._picked: int | None = None
        self._drawn: object = None
        # The sweep's thread and the thread that handles clicks both come here.
        self._lock = threading.RLock()
        self.verdict, self.details = parts.html(), parts.html()
        self.view, self.canvas = parts.tabs([("Ranking", "ranking")]), Canvas()
        self.row = parts.classed(w.Dropdown(description="Selected row"), "ct-row")
        self.exports = ExportPanel()
        self._selection = parts.classed(w.VBox([self.row, self.details]), "ct-section")
        sections = [self.verdict, self.view, self.canvas, self._selection, self.exports.widget]
        self.widget = parts.classed(w.VBox(sections), "ct-result")
        self.view.observe(lambda _: self._asked(self._picked), "value")
        self.row.observe(lambda change: self._asked(change.new), "value")
        self.canvas.observe(lambda change: self._asked(change.new), "selected")
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self.result = self._picked = self._drawn = None
            self.canvas.picture = self.verdict.value = ""
            for section in self.widget.children:
                parts.reveal(section, section is self.canvas)

    def show(self, result: Result, *, live: bool = False, continues: bool = False) -> None:
        """The verdict names the Continue button only if the dashboard `continues`."""
        with self._lock:
            self._terms = DASHBOARD if continues else _WithoutContinue()
            self.result, self._live = result, live
            self._fill(result)

    def _asked(self, row: int | None) -> None:
        with self._lock:
            if self.result and not self._filling:
                self._picked = row
                self._wanted() if self._live else self._fill(self.result)

    def _fill(self, result: Result) -> None:
        summary = result.summary
        row = _named(summary)
        if self._picked in range(len(summary.rows)):
            row = summary.rows[self._picked or 0]
        selecting = not self._live or self._picked is not None
        self._filling = True
        try:
            view = self.view.value if self.view.value in (views := result.views) else views[0]
            self.view.options = [(VIEWS[name].label, name) for name in views]
            self.view.value = view
            self.canvas.selected = row.index if selecting else -1
            if selecting:
                self.row.options = _listed(summary, row)
                self.row.value = row.index
                self.details.value = str(fragments.details(summary, _readable(row)))
        finally:
            self._filling = False
        if not self._live:
            advice = Choice(summary, summary.winner).params_advice() if summary.winner else []
            verdict = fragments.verdict(summary, self._terms)
            self.verdict.value = str(verdict + fragments.note(" ".join(advice)))
        for section, shown in (
            (self.verdict, not self._live),
            (self.view, True),
            (self._selection, selecting),
            (self.exports.widget, not self._live),
        ):
            parts.reveal(section, shown)
        figures = [(r.status, r.reason, r.speedup, r.low, r.seconds) for r in summary.rows]
        drawing = (view, figures, view == "machine" and row.index)
        if drawing != self._drawn:
            self._drawn = drawing
            chart = placement(summary, row) if view == "machine" else VIEWS[view].draw(summary)
            self.canvas.draw(chart)
        if not self._live:
            self.exports.show(result, row.index, picked=self._picked is not None)
