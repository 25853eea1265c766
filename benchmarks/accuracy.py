"""How often real sweeps give the right verdict.

python -m benchmarks.accuracy [identical] [hogged] [planted] [crowded] [quota]

`quota` must be started under a CPU quota, as by `systemd-run --user --scope -p CPUQuota=50%`.
"""

import hashlib
import math
import os
import subprocess
import sys
import time
from collections import Counter
from statistics import median, stdev

import numpy as np

import cputune as ct
from benchmarks.steady import Program, rates
from cputune.analysis.stats import process_cost

SWEEPS = 20
EIGHT = {"ARM": list("abcdefgh")}
HOG = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.02, 0.5)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0.05, 1))
"""
MATRIX = np.random.default_rng(0).random((256, 256), np.float32)
PRODUCT = "import numpy as np; a = np.ones((256, 256), np.float32); call = lambda: a @ a\n"


def tally(name, sweep):
    outcomes, seconds, results = Counter(), [], []
    for seed in range(SWEEPS):
        began = time.monotonic()
        results.append(sweep(seed))
        seconds.append(time.monotonic() - began)
        outcomes[" ".join([results[-1].verdict.outcome, *results[-1].best.values()])] += 1
        print(f"  {seconds[-1]:.0f} s: {results[-1].verdict}", flush=True)
    print(f"{name}: {dict(outcomes)}; median {median(seconds):.0f} s", flush=True)
    return results


def no_gain(seed):
    return ct.sweep(ct.function(np.matmul, MATRIX, MATRIX), env=EIGHT, seed=seed, budget=20)


def identical():
    tally("identical, quiet", no_gain)


def hogged():
    with subprocess.Popen([sys.executable, "-c", HOG]) as hog:
        try:
            tally("identical, beside a hog", no_gain)
        finally:
            hog.kill()


def planted():
    def message():
        return bytes(1_000_000 if os.environ.get("ARM") == "e" else 1_060_000)

    workload = ct.function(lambda data: hashlib.sha256(data).digest_size, setup=message)
    results = tally("6% planted in e", lambda seed: ct.sweep(workload, env=EIGHT, seed=seed))
    gains = [
        math.log(own[0] / own[1])
        for result in results
        for heat in result.run.heats("confirm").values()
        if all(sides := [[s for s in heat if s.candidate == index] for index in (0, 5)])
        for own in [[process_cost(side, "latency") for side in sides]]
    ]
    print(f"bias and noise per process: {stdev(gains) / math.sqrt(2):.1%}")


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
    parts = {part.__name__: part for part in (identical, hogged, planted, crowded, quota)}
    for name in sys.argv[1:] or parts:
        parts[name]()
