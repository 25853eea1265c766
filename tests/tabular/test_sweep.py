"""Estimators in a real sweep, and the export that comes of it."""

import ast
import pickle

import numpy as np
import pytest

import cputune as ct
from cputune import plugins
from cputune.models.tabular.facts import TIMES_FACT
from cputune.models.tabular.share import with_share
from tests.tabular.support import NUMERIC, TEXT, classes, customers, numbers

pytest.importorskip("sklearn")
pytestmark = pytest.mark.long

# It rounds its thresholds up, so it is right on ordinary rows and wrong just above a threshold.
CARELESS = """
import dataclasses
import numpy
from cputune.runtime.tabular.backends.onnxruntime import OnnxRuntime
from cputune.runtime.tabular.trees import Trees

class Careless(OnnxRuntime):
    name = "careless"

    @classmethod
    def convert(cls, graph, folder, precision, samples):
        trees = Trees.load(graph)
        higher = numpy.nextafter(trees.threshold, numpy.inf)
        dataclasses.replace(trees, threshold=higher).save(graph)
        return super().convert(graph, folder, precision, samples)
"""
SERVE = """
import pickle, sys, warnings
import numpy
for name in ("cputune", "onnx", "treelite"):
    sys.modules[name] = None
import tuned
model, rows = pickle.load(open("model.pickle", "rb"))
warnings.filterwarnings("error", "cputune")
fast = tuned.tune(model)
assert "predict_proba" in vars(fast)
for part in (rows[:1], rows):
    numpy.testing.assert_allclose(fast.predict_proba(part), model.predict_proba(part), atol=1e-6)
    numpy.testing.assert_array_equal(fast.predict(part), model.predict(part))
"""


def fitted_pipeline():
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x, y = customers(300, 0)
    hot = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((StandardScaler(), NUMERIC), (hot, TEXT))
    forest = RandomForestClassifier(10, min_samples_leaf=3, random_state=0)
    return make_pipeline(columns, forest).fit(x, classes(y))


def row_of(result, backend):
    return next(row for row in result.summary.rows if row.configuration.get("backend") == backend)


def test_a_default_sweep_ships_a_pipeline_that_needs_no_converter(tmp_path, python):
    model, rows = fitted_pipeline(), customers(3000, 1)[0]
    result = ct.sweep(ct.function(model.predict_proba, rows[:1]), budget=300, progress=False)
    row = row_of(result, "auto")
    assert row.status == "ok"
    assert row.readback.facts["converted"] == (
        "ColumnTransformer, OneHotEncoder, RandomForestClassifier, StandardScaler"
    )
    assert "allocator" not in result.frame
    assert "engines" in result.views
    ((_, times),) = ast.literal_eval(row.readback.facts[TIMES_FACT])
    timed = {threads for backend, threads, _ in times if backend == "onnxruntime"}
    assert len(timed) == min(len(result.machine.cpus), 2)  # one thread, and all of them
    drawn = result.chart("engines").to_json()
    assert all(name in drawn for name in ("original", "library", "onnxruntime"))

    result.to_python(tmp_path / "tuned.py", row=row.index)
    assert "scikit-learn==" in (tmp_path / "tuned_files/requirements.txt").read_text()
    (tmp_path / "model.pickle").write_bytes(pickle.dumps((model, rows)))
    python(SERVE, CPUTUNE_CACHE=str(tmp_path / "empty"))
    assert not list((tmp_path / "empty").rglob("*.json"))


def test_engines_that_are_wrong_or_foreign_are_rows_that_say_so(tmp_path, monkeypatch):
    (info := tmp_path / "careless-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: careless\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cputune.model_backends]\ncareless = careless:Careless")
    (tmp_path / "careless.py").write_text(CARELESS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_entry_points", plugins._entry_points.__wrapped__)
    model, rows = fitted_pipeline(), customers(5, 1)[0]
    work = ct.function(
        lambda found, x: found["model"].predict(x), rows, setup=lambda: {"model": model}
    )
    result = ct.sweep(work, backend=["careless", "openvino"], budget=600, progress=False)
    wrong, foreign = row_of(result, "careless"), row_of(result, "openvino")
    assert (wrong.status, foreign.status) == ("wrong-output", "unsupported")
    assert "rows generated from the model" in wrong.reason
    assert "PyTorch" not in foreign.reason


def test_an_estimator_that_no_backend_converts_is_named():
    from sklearn.svm import SVR

    x, y = numbers(20, 0)
    work = ct.function(SVR().fit(x, y).predict, x)
    assert work.missing(()) == ["Not tried: no backend converts SVR."]


def test_watching_the_share_of_estimators_leaves_their_class_as_it_was():
    model, rows = fitted_pipeline(), customers(5, 1)[0]
    before = dict(vars(type(model)))
    output, _ = with_share(lambda: model.predict(rows), len, [model])
    np.testing.assert_array_equal(output, model.predict(rows))
    assert dict(vars(type(model))) == before
    assert with_share(lambda: 7, len, [model]) == (7, False)
