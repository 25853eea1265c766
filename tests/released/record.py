"""Write the files of one release, with what that release says of them, from real sweeps.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py tests/released/VERSION

Files that are committed are never written again: they stand for those on users' disks.
"""

import gzip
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
SERVER = """\
import time

def app(environ, start_response):
    time.sleep(0.02)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""
# The sweeps whose snippet is kept. A model's has over 2,000 lines, so it is compressed.
SNIPPETS = {
    "improved": "snippet.txt",
    "params": "params.txt",
    "instances": "instances.txt",
    "fc": "fc.txt",
    "onnx": "onnx.txt",
    "torch": "torch.txt.gz",
    "converted": "converted.txt.gz",
    "int8": "int8.txt.gz",
}


def nap():
    mode = os.environ.get("MODE")
    if mode == "crash":
        os._exit(3)
    time.sleep(0.01 if mode in ("fast", "wrong") else 0.04)
    return 0 if mode == "wrong" else 42


def nap_over(batch=1):
    time.sleep(0.02 + 0.001 * batch)
    return [42] * batch


def short_nap():
    time.sleep(0.01)
    return 42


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


def params():
    options = {"items": "batch", "limits": {"latency": "60ms"}, "objective": "throughput"}
    return ct.sweep(ct.function(nap_over), params={"batch": [8, 64]}, **options)


def service():
    Path("app.py").write_text(SERVER)
    argv = ["gunicorn", "app:app", "-b", "127.0.0.1:{port}", "-w", "{workers}"]
    return ct.sweep(ct.service(argv, p99=0.2), params={"workers": [1, 2]}, budget=120)


def check():
    Path("fast.env").write_text("MODE=fast\n")
    return ct.check("fast.env", ct.function(nap))


def relu_file():
    import onnx

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 8] x) => (float[n, 8] y)'
    onnx.save(onnx.parser.parse_model(text + "{ y = Relu(x) }"), "relu.onnx")
    return "relu.onnx"


def dense(width, depth):
    """A module and its input, the same in every process."""
    import torch

    torch.manual_seed(0)
    layers = [(torch.nn.Linear(width, width), torch.nn.ReLU()) for _ in range(depth)]
    return torch.nn.Sequential(*(part for pair in layers for part in pair)), torch.rand(4, width)


def convolutional():
    import torch
    from torch.nn import Conv2d, ReLU, Sequential

    torch.manual_seed(0)
    model = Sequential(Conv2d(3, 32, 3), ReLU(), Conv2d(32, 32, 3), ReLU(), Conv2d(32, 8, 3))
    return model, torch.rand(1, 3, 48, 48)


def int8():
    axes = {"backend": ["openvino"], "precision": ["int8"], "threads": [1]}
    return ct.sweep(ct.torch_module(*convolutional()), quality=ct.cosine(0.99), budget=300, **axes)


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
    "params": params,
    "instances": lambda: ct.sweep(ct.function(nap), instances=[2], objective="throughput"),
    "versus": lambda: ct.versus(ct.function(nap), ct.function(short_nap)),
    "check": check,
    "onnx": lambda: ct.sweep(ct.onnx_model(relu_file()), threads=[1], fused=[False], budget=30),
    "torch": lambda: ct.sweep(
        ct.torch_module(*dense(1024, 1)), threads=[1], packed=[True], budget=180
    ),
    "converted": lambda: ct.sweep(
        ct.torch_module(*dense(16, 8)), backend=["onnxruntime"], threads=[1], budget=240
    ),
    "int8": int8,
    "service": service,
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
        if name in ("params", "instances"):
            result.to_env(folder / f"{name}.env")
        if file_name := SNIPPETS.get(name):
            text = result.to_python(row=None if result.best else 1).encode()
            packed = gzip.compress(text, mtime=0) if file_name.endswith(".gz") else text
            (folder / file_name).write_bytes(packed)
        if name == "stopped":
            result.to_html(folder / "report.html")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record(target, sys.argv[2:] or SWEEPS)
