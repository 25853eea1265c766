import os
import subprocess
import tempfile
import threading
from functools import partial

import numpy as np
import pytest

import cputune as ct
from cputune.settings.space import configurations
from tests.real import cell, processes_under, race_only, sleeper
from tests.simulation import fake_machine


def swept(source, *args):
    return race_only(ct.function(cell(source)["f"], *args), env={"MODE": ["a"]})


@pytest.mark.slow
def test_a_script_may_use_cached_helpers(python):
    python("""
import functools, io, pickle, subprocess, sys, cputune as ct
from cputune.workloads.data.pickling import dump
@functools.lru_cache(maxsize=64)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
root = functools.cache(functools.partial(pow, exp=0.5))
class Table:
    @functools.cached_property
    def size(self): return 3
    @functools.cache
    def at(self, n): return n * self.size
def f(): return fib(50), fib.cache_info().maxsize, root(4), Table().at(2)
workload = ct.function(f)
before = workload.digest()
f()
assert workload.digest() == before
dump(workload, file := io.BytesIO())
run = "import pickle, sys; print(pickle.load(sys.stdin.buffer).prepare({}).call())"
printed = subprocess.check_output([sys.executable, "-c", run], input=file.getvalue())
assert printed.strip() == b"(12586269025, 64, 2.0, 6)"
""")


def test_a_partial_keeps_its_arguments_out_of_the_names():
    workload = ct.function(partial(str.split, "hunter2"), setup=partial(str, "hunter2"))
    assert (workload.name, workload.code) == ("split", "ct.function(split, setup=str)")


def test_what_cannot_be_pickled_is_named():
    defined = cell("import threading\nstate = {'guard': threading.Lock()}\ndef f(): return state")
    with pytest.raises(ct.InputError, match=r"state \(used by f\)\['guard'\], a lock, .* setup="):
        ct.function(defined["f"])
    with pytest.raises(ct.InputError, match=r"args\[1\], a lock"):
        ct.function(max, 1, threading.Lock())


@pytest.mark.slow
def test_output_that_varies_is_tuned_but_said_to_be_unchecked():
    result = swept("import os\nf = lambda: os.urandom(8)")
    assert set(result.frame.status) == {"ok"}
    for text in (str(result.verdict), result.to_env(), result.to_python()):
        assert "output not checked" in text.lower()


@pytest.mark.slow
def test_a_function_that_changes_its_arguments_gets_fresh_ones():
    source = "def f(a):\n    assert a[0] == 3\n    a.sort()"
    result = swept(source, np.array([3, 1, 2]))
    assert set(result.frame.status) == {"ok"}
    assert "changes its arguments" in str(result.verdict)
    assert "not checked" not in str(result.verdict)


@pytest.mark.slow
def test_changed_arguments_are_checked_as_output():
    source = "import os\ndef f(a):\n    a += len(os.environ.get('MODE', '')) + 1\n    return True"
    assert swept(source, np.zeros(2)).frame.status[1] == "wrong-output"


@pytest.mark.slow
def test_threads_are_swept_for_children_that_end_before_they_can_be_seen():
    result = race_only(ct.function(subprocess.call, ["sh", "-c", "true"]))
    assert "threads" in result.frame
    assert "the wait setting could not be verified" in " ".join(result.frame.reason)


@pytest.mark.slow
def test_a_cell_function_may_use_a_multiprocessing_pool():
    source = """
import multiprocessing
def square(x): return x * x
def f():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(square, range(4))
"""
    assert set(swept(source).frame.status) == {"ok"}


@pytest.mark.slow
def test_a_joblib_pool_is_accounted_for_and_leaves_nothing(tmp_path, monkeypatch, two_cpus):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(os.listdir("/dev/shm"))
    source = """
import time
from joblib import Parallel, delayed
def burn():
    end = time.process_time() + 0.05
    while time.process_time() < end: pass
f = lambda: Parallel(n_jobs=2)(delayed(burn)() for _ in range(2))
"""
    result = swept(source)
    assert (result.frame.cpu_seconds > 0.07).all()
    assert not processes_under(tmp_path)
    assert set(os.listdir("/dev/shm")) <= before


@pytest.mark.slow
def test_the_digest_follows_code_and_data_and_not_the_process(python):
    source = """
import numpy as np, cputune as ct
class Scale:
    factor = 2
    def of(self, x): return x * self.factor
    def keep(self): self.a = self.b = self.c = 1
def f(x):
    class Inner: pass
    return Scale().of(x) if "a" in {"a", "b", "c"} else None
print(ct.function(f, np.arange(3), {"x", "y", "z"}).digest())
"""
    first = python(source, PYTHONHASHSEED="1").stdout
    assert python(f"\n\n{source}", PYTHONHASHSEED="2").stdout == first
    assert python(source.replace("factor = 2", "factor = 3")).stdout != first
    assert python(source.replace("arange(3)", "arange(4)")).stdout != first


@pytest.mark.parametrize(
    ("loaded", "present", "absent"),
    [
        (
            ["OpenBLAS", "GNU OpenMP"],
            {"blas_threads", "omp_threads", "wait", "rule"},
            {"instances"},
        ),
        (["BLIS"], {"threads", "affinity"}, {"omp_threads", "wait", "instances"}),
        ([], set(), {"threads", "affinity", "wait", "rule"}),
    ],
)
def test_the_default_space_has_only_what_something_reads(loaded, present, absent):
    space = configurations(sleeper().default_space(loaded, fake_machine(8, quota=2), "latency"))
    axes = {axis for configuration in space for axis in configuration}
    assert present <= axes
    assert not absent & axes
    assert all(v <= 2 for c in space for axis, v in c.items() if axis.endswith("threads"))


@pytest.mark.slow
def test_an_allocator_is_read_back_from_the_worker():
    from cputune.settings.allocators import installed_allocators

    if not (installed := installed_allocators()):
        pytest.skip("neither tcmalloc nor jemalloc is installed")
    result = race_only(sleeper())
    assert [row.readback.allocator for row in result.summary.rows] == ["system", *installed]


ONCE = """
import functools, time, numpy as np
@functools.cache
def table(): time.sleep(0.2); return np.ones(8)
def summed(): return float(table().sum()) + sum(range(500))
def stream(): return (time.sleep(0.05) for _ in range(2))
def drain(items):
    list(items); sum(range(5000))
"""


@pytest.mark.slow
def test_a_drained_generator_is_refused_and_a_doubtful_cache_is_mentioned():
    defined = cell(ONCE)
    with pytest.raises(ct.BaselineError, match="used up a generator"):
        ct.sweep(ct.function(defined["drain"], setup=defined["stream"]), threads=[1])
    result = ct.sweep(ct.function(defined["summed"]), allocator=["system"])
    assert "if they only reuse its work" in str(result.verdict)
