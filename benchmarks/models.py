"""Default sweeps of whole models, each export raced against the same runtimes set by hand.

    python -m benchmarks.models [NAME...]

The names are minilm, distilbert, resnet and vit, then detector, speech and generate, which are
only checked for a gain or a reason, and for right outputs. It needs the extras torch and openvino,
transformers and sentence-transformers. The models come from huggingface.co.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import cputune as ct
from benchmarks.steady import Program, rates
from cputune.settings.telemetry import OPT_OUTS
from cputune.workloads.models.backends import has_bfloat16
from cputune.workloads.models.cache import CACHE_VARIABLE

FLOOR = 0.99
WITHIN = 0.9
TRIAL_BUDGET_S = 60

START = """
import numpy as np, torch, transformers
transformers.logging.disable_progress_bar(), transformers.logging.set_verbosity_error()
torch.manual_seed(0)
"""
MINILM = """
def load():
    from sentence_transformers import SentenceTransformer
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
def run(model, texts):
    return model.encode(texts)
usual = ["Which settings make this small model answer a question of ordinary length most quickly "
         "on a processor with only two cores, and without changing any of its answers?"]
unseen = [["Yes."], ["One", "A second, longer sentence.", "and a third " * 30]]
"""
DISTILBERT = """
def load():
    return transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
def run(model, given):
    return model(**given).last_hidden_state
def tokens(batch, length):
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(2000, 9000, (batch, length)), "attention_mask": mask.long()}
usual, unseen = tokens(1, 32), [tokens(3, 11), tokens(1, 70)]
"""
# Smooth colours, which a network treats more like a picture than it does noise.
IMAGES = """
def images(batch, side=224):
    coarse = torch.randn(batch, 3, 14, 14)
    return {"pixel_values": torch.nn.functional.interpolate(coarse, side, mode="bicubic")}
def run(model, given):
    return model(**given).logits
usual, unseen = images(1), [images(3)]
"""
CLASSIFIER = """
def load():
    return transformers.AutoModelForImageClassification.from_pretrained({!r})
"""
# DETR's own checkpoint needs timm, so this is its architecture with random weights.
DETECTOR = """
def load():
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, encoder_layers=2, decoder_layers=2)
    return transformers.DetrForObjectDetection(config).eval()
unseen.append(images(1, 160))
"""
SPEECH = """
def load():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
def run(model, features):
    return model.generate(features, max_new_tokens=8, language="en")
usual, unseen = torch.randn(1, 80, 3000), [torch.randn(2, 80, 3000)]
"""
GENERATE = """
def load():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
def run(model, tokens):
    return model.generate(tokens, max_new_tokens=8, do_sample=False)
usual, unseen = torch.randint(9000, (1, 8)), [torch.randint(9000, (2, 5))]
"""

# By hand: PyTorch's exporter at the very shapes that are timed, then each runtime's own API.
EXPORT = """
import onnx, nncf, openvino
from onnxruntime.quantization import quantize_dynamic
model = load()
if is_sentences := hasattr(model, "encode"):
    usual = dict(model.tokenizer(usual, return_tensors="pt"))
inner = model[0].auto_model if is_sentences else model
torch.onnx.export(inner, (), "float32.onnx", kwargs=usual, verbose=False)
graph = onnx.load("float32.onnx")
del graph.graph.value_info[:]
quantize_dynamic(graph, "int8.onnx", op_types_to_quantize=["MatMul"])
arrays = {name: tensor.numpy() for name, tensor in usual.items()}
np.savez("inputs.npz", **arrays)
if "pixel_values" in usual:
    pictures = nncf.Dataset([images(1)["pixel_values"].numpy() for _ in range(8)])
    kind = nncf.ModelType.TRANSFORMER if hasattr(inner, "vit") else None
    graph = openvino.Core().read_model("float32.onnx")
    graph = nncf.quantize(graph, pictures, subset_size=8, model_type=kind)
    openvino.save_model(graph, "calibrated.xml", compress_to_fp16=False)
"""
ONNX_RUNTIME = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession({!r})
infer = lambda arrays: session.run(None, arrays)[0]
"""
OPENVINO = """
import numpy as np, openvino
compiled = openvino.Core().compile_model({!r}, "CPU", {{"INFERENCE_PRECISION_HINT": {!r}}})
request = compiled.create_infer_request()
infer = lambda arrays: request.infer(arrays)[0]
"""
BARE = """
arrays = dict(np.load("inputs.npz"))
call = lambda: infer(arrays)
"""
# The same encode(), with the runtime in place of the transformer inside it.
IN_ENCODE = """
model = load()
def forward(**given):
    arrays = {name: value.numpy() for name, value in given.items() if torch.is_tensor(value)}
    return {"last_hidden_state": torch.from_numpy(infer(arrays))}
model[0].auto_model.forward = forward
call = lambda: run(model, usual)
"""
CALL = "call = torch.inference_mode()(lambda: run(model, usual))\n"
UNSEEN = """
with torch.inference_mode():
    for given in unseen:
        want, got = (np.asarray(run(each, given), float) for each in (original, model))
        if {exact}:
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
        cosine = (want * got).sum() / np.linalg.norm(want) / np.linalg.norm(got)
        print(f"  unseen {{want.shape}}: cosine {{cosine:.5f}}", file=__import__("sys").stderr)
"""
SAVE = "__import__('numpy').save({!r}, call())\n"


