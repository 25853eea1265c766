"""Default sweeps of generating models, each export raced against both engines set by hand.

    python -m benchmarks.generation [MODEL...] [--prompt short|long] [--floor none|0.85]

The models are smollm2, distilgpt2, flan-t5 and whisper, and come from huggingface.co. It needs the
extra generation. The speech is LibriVox's, from Debian's package pocketsphinx-testdata; --speech
names another folder of 16 kHz mono WAV files. It exits with 1 if an export is over 10% behind the
best by hand, or if one without a floor writes other tokens than transformers on an unseen prompt.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import cputune as ct
from benchmarks.steady import Program, rates
from cputune.runtime.cache import CACHE_VARIABLE
from cputune.settings.telemetry import OPT_OUTS

FLOOR, WITHIN = 0.85, 0.9
SPEECH = "/usr/share/pocketsphinx/test/data/librivox"
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM"),
    "distilgpt2": ("distilbert/distilgpt2", "CausalLM"),
    "flan-t5": ("google/flan-t5-small", "Seq2SeqLM"),
    "whisper": ("openai/whisper-base", "SpeechSeq2Seq"),
}

# Text models write a fixed number of tokens, so that no engine gains by stopping early.
TEXT = """
import transformers
transformers.logging.disable_progress_bar(), transformers.logging.set_verbosity_error()
TOPICS = '''tides bread glaciers chess vaccines bridges jazz volcanoes maps bees clocks paper rain
    trains sleep salt deserts coins radio forests'''.split()
