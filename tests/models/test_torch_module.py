import contextlib
import copy
import gc
import io
import itertools
import operator
import pickle
import weakref
from functools import partial

import pytest

import cputune as ct
from cputune.settings.launch import resolve
from cputune.settings.space import configurations
from cputune.workloads.job import SCRATCH_VARIABLE
from tests.models.support import imported, job_of
from tests.real import race_only

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.slow
BEST = {"packed": True, "fused": True}


@pytest.fixture
def tune(sweep_row):
    return sweep_row(ct.torch_module(mlp(), torch.ones(1, 16)), BEST)[1].tune


def assert_same(tuned, module, x=None):
    x = torch.randn(3, 16) if x is None else x
    with torch.inference_mode():
        torch.testing.assert_close(tuned(x), module.eval()(x), equal_nan=True)


def operators(module, x):
    """The names of the operators that one call runs."""
    from torch.utils._python_dispatch import TorchDispatchMode

    names = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            names.append(operator.__name__.partition(".")[0])
            return operator(*args, **(kwargs or {}))

    with torch.inference_mode(), Noting():
        module(x)
    return names


def mlp(activation=None):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 32), activation or nn.ReLU(), nn.Dropout(), nn.Linear(32, 4))


def prepared(module, x, **options):
    with job_of(ct.torch_module(module, x), options) as job:
        return job.first(), job.inspect()


@pytest.mark.long
def test_a_sweep_changes_only_copies_and_its_snippet_makes_the_same_change(tmp_path):
    module, x = mlp(), torch.randn(3, 16)
    workload = ct.torch_module(module, x)
    result = race_only(workload, threads=[1], packed=[True], fused=[True], precision=["float32"])
    assert list(result.frame.fusions) == ["none", "1 linear+relu"]
    assert result.summary.rows[1].readback.threads["PyTorch"] == 1
    tuned = imported(result.to_python(tmp_path / "tuned.py", row=1)).tune(module)
    assert [type(layer).__name__ for layer in tuned] == [
        "TunedLinear",
        "Identity",
        "Dropout",
        "TunedLinear",
    ]
    assert operators(tuned, x).count("_linear_pointwise") == 2
    assert module.training
    assert type(module[0]) is nn.Linear
    with torch.inference_mode():
        torch.testing.assert_close(tuned(x), module.eval()(x))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "activation", [nn.GELU(), nn.GELU("tanh"), nn.Tanh(), nn.Sigmoid(), nn.SiLU()]
)
def test_fused_layers_compute_the_same(activation, packed):
    x = torch.randn(2, 5, 16)
    output, inspection = prepared(mlp(activation), x, fused=True, packed=packed)
    torch.testing.assert_close(output, mlp(activation).eval()(x).detach())
    assert inspection.facts["fusions"].startswith("1 linear+")


def test_lower_precision_is_really_lower_and_never_a_default():
    x = torch.randn(3, 16)
    output, _ = prepared(mlp(), x, precision="bfloat16")
    assert 1e-4 < (output - mlp().eval()(x)).abs().max() < 0.05
    space = ct.torch_module(mlp(), x).default_space([], ct.machine(), "latency")
    assert not any("precision" in grid for grid in space)


def test_nothing_to_fuse_or_pack_is_unsupported():
    with pytest.raises(ct.UnsupportedError, match="followed by an activation"):
        prepared(nn.Linear(4, 4), torch.ones(1, 4), packed=True, fused=True)
    with pytest.raises(ct.UnsupportedError, match="no float32 linear layer"):
        prepared(nn.Conv1d(1, 1, 1), torch.ones(1, 4), packed=True)


