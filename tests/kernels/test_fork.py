import pytest

from tests.kernels.support import in_new_process, needs

pytestmark = pytest.mark.slow
FORK = """
import signal
def make():
    return ct.linear(w, threads=2, **{settings!r})
old = make()
assert right(old)
{before}
if not (child := os.fork()):
    signal.alarm(20)
    {in_child}
    raise SystemExit
assert os.waitpid(child, 0)[1] == 0
assert right(old)
"""


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"backend": "onednn"}, marks=needs("onednn")),
        pytest.param({"backend": "mkl", "runtime": "gnu"}, marks=needs("mkl")),
        pytest.param({"backend": "mkl", "runtime": "intel"}, marks=needs("mkl")),
        pytest.param({"backend": "mkl", "runtime": "tbb"}, marks=needs("mkl")),
        {"backend": "onnxruntime"},
    ],
    ids=str,
)
def test_old_and_new_layers_work_after_a_fork(settings):
    in_child = "assert right(old) and right(new := make()); del old"
    in_new_process(FORK.format(settings=settings, before="", in_child=in_child))


@needs("onednn")
def test_an_openmp_that_cannot_pause_refuses_in_the_child():
    before = "old.kernel._dnnl.omp.library.omp_pause_resource_all = None"
    in_child = "[pytest.raises(ct.UnsupportedError, use) for use in (make, lambda: old(x))]"
    in_new_process(FORK.format(settings={"backend": "onednn"}, before=before, in_child=in_child))


@needs("mkl")
def test_intels_openmp_survives_a_fork_with_the_variable_that_scikit_learn_sets():
    settings, in_child = {"backend": "mkl", "runtime": "intel"}, "assert right(old)"
    source = FORK.format(settings=settings, before="", in_child=in_child)
    in_new_process(source, KMP_INIT_AT_FORK="FALSE")
