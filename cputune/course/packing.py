"""Lesson 4: what packing is, and when it pays."""

import math
from collections.abc import Sequence

import altair as alt

from cputune.api.result import Result
from cputune.charts import style
from cputune.charts.render import offline
from cputune.course import drawing
from cputune.course.evidence import Evidence
from cputune.course.finding import Finding
from cputune.settings.axes import PACKED
from cputune.units import duration

ROWS, COLUMNS, PANEL, CELL = 4, 12, 4, 27
OFF, ON = PACKED.words


def packed_position(row: int, column: int) -> int:
    """Where an element lies when panels of columns are stored one after another."""
    panel, within = divmod(column, PANEL)
    return (panel * ROWS + row) * PANEL + within


def layouts() -> alt.LayerChart:
    """A small weight twice, each element marked with its position in memory."""
    cells = [
        {
            "x": CELL * (column + side * (COLUMNS + 1) + 0.5),
            "y": CELL * (row + 1.5),
            "text": packed_position(row, column) if side else row * COLUMNS + column,
            "fill": style.BLUE if column < PANEL else style.GREY,
        }
        for side in (0, 1)
        for row in range(ROWS)
        for column in range(COLUMNS)
    ]
    names = [
        {"x": CELL * side * (COLUMNS + 1), "y": CELL / 2, "text": text}
        for side, text in enumerate(["Row by row: it jumps", "Packed: it reads straight on"])
    ]
    x, y = alt.X("x:Q", scale=None), alt.Y("y:Q", scale=None)
    base = style.source(cells).encode(x=x, y=y)
    layers = [
        base.mark_square(size=(CELL - 2) ** 2, opacity=0.35).encode(
            color=alt.Color("fill:N", scale=None)
        ),
        base.mark_text().encode(text="text:N"),
        style.source(names).mark_text(align="left").encode(x=x, y=y, text="text:N"),
    ]
    heading = style.title(
        f"A {ROWS} x {COLUMNS} weight, with each element's position in memory",
        "The inner loop walks down the blue panel. A sketch: real panels are wider and far longer.",
    )
    size = {"width": CELL * (2 * COLUMNS + 1), "height": CELL * (ROWS + 1)}
    return offline(alt.LayerChart(layer=layers, title=heading).properties(**size))


def break_even(result: Result) -> Finding:
    """Packed against unpacked, and the calls that it takes to earn the packing back."""
    evidence = Evidence(result)
    packed, plain = evidence.row(packed=True), evidence.row(packed=False)
    if not packed or not plain:
        return Finding(evidence.gaps, results=[result])
    contrast = evidence.contrast(packed, plain)
    name = result.run.header.workload.name
    sentences = [contrast.told(f"For {name}, {ON}", OFF)]
    pack_s = packed.readback.pack_s if packed.readback else None
    if not contrast.faster:
        sentences.append("With no clear saving, there is no break-even point.")
    elif not pack_s:
        sentences.append("Noise hid the cost of packing; run the cell again.")
    else:
        saved_s = evidence.seconds(plain) - evidence.seconds(packed)
        sentences.append(
            f"Packing ahead cost about {duration(pack_s)} once and saves {duration(saved_s)} a "
            f"call, so it has paid for itself after call {math.ceil(pack_s / saved_s):,}."
        )
        if pack_s > evidence.seconds(plain):
            sentences.append(
                "That one cost is more than a whole unpacked call. It includes getting new "
                "memory for a full copy, which an unpacked call does not need."
            )
    return Finding(sentences, drawing.call_times(evidence), [result])


def by_batch(results: Sequence[Result]) -> Finding:
    """The gain from packing in several races that differ in the batch."""
    batches = {int(r.run.header.workload.parameters["batch"]): Evidence(r) for r in results}
    found = {n: gain for n, each in sorted(batches.items()) if (gain := each.flag(PACKED.name))}
    sentences = [gain.told(f"At batch {n}, {ON}", OFF) for n, gain in found.items()]
    clear = {n: gain.speedup for n, gain in found.items() if gain.faster}
    sentences.append(
        f"The largest clear gain was at batch {max(clear, key=clear.__getitem__)}."
        if clear
        else "No batch showed a clear gain in this run."
    )
    sentences += [f"Batch {n} was not measured both ways." for n in batches if n not in found]
    values = {f"batch {n}": (gain.speedup, f"{gain.speedup:.2f}x") for n, gain in found.items()}
    heading = style.title("Speedup of packed over unpacked", style.UNCONFIRMED)
    return Finding(sentences, drawing.bars(heading, values, ratios=True), results)
