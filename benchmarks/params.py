"""One sweep of the user's own batch size and cputune's settings, beside the same knobs by hand.

python -m benchmarks.params [encode] [resnet]

Needs torch, transformers and sentence-transformers. Both parts stay on PyTorch in float32;
other backends are measured by benchmarks.models.
"""

import sys
import time
from itertools import product

import cputune as ct
from benchmarks.jobs import PACK_BY_HAND, defined, exported
from benchmarks.steady import Program, rates

ENCODE = """
import random
def load():
    import transformers
    from sentence_transformers import SentenceTransformer
    transformers.logging.disable_progress_bar()
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
def encode(model, texts, batch_size=32):
    return model.encode(texts, batch_size=batch_size)
rng = random.Random(0)
words = "the quick brown fox jumps over a lazy dog while rain falls on distant hills".split()
texts = [" ".join(rng.choices(words, k=200 if n < 2 else rng.randint(5, 25))) for n in range(32)]
"""
RESNET = """
import torch, transformers
transformers.logging.disable_progress_bar()
model = transformers.AutoModel.from_pretrained("microsoft/resnet-50").eval()
image = torch.rand((1, 3, 224, 224), generator=torch.Generator().manual_seed(0))
"""
TCMALLOC = {"LD_PRELOAD": "libtcmalloc_minimal.so.4"}


def compare(result, began, tuned_source, by_hand, items):
    """`items` gives each arm's items in one call."""
    print(f"\n{result}\nsweep: {time.monotonic() - began:.0f} s", flush=True)
    with exported(result, tuned_source) as export:
        calls = rates({**by_hand, "export": export}, launches=2, rounds=4, seconds=0.3)
    speed = {name: rate * items(name) for name, rate in calls.items()}
    plain = next(iter(speed.values()))
    for name, value in speed.items():
        print(f"  {name}: {value / plain:.2f}x")
    best = max(value for name, value in speed.items() if name != "export")
    print(f"the export has {speed['export'] / best:.0%} of the best by hand", flush=True)


def encode():
    cell, began, sizes = defined(ENCODE), time.monotonic(), [2, 4, 8, 32]
    workload = ct.function(cell["encode"], cell["texts"], setup=cell["load"])
    result = ct.sweep(
        workload, params={"batch_size": sizes}, backend="torch", auto=True, budget=290
    )

    def program(size, packed, variables):
        source = f"{ENCODE}import torch; model = load(){PACK_BY_HAND if packed else ''}\n"
        return [Program(f"{source}call = lambda: encode(model, texts, {size})", variables)]

    by_hand = {"plain": program(32, False, {}), "batch 4": program(4, False, {})}
    for size, allocator in product(sizes[:3], ({}, TCMALLOC)):
        name = f"batch {size}, packed{', tcmalloc' if allocator else ''}"
        by_hand[name] = program(size, True, allocator)
    run = "model = tuned.tune(load()); call = lambda: encode(model, texts, **tuned.PARAMS)"
    compare(result, began, ENCODE + run, by_hand, lambda name: 1)


def resnet():
    cell, began, sizes = defined(RESNET), time.monotonic(), [1, 4, 16]
    workload = ct.torch_module(cell["model"], cell["image"])
    result = ct.sweep(
        workload, batch=sizes, backend="torch", auto=True, objective="throughput", budget=290
    )

    def run(size):
        inputs = f"images = image.repeat({size}, 1, 1, 1)\n"
        return f"{inputs}call = torch.inference_mode()(lambda: model(images))"

    last = "model = model.to(memory_format=torch.channels_last)\n"
    by_hand = {(1, "plain"): [Program(RESNET + run(1))]}
    for size in sizes:
        by_hand[size, "channels last, tcmalloc"] = [Program(RESNET + last + run(size), TCMALLOC)]
    for size in sizes[:2]:
        alone = Program(RESNET + last + run(size), {**TCMALLOC, "OMP_NUM_THREADS": "1"})
        by_hand[size, "the same, 2 processes of 1 thread"] = [alone] * 2
    chosen = result.best.get("batch", 1)
    tuned = f"{RESNET}model = tuned.tune(model)\n{run(chosen)}"
    compare(result, began, tuned, by_hand, lambda name: chosen if name == "export" else name[0])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (encode, resnet)}
    for name in sys.argv[1:] or parts:
        parts[name]()
