"""The drop-in that a snippet's tune() makes of PyTorch modules, on every backend for real."""

import contextvars
import copy
import dataclasses
import inspect
import os
import pathlib
import pickle
import random
import re
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import cputune as ct
from cputune.runtime.host import has_bfloat16, has_vnni
from tests.models.support import OPENVINO, ORT, assert_same

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytest.importorskip("openvino")
nn = torch.nn
pytestmark = pytest.mark.long
GAIN = 1.0
SCALE = contextvars.ContextVar("scale", default=2)


@dataclasses.dataclass
class Scores:
    pooled: torch.Tensor
    states: tuple
    nothing: None = None


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.mix = nn.Embedding(50, 64), nn.Linear(64, 64)
        self.drop, self.settings = nn.Dropout(), types.SimpleNamespace(scale=2.0)

    def forward(self, ids, mask=None, double=False):
        states = self.drop(self.mix(self.table(ids))).tanh() * self.settings.scale * GAIN
        if ids.shape[1] > 20:
            states = -states
        if mask is not None:
            states = states * mask[..., None]
        return Scores(states.mean(1) * (2 if double else 1), (states,))


def tokens(batch=1, length=7):
    return torch.randint(50, (batch, length)), torch.randint(2, (batch, length))


def fast_and_original(sweep_row, options=ORT):
    module = Encoder().eval()
    return sweep_row(ct.torch_module(module, *tokens()), options)[1].tune(module), module


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "inductor"])
def test_a_drop_in_is_right_on_any_shape_and_from_several_threads(sweep_row, backend):
    fast, module = fast_and_original(sweep_row, {"backend": backend})
    assert isinstance(fast, Encoder)
    assert "forward" not in vars(module)
    assert inspect.signature(fast.forward) == inspect.signature(module.forward)
    for shape in [(1, 7), (5, 3), (1, 1), (3, 1), (2, 20)]:
        assert_same(fast, module, *tokens(*shape))
    ids, mask = tokens(4, 6)
    assert_same(fast, module, mask=mask.t().contiguous().t(), ids=ids, double=False)
    assert_same(fast, module, *tokens(2, 21), converted=False)  # the module's other branch
    assert_same(fast, module, *tokens(0, 4), converted=False)
    for stray in (50, -1, 2**32):
        with torch.inference_mode(), pytest.raises(IndexError):
            fast(torch.full_like(ids, stray), mask)

    def error(seed):
        given = tokens(1 + seed % 3, 2 + seed % 11)
        with torch.inference_mode():
            return (fast(*given).pooled - module(*given).pooled).abs().max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, range(60))) < 1e-4


def test_calls_that_are_not_covered_run_on_the_original_with_one_warning(sweep_row):
    fast, module = fast_and_original(sweep_row)
    ids, mask = tokens(2, 5)
    with torch.inference_mode(), pytest.warns(UserWarning, match="other arguments") as caught:
        fast(ids), fast(ids, mask, True), fast(ids.int(), mask)
    assert len(caught) == 1
    assert_same(fast, module, ids, converted=False)
    assert_same(fast, module, ids, mask, double=True, converted=False)
    assert_same(fast, module, ids, mask.double(), converted=False)
    with torch.autocast("cpu"):
        assert_same(fast, module, ids, mask, converted=False)
    for each in (fast, module):
        each(ids, mask).pooled.sum().backward()
    torch.testing.assert_close(fast.mix.weight.grad, module.mix.weight.grad)
    with torch.no_grad():
        assert (fast.train()(ids, torch.ones_like(mask)).states[0] == 0).any()
    assert_same(fast.eval(), module, ids, mask)


def test_the_cache_serves_equal_weights_and_code_only(sweep_row, cache, monkeypatch):
    module = Encoder().eval()
    tune = sweep_row(ct.torch_module(module, *tokens()), ORT)[1].tune
    fast, entries = tune(module), set(cache.iterdir())
    for twin in (
        tune(Encoder()),
        tune(fast),
        copy.deepcopy(fast),
        pickle.loads(pickle.dumps(fast)),
    ):
        assert_same(twin, module, *tokens(2, 3))
    assert set(cache.iterdir()) == entries
    monkeypatch.setitem(globals(), "GAIN", 1.0001)
    assert_same(fast, module, *tokens(), converted=False)
    module.mix.weight.data[3, 4].add_(5)
    assert_same(tune(module), module, *tokens())
    assert set(cache.iterdir()) > entries


