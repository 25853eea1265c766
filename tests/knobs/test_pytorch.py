import copy
import random
from types import SimpleNamespace

import pytest

import cputune as ct
from cputune.engine.checks.outputs import differences
from cputune.runtime import knobs
from cputune.workloads.data.values import sample
from cputune.workloads.job import SCRATCH_VARIABLE
from tests.knobs.support import raced
from tests.models.support import exported, imported
from tests.real import cell

torch = pytest.importorskip("torch")
nn, data = torch.nn, torch.utils.data
pytestmark = pytest.mark.long

JOB = """
def setup():
    import torch
    from torch import nn
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 4, 3), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(64, 1))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.05, total_steps=4)
    images = torch.utils.data.TensorDataset(torch.randn(16, 3, 8, 8))
    return model, optimiser, schedule, torch.utils.data.DataLoader(images, 4, shuffle=True)

def train(state):
    model, optimiser, schedule, loader = state
    for (images,) in loader:
        optimiser.zero_grad()
        (model(images) - 1).square().mean().backward()
        optimiser.step()
        schedule.step()
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))
    # Other tests leave objects in the builtins that cannot be sent to a worker.
    return {name: value for name, value in cell(JOB).items() if name != "__builtins__"}


def started(work, options):
    job = copy.copy(work).prepare(options)
    job.rehearse()
    return job, job.settle(job.first())


def epochs(loader):
    torch.manual_seed(0)
    return [[batch.tolist() for batch in loader] for _ in range(3)]


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        ({"num_workers": 1, "timeout": 60}, {"loader_num_workers": 0}, (0, False, None)),
        (
            {"num_workers": 1, "persistent_workers": True},
            {"loader_num_workers": 0},
            (0, False, None),
        ),
        ({}, {"loader_num_workers": 1, "loader_persistent_workers": True}, (1, True, 2)),
        ({"num_workers": 1}, {"loader_prefetch_factor": 4}, (1, False, 4)),
    ],
)
def test_a_tuned_loader_gives_the_same_batches_in_every_epoch(before, options, after):
    loader = data.DataLoader(list(range(12)), 4, shuffle=True, **before)
    twin = knobs.tune(loader, options)
    assert (twin.num_workers, twin.persistent_workers, twin.prefetch_factor) == after
    assert loader.num_workers == before.get("num_workers", 0)
    assert epochs(twin) == epochs(loader)


def test_a_stream_keeps_its_workers_as_each_reads_a_copy_of_it():
    loader = data.DataLoader(data.ChainDataset([]), num_workers=2)
    assert knobs.tune(loader, {"loader_num_workers": 0}).num_workers == 2


def test_every_call_and_every_worker_starts_from_the_same_state(job):
    work = ct.function(job["train"], setup=job["setup"])
    worker, first = started(work, {})
    torch.seed(), random.seed()
    later = [output for _, output in worker.later(2, 60)]  # The schedule allows only four steps.
    steps, *figures = first
    assert (steps, len({leaf.data[0] for leaf in figures})) == (4, 4)
    for output in (*later, started(work, {})[1]):
        assert output == first
    assert "training" in worker.inspect().findings
    with pytest.raises(ct.UnsupportedError, match="trains its model"):
        started(work, {"packed": True})


def test_rounding_passes_the_check_of_the_loss_and_another_gradient_does_not(job):
    def doubled():
        state = job["setup"]()
        state[0][-1].weight.register_hook(lambda gradient: 2 * gradient)  # Adam undoes this.
        return state

    def output(setup, options):
        return sample(started(ct.function(job["train"], setup=setup), options)[1])

    baseline = output(job["setup"], {})
    assert not list(differences(baseline, output(job["setup"], {"channels_last": True}), None))
    (difference,) = differences(baseline, output(doubled, {}), None)
    assert "gradient" in difference.detail


def test_an_optimiser_that_is_not_passed_starts_again_too(job):
    model, optimiser, _, loader = job["setup"]()
    constant = SimpleNamespace(step=lambda: None)
    work = ct.function(lambda model: job["train"]((model, optimiser, constant, loader)), model)
    worker, first = started(work, {})
    ((_, later),) = worker.later(1, 60)
    assert later == first


def test_a_module_that_only_predicts_is_timed_bare():
    worker, output = started(ct.function(nn.Linear(2, 1), torch.ones(2)), {})
    assert output.shape == (1,)
    assert "training" not in worker.inspect().findings
    assert not worker.notes


def test_the_original_optimiser_trains_a_module_that_was_tuned_alone(job):
    def trained(tune):
        torch.manual_seed(0)
        model, *rest = job["setup"]()
        job["train"]((twin := tune(model), *rest))
        return model, twin

    plain, _ = trained(lambda model: model)
    model, twin = trained(lambda model: knobs.tune(model, {"channels_last": True}, trains=True))
    images = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(twin[-1].weight, plain[-1].weight, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert twin[0](images).is_contiguous(memory_format=torch.channels_last)
    assert model[0](images).is_contiguous()


def test_autocast_computes_in_bfloat16_and_keeps_float32_weights_and_outputs(job):
    work = ct.function(job["train"], setup=job["setup"])
    baseline, output = started(work, {})
    row, row_output = started(work, {"precision": "bfloat16"})
    assert row.inspect().facts == {"training": "autocast"}
    assert 0.9 < ct.cosine(0.9).measure(baseline.graded(output), row.graded(row_output)) < 1
    twin, seen = knobs.tune(job["setup"]()[0], {"precision": "bfloat16"}, trains=True), []
    twin[0].register_forward_hook(lambda *call: seen.append(call[-1].dtype))
    assert twin(torch.randn(2, 3, 8, 8)).dtype is twin[0].weight.dtype is torch.float32
    assert seen == [torch.bfloat16]


def test_one_tune_sets_a_loader_and_changes_the_model_beside_it(tmp_path):
    def predict(model, loader):
        with torch.inference_mode():
            return [model(batch) for batch in loader]

    model = nn.Sequential(nn.Linear(4, 4)).eval()
    loader = data.DataLoader(torch.ones(2, 4), num_workers=1)
    options = {"loader_num_workers": 0, "packed": True}
    _, tuned = exported(ct.function(predict, model, loader), options, tmp_path)
    twins = tuned.tune((model, loader))
    assert (type(twins[0][0]).__name__, twins[1].num_workers) == ("TunedLinear", 0)


def test_a_sweep_checks_the_loss_of_a_loop_that_returns_nothing_and_exports_it(tmp_path):
    job = cell(JOB)
    result = raced(
        ct.function(job["train"], setup=job["setup"]),
        channels_last=[True],
        precision=["float32", "bfloat16"],
    )
    assert [row.status for row in result.summary.rows] == ["ok", "ok", "wrong-output"]
    assert result.verdict.noted("trains")
    assert not result.verdict.noted("output-not-checked")
    result.to_python(tmp_path / "tuned.py", row=1)
    model, optimiser, *_ = state = job["setup"]()
    twin, same_optimiser, *_ = imported(tmp_path / "tuned.py").tune(state)
    assert (twin is model, same_optimiser is optimiser) == (False, True)
    assert twin[0].weight is model[0].weight
