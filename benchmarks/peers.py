"""cputune beside hyperfine, pyperf and Optuna, on 12 configurations of MiniLM in ONNX Runtime.

python -m benchmarks.peers [REPEATS] [TOOL...]

Needs hyperfine on PATH, pyperf, optuna and huggingface_hub.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import median

import optuna
import pyperf

import cputune as ct
from benchmarks.jobs import ONNX, minilm_onnx
from benchmarks.steady import Program, rates

GRID = {"threads": [1, 2, 4], "packed": [False, True], "wait": ["spin", "sleep"]}
CONFIGURATIONS = list(product(*GRID.values()))
DEFAULTS = (2, True, "spin")
"""What ONNX Runtime does by itself on 2 cores."""
ONE_THREAD = (1, True, "spin")
CALLS = 20

MODEL = minilm_onnx()
SETUP = f"""{ONNX}
import os
options = ort.SessionOptions()
options.intra_op_num_threads = int(os.environ["THREADS"])
if os.environ["PACKED"] == "False":
    options.add_session_config_entry("session.disable_prepacking", "1")
if os.environ["WAIT"] == "sleep":
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = ort.InferenceSession({MODEL!r}, options)
call = lambda: session.run(None, inputs)
"""
TIMED = f"{SETUP}import timeit; call(); print(timeit.timeit(call, number={CALLS}))"


def variables(threads, packed, wait):
    return {"THREADS": str(threads), "PACKED": str(packed), "WAIT": wait}


def run(command, configuration=DEFAULTS):
    environment = os.environ | variables(*configuration)
    return subprocess.run(command, env=environment, check=True, capture_output=True).stdout


def with_cputune(folder, seed, baseline=None):
    """In a new process, so that its imports count as the others' do."""
    source = f"""
import json, cputune as ct
model = ct.onnx_model({MODEL!r}, dims={{"batch_size": 1, "sequence_length": 32}})
result = ct.sweep(model, seed={seed}, baseline={baseline}, **{GRID})
print(json.dumps([result.best, str(result.verdict)]))
"""
    best, verdict = json.loads(subprocess.check_output([sys.executable, "-c", source]))
    print(f"  {verdict}")
    return tuple(best.values()) or (ONE_THREAD if baseline else DEFAULTS)


def with_cputune_from_one_thread(folder, seed):
    """The other tools have no baseline, so their runs serve for this case too."""
    return with_cputune(folder, seed, {"ORT_INTRA_OP_NUM_THREADS": 1})


def with_hyperfine(folder, seed):
    (script := folder / "timed.py").write_text(TIMED)
    lists = ["-L", "t", "1,2,4", "-L", "p", "False,True", "-L", "w", "spin,sleep"]
    command = f"env THREADS={{t}} PACKED={{p}} WAIT={{w}} {sys.executable} {script}"
    run(["hyperfine", "-N", *lists, "--export-json", folder / "out.json", command])
    results = json.loads((folder / "out.json").read_text())["results"]
    best = min(results, key=lambda result: result["mean"])["parameters"]
    return int(best["t"]), best["p"] == "True", best["w"]


def with_pyperf(folder, seed):
    script = folder / "bench.py"
    script.write_text(f"{SETUP}import pyperf; pyperf.Runner().bench_func('run', call)")

    def mean(configuration):
        output = folder / f"{CONFIGURATIONS.index(configuration)}.json"
        inherit = "--inherit-environ=THREADS,PACKED,WAIT"
        run([sys.executable, script, "--fast", inherit, "-o", output], configuration)
        return pyperf.Benchmark.load(str(output)).mean()

    return min(CONFIGURATIONS, key=mean)


def with_optuna(folder, seed):
    def objective(trial):
        chosen = [trial.suggest_categorical(axis, values) for axis, values in GRID.items()]
        return float(run([sys.executable, "-c", TIMED], chosen))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.GridSampler(GRID, seed=seed))
    study.optimize(objective, n_trials=len(CONFIGURATIONS))
    return tuple(study.best_params[axis] for axis in GRID)


def main(repeats, peers):
    print(ct.machine())
    others = {"hyperfine": with_hyperfine, "pyperf": with_pyperf, "optuna": with_optuna}
    turn = [with_cputune, with_cputune_from_one_thread, *map(others.get, peers or others)]
    tools = {tool: [] for tool in turn}
    for seed, tool in enumerate(turn * repeats):
        with tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            winner = tool(Path(folder), seed)
        tools[tool].append((time.monotonic() - began, winner))
        print(tool.__name__, f"{tools[tool][-1][0]:.1f} s", winner, flush=True)
    arms = {c: [Program(SETUP, variables(*c))] for c in CONFIGURATIONS}
    truth = rates(arms, launches=3, rounds=6, seconds=0.1)
    behind = {c: max(truth.values()) / rate - 1 for c, rate in truth.items()}
    print(
        "long run:", *(f"{c} +{behind[c]:.1%}" for c in sorted(behind, key=behind.get)), sep="\n  "
    )
    for tool, runs in tools.items():
        seconds, winners = zip(*runs, strict=True)
        print(
            f"{tool.__name__[5:]:<24} median {median(seconds):6.1f} s, same winner in "
            f"{max(Counter(winners).values())} of {len(winners)}, "
            f"behind the best by {', '.join(f'{behind[w]:.1%}' for w in winners)}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5, sys.argv[2:])