@pytest.mark.parametrize(
    ("backend", "precision"),
    [("onnxruntime", "int8"), ("openvino", "int8"), ("openvino", "bfloat16")],
)
def test_a_lower_precision_is_really_lower(sweep_row, backend, precision):
    if precision == "bfloat16" and not has_bfloat16():
        pytest.skip("needs a CPU with bfloat16")
    fast, module = fast_and_original(sweep_row, {"backend": backend, "precision": precision})
    with torch.inference_mode():
        given = tokens(3, 9)
        assert 2e-4 < (fast(*given).states[0] - module(*given).states[0]).abs().max() < 0.2


@pytest.mark.parametrize(
    ("options", "activation"), [(OPENVINO, nn.GELU), (OPENVINO, nn.Tanh), (ORT, nn.ReLU)]
)
def test_in_int8_a_row_of_large_values_costs_the_others_no_digits(sweep_row, options, activation):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(128, 256), activation(), nn.Linear(256, 128, bias=False))
    module[0].bias.data *= 1e-4
    work = ct.torch_module(module, torch.randn(2, 40, 128))
    found, tuned = sweep_row(work, options | {"precision": "int8"})
    if options == OPENVINO:
        assert ("_i8)" in found.facts["implementation"]) == has_vnni()
    fast = tuned.tune(module)
    for length in (40, 3):
        given = torch.randn(2, length, 128)
        given[0, 0] *= 10 if activation is nn.Tanh else 1e4
        given[0, 1] = 0
        given[0, 2] *= 1e-4
        with torch.inference_mode():
            got, expected = fast(given), module(given)
        assert ((got - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 0.05
    assert fast.forward.converted_calls == 2


@pytest.mark.parametrize(("mean", "deviation"), [(0, 0.01), (120, 60)])
def test_convolutions_are_calibrated_for_the_scale_of_their_inputs(
    sweep_row, mean, deviation, monkeypatch
):
    def pictures(batch):
        coarse = torch.randn(batch, 3, 8, 8)
        return mean + deviation * nn.functional.interpolate(coarse, 32, mode="bilinear")

    def network(seed):
        torch.manual_seed(seed)
        return nn.Sequential(
            nn.Conv2d(3, 32, 3, bias=False), nn.ReLU(), nn.Conv2d(32, 8, 3, bias=False)
        )

    work = ct.torch_module(network(0)).over([pictures(1), pictures(1)])
    found, tuned = sweep_row(work, OPENVINO | {"precision": "int8"})
    assert re.search(r"Convolution \(\w+_[iIuU]8\)", found.facts["implementation"])
    module, given = network(0), pictures(3)
    for each in (module, network(1)):  # There are no samples to calibrate other weights on.
        with torch.inference_mode():
            got, expected = tuned.tune(each)(given), each(given)
        assert 1e-4 < (got - expected).norm() / expected.norm() < 0.05
    one_large = torch.cat([pictures(20), mean + (given[:1] - mean) * 4])
    for other in (mean + (given - mean) * 0.01, mean + (given - mean) * 100, one_large):
        assert_same(tuned.tune(module), module, other, converted=False)
    if has_vnni():
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
        with pytest.raises(RuntimeError, match="VNNI"):
            tuned.load()


@pytest.mark.parametrize("items", [1, 3])
def test_calibration_needs_an_item_to_hold_back_for_the_floor(sweep_row, items):
    module = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 8, 3))
    work = ct.torch_module(module).over([torch.randn(items, 3, 16, 16)] * 3)
    kernels = sweep_row(work, OPENVINO | {"precision": "int8"})[0].facts["implementation"]
    assert bool(re.search(r"Convolution \(\w+_[iIuU]8\)", kernels)) == (items > 1)


class Timed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.register_buffer("frequencies", torch.logspace(0, -2, 32)[None])

    def forward(self, x, gain, times):
        return self.layer(x) * gain, (times @ self.frequencies).sin()


