"""The real scheduler on a simulated clock. No figure here is a timing of real hardware.

python -m benchmarks.simulated [errors] [selection] [search] [growth]

`search` needs optuna, and uses the recorded curve if CPUTUNE_LANDSCAPES names its folder.
"""

import math
import os
import random
import sys
import time
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from tests import landscapes
from tests.simulation import HOSTILE, QUIET, Noise, Stalling, simulate, simulated_header

SEEDS = 30
SWEEPS = 100
SELECTIONS = 150
SEARCH_NOISE = Noise(bias=0.03, jitter=0.02, drift=0.02)


def errors():
    eight = simulated_header({"ARM": list("abcdefgh")})
    for name, noise, gain, sweeps in [
        ("hostile, no gain", HOSTILE, 1.0, SWEEPS),
        ("hostile, 6% planted", HOSTILE, 1.06, SWEEPS),
        ("processes 20% apart, no gain", Noise(bias=0.2, jitter=0.02), 1.0, SWEEPS),
        ("quiet, no gain", QUIET, 1.0, SWEEPS),
        ("quiet, 6% planted", QUIET, 1.06, SWEEPS),
        ("hostile, 3x planted", HOSTILE, 3.0, SWEEPS),
    ]:
        outcomes, covered, pairs = Counter(), 0, []
        for seed in range(sweeps):
            truth = {"e": gain}.get
            result = simulate(eight, lambda c, t=truth: 1e-3 / t(c.get("ARM"), 1), noise, seed=seed)
            verdict = result.run.entries[-1]
            real = truth(verdict.configuration["ARM"], 1)
            outcomes["false gain" if verdict.improved and real == 1 else verdict.outcome] += 1
            covered += verdict.low <= real <= verdict.high
            pairs.append(verdict.pairs)
        print(
            f"{name}: {dict(outcomes)} of {sweeps}; interval covers {covered / sweeps:.1%}; "
            f"median {median(pairs):.0f} pairs"
        )


def _rows(rng):
    """Twelve rows up to 40% apart, of which three owe a good typical call to rare stalls."""
    rows = {arm: 1e-4 * math.exp(rng.uniform(0, 0.35)) for arm in "abcdefghi"}
    for arm in "jkl":
        every = rng.randrange(500, 3000)
        rows[arm] = Stalling(rng.uniform(0.7e-4, 1e-4), every * rng.uniform(1e-5, 6e-5), every)
    return rows


def selection():
    twelve = simulated_header({"ARM": list("abcdefghijkl")})
    for name, noise in [("quiet", QUIET), ("hostile", HOSTILE)]:
        close, admitted, seconds = 0, 0, []
        for seed in range(SELECTIONS):
            rows = _rows(random.Random(seed))
            result = simulate(twelve, lambda c, r=rows: r.get(c.get("ARM"), 4e-4), noise, seed=seed)
            costs = {arm: getattr(row, "mean_s", row) for arm, row in rows.items()}
            within = costs.get(result.best.get("ARM"), 4e-4) <= 1.03 * min(costs.values())
            close += within
            admitted += not within and bool(result.verdict.rivals)
            seconds.append(result.launcher.now)
        print(
            f"{name}: within 3% of the best in {close} of {SELECTIONS}, and {admitted} others "
            f"named a rival; median {median(seconds):.0f} simulated seconds"
        )


def _noisy(truth, rng):
    """The rivals are spared all noise but each process's bias."""
    return lambda configuration: truth(configuration) * math.exp(rng.gauss(0, SEARCH_NOISE.bias))


def _optuna(header, grid, truth, seed, tries):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    measure, seen = _noisy(truth, random.Random(seed)), {}
    while len(seen) < tries and len(study.trials) < 5 * tries:  # a repeat is free
        trial = study.ask()
        chosen = {a: trial.suggest_categorical(a, v) for a, v in grid.items() if a != "threads"}
        chosen["threads"] = grid["threads"][
            trial.suggest_int("threads", 0, len(grid["threads"]) - 1)
        ]
        study.tell(trial, math.log(seen.setdefault(tuple(chosen.items()), measure(chosen))))
    return dict(min(seen, key=seen.get))


def _random(header, grid, truth, seed, tries):
    rng = random.Random(seed)
    tried = [candidate.configuration for candidate in rng.sample(header.candidates[1:], tries)]
    return min(tried, key=_noisy(truth, rng))


def search():
    shapes = {
        name: (landscapes.GRID, partial(landscapes.landscape, name)) for name in landscapes.SHAPES
    }
    if folder := os.environ.get("CPUTUNE_LANDSCAPES"):
        shapes["recorded"] = landscapes.RECORDED_GRID, partial(landscapes.recorded, Path(folder))
    for name, (grid, make) in shapes.items():
        header = simulated_header(grid, landscapes.SERVER)
        regrets, counts = {"cputune": [], "optuna": [], "random": []}, []
        for seed in range(SEEDS):
            truth = make(seed)
            optimum = min(truth(candidate.configuration) for candidate in header.candidates)
            result = simulate(header, truth, SEARCH_NOISE, seed=seed, start_s=2)
            # The others get a try for each process that cputune started before confirming.
            counts.append(len(result.launcher.started) - 2 * result.verdict.pairs)
            same = (header, grid, truth, seed, counts[-1])
            chosen = {"cputune": result.best, "optuna": _optuna(*same), "random": _random(*same)}
            for method, best in chosen.items():
                regrets[method].append(truth(best) / optimum - 1)
        for method, each in regrets.items():
            print(
                f"{name}, {median(counts):.0f} processes, {method}: within 3% in "
                f"{sum(r <= 0.03 for r in each)} of {SEEDS}, median {median(each):.1%}",
                flush=True,
            )


def growth():
    for count in (50, 500):
        header = simulated_header({"ARM": list(range(count))})

        def sweep(header=header):
            result = simulate(
                header, lambda c: 1e-3 * (1 + c.get("ARM", 50) / 100), QUIET, budget=1e4
            )
            assert {row.status for row in result.summary.rows} == {"ok"}

        began = time.process_time()
        sweep()
        seconds = time.process_time() - began
        tracemalloc.start()
        sweep()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{count} configurations: {seconds:.3f} s of CPU, {peak / 2**20:.2f} MiB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, selection, search, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
