"""Lesson 5: the graph, its memory traffic, and the roofline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import sub
from statistics import median

import altair as alt
import numpy as np

from cputune.api.result import Result
from cputune.charts import style
from cputune.course import drawing
from cputune.course.evidence import Contrast, Evidence
from cputune.course.finding import Finding
from cputune.course.recorded import Recorded
from cputune.hardware import detect
from cputune.kernels.backends import BACKENDS
from cputune.kernels.linear import linear
from cputune.kernels.spec import Array
from cputune.settings.axes import FUSED
from cputune.units import duration, size
from cputune.worker.timing import back_to_back
from cputune.workloads.layers.dense import FullyConnected
from cputune.workloads.layers.weighted import Apply, checked_size, noise

OFF, ON = FUSED.words
FLOAT_BYTES = 4
SHALLOW_INPUTS = 64
SQUARE, PROBE_S = 512, 0.5
TILE_ROUNDS, TILE_SLICE_S = 10, 0.03
# The array must overflow the caches, and still be polite on a machine with huge ones.
CACHE_MULTIPLE, LEAST_BYTES, MOST_BYTES = 4, 2**27, 2**29


def graphs(activation: str = "relu") -> Finding:
    """The operators that ONNX Runtime says it runs, with its optimiser off and on."""
    weight, bias = noise(1, 16, 16), noise(2, 16)
    before, after = (
        linear(weight, bias, activation, fused=fused, threads=1)
        .report()
        .implementation.split(" + ")
        for fused in (False, True)
    )
    sentence = f"ONNX Runtime's optimiser turned {len(before)} operators into {len(after)}."
    blocks = {"Before": before, "After": after}
    return Finding([sentence], blocks={k: " → ".join(["x", *v, "y"]) for k, v in blocks.items()})


def traffic(batch: int, inputs: int, outputs: int, *, fused: bool) -> int:
    """The least bytes that a layer moves. Unfused, bias and activation each read and write y."""
    passes = 1 if fused else 5
    return FLOAT_BYTES * ((batch + outputs) * inputs + outputs + passes * batch * outputs)


def _layer(result: Result) -> str:
    """A layer is shallow when few inputs go into each output."""
    inputs = result.run.header.workload.parameters["inputs"]
    return f"the {'shallow' if inputs <= SHALLOW_INPUTS else 'deep'} layer ({inputs:,} inputs)"


def _name(result: Result) -> str:
    backend = BACKENDS[str(result.summary.rows[-1].configuration["backend"])]
    mark = " (recorded)" if isinstance(result, Recorded) else ""
    return f"{_layer(result)} in {backend.title}{mark}"


def _traffic(result: Result, fused: bool) -> int:
    shape = result.run.header.workload.parameters
    return traffic(shape["batch"], shape["inputs"], shape["outputs"], fused=fused)


def gains(*results: Result) -> Finding:
    """Fused against unfused in each race."""
    sentences, values = [], {}
    for result in results:
        evidence, name = Evidence(result), _name(result)
        if gain := evidence.flag(FUSED.name):
            sentences.append(gain.told(f"For {name}, {ON}", OFF))
            values[name] = gain.speedup, f"{gain.speedup:.2f}x"
        sentences += evidence.gaps
    heading = style.title("Speedup of fused over unfused", style.UNCONFIRMED)
    return Finding(sentences, drawing.bars(heading, values, ratios=True), results)


def in_tiles(layer: Apply, x: Array, out: Array, rows: int) -> None:
    for start in range(0, len(x), rows):
        layer(x[start : start + rows], out[start : start + rows])


def tiled(workload: FullyConnected, rows: int) -> Finding:
    """The unfused operators on the whole batch, against the same ones on `rows` at a time."""
    rows = checked_size("rows", rows)
    layer = linear(*workload.weights(), workload.activation, fused=False, threads=1)
    x, out = workload.input(), noise(0, workload.batch, workload.outputs)

    def measure(count: int) -> float:
        call = partial(in_tiles, layer, x, out, count)
        call()
        stamps = back_to_back(call, TILE_SLICE_S, 1)
        return (stamps[-1] - stamps[0]) / (len(stamps) - 1)

    rounds = [(measure(workload.batch), measure(rows)) for _ in range(TILE_ROUNDS)]
    whole_s, tiled_s = map(median, zip(*rounds, strict=True))
    contrast = Contrast(whole_s / tiled_s, sum(new < old for old, new in rounds), len(rounds))
    tile = size(FLOAT_BYTES * min(rows, workload.batch) * workload.outputs)
    sentence = contrast.told(f"In tiles of {tile}, the layer", f"all {size(out.nbytes)} at once")
    times = {"the whole batch": whole_s, f"{rows} rows at a time": tiled_s}
    heading = style.title("Time per call (shorter is better)", "Timed alternately in this process.")
    values = {name: (seconds, duration(seconds)) for name, seconds in times.items()}
    return Finding([sentence], drawing.bars(heading, values))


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


def limits() -> Limits:
    """Measure one thread on a large product, and on rewriting an array larger than the caches."""
    layer = linear(noise(1, SQUARE, SQUARE), threads=1)
    product_s = _best_s(partial(layer, noise(2, SQUARE, SQUARE), noise(3, SQUARE, SQUARE)))
    wanted = max(CACHE_MULTIPLE * (detect.machine().l3_bytes or 0), LEAST_BYTES)
    array = np.ones(min(wanted, MOST_BYTES, detect.free_memory() // 4) // FLOAT_BYTES, np.float32)
    pass_s = _best_s(partial(np.multiply, array, np.float32(1), array))
    return Limits(2 * SQUARE**3 / product_s, 2 * array.nbytes / pass_s)


def roofline(core: Limits, *results: Result) -> Finding:
    """Single-threaded races under this machine's roof. A recording has no place there."""
    points = []
    sentences = [
        f"One core here reached {core.flops / 1e9:.0f} GFLOP/s and {core.bytes / 1e9:.1f} GB/s. "
        f"Below {core.ridge:.1f} operations a byte, memory is the limit."
    ]
    for result in results:
        if isinstance(result, Recorded):
            continue
        evidence, flops = Evidence(result), result.run.header.workload.flops or 0
        for row in evidence.rows:
            fused = bool(row.configuration[FUSED.name])
            x, y = flops / _traffic(result, fused), flops / evidence.seconds(row) / 1e9
            points.append((_name(result), FUSED.words[fused], x, y))
    for result in {r.run.header.workload.name: r for r in results}.values():
        workload, moved = result.run.header.workload, _traffic(result, False)
        intensity = (workload.flops or 0) / moved
        sentences.append(
            f"Unfused, {_layer(result)} moves {size(moved)}: {intensity:.1f} operations a byte, "
            f"{'left' if intensity < core.ridge else 'right'} of the ridge. "
            f"Fused, it need move only {size(_traffic(result, True))}."
        )
    if any(isinstance(result, Recorded) for result in results):
        sentences.append("Recordings are left out of the picture, as this roof is not theirs.")
    return Finding(sentences, [_roof_chart(core, points)])


def _roof_chart(core: Limits, points: Sequence[tuple[str, str, float, float]]) -> alt.LayerChart:
    known = [core.ridge, *(x for _, _, x, _ in points)]
    corners = min(known) / 2, core.ridge, max(known) * 2
    roof = [{"x": x, "y": core.roof(x) / 1e9} for x in corners]
    ticks = [step * 10.0**power for power in range(-2, 4) for step in (1, 2, 5)]
    log, axis = alt.Scale(type="log", nice=False, padding=16), alt.Axis(values=ticks, format="~f")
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
