"""Whole sweeps of real jobs, each checked by running its export in new processes.

    python -m benchmarks.jobs [NAME...]

The names are layer, sklearn, torch, torch_by_hand, onnx, onnx_by_hand and joblib.
Needs scikit-learn, torch and transformers. The models come from huggingface.co.
"""

import io
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from dotenv import dotenv_values

import cputune as ct
from benchmarks.steady import Program, rates

LAYER = """
import numpy as np
rng = np.random.default_rng(0)
x, w, b = (rng.random(shape, np.float32) - 0.5 for shape in [(4, 1024), (1024, 1024), 1024])
"""
SKLEARN = """
import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
data = np.random.default_rng(0).standard_normal((4000, 256), dtype=np.float32)
def cluster(data):
    reduced = PCA(32, random_state=0).fit_transform(data)
    return KMeans(16, random_state=0).fit(reduced).inertia_
"""
TORCH = """
import torch, transformers
transformers.logging.disable_progress_bar()
model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
tokens = torch.randint(1000, 2000, (1, 32), generator=torch.Generator().manual_seed(0))
"""
PACK_BY_HAND = """
ops = torch.ops.mkldnn
for layer in model.modules():
    if isinstance(layer, torch.nn.Linear):
        operands = ops._reorder_linear_weight(layer.weight.detach()), layer.bias.detach()
        layer.forward = lambda x, o=operands: ops._linear_pointwise(x, *o, "none", [], "")
"""
ONNX = """
import numpy as np, onnxruntime as ort
names = ("input_ids", "attention_mask", "token_type_ids")
inputs = dict.fromkeys(names, np.ones((1, 32), np.int64))
"""
JOBLIB = """
import numpy as np
from joblib import Parallel, delayed
def part(seed):
    a = np.random.default_rng(seed).standard_normal((300, 300))
    return float(np.linalg.svd(a @ a.T, compute_uv=False)[0])
def job():
    return Parallel(n_jobs=2)(delayed(part)(seed) for seed in range(8))
"""


def defined(source):
    """Run `source` as a notebook cell would."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def minilm_onnx():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@contextmanager
def exported(result, source):
    """A program for each of the winner's instances, which applies the snippet and runs `source`."""
    with tempfile.TemporaryDirectory() as folder:
        result.to_python(Path(folder, "tuned.py"))
        # An allocator can only be given at launch, as the export says.
        variables = dotenv_values(stream=io.StringIO(result.to_env()))
        launch = {name: value for name, value in variables.items() if name == "LD_PRELOAD"}
        head = f"import sys; sys.path.insert(0, {folder!r}); import tuned; tuned.apply"
        instances = range(result.best.get("instances", 1))
        yield [Program(f"{head}(instance={i})\n{source}", launch) for i in instances]


def sweep_and_check(workload, plain, tuned, **options):
    began = time.monotonic()
    result = ct.sweep(workload, **options)
    print(f"\n{result}\nsweep: {time.monotonic() - began:.1f} s", flush=True)
    if not result.best:
        print("the export changes nothing")
        return result
    with exported(result, tuned) as programs:
        measured = rates({"plain": [Program(plain)], "tuned": programs})
    gain = measured["tuned"] / measured["plain"]
    print(f"export in new processes: {gain:.2f}x ({gain / result.verdict.speedup - 1:+.0%})")
    print(f"one call: {len(programs) / measured['tuned']:.3g} s", flush=True)
    return result


def show_against_plain(arms):
    measured = rates(arms, rounds=10, seconds=0.2)
    for name, rate in measured.items():
        print(f"{name}: {rate / measured['plain']:.2f}x")


def layer():
    result = sweep_and_check(
        ct.fc(4, 1024, 1024),
        LAYER + "y = np.empty((4, 1024), np.float32)\n"
        "call = lambda: np.maximum(np.add(np.matmul(x, w, out=y), b, out=y), 0, out=y)",
        LAYER + "layer = tuned.linear(w, b); y = layer(x); call = lambda: layer(x, out=y)",
        threads=[1, 2],
        affinity=["none", "cores"],
        packed=[False, True],
        fused=[False, True],
    )
    print(*(f"packing: {e.speedup:.2f}x" for e in result.effects if e.axis == "packed"))


def sklearn():
    cell, program = defined(SKLEARN), SKLEARN + "call = lambda: cluster(data)"
    sweep_and_check(ct.function(cell["cluster"], cell["data"]), program, program)


def torch():
    cell, run = defined(TORCH), "call = torch.inference_mode()(lambda: model(tokens))"
    workload = ct.torch_module(cell["model"], cell["tokens"])
    sweep_and_check(workload, TORCH + run, f"{TORCH}model = tuned.tune(model)\n{run}")


def torch_by_hand():
    """What packing, an allocator and pinning can give here, set without cputune."""
    run = "call = torch.inference_mode()(lambda: model(tokens))"
    packed = f"{TORCH}{PACK_BY_HAND}{run}"
    tcmalloc = {"LD_PRELOAD": "libtcmalloc_minimal.so.4"}
    arms = {
        "plain": [Program(TORCH + run)],
        "packed": [Program(packed)],
        "packed, tcmalloc": [Program(packed, tcmalloc)],
        "packed, tcmalloc, pinned": [Program(packed, {**tcmalloc, "OMP_PROC_BIND": "true"})],
    }
    show_against_plain(arms)


def onnx():
    path = minilm_onnx()
    program = ONNX + "session = ort.InferenceSession({}); call = lambda: session.run(None, inputs)"
    plain = program.format(repr(path))
    tuned = f"{ONNX}session = tuned.tune({path!r}); call = lambda: session.run(None, inputs)"
    workload = ct.onnx_model(path, dims={"batch_size": 1, "sequence_length": 32})
    for objective in ("throughput", "latency"):
        sweep_and_check(workload, plain, tuned, objective=objective)


def onnx_by_hand():
    """What two one-thread processes can give here, set without cputune."""
    run = f"session = ort.InferenceSession({minilm_onnx()!r}, options)\n"
    run += "call = lambda: session.run(None, inputs)"
    plain = f"{ONNX}options = ort.SessionOptions()\n"
    single = f"{plain}options.intra_op_num_threads = 1\n{run}"
    arms = {
        "plain": [Program(plain + run)],
        "2 processes": [Program(single)] * 2,
        "2 pinned processes": [
            Program(f"import os; os.sched_setaffinity(0, [{cpu}])\n{single}")
            for cpu in ct.machine().cpus[:2]
        ],
    }
    show_against_plain(arms)


def joblib():
    shared, processes = set(os.listdir("/dev/shm")), set(psutil.pids())
    sweep_and_check(
        ct.function(defined(JOBLIB)["job"]), JOBLIB + "call = job", JOBLIB + "call = job"
    )
    time.sleep(1)
    new = [p for p in psutil.process_iter(["cmdline"]) if p.pid not in processes]
    left = [p.pid for p in new if "joblib" in " ".join(p.info["cmdline"] or ())]
    print(f"left behind: processes {left}, /dev/shm {set(os.listdir('/dev/shm')) - shared or []}")


if __name__ == "__main__":
    jobs = {
        job.__name__: job
        for job in (layer, sklearn, torch, torch_by_hand, onnx, onnx_by_hand, joblib)
    }
    for name in sys.argv[1:] or jobs:
        jobs[name]()
