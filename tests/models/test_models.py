"""What whole models share, without converting any."""

import errno
import inspect
import os

import pytest

import cputune as ct
from cputune.models import backends
from cputune.runtime import cache
from cputune.runtime.formulas import Formula


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path))
    return tmp_path / "models"


def entry(key, made=None):
    def make(target):
        (target / "model").write_bytes(bytes(1000))
        if made is not None:
            made.append(key)

    return cache.cached(key, ["numpy"], make)


def test_an_entry_is_made_once_and_again_if_it_is_damaged(folder):
    made = []
    assert entry("a", made) == entry("a", made) != entry("b", made)
    (entry("a") / "model").write_bytes(bytes(999) + b"x")
    assert (entry("a", made) / "model").read_bytes() == bytes(1000)
    assert made == ["a", "b", "a"]


def test_a_failed_conversion_leaves_nothing(folder):
    with pytest.raises(ZeroDivisionError):
        cache.cached("a", [], lambda target: (target / "half").touch() or 1 / 0)
    assert not list(folder.iterdir())


def test_the_cache_drops_what_was_unused_for_longest_and_nothing_of_the_users(folder, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 2500)
    old, used, own = entry("old"), entry("used"), folder / "mine"
    own.mkdir()
    for age, path in enumerate((own, used, old)):
        os.utime(path, (age, age))
    entry("used")
    assert {entry("new"), used, own} == set(folder.iterdir())


def test_a_failed_write_is_not_taken_for_a_model_that_cannot_be_converted(folder):
    def fill_the_disk(target):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(cache.CacheError, match=r"cannot be written \(No space left"):
        cache.cached("a", [], fill_the_disk)
    assert (entry("a") / "model").exists()


@pytest.mark.parametrize(
    ("args", "keywords", "expected"),
    [
        ((7,), {}, {"a": 7}),
        ((), {"c": None, "b": 1, "a": 7}, {"a": 7}),
        ((7, 1.0), {"c": 2}, {"a": 7, "b": 1.0, "c": 2}),
        ((7, 1, 8, 9), {}, {"a": 7, "b": 1, "rest": (8, 9)}),
        ((7,), {"y": 3, "b": 2, "x": 4}, {"a": 7, "b": 2, "more": {"y": 3, "x": 4}}),
    ],
)
@pytest.mark.slow
def test_a_call_is_named_the_same_however_it_is_written(args, keywords, expected):
    pytest.importorskip("torch")
    from cputune.runtime.pytorch.calls import namer

    named = namer(inspect.signature(lambda a, b=1, *rest, c=None, **more: None))
    named([0] * len(args), dict.fromkeys(keywords, 0))
    assert list(named(args, keywords).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 <= s0 and s1 == 2*s0", 1),
        ("s1 // 4 != 1 or max(s0, 4) < 4", 0),
        ("math.ceil(s1 / 4)", 2),
    ],
)
def test_conditions_on_sizes_are_worked_out_without_running_them(text, value):
    assert Formula(text).value({"s0": 3, "s1": 6}) == value


def test_a_missing_backend_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr(backends, "is_installed", lambda name: name != "openvino")
    work, loaded = ct.function(print, setup=list), ["PyTorch modules"]
    rows = work.default_space(loaded, ct.machine(), "latency")
    assert rows[0] == {"backend": ["onnxruntime"]}
    assert {"backend": ["openvino"]} not in rows
    assert any("pip install openvino" in sentence for sentence in work.missing(loaded))
    with pytest.raises(ct.UnsupportedError, match="pip install openvino"):
        work.options({"backend": "openvino"}, ())


def test_a_precision_brings_a_backend_that_has_it():
    work = ct.function(print, setup=list)
    assert work.complete({"precision": "int8"})["backend"] == "onnxruntime"
    assert work.complete({"precision": "bfloat16"}) == {"precision": "bfloat16"}
    with pytest.raises(ct.UnsupportedError, match="use backend=openvino"):
        work.options({"backend": "onnxruntime", "precision": "bfloat16"}, ())


def test_a_function_runs_each_sample_after_its_own_arguments():
    work = ct.function(lambda a, b, c=0: a + b + c, 100).over([1, (2, 10), {"b": 3}])
    job = work.prepare({})
    job.rehearse()
    assert job.graded(job.settle(job.first())) == [101, 112, 103]
    assert work.digest() != work.over([1]).digest()


@pytest.mark.parametrize("samples", [[], "text", {"x": 1}, 3])
def test_samples_must_be_a_list_of_calls(samples):
    with pytest.raises(ct.InputError, match="give"):
        ct.function(print).over(samples)


def test_a_function_without_a_model_has_no_lower_precision():
    with pytest.raises(ct.InputError, match="no PyTorch module"):
        ct.sweep(ct.function(print, 1), quality=ct.cosine(0.9))


def test_openvino_is_not_loaded_with_a_telemetry_package_that_ignores_the_opt_out(monkeypatch):
    monkeypatch.setattr(backends, "is_installed", lambda name: True)
    monkeypatch.setattr("cputune.runtime.backends.openvino.version_of", lambda name: "2025.2.0")
    with pytest.raises(ct.UnsupportedError, match="pip install -U openvino-telemetry"):
        ct.function(print, setup=list).options({"backend": "openvino"}, ())
