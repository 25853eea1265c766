"""Threads against affinity, or one thread pool against the other."""

import math

import altair as alt

from cputune.charts import style
from cputune.records.summary import Row, Summary
from cputune.settings.axes import AFFINITY, BLAS_THREADS, OMP_THREADS, THREADS
from cputune.settings.axis import Value

PAIRS = ((THREADS.name, AFFINITY.name), (OMP_THREADS.name, BLAS_THREADS.name))
MAX_WIDTH, MAX_CELL_WIDTH, MIN_TEXT_WIDTH, CELL_HEIGHT = 700, 110, 32, 40
# The least ratio that gets the full colour, so that noise does not look dramatic.
FULL_COLOUR = 1.5


def axes(summary: Summary) -> tuple[str, str] | None:
    rows = style.measured(summary)
    return next((p for p in PAIRS if any(set(p) <= r.configuration.keys() for r in rows)), None)


def heatmap(summary: Summary) -> alt.LayerChart:
    if not (pair := axes(summary)):
        return style.message("Threads and affinity", "Sweep both threads and affinity to see this.")
    across, down = pair
    best: dict[tuple[int, Value], Row] = {}
    for row in style.measured(summary):
        if across in row.configuration:
            cell = int(row.configuration[across]), row.configuration.get(down, "unset")
            best.setdefault(cell, row)
    gains = {cell: row.speedup or 1 for cell, row in best.items()}
    strongest = max(math.log(FULL_COLOUR), *(abs(math.log(gain)) for gain in gains.values()))
    columns = len({count for count, _ in best})
    swept = dict.fromkeys(row.configuration.get(down, "unset") for row in summary.rows)
    lines = [value for value in swept if any(value == cell[1] for cell in best)]
    cell_width = min(MAX_CELL_WIDTH, MAX_WIDTH / columns)
    base = style.source(
        {
            "count": cell[0],
            "line": style.value_text(summary, down, cell[1], 24),
            "text": f"{gain:.2f}x" if cell_width > 48 else f"{gain:.1f}",
            "colour": style.BLUE if gain >= 1 else style.ORANGE,
            "strength": 0.08 + 0.67 * abs(math.log(gain)) / strongest,
            "about": style.describe(summary, best[cell]),
        }
        for cell, gain in gains.items()
    )
    bare = alt.Axis(ticks=False, domain=False, labelAngle=0, labelPadding=6, labelOverlap=True)
    gaps = alt.Scale(paddingInner=0.06)
    order = [style.value_text(summary, down, value, 24) for value in lines]
    base = base.encode(
        x=alt.X("count:O", title=across, axis=bare, scale=gaps),
        y=alt.Y("line:N", title=down, axis=bare, scale=alt.Scale(domain=order, paddingInner=0.1)),
    )
    layers = [
        base.mark_rect(cornerRadius=4).encode(
            fill=alt.Fill("colour:N", scale=None),
            fillOpacity=alt.FillOpacity("strength:Q", scale=None),
            description="about:N",
        )
    ]
    if cell_width >= MIN_TEXT_WIDTH:
        layers.append(base.mark_text(color=style.INK, aria=False).encode(text="text:N"))
    heading = style.title(
        f"Speedup by {across} and {down}",
        f"Each cell is its best row. Blue is better than {style.unit_row(summary)}; orange, worse.",
        style.UNCONFIRMED,
    )
    return alt.LayerChart(
        layer=layers, title=heading, width=cell_width * columns, height=CELL_HEIGHT * len(lines)
    )
