"""Does a sweep from the dashboard, in a real browser, agree with the same one from Python?

Run it from the checkout, with Chromium on PATH: python -m benchmarks.dashboard
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

from scipy import stats

import cputune as ct
from tests.widgets.lab import Lab, open_lab

# Pinned threads cannot step aside for a busy browser, so they would suffer most.
AXES = {"threads": [1, 2], "affinity": ["none", "cores"], "packed": [False, True]}


def from_python() -> ct.Result:
    return ct.sweep(ct.fc(4, 1024, 1024), backend=["onnxruntime"], **AXES)


def from_dashboard(lab: Lab) -> ct.Result:
    earlier = set(lab.folder.glob("*/*.jsonl"))
    lab.page.locator(".ct-bar").get_by_role("button", name="Run").click()
    while True:  # watching the page instead would keep the browser busy
        time.sleep(1)
        for path in set(lab.folder.glob("*/*.jsonl")) - earlier:
            if b'"type":"verdict"' in path.read_bytes():
                lab.page.locator(".ct-export pre").wait_for()
                time.sleep(1)
                return ct.load(path)


def mean_call_s(result: ct.Result) -> float:
    return geometric_mean(result.frame.seconds.dropna())


def agreement(name: str, ratios: list[float]) -> str:
    logs = [math.log(ratio) for ratio in ratios]
    margin = stats.t.ppf(0.975, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    low, mid, high = (math.exp(fmean(logs) + side * margin) for side in (-1, 0, 1))
    return f"{name}, dashboard over Python: {mid:.2f} (95% interval {low:.2f}-{high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, choices=range(2, 101), metavar="N")
    count = parser.parse_args().pairs
    print(ct.machine())
    times, gains = [], []
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home), height=1500) as lab:
        lab.command("notebook:run-all-cells")
        lab.page.locator(".ct-machine svg").wait_for()
        lab.python(
            "for axis, row in tuner.controls.axes.rows.items():\n"
            f"    row.tick({{'backend': ['onnxruntime'], **{AXES}}}.get(axis, []))"
        )
        for pair in range(count):
            if pair % 2:  # the order alternates, so that drift cancels
                python, shown = from_python(), from_dashboard(lab)
            else:
                shown, python = from_dashboard(lab), from_python()
            for source, result in (("dashboard", shown), ("Python", python)):
                print(f"{source:<10}{mean_call_s(result) * 1e6:4.0f} µs  {result.verdict}")
            times.append(mean_call_s(shown) / mean_call_s(python))
            gains.append((shown.verdict.speedup or math.nan) / (python.verdict.speedup or math.nan))
    print(agreement("Time per call, all rows", times))
    print(agreement("The verdict's speedup", gains))


if __name__ == "__main__":
    main()
