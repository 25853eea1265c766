import io
import os
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cputune as ct
from cputune.workloads.calls.arguments import fresh
from cputune.workloads.calls.watched import CHANGES_ARGUMENTS
from cputune.workloads.data.pickling import Pickler, digest_of, dump
from tests.real import cell

VIEWS = {
    "whole": lambda m: m,
    "column": lambda m: m[:, 1],
    "reversed": lambda m: m[::-1, ::-2],
    "block": lambda m: m[2:5, 1:4],
    "fortran": lambda m: m.T,
    "permuted": lambda m: m.reshape(2, 3, 8).transpose(1, 0, 2),
    "broadcast": lambda m: np.broadcast_to(m[:, 2], (3, 6)),
    "windows": lambda m: sliding_window_view(m.reshape(-1)[::-1], 20),
    "field": lambda m: m.view([("a", "f8"), ("b", "f8")])["b"],
    "plain": lambda m: np.asarray(m)[1::2],
    "masked": lambda m: np.ma.masked_array(m[:, 1], [0, 1, 0, 0, 0, 0]),
    "scalar": lambda m: m[2, 3, ...],
}


def matrix():
    return np.arange(48.0).reshape(6, 8)


def sent(value):
    dump(value, file := io.BytesIO())
    return pickle.loads(file.getvalue())


def described(array):
    return type(array), array.strides, array.dtype, array.flags.writeable, array.tolist()


@pytest.fixture
def file(tmp_path):
    np.save(tmp_path / "m.npy", matrix())
    return tmp_path / "m.npy"


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("mode", [None, "r", "r+", "c"])
def test_a_view_keeps_its_strides_in_the_worker_and_in_fresh_copies(view, mode, file):
    original = VIEWS[view](np.load(file, mmap_mode=mode))
    arrived = sent(original)
    assert described(arrived) == described(fresh(arrived)) == described(original)


def test_views_in_globals_closures_and_containers_keep_their_strides():
    source = "def make(b): return lambda c: (a.strides, b.strides, c['x'][0].strides)"
    (namespace := cell(source))["a"] = matrix()[:, 0]
    workload = ct.function(namespace["make"](matrix()[::-1, 0]), {"x": [matrix()[::2, 0]]})
    assert sent(workload).prepare({}).call() == ((64,), (-64,), (128,))


def test_a_broadcast_is_not_expanded():
    assert sent(np.broadcast_to(np.ones(2), (10**12, 2))).strides == (0, 8)


@pytest.mark.parametrize("view", VIEWS)
def test_a_map_still_reads_its_file(view, file):
    arrived = sent(VIEWS[view](np.load(file, mmap_mode="r")))
    np.load(file, mmap_mode="r+")[:] = 7
    assert (arrived == 7).all()


def test_a_writable_map_is_fresh_for_each_call_and_its_file_is_safe(file):
    def double(column):
        column *= 2
        column.flush()
        return float(column[1])

    job = sent(ct.function(double, np.load(file, mmap_mode="r+")[:, 1])).prepare({})
    job.rehearse()
    assert job.settle(job.first())["result"] == 18
    job.before()
    assert job.call() == 18
    assert job.inspect().notes == [CHANGES_ARGUMENTS]
    assert np.array_equal(np.load(file), matrix())


@pytest.mark.parametrize("fate", ["changed in private", "deleted", "replaced"])
def test_a_map_that_its_file_no_longer_matches_keeps_its_values(fate, file):
    mapped = np.load(file, mmap_mode="c")
    if fate == "changed in private":
        mapped[3, 1] = -1
    else:
        file.unlink()
    if fate == "replaced":
        if not os.path.exists("/proc/self/smaps"):
            pytest.skip("needs Linux")
        np.save(file, -matrix())
    assert sent(mapped[:, 1]).tolist() == mapped[:, 1].tolist()


def test_a_map_can_be_sent_to_a_host_without_its_file(file):
    pickler = Pickler(pickled := io.BytesIO())
    pickler.shares_files = False
    pickler.dump(np.load(file, mmap_mode="r"))
    file.unlink()
    assert np.array_equal(pickle.loads(pickled.getvalue()), matrix())


def test_the_digest_follows_strides_and_a_mapped_file(file):
    assert digest_of(matrix()[:, 0]) == digest_of(matrix()[:, 0])
    assert digest_of(matrix()[:, 0]) != digest_of(matrix()[:, 0].copy())
    before = digest_of(mapped := np.load(file, mmap_mode="r+"))
    mapped[0, 0] = 1
    assert digest_of(mapped) != before


@pytest.mark.slow
def test_a_tensor_keeps_its_strides():
    m = pytest.importorskip("torch").tensor(matrix())
    for original in (m[:, 1], m.T, m[1::2, 2:], m[1].expand(3, 8)):
        twin = fresh(arrived := sent(original))
        assert (twin.stride(), twin.tolist()) == (original.stride(), original.tolist())
        assert twin.data_ptr() != arrived.data_ptr()
