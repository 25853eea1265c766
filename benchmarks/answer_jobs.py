"""Six jobs as a notebook would hold them. Each defines `setup` and `work`."""

import inspect

from benchmarks import knob_jobs

_QUIET = """
import torch, transformers
transformers.logging.disable_progress_bar(), transformers.logging.set_verbosity_error()
"""
MINILM = """
def setup():
    from sentence_transformers import SentenceTransformer
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
def work(model):
    return model.encode(["Which settings make this small model answer a question most quickly?"])
"""
RESNET = f"""{_QUIET}
def setup():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
def work(state):
    model, image = state
    with torch.inference_mode():
        return model(pixel_values=image).logits
"""
WHISPER = f"""{_QUIET}
def setup():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return model, torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
def work(state):
    model, features = state
    return model.generate(features, min_new_tokens=24, max_new_tokens=24, language="en")
"""
PANDAS = """
import numpy as np, pandas as pd
def setup():
    rng = np.random.default_rng(0)
    columns = {"shop": rng.integers(50, size=60_000), "price": rng.random(60_000)}
    return pd.DataFrame(columns | {"count": rng.integers(1, 9, size=60_000)})
def work(sales):
    totals = sales.apply(lambda row: round(row["price"] * row["count"], 2), axis=1)
    return totals.groupby(sales["shop"]).sum()
"""


def _with_knobs(name):
    setup, work = knob_jobs.JOBS[name]
    names = f"setup, work = {setup.__name__}, {work.__name__}\n"
    return inspect.getsource(setup) + inspect.getsource(work) + names


JOBS = {
    "minilm": MINILM,
    "resnet": RESNET,
    "whisper": WHISPER,
    "grid": _with_knobs("grid"),
    "training": _with_knobs("training"),
    "pandas": PANDAS,
}
