from importlib.util import find_spec
from pathlib import Path

import pytest

import cputune as ct
from tests.kernels.support import arrays, in_new_process, needs, needs_two_cpus

pytestmark = [needs("mkl"), pytest.mark.slow]


@needs_two_cpus
@pytest.mark.parametrize(
    ("runtime", "library", "threads"),
    [
        ("intel", "libmkl_intel_thread", 2),
        ("gnu", "libmkl_gnu_thread", 2),
        ("tbb", "libmkl_tbb_thread", 2),
        ("sequential", "libmkl_sequential", 1),
    ],
)
def test_threading_layer_runs_and_then_cannot_change(runtime, library, threads):
    in_new_process(
        f"""
        settings = dict(backend="mkl", runtime="{runtime}", threads={threads})
        for packed in (False, True):
            layer = ct.linear(w, packed=packed, **settings)
            assert right(layer)
        assert "{library}" in open("/proc/self/maps").read()
        assert len(os.listdir("/proc/self/task")) >= {threads}
        report = layer.report(64)
        assert (report.facts["runtime"], report.threads) == ("{runtime}", {{"MKL": {threads}}})
        with refused("already runs on its {runtime}"):
            ct.linear(w, backend="mkl", runtime="{"gnu" if runtime == "tbb" else "tbb"}")
        """,
        OPENBLAS_NUM_THREADS="1",
    )


def test_layer_named_in_the_environment_is_used():
    in_new_process(
        """
        layer = ct.linear(w, backend="mkl")
        assert right(layer) and layer.report().facts["runtime"] == "tbb"
        with refused("no wait setting"):
            ct.linear(w, backend="mkl", wait="spin")
        """,
        MKL_THREADING_LAYER="TBB",
    )


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_after_pytorch_the_intel_layer_is_refused_and_the_default_is_right():
    in_new_process(
        """
        import torch
        with refused("GNU OpenMP is already loaded"):
            ct.linear(w, backend="mkl", runtime="intel")
        assert right(ct.linear(w, backend="mkl", threads=2))
        """
    )


@pytest.mark.parametrize(
    ("runtime", "wait", "other"), [("intel", "sleep", "spin"), ("gnu", "spin", "sleep")]
)
def test_wait_and_dynamic_are_read_back_and_hold_for_the_process(runtime, wait, other):
    in_new_process(
        f"""
        before = dict(os.environ)
        layer = ct.linear(w, backend="mkl", runtime="{runtime}", wait="{wait}", dynamic=False)
        assert right(layer) and layer.report().facts["dynamic"] == "False"
        assert dict(os.environ) == before
        with refused("without wait={other}"):
            ct.linear(w, backend="mkl", wait="{other}")
        with refused("dynamic=False"):
            ct.linear(w, backend="mkl", dynamic=True)
        """,
        GOMP_SPINCOUNT="5",
    )


def test_cap_is_applied_on_intel_and_refused_elsewhere():
    make = 'layer = ct.linear(w, backend="mkl", isa="avx2")'
    if "GenuineIntel" in Path("/proc/cpuinfo").read_text():
        in_new_process(f'{make}; assert right(layer) and "avx2" in open("/proc/self/maps").read()')
    else:
        in_new_process(f'with refused("on an Intel CPU"): {make}')


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"runtime": "sequential", "threads": 2}, "has one thread"),
        ({"runtime": "tbb", "dynamic": True}, "no dynamic setting"),
    ],
)
def test_setting_that_a_threading_layer_lacks_is_refused(settings, reason):
    with pytest.raises(ct.UnsupportedError, match=reason):
        ct.linear(arrays(1, 4, 4)[1], backend="mkl", **settings)


@needs_two_cpus
def test_one_layer_cannot_pin_the_shared_pool():
    with pytest.raises(ct.UnsupportedError, match="taskset"):
        ct.linear(arrays(1, 4, 4)[1], backend="mkl", cpus=ct.machine().cpus[:1])
