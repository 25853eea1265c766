"""How a worker paces and judges a row. The jobs of one sweep are made here in one process."""

import warnings

import pytest

import cputune as ct
from cputune.errors import WrongOutputError
from cputune.workloads.job import SCRATCH_VARIABLE
from tests.generation import support
from tests.generation.support import Collected, build, inputs

torch, transformers = support.libraries()
pytestmark = pytest.mark.long
CT2, GENAI = {"backend": "ctranslate2"}, {"backend": "onnxruntime_genai"}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))


def started(kind, row, measure=None, dtype=torch.float32, call=None, **options):
    """A row's job after its first call, and that call's output."""

    def write(model):
        given = inputs(kind, [6])
        return model.generate(**given, **{"max_new_tokens": 10, **options}).tolist()

    def load():
        for weight in (model := build(kind)).parameters():  # Loading leaves buffers in float32.
            weight.data = weight.data.to(dtype)
        return model

    work = ct.function(call or write, setup=load)
    work.measure = measure
    job = work.prepare(row)
    job.rehearse()
    return job, job.settle(job.first())


def rows_for(job, is_graded):
    work, found = ct.function(print, setup=list), job.inspect().findings
    grids = work.with_findings(found).adapter.first_rows(found, is_graded)
    return [" ".join(str(values[0]) for values in grid.values()) for grid in grids]


def test_only_engines_that_suit_the_model_and_its_options_are_proposed():
    assert rows_for(started("gpt2", {})[0], False)[:1] == ["ctranslate2"]
    assert rows_for(started("t5", {})[0], False) == ["ctranslate2", "True"]  # The last is packed.
    assert rows_for(started("llama", {})[0], True)[0] == "onnxruntime_genai int8"
    assert (
        rows_for(started("llama", {}, repetition_penalty=1.2)[0], False)[0] == "onnxruntime_genai"
    )
    job, _ = started("t5", {}, num_beams=2)
    assert rows_for(job, False) == ["True"]
    assert "beams" in str(next(n for n in job.inspect().notes if n.kind == "engine-unfit"))


def test_a_model_that_is_only_called_keeps_the_graph_backends():
    def score(model):
        with torch.inference_mode():
            return model(**inputs("gpt2", [6])).logits

    assert "onnxruntime" in rows_for(started("gpt2", {}, call=score)[0], False)


@pytest.mark.parametrize(("kind", "row"), [("llama", GENAI), ("t5", CT2), ("whisper", CT2)])
def test_same_token_compares_the_likeliest_tokens_on_the_baselines_text(kind, row):
    baseline, output = started(kind, {}, "same_token")
    expected = baseline.graded(output)
    assert len(expected[0]) >= 200
    measure = ct.same_token(0.5).measure
    job, output = started(kind, row, "same_token")
    assert measure(expected, job.graded(output)) > 0.99
    job, output = started(kind, row | {"precision": "int8"}, "same_token")
    assert measure(expected, job.graded(output)) > 0.5
    assert job.inspect().writing.tokens == 10


def test_a_row_that_would_stop_early_writes_as_much_as_the_baseline(monkeypatch):
    from cputune.runtime.backends.onnxruntime_genai import OnnxRuntimeGenAI as Engine

    baseline, expected = started("llama", {})
    baseline.inspect()
    started("llama", GENAI)  # Its conversion is tested before the engine is spoilt.
    after, steps = Engine._after, []

    def eager_to_end(generator, tokens):
        steps.append(logits := after(generator, tokens).copy())
        logits[support.END] = 1e3
        return logits

    monkeypatch.setattr(Engine, "_after", staticmethod(eager_to_end))
    job, output = started("llama", GENAI)
    assert (len(steps), output) == (1, expected)
    assert (job.call(), len(steps)) == (expected, 1 + 10)
    with pytest.raises(WrongOutputError, match="at 10 of 10 positions"):
        job.inspect()


@pytest.mark.parametrize("row", [{}, CT2, GENAI, {"packed": True}])
def test_a_sampled_text_and_its_stream_are_the_baselines_in_every_call(row):
    def stream(model):
        model.generate(**inputs("llama", [6]), **options, streamer=(seen := Collected()))
        return seen.parts

    options = {"do_sample": True, "temperature": 5.0, "max_new_tokens": 10}
    baseline, expected = started("llama", {}, call=stream)
    (note,) = baseline.inspect().notes
    assert "seeds will not repeat" in str(note)
    with warnings.catch_warnings(action="error"):
        job, output = started("llama", row, call=stream)
        assert output == job.call() == job.call() == expected
        assert job.inspect().writing.tokens == len(expected) - 2  # The prompt, and the end.


@pytest.mark.parametrize("row", [CT2, {"precision": "float32"}])
def test_float32_may_leave_a_bfloat16_models_text_at_a_tie(row):
    options = {"dtype": torch.bfloat16, "max_new_tokens": 120, "min_new_tokens": 120}
    baseline, expected = started("llama", {}, **options)
    baseline.inspect()
    job, output = started("llama", row, **options)
    assert output == expected
    assert job.inspect().writing.tokens == 120


def test_int8_needs_a_floor():
    started("gpt2", {})[0].inspect()
    with pytest.raises(ct.UnsupportedError, match="same_token"):
        started("gpt2", CT2 | {"precision": "int8"})[0].inspect()


def test_another_floor_judges_the_rows_own_text():
    options = {"max_new_tokens": 40, "min_new_tokens": 40}
    baseline, expected = started("llama", {}, "", **options)
    job, output = started("llama", GENAI | {"precision": "int4"}, "", **options)
    assert output == expected
    assert job.graded(output) != baseline.graded(expected)


@pytest.mark.parametrize("row", [{}, CT2])
def test_generate_itself_can_be_the_function(row):
    tokens = inputs("gpt2", [6])["input_ids"]
    job = ct.function(build("gpt2").generate, tokens).prepare(row)
    job.rehearse()
    assert job.settle(job.first()).equal(build("gpt2").generate(tokens))
    assert job.inspect().writing.tokens > 0
