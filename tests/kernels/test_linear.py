"""What a caller of a layer may rely on, whatever the backend."""

import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

import cputune as ct
from cputune.kernels.backends import BACKENDS
from cputune.kernels.linear import KEPT_BATCH_SIZES
from tests.kernels.support import EVERY_BACKEND, NATIVE_BACKENDS, arrays, assert_close, expected

X, W, B = arrays(300, 48, 48)
Y = expected(X, W, B, "tanh")


@pytest.fixture(params=EVERY_BACKEND)
def layer(request):
    return ct.linear(W, B, "tanh", backend=request.param)


def misaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    return np.frombuffer(array.tobytes(), np.float32).reshape(array.shape)


LAYOUTS = [np.asfortranarray, lambda a: np.repeat(a, 2, axis=1)[:, ::2], misaligned]


@pytest.mark.parametrize("rows", [5, 300])
def test_input_may_have_any_layout(layer, rows):
    layer(X[:rows])
    for arrange in (*LAYOUTS, read_only, np.ma.array, lambda a: pickle.loads(pickle.dumps(a))):
        assert_close(layer(arrange(X[:rows])), Y[:rows])
    assert_close(layer(X[:rows][::-1]), Y[:rows][::-1])
    assert_close(layer(np.broadcast_to(X[0], (rows, 48))), Y[[0] * rows])


@pytest.mark.parametrize("rows", [5, 300])
def test_out_is_filled_and_returned_in_any_layout(layer, rows):
    for arrange in (np.array, np.array, *LAYOUTS):
        out = arrange(np.full((rows, 48), np.nan, np.float32))
        assert layer(X[:rows], out=out) is out
        assert_close(out, Y[:rows])


@pytest.mark.parametrize(("x_row", "out_row"), [(0, 0), (0, 99), (99, 0), (0, 100)])
def test_out_may_overlap_the_input(layer, x_row, out_row):
    layer(X[:100])
    shared = X.copy()
    x, out = shared[x_row : x_row + 100], shared[out_row : out_row + 100]
    assert_close(layer(x, out), Y[x_row : x_row + 100])


@pytest.mark.parametrize("rows", [5, 150])
def test_each_call_has_a_fresh_output(layer, rows):
    outputs = [layer(X[start : start + rows]) for start in range(3)]
    for start, output in enumerate(outputs):
        assert_close(output, Y[start : start + rows])


@pytest.mark.slow
def test_batch_size_may_change_more_often_than_plans_are_kept(layer):
    for rows in (*range(KEPT_BATCH_SIZES + 3), 1, 0):
        assert_close(layer(X[:rows]), Y[:rows])


@pytest.mark.parametrize("packed", [None, False])
@pytest.mark.parametrize("backend", EVERY_BACKEND)
@pytest.mark.slow
def test_layer_keeps_its_own_weights(backend, packed):
    w, b = np.asfortranarray(W) if packed is None else W.copy(), B.copy()
    layer = ct.linear(w, b, "tanh", backend=backend, packed=packed)
    w[...] = b[...] = np.nan
    del w, b
    gc.collect()
    assert_close(layer(X), Y)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
def test_threads_may_share_a_layer(backend, threads):
    x, w, b = arrays(64, 256, 256)
    y = expected(x, w, b, "gelu")
    layer = ct.linear(w, b, "gelu", backend=backend, threads=threads)
    parts = [slice(start % 30, start % 30 + (1, 33, 33)[start % 3]) for start in range(90)]
    with ThreadPoolExecutor(4) as pool:
        for part, output in zip(parts, pool.map(lambda part: layer(x[part]), parts), strict=True):
            assert_close(output, y[part])


@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
@pytest.mark.slow
def test_native_memory_is_freed_without_the_garbage_collector(backend):
    x, w, b = arrays(2, 1024, 1024)

    def resident_after(layers):
        for _ in range(layers):
            ct.linear(w, b, "relu", backend=backend, threads=1)(x)
        return psutil.Process().memory_info().rss

    gc.disable()
    try:
        before = resident_after(5)
        assert resident_after(30) - before < 10 * w.nbytes
    finally:
        gc.enable()