@pytest.mark.parametrize(
    ("backend", "layer"),
    [("openvino", nn.Conv1d), ("openvino", nn.Linear), ("onnxruntime", nn.Linear)],
)
def test_int8_leaves_numbers_and_small_tables_their_digits(sweep_row, backend, layer):
    torch.manual_seed(0)
    module, x = Timed(layer(32, 32, 1)).eval(), torch.randn(2, 32, 32)
    others = torch.tensor(1.0), torch.arange(5.0)[:, None]
    work = ct.torch_module(module).over([(x, *others), (x.flip(0), *others)])
    fast = sweep_row(work, {"backend": backend, "precision": "int8"})[1].tune(module)
    given = x, torch.tensor(-5.0), torch.arange(1000.0)[:, None]
    with torch.inference_mode():
        (scaled, waves), expected = fast(*given), module(*given)
    assert 1e-4 < (scaled - expected[0]).norm() / expected[0].norm() < 0.05
    torch.testing.assert_close(waves, expected[1], atol=1e-3, rtol=0)


class Odd(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.layer, self.how, self.calls = nn.Linear(4, 4), how, 0

    def forward(self, x):
        if self.how == "counts":
            self.calls += 1
        if self.how == "writes":
            x.mul_(2)
        if self.how == "branches" and x.sum() > 0:
            return x
        if self.how == "single" and len(x) == 1:
            return x + 1
        return self.layer(x + torch.rand(4) if self.how == "random" else x).relu()


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("counts", "changes its attributes"),
        ("writes", "changes its arguments"),
        ("random", "draws random numbers"),
        ("branches", "control flow depends on the values"),
    ],
)
def test_a_module_that_a_graph_would_get_wrong_is_refused(sweep_row, capfd, how, reason):
    with pytest.raises(ct.UnsupportedError, match=reason):
        sweep_row(ct.torch_module(Odd(how), torch.ones(2, 4)), ORT)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("seen", "other"), [(1, 3), (3, 1)])
def test_a_branch_on_a_size_of_one_is_not_baked_in(sweep_row, seen, other):
    module = Odd("single")
    fast = sweep_row(ct.torch_module(module, torch.ones(seen, 4)), ORT)[1].tune(module)
    assert_same(fast, module, torch.randn(seen, 4))
    assert_same(fast, module, torch.randn(other, 4), converted=False)
    assert_same(fast, module, torch.full((seen, 4), torch.nan), converted=False)


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def applying(sweep_row):
    """A tuned module that applies a function, and the original."""

    def make(function, example, options=ORT):
        module = Applies(function).eval()
        return sweep_row(ct.torch_module(module, example), options)[1].tune(module), module

    return make


def with_helper(x):
    import local_helper
    from local_helper import post

    return post(x) * local_helper.GAIN * float(os.environ.get("MODEL_GAIN", "1"))


def test_what_a_call_reads_is_in_the_key_and_is_watched(applying, tmp_path, monkeypatch, cache):
    monkeypatch.syspath_prepend(tmp_path)

    def restarted(limit):
        sys.modules.pop("local_helper", None)
        source = f"GAIN = 1.0\ndef post(x): return x.clamp(max={limit})"
        (tmp_path / "local_helper.py").write_text(source)
        fast, module = applying(with_helper, torch.randn(2, 4))
        assert_same(fast, module, torch.randn(2, 4))
        return fast, module

    restarted(10)
    entries, large = set(cache.iterdir()), torch.full((2, 4), 500.0)
    restarted(10)
    assert set(cache.iterdir()) == entries
    fast, module = restarted(100)
    assert_same(fast, module, large)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["local_helper"], "GAIN", 2.0)
        assert_same(fast, module, large, converted=False)
    assert_same(fast, module, large)
    monkeypatch.setenv("MODEL_GAIN", "1.0005")  # too little for a self-test to notice
    assert_same(fast, module, large, converted=False)
    assert_same(*restarted(100), large)
    del sys.modules["local_helper"]


def test_a_branch_on_strides_is_compared_in_its_first_call(applying):
    fast, module = applying(lambda x: x * (1 if x.is_contiguous() else 2), torch.randn(2, 4))
    assert_same(fast, module, torch.randn(2, 4))
    assert_same(fast, module, torch.randn(4, 2).t(), converted=False)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * len(pathlib.Path(__file__).read_text()), "reads a file"),
        (lambda x: x * (time.time() > 0), "the clock"),
        (lambda x: x * (random.random() < 2), "random numbers"),
        (lambda x: x * globals()["GA" + "in".upper()], "computed names"),
        (lambda x: x * SCALE.get(), "changes cannot be seen"),
    ],
)
def test_a_module_that_reads_what_cannot_be_watched_is_refused(sweep_row, function, reason):
    work = ct.torch_module(Applies(abs), torch.ones(2, 4))
    work.module.function = function
    with pytest.raises(ct.UnsupportedError, match=reason):
        sweep_row(work, ORT)


