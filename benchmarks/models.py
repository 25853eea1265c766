"""Default sweeps of whole models, each export raced against the same runtimes set by hand.

    python -m benchmarks.models [NAME...]

The names are minilm, distilbert, resnet and vit, and then detector, which is
only checked for a gain or a reason, and for right outputs. It needs the extras torch and openvino,
transformers, sentence-transformers and Pillow. The models come from huggingface.co.
It exits with 1 if an export is over 10% behind the best by hand.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.preprocessing import normalize

import cputune as ct
from benchmarks.steady import Program, rates
from cputune.runtime.cache import CACHE_VARIABLE
from cputune.runtime.host import has_bfloat16
from cputune.settings.telemetry import OPT_OUTS

FLOOR = 0.99
WITHIN = 0.9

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
samples = [["Which settings make this small model answer a question of ordinary length most "
            "quickly on a processor with only two cores, and without changing any of its answers?"]]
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
samples, unseen = [tokens(1, 32)], [tokens(3, 11), tokens(1, 70)]
"""
# Crops of the two photographs that come with scikit-learn.
IMAGES = """
def images(batch, side=224):
    photos, crops = np.load("photos.npy"), []
    for _ in range(batch):
        which, size, top, left = (int(torch.randint(n, ())) for n in (2, 128, 100, 300))
        crop = torch.from_numpy(photos[which, top:, left:][: 200 + size, : 200 + size])
        crop = crop.permute(2, 0, 1)[None] / 127.5 - 1
        crops.append(torch.nn.functional.interpolate(crop, side, mode="bilinear", antialias=True))
    return {"pixel_values": torch.cat(crops)}
def run(model, given):
    return model(**given).logits
samples, unseen = [images(1) for _ in range(4)], [images(3)]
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

# By hand: each runtime's own converter and quantisers, at the very shapes that are timed.
EXPORT = """
import onnx, nncf, openvino
from onnxruntime.quantization import quantize_dynamic
model = load()
if is_sentences := hasattr(model, "encode"):
    samples = [dict(model.tokenizer(texts, return_tensors="pt")) for texts in samples]
inner = model[0].auto_model if is_sentences else model
torch.onnx.export(inner, (), "float32.onnx", kwargs=samples[0], verbose=False)
graph = onnx.load("float32.onnx")
del graph.graph.value_info[:]
quantize_dynamic(graph, "int8.onnx", op_types_to_quantize=["MatMul"])
np.savez("inputs.npz", **{name: torch.stack([s[name] for s in samples]) for name in samples[0]})

graph = openvino.convert_model(inner, example_input=samples[0])
graph.reshape({name: list(tensor.shape) for name, tensor in samples[0].items()})
graphs = {"float32": graph, "int8": nncf.compress_weights(graph.clone())}
if "pixel_values" in samples[0]:
    pictures = nncf.Dataset([images(1)["pixel_values"].numpy() for _ in range(8)])
    kind = nncf.ModelType.TRANSFORMER if hasattr(inner, "vit") else None
    graphs["calibrated"] = nncf.quantize(graph, pictures, subset_size=8, model_type=kind)
for name, graph in graphs.items():
    openvino.save_model(graph, f"{name}.xml", compress_to_fp16=False)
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
stacks = np.load("inputs.npz")
samples = [dict(zip(stacks, arrays)) for arrays in zip(*stacks.values())]
answer = infer
"""
# The same encode(), with the runtime in place of the transformer inside it.
IN_ENCODE = """
model = load()
def forward(**given):
    arrays = {name: value.numpy() for name, value in given.items() if torch.is_tensor(value)}
    return {"last_hidden_state": torch.from_numpy(infer(arrays))}
model[0].auto_model.forward = forward
answer = lambda given: run(model, given)
"""
ANSWER = """
(mode := torch.inference_mode()).__enter__()
answer = lambda given: run(model, given)
"""
UNSEEN = """
with torch.inference_mode():
    for given in unseen:
        want, got = (np.asarray(run(each, given), float) for each in (original, model))
        if {exact}:
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
        cosine = (want * got).sum() / np.linalg.norm(want) / np.linalg.norm(got)
        print(f"  unseen {{want.shape}}: cosine {{cosine:.5f}}", file=__import__("sys").stderr)
