"""What a drop-in keeps of its estimator, and when it steps aside."""

import copy
import functools
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cputune.models.tabular.crossovers import quickest
from cputune.runtime.tabular.backends import OnnxRuntime
from cputune.runtime.tabular.converting import Converter, WrongAnswers
from cputune.runtime.tabular.engines import routed
from cputune.runtime.tabular.ensembles import ensemble_of
from cputune.runtime.tabular.tuning import tune
from tests.tabular.support import assert_same, classes, numbers, require_onedal, tuned

sklearn = pytest.importorskip("sklearn")
pytestmark = pytest.mark.slow

X, Y = numbers(200, 0)
LABELS, FRESH = np.array(["no", "yes"])[classes(Y)], numbers(500, 1)[0]


@pytest.fixture
def forest():
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(4, random_state=0).fit(X, LABELS)


@pytest.fixture
def pipeline(forest):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), forest).fit(X, LABELS)


def test_it_keeps_the_class_and_attributes_and_leaves_the_original_alone(forest):
    before = dict(vars(forest))
    twin, steps = tuned(forest)
    assert type(twin) is type(forest)
    assert (repr(twin), twin.score(X, LABELS)) == (repr(forest), forest.score(X, LABELS))
    np.testing.assert_array_equal(twin.feature_importances_, forest.feature_importances_)
    assert vars(forest).keys() == before.keys()
    assert (steps.left, steps.fallbacks) == ({}, {})


def test_tied_votes_go_to_the_class_that_the_original_picks(forest):
    assert (forest.predict_proba(FRESH)[:, 0] == 0.5).any()
    np.testing.assert_array_equal(tuned(forest)[0].predict(FRESH), forest.predict(FRESH))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_or_pickle_is_the_plain_model(forest, duplicate):
    twin, _ = tuned(forest)
    assert b"cputune" not in pickle.dumps((twin, twin.predict))
    other = duplicate(twin)
    assert_same(forest, other, FRESH)
    assert set(other.fit(X, classes(Y, 3)).predict(X)) == {0, 1, 2}


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.fit(X[:50], LABELS[:50]),
        lambda model: model[0].partial_fit(X * 2),
        lambda model: model[-1].fit(X, LABELS[::-1]),
        lambda model: model[-1].estimators_.pop(),
        lambda model: model.set_params(standardscaler__with_mean=False),
        lambda model: model.steps.pop(0),
    ],
)
def test_it_never_answers_from_before_a_change(pipeline, change):
    twin, _ = tuned(pipeline)
    kept, before = twin.predict_proba, pipeline.predict_proba(FRESH)
    change(pipeline)
    assert (pipeline.predict_proba(FRESH) != before).any()
    with pytest.warns(UserWarning, match="runs untuned"):  # noqa: PT031
        change(twin)
        np.testing.assert_array_equal(kept(FRESH), pipeline.predict_proba(FRESH))


@pytest.mark.parametrize(
    "x",
    [
        *(FRESH[0], FRESH[:0], FRESH[:, :3], FRESH + np.inf, FRESH * 1e290, None, [["a"] * 6]),
        *(sparse.csr_matrix(FRESH), FRESH.astype(object), FRESH + 1j, FRESH.astype(str)),
        pd.DataFrame(FRESH, columns=list("abcdef")),
    ],
    ids=lambda x: type(x).__name__,
)
def test_unusual_input_gets_the_originals_answer_error_and_warning(forest, x):
    assert_same(forest, tuned(forest)[0], x)


def test_scikit_learns_settings_still_apply(pipeline):
    twin, _ = tuned(pipeline[0])
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(twin.transform(X), pd.DataFrame)


class Doubling:
    def __init__(self):
        self.lock = threading.Lock()

    def fit(self, x, y=None):
        return self

    def transform(self, x):
        x *= 2
        return x


def test_the_users_own_step_stays_and_runs_once_while_the_rest_is_converted(pipeline):
    pipeline.steps.insert(1, ("own", Doubling()))
    twin, steps = tuned(pipeline)
    assert_same(pipeline, twin, FRESH)
    assert (list(steps.left), steps.fallbacks) == (["Doubling"], {})


class Centring:
    def __init__(self):
        self.state = {"lock": threading.Lock(), "means": np.zeros(X.shape[1])}

    def fit(self, x, y=None):
        self.state["means"][:] = x.mean(axis=0)
        return self

    def transform(self, x):
        return x - self.state["means"]


class Unpicklable(Centring):
    def __reduce__(self):
        raise TypeError


@pytest.mark.parametrize("step", [Centring, Unpicklable])
def test_a_step_that_holds_a_lock_shares_only_the_lock(pipeline, step):
    pipeline.steps[0] = ("own", step())
    twin, steps = tuned(pipeline.fit(X, LABELS))
    before = pipeline.predict(FRESH)
    assert (pipeline.fit(X + 5, LABELS).predict(FRESH) != before).any()
    np.testing.assert_array_equal(twin.predict(FRESH), before)
    assert twin[0].state["lock"] is pipeline[0].state["lock"]
    assert list(steps.left) == [step.__name__]


