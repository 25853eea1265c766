"""Lesson 5: fusing by hand and in libraries, memory traffic, and where both lie on the roofline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cputune.api.result import Result
from cputune.charts import style
from cputune.course import drawing
from cputune.course.evidence import Evidence
from cputune.course.finding import Finding
from cputune.course.recorded import Recorded
from cputune.course.roof import FLOAT_BYTES, beyond_caches, roof_chart
from cputune.course.roof import Limits as Limits
from cputune.course.roof import limits as limits
from cputune.course.turns import Timed, take_turns
from cputune.errors import InputError
from cputune.hardware import detect
from cputune.kernels.backends import BACKENDS
from cputune.kernels.linear import linear
from cputune.kernels.spec import Array
from cputune.settings.axes import FUSED
from cputune.units import size
from cputune.workloads.layers.dense import FullyConnected
from cputune.workloads.layers.weighted import Apply, checked_size, noise

OFF, ON = FUSED.words
SHALLOW_INPUTS = 64
# Comparing two outputs makes several temporary arrays, so it is done a piece at a time.
COMPARED_PIECES = 64


def large_batch(outputs: int) -> int:
    """A batch whose output, with this many numbers to a row, overflows this machine's caches."""
    return max(1, beyond_caches() // (FLOAT_BYTES * checked_size("outputs", outputs)))


def traffic(batch: int, inputs: int, outputs: int, *, fused: bool) -> int:
    """The least bytes that a layer moves. Unfused, bias and activation each read and write y."""
    passes = 1 if fused else 5
    return FLOAT_BYTES * ((batch + outputs) * inputs + outputs + passes * batch * outputs)


class Shape(NamedTuple):
    batch: int
    inputs: int
    outputs: int

    @classmethod
    def of(cls, result: Result) -> "Shape":
        return cls(*(result.run.header.workload.parameters[name] for name in cls._fields))

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.inputs * self.outputs

    def intensity(self, fused: bool) -> float:
        return self.flops / traffic(*self, fused=fused)

    def __str__(self) -> str:
        """A layer is shallow when few inputs go into each output."""
        depth = "shallow" if self.inputs <= SHALLOW_INPUTS else "deep"
        return f"the {depth} layer ({self.inputs:,} inputs)"


@dataclass(frozen=True, repr=False, kw_only=True)
class ByHand(Timed):
    """`seconds` has the whole batch, then the tiles."""

    shape: Shape


def by_hand(whole: Callable[[], Array], tiled: Callable[[], Array], x: Array) -> ByHand:
    """Two ways to compute a layer on `x`, timed once they are seen to agree."""
    expected = np.array(whole())
    whole().fill(np.nan)  # the two may share an output, and rows that `tiled` skips must show
    pieces = (np.array_split(output, COMPARED_PIECES) for output in (tiled(), expected))
    if not all(map(partial(np.allclose, rtol=1e-3, atol=1e-4), *pieces)):
        raise InputError("the two functions return different numbers; check the tiles' rows.")
    timed = take_turns({"whole batch": whole, "in tiles": tiled})
    shape = Shape(len(x), x.shape[1], expected.shape[1])
    sizes = f"The output takes {size(expected.nbytes)}"
    if l3_bytes := detect.machine().l3_bytes:
        sizes += f", and this machine's L3 cache holds {size(l3_bytes)}"
    return ByHand([f"{sizes}.", *timed.sentences], timed.charts, seconds=timed.seconds, shape=shape)


def in_tiles(layer: Apply, x: Array, out: Array, rows: int) -> Array:
    for start in range(0, len(x), rows):
        layer(x[start : start + rows], out[start : start + rows])
    return out


def tiled(workload: FullyConnected, rows: int) -> ByHand:
    """ONNX Runtime's unfused operators on the whole batch, and on `rows` at a time."""
    rows = checked_size("rows", rows)
    layer = linear(*workload.weights(), workload.activation, fused=False, threads=1)
    x, out = workload.input(), noise(0, workload.batch, workload.outputs)
    call = partial(in_tiles, layer, x, out)
    return by_hand(partial(call, workload.batch), partial(call, rows), x)


def graphs(activation: str = "relu") -> Finding:
    """The operators that ONNX Runtime says it runs, with its optimiser off and on."""
    weight, bias = noise(1, 16, 16), noise(2, 16)
    before, after = (
        linear(weight, bias, activation, fused=fused, threads=1)
        .report()
        .implementation.split(" + ")
        for fused in (False, True)
    )
    sentence = f"ONNX Runtime turned {len(before)} steps into {len(after)}."
    blocks = {"Before": before, "After": after}
    return Finding([sentence], blocks={k: " → ".join(["x", *v, "y"]) for k, v in blocks.items()})


def _name(result: Result) -> str:
    backend = BACKENDS[str(result.summary.rows[-1].configuration["backend"])]
    mark = " (recorded)" if isinstance(result, Recorded) else ""
    return f"{Shape.of(result)} in {backend.title}{mark}"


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


def _points(run: Result | ByHand) -> list[tuple[str, str, float, float]]:
    if isinstance(run, ByHand):
        shape, name = run.shape, f"{run.shape} by hand"
        times = list(zip((False, True), run.seconds.values(), strict=True))
    else:
        shape, name, evidence = Shape.of(run), _name(run), Evidence(run)
        times = [(bool(r.configuration[FUSED.name]), evidence.seconds(r)) for r in evidence.rows]
    return [
        (name, FUSED.words[fused], shape.intensity(fused), shape.flops / seconds / 1e9)
        for fused, seconds in times
    ]


def roofline(core: Limits, *runs: Result | ByHand) -> Finding:
    """Single-threaded runs under this machine's roof. A recording has no place there."""
    sentences = [
        f"One core here reached {core.flops / 1e9:.0f} GFLOP/s and {core.bytes / 1e9:.1f} GB/s. "
        f"The ridge is at {core.ridge:.1f} operations a byte: below that, memory is the limit."
    ]
    for shape in dict.fromkeys(r.shape if isinstance(r, ByHand) else Shape.of(r) for r in runs):
        intensity = shape.intensity(fused=False)
        sentences.append(
            f"Unfused, {shape} at batch {shape.batch:,} moves "
            f"{size(traffic(*shape, fused=False))}: {intensity:.1f} "
            f"operations a byte, {'left' if intensity < core.ridge else 'right'} of the ridge. "
            f"Fused, it need move only {size(traffic(*shape, fused=True))}."
        )
    live = [run for run in runs if not isinstance(run, Recorded)]
    if len(live) < len(runs):
        sentences.append("Recordings are left out of the picture, as this roof is not theirs.")
    return Finding(sentences, [roof_chart(core, [p for run in live for p in _points(run)])])