"""
# The first sample is timed, and a floor holds for the worst of them.
CALL = """
np.save({!r}, [np.ravel(answer(given)) for given in samples])
call = lambda: answer(samples[0])
"""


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
}


def exported(case, module, **options):
    """Sweeps, and returns the program that uses the export and first checks it on other shapes."""
    cell = {"__name__": "__main__"}
    exec(START + case.source, cell)
    if case.is_function:
        workload = ct.function(cell["run"], setup=cell["load"])
    else:
        workload = ct.torch_module(cell["load"]())
    workload = workload.over(cell["samples"][: None if "quality" in options else 1])
    began = time.monotonic()
    result = ct.sweep(workload, progress=False, **options)
    print(f"{module}, after {time.monotonic() - began:.0f} s: {result.verdict}")
    for row in result.summary.rows[1:]:
        if row.status != "not-run":
            print(f"  {row.label}: {f'{row.speedup:.2f}x' if row.speedup else row.reason}")
    result.to_python(f"{module}.py", overwrite=True)
    launch = result.summary.winner.launches[0].variables if result.summary.winner else {}
    source = (
        f"import {module}; {module}.apply()\n{START}{case.source}"
        f"original = load(); model = {module}.tune(original)\n"
        f"{UNSEEN.format(exact='quality' not in options)}{ANSWER}"
    )
    return Program(source, {n: v for n, v in launch.items() if n == "LD_PRELOAD"})


def by_hand(case):
    source = START + case.source
    made = subprocess.run([sys.executable, "-c", source + EXPORT], capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    runtimes = {
        "onnxruntime float32": ONNX_RUNTIME.format("float32.onnx"),
        "openvino float32": OPENVINO.format("float32.xml", "f32"),
        "onnxruntime int8": ONNX_RUNTIME.format("int8.onnx"),
        "openvino int8": OPENVINO.format("int8.xml", "f32"),
    }
    if is_calibrated := Path("calibrated.xml").exists():
        runtimes["openvino calibrated int8"] = OPENVINO.format("calibrated.xml", "f32")
    if has_bfloat16():
        runtimes["openvino bfloat16"] = OPENVINO.format("float32.xml", "bf16")
    if has_bfloat16() and is_calibrated:
        runtimes["openvino calibrated, bf16"] = OPENVINO.format("calibrated.xml", "bf16")
    return {
        name: Program(source + runtime + IN_ENCODE if case.is_function else runtime + BARE)
        for name, runtime in runtimes.items()
    }


def race(case, programs):
    """Each program's speedup over eager PyTorch, and its worst output's cosine to eager's."""
    programs = {"eager": Program(f"{START}{case.source}model = load()\n{ANSWER}"), **programs}
    arms = {
        name: [program._replace(source=program.source + CALL.format(name))]
        for name, program in programs.items()
    }
    seen = rates(arms, launches=3, rounds=12, seconds=0.12)
    units = {name: normalize(np.load(f"{name}.npy").astype(float)) for name in arms}
    cosines = {name: (units[name] * units["eager"]).sum(axis=1).min() for name in arms}
    found = {name: (seen[name] / seen["eager"], cosines[name]) for name in arms}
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
    return {name: (found[name][0], found[name][0] / best[name]) for name in ours}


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
            np.save("photos.npy", load_sample_images().images)
            if name in MODELS:
                speedups.append(compare(MODELS[name]))
            else:
                race(TRIALS[name], {"exact": exported(TRIALS[name], "exact")})
            os.chdir(home)
    for kind in ("exact", "floor") if speedups else ():
        mean = geometric_mean(each[kind][0] for each in speedups)
        print(f"{kind}: {mean:.2f}x in geometric mean")
    return all(share >= WITHIN for each in speedups for _, share in each.values())


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
