"""Simulated results with known answers, and ways to read a drawn chart."""

from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

from cputune.charts.render import svg
from cputune.engine.workers.contract import WorkerFailure
from tests.simulation import simulate, simulated_header

HOSTILE = '<img src=x onerror="window.injected=1"></svg> & $x$ \x1b'
GRID = {
    "threads": [1, 2],
    "affinity": ["none", "cores"],
    "packed": [False, True],
    "fused": [False, True],
}


def truth(configuration, packing=3.0):
    """A baseline of 1.2 ms. Packing gives 3x, two threads 1.5x, and the rest nothing."""
    threads = 1.5 if configuration.get("threads") == 2 else 1
    return 1.2e-3 / threads / (packing if configuration.get("packed") else 1)


@cache
def known(**options):
    return simulate(GRID, truth, **options)


@cache
def hostile():
    """Markup in the workload's name, in a swept value and in a worker's error."""
    header = simulated_header({"MODE": [HOSTILE, "crash"]})
    header = replace(header, workload=replace(header.workload, name=HOSTILE, code=HOSTILE))
    times = {None: 2e-3, HOSTILE: 1e-3, "crash": WorkerFailure("failed", HOSTILE)}
    return simulate(header, lambda configuration: times[configuration.get("MODE")])


def drawn(chart):
    return ElementTree.fromstring(str(svg(chart)))


def texts(chart):
    nodes = drawn(chart).iterfind(".//{*}text")
    return [" ".join(" ".join(node.itertext()).split()) for node in nodes]


def data(chart, field):
    """The chart's data that have this field."""
    spec = chart.to_dict()
    parts = [part.get("data", {}).get("values", []) for part in (spec, *spec["layer"])]
    values = [*parts, *spec.get("datasets", {}).values()]
    return [datum for each in values for datum in each if field in datum]
