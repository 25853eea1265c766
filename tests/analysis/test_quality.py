import numpy as np
import pytest

import cputune as ct
from tests.real import cell, race_only

EYE = np.eye(2, dtype="f4")


@pytest.mark.parametrize(
    ("expected", "got", "figure"),
    [
        ([EYE, EYE], [EYE, np.array([[1, 0], [1, 1]], "f4")], 0.5**0.5),
        ([{"a": EYE}], [{"a": 3 * EYE}], 1),
        ([EYE], [np.full((2, 2), np.nan)], 0),
        ([EYE], [EYE[:1]], 0),
        ([[{"label": "cat", "score": 0.5}]], [[{"label": "cat", "score": 0.45}]], 0.9),
        ([[{"label": "cat", "score": 0.5}]], [[{"label": "dog", "score": 0.5}]], 0),
    ],
)
def test_cosine_is_that_of_the_worst_item_of_the_worst_sample(expected, got, figure):
    assert ct.cosine(0.9).measure(expected, got) == pytest.approx(figure)


def test_same_label_is_the_share_over_all_samples():
    measure = ct.same_label(0.9).measure
    assert measure([EYE, EYE], [EYE, np.array([[1, 0], [1, 0]], "f4")]) == 0.75
    assert measure([["a", "b"]], [["a", "c"]]) == 0.5
    with pytest.raises(ct.InputError, match="nothing to compare"):
        measure([None], [None])


MODEL = """
import os, pathlib, time, numpy as np, cputune as ct
from cputune.records.header import Conversion
from cputune.workloads.interfaces import Convertible, Graded
class Model(ct.Workload, Graded, Convertible):
    axes = (*ct.Workload.axes, ct.Axis("precision", ("float32", "bfloat16", "int8", "int4")))
    def with_quality(self): return self
    def is_lossy(self, configuration): return "precision" in configuration
    def conversion(self, options): return Conversion(options["precision"]) if options else None
    def converter(self, options): return lambda: self.convert(options)
    def convert(self, options):
        if options["precision"] == "int4": raise ct.UnsupportedError("no such kernel")
        pathlib.Path(os.environ["CPUTUNE_SCRATCH"], options["precision"]).touch(exist_ok=False)
    def prepare(self, options):
        precision = options.get("precision", "")
        assert pathlib.Path(os.environ["CPUTUNE_SCRATCH"], precision).exists()
        output = np.array([1, {"": 0, "bfloat16": 0.1, "int8": 1}[precision]], "f4")
        return ct.Job(lambda: (time.sleep(0.001 if precision else 0.008), output)[1])
"""


@pytest.mark.slow
def test_a_floor_decides_which_precisions_may_win_and_the_loss_is_stated():
    result = ct.sweep(
        cell(MODEL)["Model"](), precision=["bfloat16", "int8", "int4"], quality=ct.cosine(0.99)
    )
    assert list(result.frame.status) == ["ok", "ok", "wrong-output", "unsupported"]
    assert list(result.frame.quality[1:3]) == pytest.approx([1.01**-0.5, 0.5**0.5])
    for text in (str(result.verdict), result.to_env()):
        assert "worst cosine to the baseline 0.99503, against a floor of 0.99" in text


LOCKING = """
import fcntl
class Locking(Model):
    def lock(self):
        self.file = open(pathlib.Path(os.environ["CPUTUNE_SCRATCH"], "lock"), "w")
        fcntl.flock(self.file, fcntl.LOCK_EX)
    def converter(self, options): return self.lock() or super().converter(options)
    def prepare(self, options): return self.lock() or super().prepare(options)
class Patient(Model):
    def convert(self, options): time.sleep(2), super().convert(options)
"""


@pytest.mark.long
def test_the_time_limit_holds_for_a_converters_set_up_and_not_for_its_work():
    defined = cell(MODEL + LOCKING)
    options = {"precision": ["bfloat16"], "quality": ct.cosine(0.99), "timeout": 1.5}
    row = race_only(defined["Locking"](), **options).frame.loc[1]
    assert row.status == "timeout"
    assert "waits for a lock" in row.reason
    assert race_only(defined["Patient"](), **options).frame.status[1] == "ok"


@pytest.mark.slow
def test_the_users_own_function_can_be_the_floor():
    def close(baseline_outputs, outputs):
        return abs(baseline_outputs[0] - outputs[0]).max() < 0.5

    result = race_only(cell(MODEL)["Model"](), precision=["bfloat16", "int8"], quality=close)
    assert list(result.frame.status) == ["ok", "ok", "wrong-output"]


ROUGH = cell("""
import time, numpy as np
def embed(error=0.0, batch=1):
    time.sleep(0.008 / (1 + 30 * error))
    return np.array([[1, error]] * batch, "f4")
""")["embed"]


@pytest.mark.slow
def test_a_floor_judges_parameters_against_the_baseline():
    result = ct.sweep(ct.function(ROUGH), params={"error": [0.1, 1.0]}, quality=ct.cosine(0.99))
    assert list(result.frame.status) == ["ok", "ok", "wrong-output"]
    assert result.best == {"error": 0.1}
    assert "0.99503, against a floor of 0.99" in str(result.verdict)
    assert "precision" not in str(result.verdict)


@pytest.mark.slow
def test_a_parameter_that_counts_items_sets_the_input_that_a_floor_compares_at():
    options = {"params": {"batch": [4], "error": [0.0, 0.1, 1.0]}, "quality": ct.cosine(0.99)}
    result = race_only(ct.function(ROUGH), items="batch", **options)
    assert list(result.frame.status) == ["ok", "ok", "ok", "wrong-output"]
    assert result.frame.quality[2] == pytest.approx(1.01**-0.5)
    assert "name it in items=" in race_only(ct.function(ROUGH), **options).frame.reason[1]


@pytest.mark.slow
def test_a_saved_sweep_is_resumed_only_under_the_same_quality_function(tmp_path):
    def within(limit):
        return lambda baseline_outputs, outputs: outputs[0][0, 1] < limit

    options = {"params": {"error": [0.1]}, "save": tmp_path / "run.jsonl"}
    for _ in range(2):
        race_only(ct.function(ROUGH), quality=within(0.5), **options)
    with pytest.raises(ct.OverwriteError, match="differs in quality"):
        race_only(ct.function(ROUGH), quality=within(0.05), **options)