def delicate(x):
    f, size = nn.functional, x.abs()
    return {
        "logsigmoid": f.logsigmoid(x),
        "softplus": f.softplus(x),
        "sharp softplus": f.softplus(x, beta=2, threshold=5),
        "log1p": size.log1p(),
        "expm1": (-size).expm1(),
        "logaddexp": torch.logaddexp(x, x - 1),
        "logaddexp2": torch.logaddexp2(x, x - 1),
        "logsumexp": torch.stack([x, x - 1]).logsumexp(0),
        "mish": f.mish(x) + 1,
    }


@pytest.mark.parametrize("options", [ORT, OPENVINO])
def test_functions_that_overflow_or_cancel_keep_their_digits(applying, options):
    fast, module = applying(delicate, torch.randn(8), options)
    x = torch.tensor([1e-9, 1e-5, 0.09, 0.11, 1, 8, 15, 20, 50, 120, 1e4])
    x = torch.cat([x, -x])
    torch.testing.assert_close(fast(x), module(x), rtol=2e-5, atol=1e-36)
    assert fast.forward.converted_calls == 1


def attends(x):
    rows, shown = x[:, None], (x[..., 0] > -9)[:, None, None, :]
    added = torch.where(x[..., 1] > -9, 0.0, -torch.inf)[:, None, None, :]
    attention = nn.functional.scaled_dot_product_attention
    both = attention(rows, rows, rows, shown) + attention(rows, rows, rows, attn_mask=added)
    return both.relu(), (x[..., 2] + 9).log(), x.masked_fill(x == -7, -torch.inf)


@pytest.mark.parametrize("options", [ORT, OPENVINO])
def test_a_hidden_row_or_an_infinite_output_runs_on_the_original(applying, options):
    fast, module = applying(attends, torch.rand(2, 5, 4), options)
    x = torch.rand(2, 5, 4)
    x[0, 0, :2] = -10
    assert_same(fast, module, x)
    for column, value in enumerate((-9, -9, -9, -7)):
        other = x.clone()
        other[1, :, column] = value
        assert_same(fast, module, other, converted=False)


@pytest.mark.parametrize("keywords", [{}, {"scale": 0.3}, {"is_causal": True}], ids=str)
def test_attention_is_right_in_each_backend(applying, keywords):
    def attention(x):
        query, key, value = x.unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(query, key, value, **keywords)

    for options in (ORT, OPENVINO):
        assert_same(*applying(attention, torch.randn(2, 5, 24), options), torch.randn(3, 7, 24))


@pytest.mark.parametrize("options", [ORT, OPENVINO])
def test_integers_do_not_overflow(applying, options):
    fast, module = applying(lambda x: (x * 100003) % 1009, torch.arange(4), options)
    assert_same(fast, module, torch.arange(-160, 160))
    for large in (1001, 30000):
        assert_same(fast, module, torch.full((4,), large), converted=options == ORT)


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.lock = Encoder(), threading.Lock()

    def forward(self, text):
        ids = torch.tensor([[ord(letter) % 50 for letter in text]])
        return self.encoder.forward(ids).pooled


def embed(state, text):
    with torch.no_grad():
        return state[1].models["main"](text)


def test_the_modules_inside_a_functions_state_are_found_and_copied(sweep_row):
    def load():
        return threading.Lock(), types.SimpleNamespace(models={"main": Wrapper().eval()})

    workload = ct.function(embed, setup=load).over(["secret", "two words"])
    found, tuned = sweep_row(workload, OPENVINO)
    assert found.facts["converted calls"] == "{'Wrapper.encoder': [{'ids': 'int64[1,~6]'}]}"
    assert "FullyConnected" in found.facts["implementation"]
    state = load()
    fast = tuned.tune(state)
    torch.testing.assert_close(embed(fast, "unseen length"), embed(state, "unseen length"))
    assert fast[1].models["main"].encoder.forward.converted_calls == 1
    assert fast[0] is state[0]
    assert "forward" not in vars(state[1].models["main"].encoder)


