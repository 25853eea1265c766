"""Which axes mattered, and by how much."""

import altair as alt

from cputune.charts import marks, style
from cputune.charts.style import ROW_WIDTH
from cputune.records.summary import Summary
from cputune.units import counted

HEADING = "What each change did"
MAX_EFFECTS = 16


def effects(summary: Summary) -> alt.LayerChart:
    if not (shown := summary.effects[:MAX_EFFECTS]):
        return style.message(HEADING, "No two measured rows differ in one axis alone.")
    several = len({effect.backend for effect in shown} - {None}) > 1
    names = [style.change(summary, effect, backend=several) for effect in shown]
    base = style.source(
        {
            "name": name + " " * names[:number].count(name),  # cut labels may have come out alike
            "speedup": effect.speedup,
            "one": 1,
            "least": effect.least,
            "most": effect.most,
            "colour": style.BLUE if effect.speedup >= 1 else style.ORANGE,
            "gain": f"{effect.speedup:.2f}x",
            "pairs": counted(effect.pairs, "pair"),
        }
        for number, (name, effect) in enumerate(zip(names, shown, strict=True))
    ).encode(y=style.by_name())
    scale, ticks = style.ratio_scale(end for e in shown for end in (e.least, e.most))
    axis = alt.Axis(values=ticks, labelExpr=style.TIMES)
    x = alt.X("speedup:Q", scale=scale, axis=axis, title=None)
    layers = [
        marks.bars(base, x, pale=style.PALE, aria=False).encode(x2="one:Q"),
        base.mark_rule(color=style.INK, strokeWidth=1.5, aria=False).encode(
            x="least:Q", x2="most:Q"
        ),
        style.unity(x="one:Q"),
        style.figures(base, "gain", ROW_WIDTH + 10, fontWeight="bold"),
        style.figures(base, "pairs", ROW_WIDTH + 60, opacity=0.7),
    ]
    heading = style.title(
        HEADING,
        "Bars: the mean over pairs of rows that differ in one axis. Lines: the range of the pairs.",
        style.UNCONFIRMED + style.more(len(shown), len(summary.effects), "changes"),
    )
    return alt.LayerChart(layer=layers, title=heading, width=ROW_WIDTH, height=26 * len(shown))