def test_without_the_private_operators_packing_is_unsupported(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    with pytest.raises(ct.UnsupportedError, match="lacks the private"):
        prepared(mlp(), torch.ones(1, 16), packed=True)


def test_equal_modules_have_equal_digests():
    x = torch.ones(1, 16)
    assert ct.torch_module(mlp(), x).digest() == ct.torch_module(mlp(), x).digest()
    assert ct.torch_module(mlp(), x).digest() != ct.torch_module(mlp(), 2 * x).digest()


def test_a_module_that_changes_its_input_gets_a_fresh_one():
    with job_of(ct.torch_module(nn.LeakyReLU(0.5, inplace=True), -torch.ones(1)), {}) as job:
        job.rehearse()
        job.settle(job.first())
        job.before()
        assert job.call().item() == -0.5
        assert "changes its arguments" in str(job.inspect().notes[0])


UPDATES = {
    "load": lambda m: m.load_state_dict({k: v + 1 for k, v in mlp().state_dict().items()}),
    "assign": lambda m: m.load_state_dict(mlp().double().float().state_dict(), assign=True),
    "in place": lambda m: m[0].weight.mul_(2),
    "one element of data": lambda m: m[0].weight.data[5, 7].add_(9),
    "bias": lambda m: m[3].bias.data.zero_(),
    "numpy": lambda m: m[0].weight.detach().numpy().fill(0.5),
    "data": lambda m: setattr(m[0].weight, "data", torch.ones(16, 32).t()),
    "parameter": lambda m: setattr(m[0], "weight", nn.Parameter(torch.ones(32, 16))),
    "no bias": lambda m: setattr(m[0], "bias", None),
    "nan": lambda m: m[0].bias.fill_(torch.nan),
}


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_a_tuned_module_follows_its_weights(tune, update):
    module = mlp()
    with torch.inference_mode():
        tuned = tune(module)
    assert list(tuned.state_dict()) == list(module.state_dict())
    assert_same(tuned, module)
    with torch.no_grad():
        update(module)
        update(tuned)
    assert_same(tuned, module)


def test_tied_weights_are_followed_and_packed_only_after_a_change(tune):
    module, x = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)), torch.ones(1, 16)
    module[1].weight = module[0].weight
    tuned = tune(module)
    assert "_reorder_linear_weight" not in operators(tuned, x)
    for each in (module, tuned):
        each[0].weight.data.mul_(3)
    assert_same(tuned, module)
    assert "_reorder_linear_weight" not in operators(tuned, x)


def test_weights_that_another_process_may_change_are_never_cached(tune):
    module = mlp()
    tuned = tune(module).share_memory()
    with pytest.warns(UserWarning, match="run untuned"):
        assert_same(tuned, module)
    for each in (module, tuned):
        each[0].weight.data.mul_(3)
    assert_same(tuned, module)


