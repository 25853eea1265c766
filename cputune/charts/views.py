"""The views of one sweep, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import altair as alt

from cputune.charts import engines, heatmap, load, pairs, profile, quality, scaling, tokens
from cputune.charts.distribution import distribution
from cputune.charts.effects import effects
from cputune.charts.machine import picture
from cputune.charts.pareto import pareto
from cputune.charts.ranking import ranking
from cputune.records.summary import Row, Summary
from cputune.settings.axes import FUSED, PACKED


@dataclass(frozen=True, slots=True)
class View:
    label: str
    draw: Callable[[Summary], alt.LayerChart]
    informs: Callable[[Summary], object]
    """Whether this sweep gives it something to show."""


def placement(summary: Summary, row: Row | None = None) -> alt.LayerChart:
    """The machine, with the CPUs of `row` lit; by default those of the winner."""
    launches = (row or summary.winner or summary.rows[0]).launches
    return picture(summary.header.machine, [cpu for launch in launches for cpu in launch.cpus])


def _flag(label: str, axis: str) -> View:
    return View(label, partial(pairs.pairs, axis=axis), partial(pairs.twins, axis=axis))


VIEWS = {
    "ranking": View("Ranking", ranking, lambda summary: True),
    "load": View("Under load", load.load, load.tried),
    "quality": View("Quality", quality.quality, quality.graded),
    "time": View("Where the time goes", profile.time_view, profile.before_and_after),
    "cores": View("Cores", profile.cores_view, profile.before_and_after),
    "tokens": View("Tokens", tokens.tokens, tokens.writers),
    "engines": View("Engines", engines.engines, engines.timed),
    "effects": View("Effects", effects, lambda summary: summary.effects),
    "scaling": View("Scaling", scaling.scaling, lambda summary: scaling.lines(summary)[1]),
    "heatmap": View("Heat map", heatmap.heatmap, heatmap.axes),
    "packing": _flag("Packing", PACKED.name),
    "fusion": _flag("Fusion", FUSED.name),
    "distribution": View(
        "Call times", distribution, lambda summary: any(row.call_seconds for row in summary.rows)
    ),
    "pareto": View(
        "Pareto",
        pareto,
        lambda summary: any(row.seconds and len(row.launches) > 1 for row in summary.rows),
    ),
    "machine": View("Machine", placement, lambda summary: True),
}


def informative(summary: Summary) -> tuple[str, ...]:
    return tuple(name for name, view in VIEWS.items() if view.informs(summary))
