"""A generating model, from a real sweep to its export."""

import pytest

import cputune as ct
from cputune.workloads.job import SCRATCH_VARIABLE
from tests.generation import support
from tests.models.support import imported
from tests.real import cell, race_only

torch, transformers = support.libraries()
pytestmark = pytest.mark.long

SOURCE = """
import transformers
from tests.generation.support import build, tokenizer
def load():
    return transformers.pipeline("text-generation", build("llama"), tokenizer=tokenizer())
def answer(pipeline):
    options = {"do_sample": False, "max_new_tokens": 24, "min_new_tokens": 24}
    return pipeline("w5 w6 w7", return_full_text=False, **options)[0]["generated_text"]
"""
WITHOUT_PYTORCH = """
import sys
sys.modules.update(dict.fromkeys(["cputune", "torch", "transformers"]))
import tuned; tuned.apply()
print(tuned.load()([[5, 6, 7]], max_new_tokens=6).tolist())
"""
DROP_IN = """
import sys, warnings
warnings.filterwarnings("error", "cputune")
sys.modules.update(dict.fromkeys(["cputune", "ctranslate2.converters"]))
import tuned; tuned.apply()
{}
print(answer(tuned.tune(load())))
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    made = cell(SOURCE)
    workload = ct.function(made["answer"], setup=made["load"])
    result = race_only(
        workload,
        backend=["ctranslate2", "onnxruntime_genai"],
        precision=["float32", "int4"],
        quality=ct.same_token(0.999),
        budget=900,
    )
    rows = {tuple(row.configuration.values()): row for row in result.summary.rows}
    return result, rows, made["answer"](made["load"]())


def test_float32_rows_pass_and_int4_falls_under_a_strict_floor(swept):
    _, rows, text = swept
    for backend in ("ctranslate2", "onnxruntime_genai"):
        row = rows[backend, "float32"]
        assert (row.status, row.text, row.readback.writing.tokens) == ("ok", text, 24)
        assert "left to PyTorch" not in row.readback.facts
    lossy = rows["onnxruntime_genai", "int4"]
    assert lossy.status == "wrong-output"
    assert 0.2 < lossy.quality < 0.999  # Chance is 1 in 96.
    assert lossy.text != text
    assert int(lossy.readback.facts["positions compared"]) >= 200
    assert rows["ctranslate2", "int4"].status == "unsupported"


def test_rates_are_in_the_frame_and_the_text_is_shown_but_never_written(swept, tmp_path):
    result, _, text = swept
    measured = result.frame.query("status == 'ok'")
    assert list(measured.tokens_per_second * measured.seconds) == pytest.approx([24] * 3)
    assert (measured.first_token_seconds > 0).all()
    start = text[:30]
    assert start in repr(result)
    saved = result.save(tmp_path / "run.jsonl")
    assert start not in saved.read_text() + result.to_html() + repr(ct.load(saved))


@pytest.mark.parametrize("backend", ["ctranslate2", "onnxruntime_genai"])
def test_the_export_runs_without_pytorch(swept, backend, python, tmp_path):
    result, rows, _ = swept
    result.to_python(tmp_path / "tuned.py", row=rows[backend, "float32"].index)
    expected = support.build("llama").generate(torch.tensor([[5, 6, 7]]), max_new_tokens=6)
    assert python(WITHOUT_PYTORCH).stdout.strip() == str(expected.tolist())


def test_the_export_tunes_a_pipeline_with_nothing_left_to_convert(swept, python, tmp_path, request):
    result, rows, text = swept
    result.to_python(tmp_path / "tuned.py", row=rows["ctranslate2", "float32"].index)
    variables = {
        "CPUTUNE_CACHE": str(tmp_path / "empty"),
        "PYTHONPATH": str(request.config.rootpath),
    }
    assert python(DROP_IN.format(SOURCE), **variables).stdout.strip() == text


def test_a_check_of_the_export_is_judged_by_its_tokens(swept, tmp_path, monkeypatch):
    result, rows, text = swept
    path = result.to_python(tmp_path / "tuned.py", row=rows["ctranslate2", "float32"].index)
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))
    made, graded, keys = cell(SOURCE), [], set()
    work = ct.function(made["answer"], setup=made["load"])
    work.measure = "same_token"
    for prepare in (lambda: work.prepare({}), lambda: work.prepare_shipped(imported(path))):
        job = prepare()
        job.rehearse()
        graded.append(job.graded(job.settle(job.first())))
        assert job.inspect().writing.text == text
        keys |= {call.key for call in job.watch.replay.calls}
    assert len(keys) == 1  # The export is held to the text that the original wrote.
    assert ct.same_token(0.99)(*graded)
