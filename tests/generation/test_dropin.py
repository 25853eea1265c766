"""`generate` on both engines, against transformers itself."""

import copy
import multiprocessing
import warnings
from collections import Counter

import pytest

from tests.generation import support
from tests.generation.support import Collected, build, inputs

torch, transformers = support.libraries()
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error:cputune")]
CT2, GENAI = "ctranslate2", "onnxruntime_genai"
TEXT = [("llama", GENAI), ("llama", CT2), ("gpt2", CT2), ("t5", CT2), ("marian", CT2)]
PAIRS = [*TEXT, ("whisper", CT2)]


def tuned(model, backend, **options):
    from cputune.runtime.generation.dropin import tune

    return tune(model, {"backend": backend, **options}, [type(model).__name__], None)


def pair(kind, backend):
    return (model := build(kind)), tuned(model, backend)


def assert_same(model, twin, given, **options):
    """The engine, and not PyTorch, gives the original's tokens."""
    before, options = twin.generate.converted_calls, {"max_new_tokens": 12, **options}
    expected, got = model.generate(**given, **options), twin.generate(**given, **options)
    assert twin.generate.converted_calls > before
    assert (type(got), got.dtype, got.tolist()) == (
        type(expected),
        expected.dtype,
        expected.tolist(),
    )
    return got


@pytest.mark.parametrize(("kind", "backend"), PAIRS)
def test_float32_writes_the_originals_tokens_for_unseen_prompts_and_padded_batches(kind, backend):
    model, twin = pair(kind, backend)
    texts = {str(assert_same(model, twin, inputs(kind, [1 + n], n))) for n in range(20)}
    assert len(texts) > 5
    for lengths in ([5, 5], [9, 3, 6], [1, 7, 2]):
        assert_same(model, twin, inputs(kind, lengths))


@pytest.mark.parametrize(("kind", "backend"), TEXT)
def test_end_tokens_and_length_limits_are_honoured(kind, backend):
    model, twin = pair(kind, backend)
    given = inputs(kind, [7, 4, 5])
    free = assert_same(model, twin, given, min_new_tokens=12)[:, -12:]
    ends = [int(free[0, 2]), int(free[1, 5])]
    for options in (
        {"eos_token_id": ends[0]},
        {"eos_token_id": ends, "forced_eos_token_id": None},
        *({"eos_token_id": ends[0], "min_new_tokens": least} for least in (2, 3, 4)),
        {"max_new_tokens": None, "max_length": 11},
        {"max_new_tokens": 1},
        {"suppress_tokens": ends},
        {"bad_words_ids": [[ends[0]], [support.VOCABULARY - 1]]},
        {"forced_eos_token_id": 7},
        {"forced_bos_token_id": 7},
    ):
        assert_same(model, twin, given, **options)
    for each in (model, twin):
        each.generation_config.eos_token_id = ends[0]
    assert_same(model, twin, given)


@pytest.mark.parametrize(("kind", "backend"), TEXT)
@pytest.mark.parametrize("lengths", [[6], [6, 3], [1, 4]])
def test_streamers_and_stopping_criteria_see_what_they_would_have(kind, backend, lengths):
    model, twin = pair(kind, backend)
    given = inputs(kind, lengths)
    free = model.generate(**given, max_new_tokens=12, min_new_tokens=12)[:, -12:]

    class AtToken(transformers.StoppingCriteria):
        def __call__(self, tokens, scores, **_):
            return tokens[:, -1] == free[0, 4]

    for options in (
        {},
        {"stopping_criteria": [AtToken()]},
        {"eos_token_id": int(free[-1, 2])},
        {"forced_bos_token_id": 7},
    ):
        seen = [Collected(), Collected()]
        assert_same(model, twin, given, **options)
        for each, streamer in zip((model, twin), seen, strict=True):
            each.generate(**given, max_new_tokens=12, streamer=streamer, **options)
        assert seen[1].parts == seen[0].parts


@pytest.mark.parametrize(("kind", "backend"), [("llama", GENAI), ("llama", CT2), ("t5", CT2)])
def test_sampling_draws_from_the_tokens_that_its_options_leave(kind, backend):
    model, twin = pair(kind, backend)
    given = inputs(kind, [5])
    options = {"do_sample": True, "temperature": 3.0, "top_k": 5, "top_p": 0.7, "max_new_tokens": 1}
    scores = model.generate(**given, **options, return_dict_in_generate=True, output_scores=True)
    shares = scores.scores[0][0].softmax(-1)
    drawn = Counter(twin.generate(**given, **options, num_return_sequences=600)[:, -1].tolist())
    assert set(drawn) <= set(shares.nonzero()[:, 0].tolist())
    # The margin is over seven standard deviations, since CTranslate2 takes no seed.
    assert all(abs(drawn[token] / 600 - share) < 0.15 for token, share in enumerate(shares))