class Case(NamedTuple):
    source: str
    is_function: bool = False


MODELS = {
    "minilm": Case(MINILM, is_function=True),
    "distilbert": Case(DISTILBERT),
    "resnet": Case(IMAGES + CLASSIFIER.format("microsoft/resnet-50")),
    "vit": Case(IMAGES + CLASSIFIER.format("google/vit-base-patch16-224")),
}
TRIALS = {
    "detector": Case(IMAGES + DETECTOR),
    "speech": Case(SPEECH, is_function=True),
    "generate": Case(GENERATE, is_function=True),
}


def exported(case, module, **options):
    """Sweeps, and returns the program that uses the export and first checks it on other shapes."""
    cell = {"__name__": "__main__"}
    exec(START + case.source, cell)
    if case.is_function:
        workload = ct.function(cell["run"], cell["usual"], setup=cell["load"])
    else:
        workload = ct.torch_module(cell["load"](), **cell["usual"])
    began = time.monotonic()
    result = ct.sweep(workload, progress=False, **options)
    print(f"{module}, after {time.monotonic() - began:.0f} s: {result.verdict}")
    for row in result.summary.rows:
        if row.status not in ("ok", "not-run"):
            print(f"  {row.label}: {row.status}: {row.reason}")
    result.to_python(f"{module}.py", overwrite=True)
    launch = result.summary.winner.launches[0].variables if result.summary.winner else {}
    source = (
        f"import {module}; {module}.apply()\n{START}{case.source}"
        f"original = load(); model = {module}.tune(original)\n"
        f"{UNSEEN.format(exact='quality' not in options)}{CALL}"
    )
    return Program(source, {n: v for n, v in launch.items() if n == "LD_PRELOAD"})


def by_hand(case):
    source = START + case.source
    made = subprocess.run([sys.executable, "-c", source + EXPORT], capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    runtimes = {
        "onnxruntime float32": ONNX_RUNTIME.format("float32.onnx"),
        "openvino float32": OPENVINO.format("float32.onnx", "f32"),
        "onnxruntime int8": ONNX_RUNTIME.format("int8.onnx"),
    }
    if has_bfloat16():
        runtimes["openvino bfloat16"] = OPENVINO.format("float32.onnx", "bf16")
    if Path("calibrated.xml").exists():
        runtimes["openvino calibrated int8"] = OPENVINO.format("calibrated.xml", "f32")
    return {
        name: Program(source + runtime + IN_ENCODE if case.is_function else runtime + BARE)
        for name, runtime in runtimes.items()
    }


def race(case, programs):
    """Each program's speedup over eager PyTorch, and its output's cosine to eager's."""
    import numpy as np

    programs = {"eager": Program(f"{START}{case.source}model = load()\n{CALL}"), **programs}
    arms = {
        name: [program._replace(source=program.source + SAVE.format(name))]
        for name, program in programs.items()
    }
    seen = rates(arms, launches=1, rounds=7, seconds=0.4)
    outputs = {name: np.load(f"{name}.npy").astype(float).ravel() for name in arms}
    units = {name: output / np.linalg.norm(output) for name, output in outputs.items()}
    found = {name: (seen[name] / seen["eager"], units[name] @ units["eager"]) for name in arms}
    for name, (speedup, cosine) in found.items():
        print(f"  {name:26}{1e3 / seen[name]:8.2f} ms {speedup:6.2f}x  cosine {cosine:.5f}")
    return found


def compare(case):
    """For float32 and for the floor: the export's speedup, and its share of the best by hand."""
    ours = {
        "exact": exported(case, "exact"),
        "floor": exported(case, "floor", quality=ct.cosine(FLOOR)),
    }
    found = race(case, ours | by_hand(case))
    rivals = {name: figures for name, figures in found.items() if name not in ours}
    best = {
        "exact": max(speedup for name, (speedup, _) in rivals.items() if "float32" in name),
        "floor": max(speedup for speedup, cosine in rivals.values() if cosine >= FLOOR),
    }
    for name in ours:
        share = found[name][0] / best[name]
        print(
            f"  {name}: {share:.0%} of the best by hand: {'met' if share >= WITHIN else 'MISSED'}"
        )
    return {name: found[name][0] for name in ours}


def main(names):
    if unknown := set(names) - {*MODELS, *TRIALS}:
        sys.exit(f"there is no model {min(unknown)}; use {', '.join([*MODELS, *TRIALS])}.")
    os.environ.update(OPT_OUTS)
    home, speedups = Path.cwd(), []
    for name in names or [*MODELS, *TRIALS]:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            os.environ[CACHE_VARIABLE] = folder  # so that converting counts against the budget
            os.chdir(folder)
            if name in MODELS:
                speedups.append(compare(MODELS[name]))
            else:
                race(
                    TRIALS[name], {"exact": exported(TRIALS[name], "exact", budget=TRIAL_BUDGET_S)}
                )
            os.chdir(home)
    for kind in ("exact", "floor") if speedups else ():
        print(f"{kind}: {geometric_mean(each[kind] for each in speedups):.2f}x in geometric mean")


if __name__ == "__main__":
    main(sys.argv[1:])