@pytest.mark.parametrize("options", [ORT, OPENVINO])
@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda x: x / x.norm(dim=1, keepdim=True), 0),
        (lambda x: (x + 9).sqrt().relu(), -10),
        (lambda x: (x + 9).log().clamp(min=0), -10),
        (lambda x: (x + 9).pow(1.5) > 1, -10),
        (lambda x: (x.exp() / x.exp().sum(1, keepdim=True)).relu(), 100),
        (lambda x: (x / 9).acos().amax(1), 10),
        (lambda x: x.masked_fill(x < -8, -torch.inf).softmax(1).relu(), -9),
        (lambda x: x.sigmoid().log(), -17),
    ],
)
def test_a_nan_or_a_tiny_value_inside_the_model_is_not_lost(applying, options, function, value):
    fast, module = applying(function, x := torch.randn(3, 8), options)
    assert_same(fast, module, x)
    x[1] = value
    assert_same(fast, module, x, converted=False)


class Tagger(nn.Module):
    def __init__(self, pad):
        super().__init__()
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.words, self.pad = nn.Embedding(20, 16), pad
        self.encoder = nn.TransformerEncoder(layer, 1, nn.LayerNorm(16))

    def forward(self, ids):
        return self.encoder(self.words(ids), src_key_padding_mask=ids == self.pad)


@pytest.mark.parametrize("pad", [0, 19])
def test_an_encoder_that_was_swept_without_padding_is_right_with_it(sweep_row, pad):
    module, ids = Tagger(pad).eval(), torch.randint(2, 19, (2, 6))
    fast = sweep_row(ct.torch_module(module, ids), ORT)[1].tune(module)
    for hidden in (slice(0), slice(4, 6), slice(0, 2)):
        padded = ids.clone()
        padded[1, hidden] = pad
        assert_same(fast, module, padded)


@pytest.mark.parametrize("options", [ORT, OPENVINO])
def test_a_window_that_overhangs_at_some_lengths_is_right_at_all(sweep_row, options):
    pool = nn.AvgPool1d(5, 5, padding=2, ceil_mode=True)
    module = nn.Sequential(nn.Conv1d(2, 4, 3, 2), pool, nn.AdaptiveAvgPool1d(1)).eval()
    fast = sweep_row(ct.torch_module(module, torch.randn(1, 2, 203)), options)[1].tune(module)
    assert_same(fast, module, torch.randn(2, 2, 203))
    for length in range(13, 40):
        assert_same(fast, module, torch.randn(1, 2, length), converted=None)


@pytest.mark.parametrize("options", [ORT, OPENVINO | {"precision": "int8"}])
def test_a_real_transformer_is_right_on_unseen_shapes_and_padding(sweep_row, options):
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = (
        kind.from_pretrained(name) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )

    def encoded(*texts):
        return dict(tokenizer(list(texts), padding=True, return_tensors="pt"))

    work = ct.torch_module(model, **encoded("Which settings make this model answer quickly?"))
    tuned = sweep_row(work, options)[1]
    fast, alone = tuned.tune(transformers.AutoModel.from_pretrained(name)), tuned.load()
    assert fast.forward.models[0].folder.is_relative_to(tuned.FILES)
    for given in (
        encoded("Yes, it is."),
        encoded("One", "A longer sentence.", "The train to the coast leaves at noon."),
    ):
        with torch.inference_mode():
            got, expected = fast(**given), model(**given)
        assert type(got) is type(expected)
        arrays = alone(**{key: value.numpy() for key, value in given.items()})
        for states in (got.last_hidden_state, torch.from_numpy(arrays["last_hidden_state"])):
            shown = given["attention_mask"].bool()  # Padding loses far more in int8.
            apart = (states - expected.last_hidden_state)[shown].norm() / states[shown].norm()
            assert apart < (1e-5 if options == ORT else 0.15)
    assert fast.forward.converted_calls == 2


def test_a_decoder_is_converted_whole_and_notices_another_attention(sweep_row, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, use_cache=False)
    module, ids = transformers.LlamaModel(config).eval(), torch.randint(50, (2, 7))
    fast = sweep_row(ct.torch_module(module, ids), ORT)[1].tune(module)
    transformers.BertModel(
        transformers.BertConfig(**sizes, num_hidden_layers=1)
    )  # It does no harm.
    assert_same(fast, module, ids[:, :5])
    registry = transformers.AttentionInterface._global_mapping
    usual = registry["sdpa"]
    monkeypatch.setitem(
        registry, "sdpa", lambda m, q, *args, **more: usual(m, 0 * q, *args, **more)
    )
    assert_same(fast, module, ids, converted=False)
