"""Default sweeps of jobs with knobs in their objects, each export beside the best settings by hand.

python -m benchmarks.knobs [grid] [loader] [training]

Needs scikit-learn, lightgbm and torch. The target is 90% of the best by hand, or more.
"""

import sys
import time
from pathlib import Path

import cputune as ct
from benchmarks.jobs import exported
from benchmarks.knob_jobs import JOBS
from benchmarks.params import TCMALLOC
from benchmarks.steady import Program, rates

TARGET = 0.9
OUTER_ONLY = "state[0].estimator.set_params(n_jobs=1)"
THREADS = "import joblib; joblib.parallel_config(backend='threading')"
LOADER = "from torch.utils.data import DataLoader; state = DataLoader(state.dataset, 32, {})"
CHANNELS_LAST = "import torch; state[0].to(memory_format=torch.channels_last)"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
BY_HAND = {
    "grid": {
        "inner n_jobs=1": (OUTER_ONLY, {}),
        "inner n_jobs=1, threading": (f"{OUTER_ONLY}; {THREADS}", {}),
        "outer n_jobs=1": ("state[0].set_params(n_jobs=1)", {}),
    },
    "loader": {
        "no workers": (LOADER.format(""), {}),
        "no workers, one thread": (LOADER.format(""), ONE_THREAD),
        "persistent workers": (LOADER.format("num_workers=2, persistent_workers=True"), {}),
    },
    "training": {
        "channels last": (CHANNELS_LAST, {}),
        "channels last, tcmalloc": (CHANNELS_LAST, TCMALLOC),
        "channels last, tcmalloc, one thread": (CHANNELS_LAST, TCMALLOC | ONE_THREAD),
    },
}


def source(name, change=""):
    return f"""
import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from benchmarks.knob_jobs import JOBS
setup, work = JOBS[{name!r}]
state = setup()
{change}
call = lambda: work(state)
"""


def compare(name):
    """Whether the export meets the target."""
    (setup, work), began = JOBS[name], time.monotonic()
    result = ct.sweep(ct.function(work, setup=setup))
    print(f"\n{name}: {result.verdict}\nsweep: {time.monotonic() - began:.0f} s", flush=True)
    by_hand = {
        label: [Program(source(name, change), variables)]
        for label, (change, variables) in BY_HAND[name].items()
    }
    if name != "grid":  # Its plain calls are so slow that they would take most of the time.
        by_hand["plain"] = [Program(source(name))]
    if not result.best:
        print("  MISSED: the export changes nothing")
        return False
    with exported(result, source(name, "state = tuned.tune(state)")) as export:
        speed = rates({**by_hand, "export": export}, launches=2, rounds=4, seconds=0.5)
    for label, rate in speed.items():
        print(f"  {label}: {1000 / rate:.4g} ms")
    share = speed["export"] / max(speed[label] for label in by_hand)
    print(f"  {'ok' if share >= TARGET else 'MISSED'}: {share:.0%} of the best by hand", flush=True)
    return share >= TARGET


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - JOBS.keys():
        sys.exit(f"There is no job {min(unknown)}; use {', '.join(JOBS)}.")
    print(ct.machine())
    met = [compare(name) for name in sys.argv[1:] or JOBS]
    sys.exit(not all(met))
