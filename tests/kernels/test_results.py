"""Every form of every backend against a float64 formula."""

from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import cputune as ct
from tests.kernels.support import EVERY_BACKEND, FORMULAS, arrays, assert_close, expected, needs

# The table in docs/backends.md.
PACKS = {"onnxruntime", "mkl", "onednn"}
FUSES = {"onnxruntime": {"none", "relu", "tanh", "sigmoid"}, "onednn": set(FORMULAS)}

SUPPORTED, UNSUPPORTED = [], []
for form in product(["numpy", *sorted(PACKS)], [False, True], [False, True], FORMULAS):
    name, packs, fuses, function = form
    possible = (not packs or name in PACKS) and (not fuses or function in FUSES.get(name, ()))
    (SUPPORTED if possible else UNSUPPORTED).append(pytest.param(*form, marks=needs(name)))

sizes = st.integers(1, 70) | st.sampled_from([127, 129, 257, 515])


@pytest.mark.parametrize(("backend", "packed", "fused", "activation"), SUPPORTED)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    batches=st.lists(st.integers(0, 70), min_size=1, max_size=3),
    inputs=sizes,
    outputs=sizes,
    has_bias=st.booleans(),
    threads=st.integers(1, 2),
)
@example(batches=[1, 3], inputs=1, outputs=1, has_bias=True, threads=1)
@example(batches=[3, 1, 261, 2], inputs=131, outputs=67, has_bias=True, threads=2)
def test_output_matches_float64(
    backend, packed, fused, activation, batches, inputs, outputs, has_bias, threads
):
    x, w, b = arrays(max(batches), inputs, outputs)
    b = b if has_bias or (fused and activation == "none") else None
    threads = None if backend == "numpy" else threads
    layer = ct.linear(
        w, b, activation, backend=backend, packed=packed, fused=fused, threads=threads
    )
    for batch in batches:
        assert_close(layer(x[:batch]), expected(x[:batch], w, b, activation))


@pytest.mark.parametrize(("backend", "packed", "fused", "activation"), SUPPORTED)
def test_library_reports_the_form_that_was_asked_for(backend, packed, fused, activation):
    _, w, b = arrays(4, 96, 80)
    report = ct.linear(w, b, activation, backend=backend, packed=packed, fused=fused).report(4)
    if not (packed and backend == "onnxruntime"):  # there, noise can hide so short a packing
        assert (report.pack_s is not None) == packed
    steps = "bias" if activation == "none" else f"bias, {activation}"
    assert report.fusions.endswith(f"({steps})" if fused else "none")
    if backend != "numpy":
        assert (" + " in report.implementation) != fused


@pytest.mark.parametrize(("backend", "packed", "fused", "activation"), UNSUPPORTED)
def test_form_that_a_library_lacks_is_refused(backend, packed, fused, activation):
    _, w, b = arrays(1, 8, 8)
    with pytest.raises(ct.UnsupportedError, match=r"cannot (pack|fuse)"):
        ct.linear(w, b, activation, backend=backend, packed=packed, fused=fused)


@pytest.mark.parametrize("activation", FORMULAS)
@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_default_is_the_best_form_and_survives_large_values(backend, activation):
    x, w = np.float32([[-500, -30, 0, 30, 500]]), np.eye(5, dtype=np.float32)
    layer = ct.linear(w, np.zeros(5, np.float32), activation, backend=backend)
    assert layer.spec.packed == (backend in PACKS)
    assert layer.spec.fused == (activation in FUSES.get(backend, ()))
    assert_close(layer(x), expected(x, w, None, activation))


@pytest.mark.parametrize("fused", [None, False])
@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_relu_keeps_nan_and_infinity(backend, fused):
    x, w = np.float32([[np.nan], [np.inf], [-np.inf], [-2], [3]]), np.ones((1, 16), np.float32)
    out = ct.linear(w, None, "relu", backend=backend, fused=fused)(x)
    np.testing.assert_array_equal(out[:, 0], [np.nan, np.inf, 0, 0, 3])
