import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import cputune as ct
from cputune.hardware import detect
from cputune.kernels.backends import BACKENDS
from cputune.kernels.linear import Linear
from cputune.settings.launch import resolve
from cputune.settings.space import configurations
from tests.kernels.support import (
    EVERY_BACKEND,
    arrays,
    assert_close,
    expected,
    needs,
    needs_two_cpus,
)


def launch(workload, configuration, loaded=("OpenBLAS",)):
    configuration = workload.complete(configuration)
    runtimes = workload.runtimes(configuration, loaded)
    return resolve(configuration, runtimes, workload.options, ct.machine(), {}, workload.axes)[0]


@pytest.fixture
def small_cache(monkeypatch):
    machine = replace(ct.machine(), l3_bytes=2**16)
    monkeypatch.setattr(detect, "machine", lambda: machine)
    return machine.l3_bytes


def test_gemm_takes_m_n_k_and_fc_takes_batch_inputs_outputs():
    assert ct.gemm(2, 3, 5).reference().shape == (2, 3)
    assert ct.fc(2, 3, 5).reference().shape == (2, 5)
    assert ct.gemm(2, 3, 5).flops == ct.fc(2, 5, 3).flops == 60


@pytest.mark.parametrize("backend", EVERY_BACKEND)
@pytest.mark.parametrize("workload", [ct.gemm(3, 17, 9), ct.fc(3, 9, 17, "gelu")], ids=repr)
def test_job_computes_the_reference(workload, backend):
    wanted = expected(workload.input(), *workload.weights(), workload.activation)
    np.testing.assert_allclose(workload.reference(), wanted, atol=1e-12)
    options = json.loads(json.dumps(workload.options({"backend": backend}, ())))
    job = pickle.loads(pickle.dumps(workload)).prepare(options)
    assert_close(job.first(), wanted)


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_packing_is_timed(backend):
    workload = ct.gemm(4, 2048, 2048)
    pack_s = workload.prepare(workload.options({"backend": backend}, ())).inspect().pack_s
    assert pack_s is None if backend == "numpy" else pack_s > 0


def test_code_makes_the_same_workload():
    workloads = [ct.gemm(2, 3, 4), ct.gemm(2, 512, 512, cold=True), ct.fc(2, 3, 4, None)]
    assert len({workload.digest() for workload in workloads}) == 3
    for workload in workloads:
        assert vars(eval(workload.code)) == vars(workload)


def test_baseline_is_numpy_and_anything_else_is_onnxruntime():
    workload = ct.fc(1, 2, 3)
    assert workload.complete({}) == {"backend": "numpy"}
    assert workload.complete({"threads": 1}) == {"backend": "onnxruntime", "threads": 1}


def test_equal_work_has_equal_options():
    workload = ct.fc(1, 2, 3)
    spelt_out = launch(workload, {"threads": 1, "packed": True, "fused": True})
    assert launch(workload, {"threads": 1}) == spelt_out
    assert launch(workload, {"backend": "numpy", "packed": False}) == launch(workload, {})


@pytest.mark.parametrize(
    ("loaded", "variable"),
    [
        ("OpenBLAS", "OPENBLAS_NUM_THREADS"),
        ("MKL", "MKL_NUM_THREADS"),
        ("", "VECLIB_MAXIMUM_THREADS"),
    ],
)
def test_numpy_threads_go_through_the_variable_of_its_blas(loaded, variable):
    made = launch(ct.gemm(1, 2, 3), {"backend": "numpy", "threads": 1}, [loaded])
    assert (made.variables[variable], made.options) == ("1", {})


def test_pinned_onnxruntime_gets_a_thread_count():
    options = ct.gemm(1, 2, 3).options({"backend": "onnxruntime"}, (4, 2))
    assert (options["threads"], options["cpus"]) == (2, [4, 2])


@needs("mkl")
@needs_two_cpus
@pytest.mark.parametrize(
    ("runtime", "variable"), [("intel", "KMP_AFFINITY"), ("gnu", "OMP_PLACES")]
)
def test_mkl_is_pinned_through_its_runtimes_variable(runtime, variable):
    made = launch(ct.gemm(1, 2, 3), {"backend": "mkl", "runtime": runtime, "affinity": "cores"})
    assert made.variables.keys() & {"KMP_AFFINITY", "OMP_PLACES"} == {variable}


