"""How soon a default sweep gives an answer, in turns with the release 0.2.0.

    python -m benchmarks.answers [--sweeps N] [--busy] [--released N] [--all-rows] [NAME...]

Each sweep runs in a new process with an empty cache. It needs git, the extras torch and openvino,
transformers, sentence-transformers, scikit-learn and LightGBM. The models come from huggingface.co.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median

from benchmarks.answer_jobs import JOBS
from benchmarks.steady import Program, rates
from cputune.runtime.cache import CACHE_VARIABLE
from cputune.settings.telemetry import OPT_OUTS

RELEASED = "fd0a6c0"
CHECKOUT = Path(__file__).parents[1]
LONG_BUDGET_S = 900

# With `until_tried`, the sweep is stopped once every row but Inductor's has been tried. That is
# before it has confirmed anything.
SWEEP = """
import json, threading, time, cputune as ct
stop, began = threading.Event(), time.monotonic()
def untried(result):
    rows = result.summary.rows
    return [r.label for r in rows if r.status == "not-run" and "inductor" not in r.label]
def progress(update):
    is_late = update.stage in ("playoff", "confirming") or "inductor" in update.message
    if {until_tried} and is_late and not untried(update.result()):
        stop.set()
result = ct.sweep(ct.function(work, setup=setup), progress=progress, stop=stop, budget={budget})
seconds, verdict = time.monotonic() - began, result.verdict
row = verdict.candidate if verdict.outcome in ("improved", "unconfirmed") else 0
if result.summary.rows[row or 0].status == "ok":  # The baseline's one call may outlast the budget.
    result.to_python("tuned.py", row=row or 0)
print(json.dumps(dict(
    seconds=seconds, outcome=verdict.outcome, verdict=str(verdict), untried=len(untried(result)),
    variables=result.summary.rows[row or 0].launches[0].variables,
)))
"""
EXPORTED = """
import sys; sys.path.insert(0, {folder!r}); import tuned; tuned.apply()
{source}
state = getattr(tuned, "tune", lambda same: same)(setup())
call = lambda: work(state)
"""


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def cold_start_s(source):
    """From the launch of an interpreter to the end of the job's first call."""
    began = time.monotonic()
    program = f"{source}\nwork(setup())\nimport time; print(time.monotonic())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    return float(done.stdout.split()[-1]) - began


def sweep(source, package, folder, until_tried=False):
    """What one sweep found, and the program that uses its export."""
    folder = tempfile.mkdtemp(dir=folder)
    script = SWEEP.format(until_tried=until_tried, budget=LONG_BUDGET_S if until_tried else None)
    own = {"PYTHONPATH": str(package), CACHE_VARIABLE: folder}
    done = subprocess.run(
        [sys.executable, "-c", source + script],
        cwd=folder,
        env=os.environ | own,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    preload = {name: v for name, v in found["variables"].items() if name == "LD_PRELOAD"}
    found["export"] = Program(EXPORTED.format(folder=folder, source=source), own | preload)
    return found


def measure(name, packages, counts, options, folder):
    """The outcomes of each version."""
    source, found = JOBS[name], {version: [] for version in packages}
    start_s = median(cold_start_s(source) for _ in range(3))
    print(f"\n== {name}: a cold start takes {start_s:.1f} s", flush=True)
    for turn in range(max(counts.values())):
        for version in (version for version in packages if turn < counts[version]):
            until_tried = options.all_rows and version == RELEASED
            with busy_process() if options.busy else nullcontext():
                found[version].append(each := sweep(source, packages[version], folder, until_tried))
            print(
                f"{version}: {each['seconds']:.0f} s, {each['seconds'] / start_s:.1f} cold starts, "
                f"{each['untried']} rows untried. {each['verdict']}",
                flush=True,
            )
    if options.all_rows:
        speeds = rates({version: [runs[0]["export"]] for version, runs in found.items()})
        now_s, before_s = (median(run["seconds"] for run in runs) for runs in found.values())
        print(
            f"{before_s / now_s:.1f}x sooner than {RELEASED} has tried every row, and the export "
            f"runs at {speeds['now'] / speeds[RELEASED]:.2f}x the speed of its leader's"
        )
    return {version: [run["outcome"] for run in runs] for version, runs in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--sweeps", type=int, default=10, help="sweeps of each job")
    parser.add_argument("--released", type=int, default=1, help=f"sweeps of each by {RELEASED}")
    parser.add_argument("--busy", action="store_true", help="beside one busy process")
    parser.add_argument("--all-rows", action="store_true", help=f"let {RELEASED} try every row")
    options = parser.parse_args()
    os.environ.update(OPT_OUTS)
    outcomes = {"now": Counter(), RELEASED: Counter()}
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASED], cwd=CHECKOUT)
        (released := Path(folder, RELEASED)).mkdir()
        subprocess.run(["tar", "-xC", released], input=archive, check=True)
        packages = {"now": CHECKOUT, RELEASED: released}
        for package in packages.values():
            subprocess.run([sys.executable, "-m", "compileall", "-q", package / "cputune"])
        counts = {"now": options.sweeps, RELEASED: options.released}
        for name in options.names:
            for version, each in measure(name, packages, counts, options, folder).items():
                outcomes[version].update(each)
    for version, counted in outcomes.items():
        print(f"{version}: {dict(counted)}")


if __name__ == "__main__":
    main()
