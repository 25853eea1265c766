import os

import pytest

import cputune as ct
from tests.kernels.support import arrays, assert_close, expected, in_new_process, needs_two_cpus

X, W, B = arrays(4, 32, 32)


@pytest.mark.parametrize(
    ("bias", "fused", "operators"),
    [(B, True, "FusedGemm"), (None, True, "FusedGemm"), (B, False, "MatMul + Add + Relu")],
)
def test_optimised_graph_shows_the_fusion(bias, fused, operators):
    assert ct.linear(W, bias, "relu", fused=fused).report().implementation == operators


def test_fusion_that_the_optimiser_does_not_make_is_refused():
    from cputune.kernels.onnxruntime import SessionKernel
    from cputune.kernels.spec import Spec

    with pytest.raises(ct.UnsupportedError, match="Gemm, Gelu"):
        SessionKernel(W, B, Spec("gelu", packed=True, fused=True)).report(4)


@needs_two_cpus
def test_pool_is_pinned_in_thread_order_and_the_caller_is_not():
    mask, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
    first, second = sorted(mask)[:2]
    layer = ct.linear(W, cpus=[second, first])
    (thread,) = set(os.listdir("/proc/self/task")) - before
    for _ in range(10_000):  # the thread pins itself as it starts
        if os.sched_getaffinity(int(thread)) == {first}:
            break
        layer(X)
    assert os.sched_getaffinity(int(thread)) == {first}
    assert os.sched_getaffinity(0) == mask
    assert layer.report().threads == {"ONNX Runtime": 2}


@needs_two_cpus
@pytest.mark.slow
def test_default_pool_stays_inside_a_narrowed_mask():
    in_new_process(
        """
        layer = ct.linear(w)
        assert right(layer)
        assert all(os.sched_getaffinity(int(t)) == mask for t in os.listdir("/proc/self/task"))
        """,
        first="import os; mask = {min(os.sched_getaffinity(0))}; os.sched_setaffinity(0, mask)",
    )


@needs_two_cpus
def test_cpu_that_does_not_exist_is_refused():
    with pytest.raises(ct.InputError, match="cpus names 4000"):
        ct.linear(W, cpus=[min(os.sched_getaffinity(0)), 4000])


def test_without_affinity_calls_only_pinning_is_refused(monkeypatch):
    for name in ("sched_getaffinity", "sched_setaffinity"):
        monkeypatch.delattr(os, name, raising=False)
    assert_close(ct.linear(W, B)(X), expected(X, W, B))
    with pytest.raises(ct.UnsupportedError, match="cannot pin"):
        ct.linear(W, cpus=[0])


@pytest.mark.slow
def test_layer_does_not_import_onnx_and_leaves_it_usable():
    in_new_process(
        """
        import sys
        assert right(ct.linear(w)) and "onnx" not in sys.modules
        from cputune.kernels.graph import layer_model
        import onnx
        model = onnx.load_from_string(layer_model(3, 2, True, ct.linear(w).spec))
        assert [node.op_type for node in model.graph.node] == ["MatMul", "Add"]
        """
    )
