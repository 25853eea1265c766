"""Write the files of one release, with what that release says of them, from real sweeps.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py tests/released/VERSION

Files that are committed are never written again: they stand for those on users' disks.
"""

import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import cputune as ct

FAST = {"MODE": ["fast"]}
PRODUCTION = "# Production\nAPP=prod\nOMP_NUM_THREADS=8\nMODE=slow\nLOG_LEVEL=info\n"


def nap():
    mode = os.environ.get("MODE")
    if mode == "crash":
        os._exit(3)
    time.sleep(0.01 if mode in ("fast", "wrong") else 0.04)
    return 0 if mode == "wrong" else 42


def stopped(stage, **options):
    """A sweep that is stopped soon after the start of a stage."""
    stop, seen = threading.Event(), []

    def progress(update):
        seen.append(update.stage)
        if seen.count(stage) > 1:
            stop.set()

    return ct.sweep(ct.function(nap), env=FAST, progress=progress, stop=stop, **options)


def resumed():
    stopped("confirming", save="resumed.jsonl")
    return ct.sweep(ct.function(nap), env=FAST, save="resumed.jsonl")


def command():
    script = 'if [ "$MODE" = fast ]; then sleep 0.01; else sleep 0.05; fi'
    return ct.sweep(ct.command(["sh", "-c", script]), env=FAST, objective="throughput")


def onnx_model():
    import onnx

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 8] x) => (float[n, 8] y)'
    onnx.save(onnx.parser.parse_model(text + "{ y = Relu(x) }"), "relu.onnx")
    return ct.sweep(ct.onnx_model("relu.onnx"), threads=[1], fused=[False], budget=15)


def torch_module():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU())
    workload = ct.torch_module(model, torch.ones(4, 1024))
    return ct.sweep(workload, threads=[1], packed=[True], budget=90)


SWEEPS = {
    "improved": lambda: ct.sweep(ct.function(nap), env=FAST, threads=[1], affinity=["0"]),
    "keep": lambda: ct.sweep(ct.function(nap), env={"MODE": ["slow"]}),
    "faults": lambda: ct.sweep(
        ct.function(nap), env={"MODE": ["fast", "crash", "wrong"]}, affinity=["0", "0-0"]
    ),
    "stopped": lambda: stopped("racing"),
    "resumed": resumed,
    "fc": lambda: ct.sweep(
        ct.fc(4, 1024, 1024), backend=["numpy", "onnxruntime"], threads=[1], packed=[False, True]
    ),
    "command": command,
    "onnx": onnx_model,
    "torch": torch_module,
}


def said(result):
    verdict = result.verdict
    return {
        "kind": result.run.header.workload.kind,
        "verdict": str(verdict),
        "outcome": verdict.outcome,
        "estimate": [verdict.speedup, verdict.low, verdict.high],
        "variables_alone": verdict.variables_alone and verdict.variables_alone.speedup,
        "best": result.best,
        "labels": [row.label for row in result.summary.rows],
        "statuses": [row.status for row in result.summary.rows],
        "same_as": [row.same_as for row in result.summary.rows],
        "confirmed": [row.confirmed for row in result.summary.rows],
        "variables": [line for line in result.to_env().splitlines() if line[0] != "#"],
    }


def record(folder, names):
    for name in names:
        result = SWEEPS[name]()
        result.save(folder / f"{name}.jsonl")
        (folder / f"{name}.json").write_text(json.dumps(said(result), indent=1) + "\n")
        print(name, result.verdict, flush=True)
        if name == "improved":
            (folder / "merged.env").write_text(PRODUCTION)
            result.to_env(folder / "merged.env")
            result.to_python(folder / "snippet.txt")
        if name == "stopped":
            result.to_html(folder / "report.html")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record(target, sys.argv[2:] or SWEEPS)