def test_an_engine_that_gives_logits_follows_any_processor():
    model, twin = pair("llama", GENAI)
    given = inputs("llama", [8, 5])
    given["input_ids"][0, 3] = support.PAD  # Chat templates put it inside a prompt.
    assert_same(model, twin, given, repetition_penalty=1.5, no_repeat_ngram_size=2)
    assert_same(model, twin, given, logits_processor=[lambda tokens, scores: -scores])


def test_whisper_takes_a_language_a_task_and_earlier_text():
    model, twin = pair("whisper", CT2)
    given = inputs("whisper", [1, 1])
    german = assert_same(model, twin, given, language="de", task="transcribe")
    assert not german.equal(assert_same(model, twin, given, language="en", task="translate"))
    assert_same(model, twin, given, language=["de", "en"], max_new_tokens=2)
    assert_same(model, twin, given, language="en", prompt_ids=torch.tensor([50361, 11, 12]))


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("gpt2", {"num_beams": 3}, "beams"),
        ("t5", {"num_beams": 3, "num_return_sequences": 2}, "beams"),
        ("whisper", {"num_beams": 2}, "beams"),
        ("whisper", {"return_timestamps": True}, "TimeStamp"),
        ("gpt2", {"prompt_lookup_num_tokens": 2}, "assistant"),
        ("gpt2", {"repetition_penalty": 1.4}, "RepetitionPenalty"),
        ("t5", {"return_dict_in_generate": True, "output_hidden_states": True}, "return_dict"),
    ],
)
def test_what_an_engine_cannot_do_runs_on_the_original_with_one_warning(kind, options, cause):
    model, twin = pair(kind, CT2)
    given = inputs(kind, [6] if cause == "assistant" else [6, 4])
    expected = model.generate(**given, max_new_tokens=8, **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [twin.generate(**given, max_new_tokens=8, **options) for _ in range(2)]
    (warning,) = (str(each.message) for each in caught if "cputune" in str(each.message))
    assert cause in warning
    for got in results:
        assert type(got) is type(expected)
        assert getattr(got, "sequences", got).equal(getattr(expected, "sequences", expected))
    assert_same(model, twin, given)


def test_each_cause_of_a_fallback_gets_its_own_warning():
    twin, given = pair("gpt2", CT2)[1], inputs("gpt2", [6])
    with warnings.catch_warnings(record=True, action="always") as caught:
        for options in 2 * [{"num_beams": 2}, {"repetition_penalty": 1.4}]:
            twin.generate(**given, max_new_tokens=2, **options)
    beams, penalty = (str(each.message) for each in caught if "cputune" in str(each.message))
    assert "beams" in beams
    assert "RepetitionPenalty" in penalty


def test_padding_on_the_right_is_left_to_the_original():
    model, twin = pair("gpt2", CT2)
    given = {name: tensor.flip(1) for name, tensor in inputs("gpt2", [6, 3]).items()}
    with pytest.warns(UserWarning, match="padding on the left"):
        got = twin.generate(**given, max_new_tokens=5)
    assert got.equal(model.generate(**given, max_new_tokens=5))


@pytest.mark.parametrize("backend", [CT2, GENAI])
def test_changed_weights_fall_back_until_they_are_tuned_again(backend):
    model, twin = pair("llama", backend)
    given = inputs("llama", [6])
    before = assert_same(model, twin, given)
    for each in (model, twin):
        each.lm_head.weight.data.neg_()
    with pytest.warns(UserWarning, match="have changed"):
        after = twin.generate(**given, max_new_tokens=12)
    assert not after.equal(before)
    assert assert_same(model, tuned(twin, backend), given).equal(after)


def test_a_setting_that_the_converter_ignores_is_noticed():
    model = build("gpt2")
    for block in model.transformer.h:
        block.ln_1.eps = 1.0
    with pytest.warns(UserWarning, match="computes other numbers"):
        assert "generate" not in vars(tuned(model, CT2))


@pytest.mark.parametrize("backend", [CT2, GENAI])
def test_a_pipeline_a_copy_and_a_forked_child_keep_working(backend):
    from cputune.runtime.generation.dropin import tune

    model = build("llama")
    pipeline = transformers.pipeline("text-generation", model, tokenizer=support.tokenizer())
    fast = tune(pipeline, {"backend": backend}, ["LlamaForCausalLM"], None)
    prompts, options = (
        ["w5 w6 w7", "w9"],
        {"do_sample": False, "max_new_tokens": 6, "batch_size": 2},
    )
    assert fast(prompts, **options) == pipeline(prompts, **options)
    assert fast.model.generate.converted_calls == 1
    given = inputs("llama", [4])
    assert_same(model, copy.deepcopy(fast.model), given)
    child = multiprocessing.get_context("fork").Process(
        target=assert_same, args=(model, fast.model, given), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize("backend", [CT2, GENAI])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_count_is_read_back_from_the_engine(backend, threads):
    twin = tuned(build("llama"), backend, threads=threads)
    assert twin.generate.models[0].backend().threads() == threads
