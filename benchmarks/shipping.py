"""What MiniLM's export costs in production, beside the same backend by hand.

    python -m benchmarks.shipping [PRECISION...]

It needs the extras torch and openvino, and sentence-transformers. It exits with 1 unless load() is
within 10% of the program by hand in time per call, 1.5x in start-up and 1.25x in memory, and
tune() adds at most 1.5 s, and no more memory than the weights and the backend by hand.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import cputune as ct
from benchmarks.models import MINILM, START
from benchmarks.steady import Program, rates
from cputune.runtime.cache import CACHE_VARIABLE
from cputune.settings.telemetry import OPT_OUTS

STARTS = 7
CONVERT = """
import nncf, openvino
model = load()
model.tokenizer.backend_tokenizer.no_padding()
model.tokenizer.backend_tokenizer.save("tokenizer.json")
given = dict(model.tokenizer(samples[0], return_tensors="pt"))
graph = openvino.convert_model(model[0].auto_model, example_input=given)
graph.reshape({name: list(tensor.shape) for name, tensor in given.items()})
openvino.save_model(graph, "float32.xml", compress_to_fp16=False)
openvino.save_model(nncf.compress_weights(graph), "int8.xml", compress_to_fp16=False)
print(sum(weight.nbytes for weight in model.parameters()))
"""
# Both programs without PyTorch tokenise the text, run the transformer and pool its output.
WITHOUT_PYTORCH = """
import numpy as np, tokenizers
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
def call():
    tokens = tokenizer.encode({text!r})
    columns = dict(
        input_ids=tokens.ids, attention_mask=tokens.attention_mask, token_type_ids=tokens.type_ids
    )
    mean = infer({{name: np.array([values]) for name, values in columns.items()}}).mean(axis=1)
    return mean / np.linalg.norm(mean)
"""
BY_HAND = """
import openvino
settings = {{"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}}
request = openvino.Core().compile_model("{precision}.xml", "CPU", settings).create_infer_request()
infer = lambda arrays: request.infer(arrays)[0]
"""
LOADED = """
import tuned; tuned.apply()
model = tuned.load()
infer = lambda arrays: model(**arrays)["last_hidden_state"]
"""
ENCODE = "call = lambda: run(model, samples[0])\n"
REPORT = """
call()
import gc, json, psutil, time
answered = time.time()
gc.collect()  # A SentenceTransformer refers to itself, so only this frees the untuned one.
print(json.dumps([answered, psutil.Process().memory_info().rss]))
"""


def start_up(source):
    """Seconds from the launch to the first answer, and the resident bytes then."""
    began = time.time()
    done = subprocess.run([sys.executable, "-c", source + REPORT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "cputune:" not in done.stderr, done.stderr
    answered, resident = json.loads(done.stdout)
    return answered - began, resident


def measure(precision, weight_bytes):
    cell = {"__name__": "__main__"}
    exec(START + MINILM, cell)
    floor = {} if precision == "float32" else {"quality": ct.cosine(0.99)}
    work = ct.function(cell["run"], setup=cell["load"]).over(cell["samples"])
    axes = {"backend": ["openvino"], "precision": [precision], "threads": [1]}
    ct.sweep(work, progress=False, **axes, **floor).to_python("tuned.py", row=1, overwrite=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "."], check=True)
    bare = WITHOUT_PYTORCH.format(text=cell["samples"][0][0])
    applied = f"import tuned; tuned.apply()\n{START}{MINILM}"
    programs = {
        "by hand": BY_HAND.format(precision=precision) + bare,
        "load()": LOADED + bare,
        "PyTorch": f"{applied}model = load()\n{ENCODE}",
        "tune()": f"{applied}model = tuned.tune(load())\n{ENCODE}",
    }
    starts = [{name: start_up(source) for name, source in programs.items()} for _ in range(STARTS)]
    start_s, resident = (
        {name: median(each[name][figure] for each in starts) for name in programs}
        for figure in (0, 1)
    )
    arms = {name: [Program(source)] for name, source in programs.items()}
    call_s = {name: 1 / rate for name, rate in rates(arms, rounds=12, seconds=0.12).items()}
    for name in programs:
        figures = (
            f"{call_s[name] * 1e3:7.2f} ms {start_s[name]:6.2f} s {resident[name] / 1e6:6.0f} MB"
        )
        print(f"  {name:10}{figures}")
    without_backend = start_up(f"infer = lambda arrays: np.ones((1, 1, 1))\n{bare}")[1]
    allowed_bytes = weight_bytes + resident["by hand"] - without_backend
    comparisons = {
        "load(), time per call": (call_s["load()"] / call_s["by hand"], 1.1),
        "load(), start-up": (start_s["load()"] / start_s["by hand"], 1.5),
        "load(), memory": (resident["load()"] / resident["by hand"], 1.25),
        "tune(), added seconds": (start_s["tune()"] - start_s["PyTorch"], 1.5),
        "tune(), added MB": ((resident["tune()"] - resident["PyTorch"]) / 1e6, allowed_bytes / 1e6),
    }
    for name, (figure, most) in comparisons.items():
        print(
            f"  {name}: {figure:.2f}, at most {most:.2f}: {'met' if figure <= most else 'MISSED'}"
        )
    return all(figure <= most for figure, most in comparisons.values())


def main(precisions):
    os.environ.update(OPT_OUTS)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[CACHE_VARIABLE] = folder
        os.chdir(folder)
        command = [sys.executable, "-c", START + MINILM + CONVERT]
        weight_bytes = int(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])
        met = []
        for precision in precisions or ("float32", "int8"):
            print(f"== OpenVINO in {precision}, on one thread", flush=True)
            met.append(measure(precision, weight_bytes))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
