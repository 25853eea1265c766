"""Sketches of the things that the lessons name. None is a measurement."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import altair as alt

from cputune.charts import style
from cputune.charts.render import offline
from cputune.charts.style import BLUE, GREY, ORANGE

GREEN = style.PALETTE[2]
CLEAR = "transparent"
LINE = 15


class Box(NamedTuple):
    """In pixels from the top left."""

    x: float
    y: float
    width: float
    height: float
    text: str = ""
    fill: str = BLUE
    frame: bool = False
    """Whether it holds other boxes, so that its text goes at the top."""


def _sketch(heading: str, remark: str, boxes: Iterable[Box]) -> alt.LayerChart:
    boxes = list(boxes)
    shapes = [
        {"x": b.x, "y": b.y, "x2": b.x + b.width, "y2": b.y + b.height, "fill": b.fill}
        for b in boxes
    ]
    words = [
        {"x": box.x + box.width / 2, "y": top + LINE * number, "text": line}
        for box in boxes
        for top in [box.y + (13 if box.frame else (box.height - LINE * box.text.count("\n")) / 2)]
        for number, line in enumerate(box.text.split("\n"))
    ]
    x, y = alt.X("x:Q", scale=None), alt.Y("y:Q", scale=None)
    layers = [
        style.source(shapes)
        .mark_rect(opacity=0.28, cornerRadius=4)
        .encode(x=x, y=y, x2="x2:Q", y2="y2:Q", color=alt.Color("fill:N", scale=None)),
        style.source(words).mark_text(baseline="middle").encode(x=x, y=y, text="text:N"),
    ]
    width, height = max(b.x + b.width for b in boxes), max(b.y + b.height for b in boxes)
    title = style.title(heading, remark)
    return offline(alt.LayerChart(layer=layers, title=title, width=width, height=height))


def _strip(y: float, name: str, *parts: tuple[float, str, str]) -> Iterator[Box]:
    """A name, then a box for each (width, text, fill)."""
    yield Box(0, y, 100, 30, name, CLEAR)
    x = 104.0
    for width, text, fill in parts:
        yield Box(x, y, width - 2, 30, text, fill)
        x += width


def cores() -> alt.LayerChart:
    boxes = [Box(0, 0, 490, 132, "the chip", GREY, frame=True)]
    for core, x in enumerate((10, 250)):
        boxes += [
            Box(x, 26, 230, 96, f"core {core}", GREY, frame=True),
            Box(x + 8, 52, 104, 28, f"CPU {2 * core}"),
            Box(x + 118, 52, 104, 28, f"CPU {2 * core + 1}"),
            Box(x + 8, 86, 214, 28, "circuits that add and multiply", ORANGE),
        ]
    return _sketch("2 cores with SMT show as 4 CPUs", "An example, not your machine.", boxes)


def pool() -> alt.LayerChart:
    python, work, idle = (80, "Python", ORANGE), (130, "half of a @ b", BLUE), (80, "waits", GREY)
    boxes = [
        *_strip(0, "thread 1", python, work, python, work),
        *_strip(36, "thread 2", idle, work, idle, work),
    ]
    return _sketch("A pool of 2 threads makes two calls", "A sketch. Time runs rightwards.", boxes)


def caches() -> alt.LayerChart:
    boxes = []
    for node, x in enumerate((0, 320)):
        boxes += [
            Box(x, 0, 260, 176, f"NUMA node {node}", GREY, frame=True),
            *(Box(x + at, 26, 118, 26, "core") for at in (8, 134)),
            *(Box(x + at, 56, 118, 30, "L1 and L2 caches", GREEN) for at in (8, 134)),
            Box(x + 8, 90, 244, 32, "L3 cache: shared, larger, slower", GREEN),
            Box(x + 8, 126, 244, 42, "main memory: largest, slowest", ORANGE),
        ]
    boxes.append(Box(262, 126, 56, 42, "slow\nlink", GREY))
    return _sketch("From a core to its data", "An example server. A laptop has one node.", boxes)


def layer() -> alt.LayerChart:
    boxes = [
        Box(0, 35, 110, 50, "x\nbatch x inputs"),
        Box(110, 35, 30, 50, "@", CLEAR),
        Box(140, 5, 120, 110, "weight\ninputs x outputs", ORANGE),
        Box(260, 35, 30, 50, "+", CLEAR),
        Box(290, 48, 120, 24, "bias", ORANGE),
        Box(410, 35, 100, 50, "→ activation →", CLEAR),
        Box(510, 35, 120, 50, "y\nbatch x outputs"),
    ]
    return _sketch("A layer", "Blue is new in each call. Orange stays the same.", boxes)


def waiting() -> alt.LayerChart:
    work = (90, "work", BLUE)
    boxes = [
        *_strip(0, "spinning", work, (200, "asks: any work yet? any yet?", ORANGE), work),
        *_strip(
            36, "sleeping", work, (200, "asleep: the CPU is free", GREY), (60, "wakes", GREEN), work
        ),
    ]
    return _sketch("Two ways to wait for the next call", "A sketch. Time runs rightwards.", boxes)


def libraries() -> alt.LayerChart:
    boxes = [
        *_strip(0, "you call", *((140, n, BLUE) for n in ("NumPy", "SciPy", "PyTorch"))),
        *_strip(36, "which uses", *((140, n, GREEN) for n in ("OpenBLAS", "OpenBLAS", "MKL"))),
        *_strip(
            72, "whose pool is", *((140, n, ORANGE) for n in ("its own", "its own", "OpenMP's"))
        ),
        *_strip(108, "running on", (420, "the same CPUs", GREY)),
    ]
    return _sketch("Three pools in one process", "As pip installs them on most Linux PCs.", boxes)


def bits() -> alt.LayerChart:
    sign, exponent = (16, "±", GREY), (8 * 16, "exponent: 8 bits", ORANGE)
    boxes = [
        *_strip(0, "float32", sign, exponent, (23 * 16, "digits: 23 bits", BLUE)),
        *_strip(36, "bfloat16", sign, exponent, (7 * 16, "digits: 7 bits", BLUE)),
        *_strip(72, "int8", (8 * 16, "-128 to 127", GREEN), (220, "x a shared scale", CLEAR)),
    ]
    return _sketch("Three ways to store a number", "Each is as wide as its bits.", boxes)


def queue() -> alt.LayerChart:
    served = (110, "served", BLUE)
    boxes = [
        *_strip(0, "request 1", served),
        *_strip(36, "request 2", (30, "", CLEAR), (80, "waits", ORANGE), served),
        *_strip(72, "request 3", (60, "", CLEAR), (160, "waits", ORANGE), served),
        *_strip(108, "request 4", (430, "", CLEAR), served),
    ]
    remark = "A sketch. Time runs rightwards, and each bar starts when its request arrives."
    return _sketch("Three arrive in a bunch, then the server is idle", remark, boxes)
