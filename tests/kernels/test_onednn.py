import platform

import pytest

import cputune as ct
from tests.kernels.support import in_new_process, needs

pytestmark = [needs("onednn"), pytest.mark.slow]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the caps are x86's")


@on_x86
def test_cap_shows_in_the_implementation_and_holds_for_the_process():
    in_new_process(
        """
        layer = ct.linear(w, activation="relu", backend="onednn", isa="sse41", fused=False)
        assert right(layer) and layer.report().implementation.endswith("sse41")
        with refused("uses sse41, not isa=avx2"):
            ct.linear(w, backend="onednn", isa="avx2")
        """
    )


@on_x86
def test_without_a_blocked_layout_packing_is_refused_but_not_required():
    in_new_process(
        """
        with refused("no packed layout"):
            ct.linear(w, backend="onednn", packed=True)
        layer = ct.linear(w, backend="onednn")
        assert right(layer) and not layer.spec.packed
        """,
        ONEDNN_MAX_CPU_ISA="SSE41",
    )


def test_wait_is_read_back():
    in_new_process(
        """
        assert right(ct.linear(w, backend="onednn", wait="sleep", threads=2))
        with refused("without wait=spin"):
            ct.linear(w, backend="onednn", wait="spin")
        """
    )


@needs("mkl")
def test_thread_count_reaches_the_openmp_that_mkl_loaded_first():
    in_new_process(
        """
        ct.linear(w, backend="mkl", runtime="intel")
        assert right(ct.linear(w, backend="onednn", threads=1))
        assert len(os.listdir("/proc/self/task")) == 1
        assert right(ct.linear(w, backend="onednn", threads=3))
        assert len(os.listdir("/proc/self/task")) == 3
        """,
        OPENBLAS_NUM_THREADS="1",
    )


@pytest.mark.parametrize(
    "variable", [{"OMP_DYNAMIC": "true"}, {"OMP_THREAD_LIMIT": "2"}, {"OMP_MAX_ACTIVE_LEVELS": "0"}]
)
def test_output_is_whole_when_the_environment_would_withhold_threads(variable):
    in_new_process(
        """
        assert right(ct.linear(w, backend="onednn", packed=False))
        with refused("use dynamic=False"):
            ct.linear(w, backend="onednn", dynamic=True)
        """,
        OMP_NUM_THREADS=str(len(ct.machine().cpus) + 3),
        **variable,
    )


@needs("mkl")
def test_threads_that_a_serial_runtime_withholds_are_refused():
    in_new_process(
        """
        ct.linear(w, backend="mkl", runtime="intel")
        assert right(ct.linear(w, backend="onednn", packed=False))
        with refused("grants 1 of threads=2"):
            ct.linear(w, backend="onednn", threads=2)
        """,
        KMP_LIBRARY="serial",
    )
