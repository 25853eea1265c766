"""How often real sweeps give the right verdict, and the right winner.

python -m benchmarks.accuracy [close] [stalls] [identical] [small] [loop] [layer] [crowded]
    [quota]

The first four plant known costs in calls that spin on the clock, and give each process a
random bias of its own. `quota` must be started under a CPU quota, as by
`systemd-run --user --scope -p CPUQuota=50%`.
"""

import sys
import time
from collections import Counter
from itertools import product
from statistics import median

import numpy as np

import cputune as ct
from benchmarks.jobs import LAYER, defined
from benchmarks.steady import Program, rates

SWEEPS = 20
PLANTED = """
import itertools, math, os, random, time
def setup():
    arm = os.environ.get("ARM")
    call_s = COSTS.get(arm, BASELINE) * 1e-6 * math.exp(random.gauss(0, BIAS))
    return call_s, arm == "stalling", itertools.count(random.randrange(1500))
def call(state):
    call_s, stalls, calls = state
    end = time.perf_counter() + call_s + (0.075 if stalls and next(calls) % 1500 == 0 else 0)
    while time.perf_counter() < end:
        pass
    return 0
"""
LOOP = """
import os
def setup():
    return 2000 if os.environ.get("ARM") == "best" else 2150
def call(steps):
    total = 0
    for step in range(steps):
        total += step * step
"""
MATRIX = np.random.default_rng(0).random((256, 256), np.float32)
PRODUCT = "import numpy as np; a = np.ones((256, 256), np.float32); call = lambda: a @ a\n"


def tally(name, sweep, sweeps=SWEEPS):
    outcomes, seconds, results = Counter(), [], []
    for seed in range(sweeps):
        began = time.monotonic()
        results.append(sweep(seed))
        seconds.append(time.monotonic() - began)
        outcomes[results[-1].verdict.outcome, *results[-1].best.values()] += 1
        print(f"  {seconds[-1]:.0f} s: {results[-1].verdict}", flush=True)
    print(f"{name}: {dict(outcomes)}; median {median(seconds):.0f} s, most {max(seconds):.0f} s")
    return results


def planted(name, costs, baseline, bias):
    """`costs` and `baseline` are microseconds."""
    made = defined(f"COSTS, BASELINE, BIAS = {costs!r}, {baseline}, {bias}\n{PLANTED}")
    workload = ct.function(made["call"], setup=made["setup"])
    tally(name, lambda seed: ct.sweep(workload, env={"ARM": list(costs)}, seed=seed))


def close():
    costs = {"a": 107, "b": 107, "best": 100, "d": 107, "e": 107, "f": 108, "g": 200}
    planted("close rows, 4% bias", costs, 400, 0.04)


def stalls():
    planted("a steady row and a stalling one", {"steady": 100, "stalling": 85}, 400, 0.04)


def identical():
    planted("four identical rows, 3% bias", dict.fromkeys("abcd", 100), 100, 0.03)


def small():
    planted("a 6% gain, 3% bias", {"a": 106, "b": 106, "best": 100, "d": 106}, 106, 0.03)


def loop():
    """A real Python loop, whose processes differ by themselves. One row does 7.5% less of it."""
    made, arms = defined(LOOP), {"ARM": ["a", "b", "best", "d", "e", "f"]}
    workload = ct.function(made["call"], setup=made["setup"])
    tally("a 7.5% gain", lambda seed: ct.sweep(workload, env=arms, budget=40, seed=seed), 10)


def layer():
    grid = {
        "threads": [1, 2],
        "affinity": ["none", "cores"],
        "packed": [False, True],
        "fused": [False, True],
    }
    results = tally("fc", lambda seed: ct.sweep(ct.fc(4, 1024, 1024), seed=seed, **grid), 30)

    def by_hand(threads, affinity, packed, fused):
        cpus = list(ct.machine().placement(affinity, threads)) or None
        pin = f"import os; os.sched_setaffinity(0, {cpus})" if cpus else ""
        settings = f"threads={threads}, cpus={cpus}, packed={packed}, fused={fused}"
        return Program(f"""{pin}{LAYER}
import cputune as ct
layer, out = ct.linear(w, b, "relu", {settings}), np.empty((4, 1024), np.float32)
call = lambda: layer(x, out)
""")

    arms = {values: [by_hand(*values)] for values in product(*grid.values())}
    truth = rates(arms, launches=5, rounds=8, seconds=0.05)
    behind = {values: max(truth.values()) / rate - 1 for values, rate in truth.items()}
    print("long run:", *(f"{v} +{behind[v]:.1%}" for v in sorted(behind, key=behind.get)[:6]))
    gaps = [behind[tuple(result.best[axis] for axis in grid)] for result in results]
    print(f"within 5% of its best: {sum(gap <= 0.05 for gap in gaps)}; worst {max(gaps):.1%}")
    print(f"median speedup {median(result.verdict.speedup for result in results):.2f}x")


def against_a_steady_run(arms, **options):
    result = ct.sweep(ct.function(np.matmul, MATRIX, MATRIX), **options)
    steady = rates({"baseline": [Program(PRODUCT)], **arms}, launches=2, rounds=1, seconds=4)
    print(result, "steady runs of 4 s:", sep="\n")
    for name, rate in steady.items():
        print(f"  {name}: {rate / steady['baseline']:.2f}x")


def with_threads(count):
    return Program(PRODUCT, {"OPENBLAS_NUM_THREADS": str(count)})


def crowded():
    arms = {f"instances=2, threads={count}": [with_threads(count)] * 2 for count in (1, 2)}
    against_a_steady_run(
        arms, instances=[2], threads=[1, 2], affinity="none", objective="throughput"
    )


def quota():
    if not ct.machine().quota:
        print("quota: skipped, as this process has no CPU quota")
        return
    against_a_steady_run({"threads=1": [with_threads(1)]}, threads=[1, 2])


if __name__ == "__main__":
    parts = {p.__name__: p for p in (close, stalls, identical, small, loop, layer, crowded, quota)}
    for name in sys.argv[1:] or parts:
        parts[name]()
