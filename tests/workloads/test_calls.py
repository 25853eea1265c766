"""What is timed is the call's whole work, each time."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

import cputune as ct
from cputune.workloads.calls.watched import CHANGES_ARGUMENTS
from cputune.workloads.data.values import sample
from tests.real import cell

PRELUDE = """
import functools, io, itertools, random, time
import numpy as np
x, cache = np.arange(20000.0), {}
def slowly(value):
    time.sleep(0.05)
    return value
@functools.cache
def load(): return slowly(np.ones(20000))
"""


def started(fn, *args, **keywords):
    job = ct.function(fn, *args, **keywords).prepare({})
    job.rehearse()
    return job, job.settle(job.first())


def later_outputs(job):
    outputs = []
    for _ in range(4):
        if job.before:
            job.before()
        outputs.append(job.call())
    return outputs


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("f = load", "very object"),
        ("def f():\n if not cache: cache[0] = slowly(x.sum())\n return cache[0]", "very object"),
        ("f = functools.cache(lambda: slowly(None))", "next to nothing"),
        ("s = io.BytesIO(b'abc')\nf = lambda: [slowly(b) for b in s]", "used up a stream"),
        ("s = map(slowly, [1.5])\nf = lambda: sum(s, x[0]) * x", "used up a stream"),
    ],
)
def test_work_that_happens_once_is_refused(source, cause):
    job, _ = started(cell(PRELUDE + source)["f"])
    with pytest.raises(ct.InputError, match=f"only the first call does the work .*{cause}"):
        later_outputs(job)


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda: load() @ x",
        "f = lambda: np.add(load(), 1, out=x)",
        "def f(): load() @ x",
        "f = lambda: (load() @ x, random.randrange(2))",
        "def f():\n y = load() * (1 + 1e-9 * len(cache))\n cache[0] = 1\n return y",
    ],
)
def test_a_slow_first_call_is_normal_and_later_ones_are_bare(source):
    job, _ = started(fn := cell(PRELUDE + source)["f"])
    later_outputs(job)
    assert (job.before, job.call.func) == (None, fn)


def test_steady_work_is_never_called_for_the_check():
    source = "n = itertools.count()\nf = lambda: slowly(next(n))"
    assert later_outputs(started(cell(PRELUDE + source)["f"])[0]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("stream", "items"),
    [(io.BytesIO(b"a\nb"), [b"a\n", b"b"]), (io.StringIO("a"), ["a"]), (iter([1, 2]), [1, 2])],
)
def test_a_stream_among_the_arguments_is_fresh_for_each_call(stream, items):
    job, _ = started(list, stream)
    assert later_outputs(job) == [items, items, items, items]
    assert job.inspect().notes == [CHANGES_ARGUMENTS]


def test_futures_are_waited_for_and_their_values_are_checked():
    def submit(pool):
        return {"jobs": [pool.submit(lambda: time.sleep(0.01) or 7)]}

    job, output = started(submit, setup=ThreadPoolExecutor)
    assert [leaf.data for leaf in sample(output)] == [7]
    assert job.call()["jobs"][0].done()


@pytest.mark.long
@pytest.mark.parametrize("body", ["return {'y': [step(x)]}", "kept[:] = [step(x)]"])
def test_jax_is_waited_for(body, python):
    if not find_spec("jax"):  # importing it here would make every later fork warn
        pytest.skip("needs jax")
    python(f"""
import jax, cputune as ct
kept, step = [], jax.jit(lambda x: x @ x @ x)
def f(x): {body}
job = ct.function(f, jax.numpy.ones((600, 600))).prepare({{}})
job.rehearse()
job.settle(job.first())
output = job.call()
assert (output["y"] if output else kept)[0].is_ready()
""")


@pytest.mark.parametrize(
    ("module", "call", "remedy"),
    [
        ("itertools", lambda m: m.chain([1]), "list"),
        ("builtins", lambda m: {"a": [1, zip([1], [2], strict=True)]}, "list"),
        ("pandas", lambda m: m.DataFrame({"a": [1]}).groupby("a"), "agg"),
        pytest.param(
            "polars", lambda m: m.LazyFrame({"a": [1]}), "collect", marks=pytest.mark.long
        ),
        pytest.param("dask.array", lambda m: (m.ones(2), 1), "compute", marks=pytest.mark.long),
        pytest.param("dask", lambda m: m.delayed(abs)(1), "compute", marks=pytest.mark.long),
    ],
)
def test_a_lazy_result_is_refused(module, call, remedy):
    with pytest.raises(ct.InputError, match=rf"returns a lazy .*{remedy}\("):
        started(call, pytest.importorskip(module))


@pytest.mark.slow
def test_a_sweep_of_a_memoised_function_ends_with_the_cause():
    with pytest.raises(ct.BaselineError, match="only the first call does the work"):
        ct.sweep(ct.function(cell(PRELUDE)["load"]), env={"MODE": ["a"]})
