"""The machine as nested boxes: sockets, L3 caches, cores and their CPUs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import wrap

import altair as alt

from cputune.charts import style
from cputune.hardware.cpulist import format_cpus
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu, grouped
from cputune.units import counted

WIDTH = 760
CPU_WIDTH, CPU_HEIGHT = 23, 19
FEW_CPUS = 8
PADDING, LABEL_HEIGHT = 6, 16
# The mean widths of a character in a box's label and in the subtitle.
LABEL_CHARACTER, SUBTITLE_CHARACTER = 5.8, 6.0


@dataclass(frozen=True, slots=True)
class Box:
    level: str
    label: str
    width: float
    height: float
    inside: tuple["Box", ...] = ()
    x: float = 0
    y: float = 0
    """From the corner of the box that holds it."""
    cpu: Cpu | None = None


def _holding(level: str, label: str, boxes: Sequence[Box], most: float, gap: float) -> Box:
    """A box around `boxes`, which run in lines of even length within the width `most`."""
    padding = {"machine": 0, "core": 2}.get(level, PADDING)
    fit = max(1, int((most - 2 * padding + gap) // (max(box.width for box in boxes) + gap)))
    lines = -(-len(boxes) // fit)
    per_line = -(-len(boxes) // lines)
    placed, y = [], float(padding + LABEL_HEIGHT if label else padding)
    for first in range(0, len(boxes), per_line):
        line, x = boxes[first : first + per_line], float(padding)
        for box in line:
            placed.append(replace(box, x=x, y=y))
            x += box.width + gap
        y += max(box.height for box in line) + gap
    right = max(padding + LABEL_CHARACTER * len(label), *(box.x + box.width for box in placed))
    return Box(level, label, right + padding, y - gap + padding, tuple(placed))


def _layout(machine: Machine, width: float) -> Box:
    caches = list(dict.fromkeys(cpu.l3 for cpu in machine.topology))
    zoom = 1.5 if len(machine.cpus) <= FEW_CPUS else 1
    cpu_width = CPU_WIDTH + 6 if max(machine.cpus) > 99 else CPU_WIDTH
    size = zoom * cpu_width, zoom * CPU_HEIGHT

    def core(cpus: list[Cpu]) -> Box:
        boxes = [Box("cpu", str(cpu.id), *size, cpu=cpu) for cpu in cpus]
        return _holding("core", "", boxes, 0, 1)

    def domain(cpus: list[Cpu]) -> Box:
        first, parts = cpus[0], []
        if machine.numa_nodes > 1 and first.node is not None:
            parts.append(f"node {first.node}")
        if first.l3 is not None:
            parts.append(f"L3 #{caches.index(first.l3)}")
        cores = grouped(sorted(cpus, key=lambda cpu: not cpu.fast), "core")
        return _holding("l3", " · ".join(parts), [*map(core, cores)], width - 2 * PADDING, 3)

    def socket(cpus: list[Cpu]) -> Box:
        domains = [*map(domain, grouped(cpus, "node", "l3"))]
        return _holding("socket", f"socket {cpus[0].socket}", domains, width, PADDING)

    sockets = [*map(socket, grouped(machine.topology, "socket"))]
    return _holding("machine", "", sockets, width, 8)


def _flat(box: Box, x: float = 0, y: float = 0) -> list[Box]:
    own = replace(box, x=x + box.x, y=y + box.y)
    return [own, *(each for inner in box.inside for each in _flat(inner, own.x, own.y))]


def _sentences(machine: Machine, lit: Sequence[int]) -> str:
    used = [cpu for cpu in machine.topology if cpu.id in lit]
    text = "Not pinned: the system moves threads as it likes."
    if used:
        levels = {"core": "core", "l3": "L3", "socket": "socket"}
        spans = {noun: {getattr(c, level) for c in used} - {None} for level, noun in levels.items()}
        where = ", ".join(counted(len(span), noun) for noun, span in spans.items() if span)
        text = f"Lit: {'CPUs' if len(used) > 1 else 'CPU'} {format_cpus(lit)}, on {where}."
    if len(lit) > len(used):
        text += " Orange CPUs hold several threads."
    if machine.cores < len(machine.cpus):
        text += " Stacked CPUs share a core."
    if machine.performance_cpus != machine.cpus:
        text += " Round ones are slower cores."
    return text + (f" The quota is {machine.quota:g} CPUs." if machine.quota else "")


def picture(machine: Machine, lit: Sequence[int] = (), *, width: int = WIDTH) -> alt.LayerChart:
    """`lit` has a CPU id for each thread."""
    threads = Counter(lit)
    whole, *boxes = _flat(_layout(machine, width))

    def datum(box: Box) -> style.Datum:
        held = threads[box.cpu.id] if box.cpu else 0
        shade = {"socket": 0.06, "l3": 0.09, "core": 0.0, "cpu": 0.22}[box.level]
        return {
            "level": box.level,
            "label": box.label,
            "threads": held,
            "slow": bool(box.cpu and not box.cpu.fast),
            "x": box.x,
            "y": box.y,
            "x2": box.x + box.width,
            "y2": box.y + box.height,
            "text_x": box.x + (box.width / 2 if box.cpu else PADDING),
            "text_y": box.y + (box.height / 2 + 0.5 if box.cpu else PADDING + 6),
            "fill": (style.GREY, style.BLUE, style.ORANGE)[min(held, 2)],
            "shade": 1 if held else shade,
            "ink": (style.INK, "white", "black")[min(held, 2)],
        }

    base = style.source(map(datum, boxes))
    corners = base.encode(
        x=alt.X("x:Q", scale=None),
        y=alt.Y("y:Q", scale=None),
        x2="x2:Q",
        y2="y2:Q",
        fill=alt.Fill("fill:N", scale=None),
        fillOpacity=alt.FillOpacity("shade:Q", scale=None),
    )
    words = base.encode(
        x=alt.X("text_x:Q", scale=None), y=alt.Y("text_y:Q", scale=None), text="label:N"
    )
    is_cpu = "datum.level == 'cpu'"
    radius = alt.ExprRef(f"datum.slow ? {CPU_HEIGHT} : 3")
    layers = [
        corners.transform_filter(f"!({is_cpu})").mark_rect(
            cornerRadius=5, stroke=style.GREY, strokeOpacity=0.45, strokeWidth=1, aria=False
        ),
        corners.transform_filter(is_cpu).mark_rect(cornerRadius=radius, aria=False),
        words.transform_filter(f"!({is_cpu})").mark_text(
            align="left", fontSize=11, color=style.INK, opacity=0.7, aria=False
        ),
        words.transform_filter(is_cpu)
        .mark_text(fontSize=11, aria=False)
        .encode(color=alt.Color("ink:N", scale=None)),
    ]
    columns = int(width / SUBTITLE_CHARACTER)
    model = " ".join(re.sub(r"\((R|TM)\)| @ .*", "", machine.model).split())
    heading = style.title(
        style.short(model, int(columns * 0.8)), *wrap(_sentences(machine, lit), columns)
    )
    return alt.LayerChart(layer=layers, title=heading, width=whole.width, height=whole.height)