@pytest.mark.parametrize(
    ("workload", "configuration", "reason"),
    [
        (ct.fc(1, 2, 3), {"backend": "numpy", "packed": True}, "NumPy cannot pack"),
        (ct.fc(1, 2, 3), {"backend": "numpy", "fused": True}, "NumPy cannot fuse"),
        (ct.fc(1, 2, 3, "gelu"), {"fused": True}, "cannot fuse gelu"),
        (ct.gemm(1, 2, 3), {"fused": True}, "nothing to fuse"),
        (ct.gemm(1, 2, 3), {"isa": "avx2"}, "no isa setting"),
    ],
)
def test_impossible_configuration_is_unsupported(workload, configuration, reason):
    with pytest.raises(ct.UnsupportedError, match=reason):
        launch(workload, configuration)


@pytest.mark.parametrize("objective", ["latency", "throughput"])
@pytest.mark.parametrize("workload", [ct.gemm(1, 2, 3), ct.fc(1, 2, 3, "gelu")], ids=repr)
def test_default_space_is_supported_and_has_every_installed_backend(workload, objective):
    space = configurations(workload.default_space(["OpenBLAS"], ct.machine(), objective))
    for configuration in space:
        launch(workload, configuration)
    installed = {name for name, backend in BACKENDS.items() if backend.installed()}
    assert {configuration["backend"] for configuration in space} == installed


def test_missing_backend_leaves_the_default_space_and_is_named(monkeypatch):
    monkeypatch.setitem(BACKENDS, "mkl", replace(BACKENDS["mkl"], installed=lambda: None))
    workload = ct.fc(1, 2, 3)
    assert all(g["backend"] != ["mkl"] for g in workload.default_space([], ct.machine(), "latency"))
    assert 'pip install ".[mkl]"' in workload.missing(())[0]


def test_planning_a_sweep_loads_no_numerical_library():
    code = """import sys, cputune as ct
w = ct.fc(4, 8, 8)
for grid in w.default_space([], ct.machine(), "latency"):
    w.options({axis: values[0] for axis, values in grid.items()}, ())
assert not {"numpy", "onnxruntime", "cputune.kernels.mkl"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_cold_calls_cycle_through_more_weights_than_the_cache_holds(small_cache, monkeypatch):
    workload = ct.fc(2, 64, 64, cold=True)
    job, used = workload.prepare({"backend": "onnxruntime", "threads": 1}), []
    assert_close(job.first(), workload.reference())
    monkeypatch.setattr(Linear, "__call__", lambda layer, x, out: used.append(layer.kernel.weight))
    for _ in range(2 * workload.copies):
        job.call()
    assert len({weight.ctypes.data for weight in used}) * used[0].nbytes > small_cache


def test_cold_numpy_cycles_too(small_cache, monkeypatch):
    job, used = ct.gemm(2, 64, 64, cold=True).prepare({}), set()
    monkeypatch.setattr(np, "matmul", lambda x, weight, out: used.add(weight.ctypes.data))
    for _ in range(20):
        job.call()
    assert len(used) * 64 * 64 * 4 > small_cache


def test_idle_pools_of_cold_layers_sleep_unless_told_to_spin(small_cache):
    workload = ct.fc(2, 64, 64, cold=True)
    assert workload.complete({"threads": 2})["wait"] == "sleep"
    assert workload.complete({"threads": 2, "wait": "spin"})["wait"] == "spin"


@pytest.mark.parametrize("options", [{}, {"backend": "onnxruntime", "packed": False, "threads": 1}])
def test_snippet_builds_the_layer_from_the_options(options):
    workload, module = ct.fc(1, 2, 3, "sigmoid"), {"options": lambda: options}
    exec(workload.snippet(workload.parameters(), options), module)
    x, w, b = arrays(3, 5, 7)
    layer = module["linear"](w, b)
    assert_close(layer(x), expected(x, w, b, "sigmoid"))
    assert (layer.backend, layer.spec.packed) == (options.get("backend", "numpy"), False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ct.gemm(0, 1, 1), "m=0"),
        (lambda: ct.gemm(1, 1, 2.0), "k=2.0"),
        (lambda: ct.fc(1, -4, 1), "inputs=-4"),
        (lambda: ct.fc(True, 4, 1), "batch=True"),
        (lambda: ct.fc(1, 1, 1, "swish"), "activation='swish'"),
        (lambda: ct.fc(1, 1, 1, cold="yes"), "cold='yes'"),
        (lambda: ct.fc(1, 2, 2, cold=True), "copies of a 2x2 weight"),
        (lambda: ct.gemm(1, 10**7, 10**7), "gemm 1x10000000x10000000 needs about"),
        (lambda: ct.shapes("resnet"), "source='resnet'"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ct.InputError, match=message):
        make()


def test_shapes_hold_products_and_layers_of_three_sources():
    names = [workload.name for workload in ct.shapes()]
    assert len(set(names)) == len(names) >= 10
    assert {"gemm 4x3072x1024", "fc 128x768x3072 gelu"} <= set(names)
    assert 0 < len(ct.shapes("dlrm")) < len(names)