ask = "Explain in a few plain sentences what a curious child should know about {}, and why."
notes = " ".join(f"On day {n} the class read a short book about {t}." for n, t in enumerate(TOPICS))
given, NEW = (ask.format("rivers"), 48) if SIZE == "short" else (f"{notes} {ask.format('it')}", 4)
unseen = [ask.format(topic) for topic in TOPICS]
def prepared(tokenizer, text):
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    return tokenizer(text, return_tensors="np")["input_ids"]
OPTIONS = {"do_sample": False, "max_new_tokens": NEW, "min_new_tokens": NEW}
load_tokenizer = lambda: transformers.AutoTokenizer.from_pretrained(NAME)
"""
AUDIO = """
import pathlib, wave, numpy as np, transformers
transformers.logging.disable_progress_bar(), transformers.logging.set_verbosity_error()
def read(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(2**15)
clips = [read(path) for path in sorted(pathlib.Path(SPEECH).glob("*.wav"))]
given = min(clips, key=len) if SIZE == "short" else np.concatenate(clips)[: 30 * 16000]
unseen = [np.concatenate([a, b])[: 30 * 16000] for a in clips for b in clips if a is not b][:20]
def prepared(processor, audio):
    return processor(audio, sampling_rate=16000, return_tensors="np")["input_features"]
NEW, OPTIONS = 200, {"language": "en", "task": "transcribe", "max_new_tokens": 200}
load_tokenizer = lambda: transformers.AutoProcessor.from_pretrained(NAME)
"""
TRANSFORMERS = """
import torch
def load(dtype="auto"):
    model = getattr(transformers, f"AutoModelFor{KIND}").from_pretrained(NAME, dtype=dtype)
    return load_tokenizer(), model
def answer(loaded, given):
    tokenizer, model = loaded
    tokens = model.generate(torch.from_numpy(prepared(tokenizer, given)), **OPTIONS)
    return tokenizer.decode(tokens[0], skip_special_tokens=True)
"""
# The original's own texts, and its likeliest token at each of their positions.
REFERENCE = """
import json
(tokenizer, model), texts = load(), []
for each in unseen[:8]:
    inputs = torch.from_numpy(prepared(tokenizer, each))
    options = OPTIONS | {"max_new_tokens": 32, "min_new_tokens": None}
    found = model.generate(inputs, **options, return_dict_in_generate=True, output_logits=True)
    tokens, best = found.sequences[0].tolist(), [int(step[0].argmax()) for step in found.logits]
    texts.append((tokens[:-1], best))
json.dump(texts, open("texts.json", "w"))
"""
CONVERT = """
import ctranslate2
for precision in ("float32", "int8"):
    converter = ctranslate2.converters.TransformersConverter(NAME)
    converter.convert(f"ct2-{precision}", quantization=precision)
"""
SAVE = """
for part in load():
    part.save_pretrained("original")
"""
BUILDER = ("-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-c", "hub")
BUILDER_OPTIONS = ("--extra_options", "hf_token=false", "prune_lm_head=true")
CTRANSLATE2 = """
import os, ctranslate2, numpy as np
tokenizer = load_tokenizer()
words = getattr(tokenizer, "tokenizer", tokenizer)
names = words.convert_ids_to_tokens
kinds = {"CausalLM": ctranslate2.Generator, "Seq2SeqLM": ctranslate2.Translator}
kind = kinds.get(KIND, ctranslate2.models.Whisper)
engine = kind(FOLDER, intra_threads=len(os.sched_getaffinity(0)))
features = ctranslate2.StorageView.from_array
def write(inputs):
    if KIND == "SpeechSeq2Seq":
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        return engine.generate(features(inputs), [prompt], beam_size=1)[0].sequences_ids[0]
    rows = [names(inputs[0].tolist())]
    if KIND == "CausalLM":
        options = {"max_length": NEW, "min_length": NEW, "include_prompt_in_result": False}
        return engine.generate_batch(rows, **options)[0].sequences_ids[0]
    options = {"max_decoding_length": NEW, "min_decoding_length": NEW, "beam_size": 1}
    return words.convert_tokens_to_ids(engine.translate_batch(rows, **options)[0].hypotheses[0])
def picks(inputs, tokens, count):
    if KIND == "CausalLM":
        return np.array(engine.forward_batch([tokens]))[0, -count:].argmax(-1)
    options = {"beam_size": 1, "return_logits_vocab": True}
    if KIND == "Seq2SeqLM":
        options |= {"max_decoding_length": count, "min_decoding_length": 0}
        found = engine.translate_batch([names(inputs[0].tolist())], [names(tokens[1:])], **options)
    else:
        found = engine.generate(features(inputs), [tokens], suppress_tokens=[], **options)
    return [np.array(step).argmax() for step in found[0].logits[0][:count]]
"""
GENAI = """
import onnxruntime_genai as genai
tokenizer, engine = load_tokenizer(), genai.Model(FOLDER)
def started(tokens, count):
    params = genai.GeneratorParams(engine)
    params.set_search_options(max_length=len(tokens) + count, min_length=len(tokens) + count)
    generator = genai.Generator(engine, params)
    generator.append_tokens(tokens)
    return generator
def write(inputs):
    generator = started(inputs[0], NEW)
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()
def picks(inputs, tokens, count):
    generator = started(inputs[0], count)
    yield generator.get_logits().argmax()
    for token in tokens[len(inputs[0]) :]:
        generator.append_tokens([token])
        yield generator.get_logits().argmax()
"""
BY_HAND = """
call = lambda: tokenizer.decode(write(prepared(tokenizer, given)), skip_special_tokens=True)
"""
AGREEMENT = """
import json
same = [
    one == other
    for each, (tokens, best) in zip(unseen, json.load(open("texts.json")))
    for one, other in zip(picks(prepared(tokenizer, each), tokens, len(best)), best, strict=True)
]
print(sum(same) / len(same))
"""
# An export that leaves the model alone keeps a 16-bit model's own precision.
UNSEEN = """
OPTIONS |= {"max_new_tokens": 16, "min_new_tokens": None}
original = load(torch.float32 if exact.options() else "auto")
print(sum(answer(loaded, each) != answer(original, each) for each in unseen))
"""


def run(*arguments):
    """The last line that a new interpreter prints."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip().rpartition("\n")[2]


def source_of(model, size, speech):
    name, kind = MODELS[model]
    given = f"NAME, KIND, SIZE, SPEECH = {(name, kind, size, speech)!r}\n"
    return given + (AUDIO if model == "whisper" else TEXT)


def by_hand(model, source, has_floor):
    """For each engine and precision: its folder's code, and its share of the same next tokens."""
    run("-c", source + CONVERT)
    engines = {f"ctranslate2 {p}": (f"ct2-{p}", CTRANSLATE2) for p in ("float32", "int8")}
    if model == "smollm2":  # The builder has no GPT-2 or T5, and is not set up here for Whisper.
        run("-c", source + TRANSFORMERS + SAVE)
        for precision in ("float32", "int8", "int4") if has_floor else ("float32",):
            given = ("-i", "original", "-o", precision, "-p", precision.replace("float", "fp"))
            run(*BUILDER, *given, *BUILDER_OPTIONS)
            engines[f"onnxruntime-genai {precision}"] = precision, GENAI
    if has_floor:
        run("-c", source + TRANSFORMERS + REFERENCE)
    found = {}
    for name, (folder, code) in engines.items():
        code = f"FOLDER = {folder!r}\n{code}"
        if "float32" in name:
            found[name] = code, None
        elif has_floor:
            found[name] = code, json.loads(run("-c", source + code + AGREEMENT))
    return found


def exported(source, module, budget, quality):
    """Sweeps, and returns the start of a program that has the tuned model as `loaded`."""
    cell = {"__name__": "__main__"}
    exec(source + TRANSFORMERS, cell)
    workload = ct.function(cell["answer"], cell["given"], setup=cell["load"])
    with tempfile.TemporaryDirectory() as cache:
        os.environ[CACHE_VARIABLE] = cache  # so that converting counts against the budget
        began = time.monotonic()
        result = ct.sweep(workload, progress=False, budget=budget, quality=quality)
        print(f"{module}, after {time.monotonic() - began:.0f} s:\n{result!r}", flush=True)
        if not result.summary.winner:
            print(f"  {module}: there is no confirmed winner, so the export changes nothing")
        result.to_python(f"{module}.py", overwrite=True)
    launch = result.summary.winner.launches[0].variables if result.summary.winner else {}
    start = f"import {module}; {module}.apply()\n{source}{TRANSFORMERS}"
    variables = {name: value for name, value in launch.items() if name == "LD_PRELOAD"}
    return Program(f"{start}loaded = {module}.tune(load())\n", variables)


def compare(source, engines, floors, budget):
    """For each floor: the export's speedup over float32, and whether it is on target."""
    timed = "call = lambda: answer(loaded, given)\n"
    ours = {
        name: exported(source, name, budget, ct.same_token(FLOOR) if name == "floor" else None)
        for name in floors
    }
    programs = {
        "transformers float32": Program(f"{source}{TRANSFORMERS}loaded = load('float32')\n{timed}"),
        **{name: each._replace(source=each.source + timed) for name, each in ours.items()},
        **{name: Program(source + code + BY_HAND) for name, (code, _) in engines.items()},
    }
    seen = rates({name: [each] for name, each in programs.items()}, launches=2, rounds=3)
    speedups = {name: rate / seen["transformers float32"] for name, rate in seen.items()}
    shares = {name: share for name, (_, share) in engines.items()}
    for name, speedup in speedups.items():
        same = f"  same token {shares[name]:.3f}" if shares.get(name) is not None else ""
        print(f"  {name:28}{1e3 / seen[name]:9.1f} ms {speedup:6.2f}x{same}")
    found = {}
    for name in ours:
        allowed = (e for e, s in shares.items() if s is None or (name == "floor" and s >= FLOOR))
        share = speedups[name] / max(speedups[engine] for engine in allowed)
        print(
            f"  {name}: {share:.0%} of the best by hand: {'met' if share >= WITHIN else 'MISSED'}"
        )
        found[name] = speedups[name], share >= WITHIN
    if "exact" in ours:
        differing = int(run("-c", ours["exact"].source + UNSEEN))
        print(f"  exact: {differing} of 20 unseen prompts differ from transformers")
        found["exact"] = speedups["exact"], found["exact"][1] and not differing
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--prompt", choices=["short", "long"])
    parser.add_argument("--floor", choices=["none", str(FLOOR)])
    parser.add_argument(
        "--budget", type=float, help="seconds for each sweep; by default, cputune's"
    )
    parser.add_argument("--speech", type=Path, default=SPEECH)
    given = parser.parse_args()
    models, speech = given.models or list(MODELS), given.speech.absolute()
    if unknown := set(models) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)}; use {', '.join(MODELS)}.")
    if "whisper" in models and not any(speech.glob("*.wav")):
        parser.error(f"{speech} has no WAV file; install pocketsphinx-testdata, or give --speech.")
    floors = {None: ["exact", "floor"], "none": ["exact"]}.get(given.floor, ["floor"])
    sizes = [given.prompt] if given.prompt else ["short", "long"]
    os.environ.update(OPT_OUTS)
    home, found = Path.cwd(), {}
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            engines = by_hand(model, source_of(model, "short", str(speech)), "floor" in floors)
            for size in sizes:
                print(f"\n== {model}, {size} prompt", flush=True)
                source = source_of(model, size, str(speech))
                found[model, size] = compare(source, engines, floors, given.budget)
            os.chdir(home)
    for size in sizes:
        cases = [found[model, size] for model in models if model != "whisper"]
        for name in floors if cases else ():
            mean = geometric_mean(case[name][0] for case in cases)
            print(f"{size} prompts, {name}: {mean:.2f}x in geometric mean of the text models")
    return all(is_met for case in found.values() for _, is_met in case.values())


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