def test_copies_are_right_and_stay_tuned(tune):
    tuned, file = tune(mlp()), io.BytesIO()
    torch.save(tuned, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (copy.deepcopy(tuned), pickle.loads(pickle.dumps(tuned)), loaded, tune(tuned)):
        assert_same(twin, mlp())
        assert operators(twin, torch.ones(1, 16)).count("_linear_pointwise") == 2
        twin[0].weight.data.zero_()
    assert_same(tuned, mlp())


def test_gradients_other_types_and_odd_inputs_are_as_in_the_module(tune):
    module, tuned, x = mlp().eval(), tune(mlp()), torch.randn(3, 16)
    for each in (module, tuned):
        each(x).square().sum().backward()
    torch.testing.assert_close(tuned[0].weight.grad, module[0].weight.grad)
    for odd in (x[0], x[:0], x.t().contiguous().t(), x[:1].expand(2, 4, 16), x * torch.nan):
        assert_same(tuned, module, odd)
    for bad in (x[:, :8], x.double()):
        with torch.inference_mode(), pytest.raises(RuntimeError):
            tuned(bad)
    assert_same(tuned.double(), module.double(), x.double())


def test_an_activation_with_a_hook_is_not_fused(tune):
    module = mlp()
    module[1].register_forward_hook(lambda layer, inputs, output: output + 1)
    assert_same(tune(module), module)


WITHHELD = """
import threading, torch
from cputune.runtime.pytorch.tuning import tune
from torch import nn
module = nn.Sequential(nn.Conv1d(16, 16, 3, padding=1), nn.Linear(1024, 1024), nn.ReLU())
x, errors = torch.randn(4, 16, 1024), []
def compare(fast):
    with torch.inference_mode():
        errors.append((fast(x) - right).abs().max().item())
torch.set_num_threads(1)
right = module(x).detach()
torch.set_num_threads(torch.multiprocessing.cpu_count() + 3)  # more than a dynamic team gets
for precision in ("float32", "bfloat16")[: 1 + torch.ops.mkldnn._is_mkldnn_bf16_supported()]:
    fast = tune(module, {"packed": True, "fused": True, "precision": precision}, {}, None)
    compare(fast)
    thread = threading.Thread(target=compare, args=[fast])
    thread.start(), thread.join()
assert len(errors) in (2, 4) and all(e < t for e, t in zip(errors, [1e-4] * 2 + [0.05] * 2)), errors
"""


@pytest.mark.long
@pytest.mark.parametrize(
    "variable", ["OMP_THREAD_LIMIT=1", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"]
)
def test_a_tuned_module_is_right_when_openmp_withholds_threads(variable, python):
    python(WITHHELD, **dict([variable.split("=")]))


def test_a_batch_repeats_the_items_and_counts_them():
    x = torch.randn(3, 16)
    workload = ct.torch_module(mlp(), x)
    assert workload.options({"batch": 3}, ()) == {}
    assert (workload.items({}), workload.items({"batch": 4})) == (3, 4)
    output, _ = prepared(mlp(), x, batch=4)
    torch.testing.assert_close(output, mlp().eval()(x[[0, 1, 2, 0]]).detach())


def test_channels_last_computes_the_same_and_returns_the_usual_layout(sweep_row):
    module, x = nn.Conv2d(3, 8, 3), torch.randn(2, 3, 9, 9)
    expected = module(x).detach()
    tuned_copy = sweep_row(ct.torch_module(module, x), {"channels_last": True})[1].tune(module)
    output, _ = prepared(module, x, channels_last=True)
    torch.testing.assert_close(output, expected, check_stride=True)
    assert tuned_copy.weight.is_contiguous(memory_format=torch.channels_last)
    with pytest.raises(ct.UnsupportedError, match="no two-dimensional convolution"):
        prepared(mlp(), torch.ones(1, 16), channels_last=True)


def test_a_write_through_an_earlier_numpy_array_is_never_missed(tune):
    module, tuned = mlp(), tune(mlp())
    arrays = [each[0].weight.detach().numpy() for each in (module, tuned)]
    with pytest.warns(UserWarning, match="run untuned"):
        assert_same(tuned, module)
    for array in arrays:
        array *= 2
    assert_same(tuned, module)


class Scored(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp()

    def forward(self, x):
        return (scores := self.layers(x)), scores.float().softmax(-1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "named",
    [
        {"precision": "float32"},
        BEST,
        pytest.param({"backend": "onnxruntime"}, marks=pytest.mark.long),
    ],
)
def test_a_16_bit_model_computes_in_float32_and_keeps_its_types(sweep_row, dtype, named):
    module, x = Scored().eval().to(dtype), torch.randn(3, 16).to(dtype)
    work = ct.torch_module(module, x)
    assert work.default_space([], ct.machine(), "latency")[0] == {"precision": ["float32"]}
    tuned = sweep_row(work, work.options(named, ()))[1].tune(module)
    with torch.inference_mode():
        (scores, shares), exact = tuned(x), copy.deepcopy(module).float()(x.float())
    torch.testing.assert_close(scores, exact[0].to(dtype))
    torch.testing.assert_close(shares, exact[1])


@pytest.mark.long
def test_float32_passes_the_output_check_of_a_16_bit_model_that_returns_float32():
    work = ct.torch_module(Scored().bfloat16(), torch.randn(3, 16).bfloat16())
    assert list(race_only(work, precision=["float32"]).frame.status) == ["ok", "ok"]


@pytest.mark.parametrize("wrap", [ct.torch_module, partial(ct.function, operator.call)])
def test_a_worker_keeps_only_the_tuned_copy_of_a_model(wrap, tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))
    workload = wrap(model := torch.nn.Conv2d(2, 2, 1), torch.ones(1, 2, 2, 2))
    original = weakref.ref(model)
    del model
    job = workload.prepare({"channels_last": True})
    if hasattr(job, "mode"):
        job.mode.__exit__(None, None, None)
    gc.collect()
    assert original() is None


@pytest.mark.parametrize("as_function", [False, True])
def test_any_two_default_rows_combine_or_are_unsupported(as_function):
    module = nn.Sequential(nn.Conv2d(8, 8, 3), nn.Linear(24, 24))
    work = ct.function(print, module) if as_function else ct.torch_module(module, torch.ones(1))
    work, machine = work.with_quality(), ct.machine()
    loaded = {"PyTorch", "GNU OpenMP", *work.adapter.findings(module)}
    rows, resolved = configurations(work.default_space(loaded, machine, "latency")), []
    for first, second in itertools.product(rows, repeat=2):
        with contextlib.suppress(ct.UnsupportedError):
            row = work.complete({**first, **second})
            resolve(row, work.runtimes(row, loaded), work.options, machine, {}, work.axes)
            resolved.append(row)
    assert any({"backend", "channels_last"} <= row.keys() for row in resolved)


def test_trial_calls_keep_mkl_on_one_thread_even_after_a_count_was_set(python, two_cpus):
    program = """
import torch
from cputune.runtime.pytorch import private, team
torch.set_num_threads(2)
count = getattr(private.library_scope(), "MKL_Get_Max_Threads", torch.get_num_threads)
with team.on_one_thread():
    print(count())
print(count())
"""
    assert python(program).stdout.split() == ["1", "2"]
