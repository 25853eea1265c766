"""The two limits of one core, and the roofline that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import sub

import altair as alt
import numpy as np

from cputune.charts import style
from cputune.hardware import detect
from cputune.kernels.linear import linear
from cputune.settings.axes import FUSED
from cputune.worker.timing import back_to_back
from cputune.workloads.layers.weighted import noise

FLOAT_BYTES = 4
SQUARE, PROBE_S = 512, 0.5
# The array must overflow the caches, and still be polite on a machine with huge ones.
CACHE_MULTIPLE, LEAST_BYTES, MOST_BYTES = 4, 2**27, 2**29
# Lesson 5 holds up to three such arrays at once, and they get half of the free memory.
MEMORY_PARTS = 6


@dataclass(frozen=True, slots=True)
class Limits:
    """What one core can do in a second."""

    flops: float
    bytes: float

    @property
    def ridge(self) -> float:
        """The operations per byte at which both limits are reached at once."""
        return self.flops / self.bytes

    def roof(self, intensity: float) -> float:
        return min(self.flops, intensity * self.bytes)


def _best_s(call: Callable[[], object]) -> float:
    """A limit is the best that was seen, unlike a typical time."""
    stamps = back_to_back(call, PROBE_S, 3)
    return float(min(map(sub, stamps[1:], stamps)))


def beyond_caches() -> int:
    """The bytes of an array that this machine's caches cannot hold, as far as memory allows."""
    wanted = max(CACHE_MULTIPLE * (detect.machine().l3_bytes or 0), LEAST_BYTES)
    return min(wanted, MOST_BYTES, detect.free_memory() // MEMORY_PARTS)


def limits() -> Limits:
    """Measure one thread on a large product, and on rewriting an array larger than the caches."""
    layer = linear(noise(1, SQUARE, SQUARE), threads=1)
    product_s = _best_s(partial(layer, noise(2, SQUARE, SQUARE), noise(3, SQUARE, SQUARE)))
    array = np.ones(beyond_caches() // FLOAT_BYTES, np.float32)
    pass_s = _best_s(partial(np.multiply, array, np.float32(1), array))
    return Limits(2 * SQUARE**3 / product_s, 2 * array.nbytes / pass_s)


def roof_chart(core: Limits, points: Sequence[tuple[str, str, float, float]]) -> alt.LayerChart:
    known = [core.ridge, *(x for _, _, x, _ in points)]
    corners = min(known) / 2, core.ridge, max(known) * 2
    roof = [{"x": x, "y": core.roof(x) / 1e9} for x in corners]
    log = alt.Scale(type="log", nice=False, padding=16)
    axis = alt.Axis(values=style.LOG_TICKS, format="~f")
    x = alt.X(
        "x:Q", title="operations per byte, at the least traffic (calculated)", scale=log, axis=axis
    )
    y = alt.Y("y:Q", title="GFLOP/s (measured)", scale=log, axis=axis)
    data = [dict(zip(("name", "form", "x", "y"), point, strict=True)) for point in points]
    forms = alt.Scale(domain=list(FUSED.words), range=style.SHAPES[:2])
    layers = [
        style.source(roof).mark_line(color=style.GREY, strokeWidth=3).encode(x=x, y=y),
        style.source(data)
        .mark_point(size=90, strokeWidth=2, opacity=1)
        .encode(
            x=x,
            y=y,
            color=alt.Color("name:N", title=None, legend=alt.Legend(labelLimit=0)),
            shape=alt.Shape("form:N", title=None, scale=forms),
        ),
    ]
    heading = style.title(
        "Roofline of one core", "A point can lie above the slope if its arrays stay in a cache."
    )
    return alt.LayerChart(layer=layers, title=heading, width=440, height=280)