def test_an_ensemble_without_a_measured_engine_warns_once_also_in_a_pipeline(pipeline):
    for model in (pipeline, pipeline[-1]):
        with pytest.warns(UserWarning, match="RandomForestClassifier runs untuned") as caught:
            tune(model, [], None)
        assert len(caught) == 1


def test_big_endian_numbers_and_booleans_among_numbers_go_to_the_original(pipeline):
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore").fit([[2.0], [3], [np.nan]])
    for model, x in [
        (pipeline[0], FRESH.astype(">f4")),
        (pipeline[0], pd.DataFrame(FRESH).astype({0: ">f8"})),
        (encoder, np.array([[2]], ">f8")),
        (encoder, pd.DataFrame([[True]])),
    ]:
        twin, steps = tuned(model)
        assert_same(model, twin, x)
        assert list(steps.fallbacks) == [type(model).__name__]


def test_estimators_are_found_in_searches_containers_and_bound_methods(pipeline):
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(pipeline, {"standardscaler__with_std": [True]}, cv=2).fit(X, LABELS)
    holder = {"call": functools.partial(search.predict_proba), "rows": FRESH}
    twin, steps = tuned(holder)
    assert twin["rows"] is FRESH
    np.testing.assert_array_equal(twin["call"](FRESH), search.predict_proba(FRESH))
    twin["call"](sparse.csr_matrix(X).toarray().view(np.ma.MaskedArray))
    assert list(steps.fallbacks) == ["StandardScaler"]


def test_the_check_finds_an_engine_that_errs_only_at_a_threshold(forest, monkeypatch, tmp_path):
    right = OnnxRuntime.__call__
    monkeypatch.setenv("CPUTUNE_CACHE", str(tmp_path))
    monkeypatch.setattr(
        OnnxRuntime, "__call__", lambda s, a: right(s, [np.nextafter(a[0], np.inf)])
    )
    with pytest.raises(WrongAnswers):
        Converter(ensemble_of(forest)).engine("onnxruntime", 1)
    measured = [{"class": type(forest).__name__, "digest": "", "engines": [(1, "onnxruntime", 1)]}]
    with pytest.warns(UserWarning, match="does not run on onnxruntime"):
        assert_same(forest, tune(forest, measured, None), FRESH)


def test_threads_that_send_one_row_each_get_their_own_answers(forest):
    answer = Converter(ensemble_of(forest)).engine("onnxruntime", 1).method("predict_proba")
    rows = FRESH[:400].astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(answer, rows[:, None])))
    np.testing.assert_allclose(got, forest.predict_proba(rows), atol=1e-9)


def test_engines_change_where_their_times_cross_and_a_near_tie_goes_to_the_simpler():
    times = {
        ("original", 0): {1: 1000.0, 1001: 3000.0},
        ("small", 1): {1: 10.0, 1001: 11010.0},
        ("small", 0): {1: 9.9, 1001: 11009.9},
    }
    # The original is within 10% once 1000 + 2k <= 1.1 * (10 + 11k), for k further rows.
    assert quickest(times) == [(1, "small", 1), (99, "original", 0)]


def test_a_call_goes_to_the_engine_for_its_number_of_rows(forest):
    ensemble = ensemble_of(forest)
    route = [(1, Converter(ensemble).engine("library", 1)), (10, None)]
    answer = routed(ensemble, route, "predict_proba", lambda x: "original")
    np.testing.assert_array_equal(answer(X[:9]), forest.predict_proba(X[:9]))
    assert answer(X[:10]) == "original"


@pytest.mark.long
@pytest.mark.parametrize("backend", ["onnxruntime", "onedal"])
def test_a_forked_child_and_its_parent_both_keep_answering(forest, backend, monkeypatch):
    if backend == "onedal":
        require_onedal()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    twin = tune(
        forest, [{"class": type(forest).__name__, "digest": "", "engines": [(1, backend, 0)]}], None
    )
    rows = np.tile(FRESH, (10, 1))
    assert_same(forest, twin, rows)
    child = multiprocessing.get_context("fork").Process(
        target=assert_same, args=(forest, twin, rows), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_same(forest, twin, rows)


@pytest.mark.long
def test_beside_openvino_onedal_either_answers_rightly_or_says_why_not(python):
    pytest.importorskip("daal4py")
    if not find_spec("openvino"):
        pytest.skip("needs OpenVINO")
    source = """
import openvino
from sklearn.ensemble import RandomForestClassifier
from tests.tabular.support import assert_same, classes, numbers, tuned
x, y = numbers(200, 0)
model = RandomForestClassifier(3).fit(x, classes(y))
twin, steps = tuned(model, "onedal")
assert_same(model, twin, x)
assert steps.routes or "TBB" in steps.left["RandomForestClassifier"]
"""
    python(source, PYTHONPATH=str(Path(__file__).parents[2]))
