"""Results that are made up to fill a view. Nothing here is measured."""

from dataclasses import replace
from functools import cache

import cputune as ct
from cputune.models.tabular.facts import ENGINES_FACT, TIMES_FACT
from cputune.records.entries import Readback, Writing
from cputune.records.profile import Site, Threads, TimeProfile
from cputune.records.run import Run
from tests.simulation import simulate, simulated_header

THREADS = {"threads": [1, 2, 4]}
SECONDS = {None: 0.4, 1: 0.6, 2: 0.2, 4: 0.3}


def _by_threads(configuration):
    return SECONDS[configuration.get("threads")]


def _read_back(result, changes):
    """`changes` gives the fields to set in the readback of each row."""
    entries = [
        replace(each, **changes(each.candidate)) if isinstance(each, Readback) else each
        for each in result.run.entries
    ]
    return ct.Result(Run(result.run.header, entries))


def _profile(row, native, pools):
    sites = (
        Site("job.py", 12, "fit", "numpy", "matmul", native=native),
        Site("job.py", 7, "clean", python=0.95 - native),
    )
    timeline = {"caller": (1.0,) * 20, "pools": (0.0, 0.0, pools, pools, pools) * 4}
    threads = Threads(0.05, timeline, wanted=1 + 0.6 * pools, processes=1)
    busy = min(threads.wanted, 4)
    fields = {"sites": sites, "threads": threads, "busy_cores": busy}
    return TimeProfile(row, 3, 1.0, 0.05, 0.95 - native, 200, **fields)


def profiled():
    """Seven pool threads before tuning, and one after."""
    result = simulate(THREADS, _by_threads)
    profiles = [_profile(0, 0.8, 7.0), _profile(result.verdict.candidate, 0.65, 1.0)]
    return ct.Result(Run(result.run.header, [*profiles, *result.run.entries]))


def writing():
    """Each call writes 20 tokens."""
    first_s = [0.09, 0.15, 0.04, 0.06]
    result = simulate(THREADS, _by_threads)
    return _read_back(result, lambda row: {"writing": Writing(20, first_s[row])})


def trees():
    """ONNX Runtime is the quickest below 1,000 rows, and oneDAL from there."""
    costs = {"original": (3000, 5), "onnxruntime": (20, 3), "onedal": (400, 1)}
    sizes = (1, 10, 100, 1000, 10_000)
    curves = [[name, 1, [(n, a + b * n) for n in sizes]] for name, (a, b) in costs.items()]
    route = [(1, "onnxruntime", 1), (1000, "onedal", 1)]
    facts = {
        "implementation": "ONNX Runtime, and oneDAL from 1,000 rows",
        TIMES_FACT: repr([["RandomForestClassifier", curves]]),
        ENGINES_FACT: repr([{"class": "RandomForestClassifier", "digest": "", "engines": route}]),
    }
    result = simulate(THREADS, _by_threads)
    return _read_back(result, lambda row: {"facts": facts} if row else {})


def limited():
    """Row 3 beats the baseline, but it takes 3 GB where 2 GB are allowed."""
    header = replace(simulated_header(THREADS), limits={"memory": 2e9})
    result = simulate(header, _by_threads)
    return _read_back(result, lambda row: {"peak_bytes": (3 if row == 3 else 1) * 10**9})


@cache
def long_labels():
    """Rows that differ only in the middle of their labels, or of a long value."""
    models = [f"/opt/company/models/encoder/{v}/exported/weights/model.onnx" for v in ("v1", "v2")]
    grid = {"FIRST_LONG_VARIABLE": ["on", "off"], "CHUNK": ["16", "64"], "MODEL_PATH": models}
    return simulate(grid, lambda row: 1e-3 if row.get("CHUNK") == "64" else 2e-3)
