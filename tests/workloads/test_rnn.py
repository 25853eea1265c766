import numpy as np
import pytest

import cputune as ct
from cputune.kernels.linear import Linear
from cputune.workloads.kinds import workload_class
from tests.kernels.support import EVERY_BACKEND, assert_close


@pytest.mark.parametrize("steps", [1, 200])
@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_every_call_gives_the_float64_state_however_long_the_sequence(backend, steps):
    workload = ct.rnn(3, 37, steps)
    job = workload.prepare(workload.options({"backend": backend, "threads": 1}, ()))
    assert_close(job.first(), workload.reference())
    assert_close(job.call(), workload.reference())


def test_last_state_depends_on_earlier_steps():
    workload = ct.rnn(3, 37, 5)
    weight, bias = workload.weights()
    forgetful = np.tanh(workload.sequence()[-1] @ weight + bias)
    assert np.abs(workload.reference() - forgetful).max() > 0.1


def test_one_layer_serves_every_step(monkeypatch):
    job, used = ct.rnn(2, 8, 7).prepare({"backend": "onnxruntime"}), []
    monkeypatch.setattr(Linear, "__call__", lambda layer, x, out: used.append(layer))
    job.call()
    assert (len(used), len(set(used))) == (7, 1)


def test_flops_count_every_step():
    assert ct.rnn(2, 10, 7).flops == 2800


def test_cold_state_matches_the_reference():
    workload = ct.rnn(1, 1024, 3, cold=True)
    assert_close(workload.prepare({}).first(), workload.reference())


@pytest.mark.parametrize(
    ("sizes", "message"), [((1, 8, 0), "steps=0"), ((10**4, 10**4, 10**9), "needs about")]
)
def test_bad_size_is_named(sizes, message):
    with pytest.raises(ct.InputError, match=message):
        ct.rnn(*sizes)


def test_the_shell_names_a_layer_by_its_sizes():
    rnn, fc, gemm = map(workload_class, ("rnn", "fc", "gemm"))
    assert rnn.from_text("4x64x8", cold=False, activation=None).code == "ct.rnn(4, 64, 8)"
    assert fc.from_text("1X2x3", activation="gelu").code == 'ct.fc(1, 2, 3, activation="gelu")'
    for kind in (rnn, gemm):
        with pytest.raises(ct.InputError, match="--activation does not apply"):
            kind.from_text("4x64x8", activation="relu")
    with pytest.raises(ct.InputError, match="write gemm:MxNxK"):
        gemm.from_text("4x64")
    with pytest.raises(ct.InputError, match="k='big' is not valid"):
        gemm.from_text("4x64xbig")