@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
def test_layer_leaves_thread_counts_mask_and_environment_alone(backend):
    def state():
        mask = getattr(os, "sched_getaffinity", lambda _: None)(0)
        return mask, dict(os.environ), {p["filepath"]: p["num_threads"] for p in threadpool_info()}

    ct.linear(W, backend=backend)(X)
    before = state()
    for threads in (1, 3):
        ct.linear(W, backend=backend, threads=threads)(X)
        assert state() == before


@pytest.mark.skipif(
    not any(pool["user_api"] == "blas" for pool in threadpool_info()),
    reason="this NumPy's BLAS has no thread control",
)
def test_numpy_layer_limits_blas_during_a_call_only(monkeypatch):
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    seen, before = [], counts()
    layer = ct.linear(W, backend="numpy", threads=1)
    monkeypatch.setattr(np, "matmul", lambda *args, **kwargs: seen.extend(counts()))
    layer(X)
    assert 1 in seen
    assert counts() == before


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (X.astype(float), None, "x is float64"),
        (X.astype(">f4"), None, "x is >f4"),
        (X.tolist(), None, "x is a list"),
        (X[0], None, r"shape \(48,\)"),
        (X[:, :47], None, r"takes \(batch, 48\)"),
        (X[None], None, r"shape \(1, 300, 48\)"),
        (X, np.empty((299, 48), np.float32), r"needs \(300, 48\)"),
        (X, np.empty((300, 48), np.float16), "out is float16"),
        (X, read_only(X), "read-only"),
        (X, [], "out is a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_argument_raises_and_the_layer_lives_on(x, out, message):
    layer = ct.linear(W, B, "tanh")
    layer(X)
    with pytest.raises(ct.InputError, match=message):
        layer(x, out)
    assert_close(layer(X), Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"w": W.astype(float)}, "w is float64"),
        ({"w": W[0]}, r"\(inputs, outputs\)"),
        ({"w": W[:0]}, r"\(0, 48\)"),
        ({"b": B[1:]}, r"needs \(48,\)"),
        ({"activation": "swish"}, "activation='swish'"),
        ({"backend": "cuda"}, "backend='cuda'"),
        ({"threads": 0}, "threads=0"),
        ({"packed": "yes"}, "packed='yes'"),
        ({"cpus": "0-1"}, "cpus='0-1'"),
        ({"cpus": [-1]}, r"cpus=\[-1\]"),
        ({"fused": True}, "nothing to fuse"),
        ({"runtime": "tbb"}, "ONNX Runtime has no runtime"),
        ({"backend": "numpy", "wait": "spin"}, "NumPy has no wait"),
    ],
)
def test_bad_setting_is_named(arguments, message):
    with pytest.raises(ct.InputError, match=message):
        ct.linear(**{"w": W, **arguments})


@pytest.mark.parametrize("name", ["mkl", "onednn"])
def test_missing_backend_is_named_with_its_install_command(monkeypatch, name):
    monkeypatch.setitem(BACKENDS, name, replace(BACKENDS[name], installed=lambda: None))
    with pytest.raises(ct.UnsupportedError, match=rf'pip install "\.\[{name}\]"'):
        ct.linear(W, backend=name)


def test_layer_refuses_to_be_pickled():
    with pytest.raises(TypeError, match="native memory"):
        pickle.dumps(ct.linear(W))


def test_bare_calls_compute_the_layer(layer):
    out = np.empty_like(X)
    for call in layer.kernel.calls(X, out):
        call()
    assert_close(out, Y)


def test_arrays_may_come_from_more_addresses_than_are_kept_bound(layer):
    out = np.empty((20, 48), np.float32)
    for start in (*range(20), *range(20)):
        row = start // 2
        assert_close(layer(X[start : start + 1], out[row : row + 1]), Y[start : start + 1])
