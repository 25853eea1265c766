"""Tree ensembles give their own library's answers on every engine."""

import pickle

import numpy as np
import pandas as pd
import pytest

from cputune.runtime.tabular.backends import Library
from cputune.runtime.tabular.converting import Converter, WrongAnswers
from cputune.runtime.tabular.ensembles import ensemble_of
from tests.tabular.support import assert_same, classes, customers, numbers, require_onedal, tuned

trees = pytest.importorskip("sklearn.ensemble")
lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
pytest.importorskip("treelite")
pytestmark = pytest.mark.long

FEW = {"n_estimators": 8, "random_state": 0}
LGBM, XGB = {**FEW, "verbose": -1, "n_jobs": 1}, {**FEW, "n_jobs": 1}
# Each model with its number of classes, which is 0 for a regression.
MODELS = [
    (trees.RandomForestClassifier(**FEW), 2),
    (trees.RandomForestClassifier(**FEW, min_samples_leaf=3), 3),
    (trees.ExtraTreesRegressor(**FEW), 0),
    (trees.GradientBoostingClassifier(**FEW), 3),
    (trees.GradientBoostingClassifier(**FEW, loss="exponential"), 2),
    (trees.GradientBoostingRegressor(n_iter_no_change=1, tol=0.1, random_state=0), 0),
    (trees.HistGradientBoostingClassifier(max_iter=8), 2),
    (trees.HistGradientBoostingRegressor(max_iter=8, loss="poisson"), 0),
    (lightgbm.LGBMClassifier(**LGBM, sigmoid=0.7), 2),
    (lightgbm.LGBMClassifier(**LGBM), 3),
    (lightgbm.LGBMRegressor(**LGBM, boosting_type="rf", subsample=0.5, subsample_freq=1), 0),
    (lightgbm.LGBMRegressor(**LGBM, min_child_samples=1000), 0),
    (xgboost.XGBClassifier(**XGB), 2),
    (xgboost.XGBClassifier(**XGB), 3),
    (xgboost.XGBRegressor(**XGB, objective="reg:gamma"), 0),
    (xgboost.XGBRegressor(**XGB, booster="dart", rate_drop=0.3), 0),
]


@pytest.fixture(params=["library", "onnxruntime", "onedal"])
def backend(request):
    if request.param == "onedal":
        require_onedal()
    return request.param


def assert_converted(model, backend, *tables):
    twin, steps = tuned(model, backend)
    for x in tables:
        assert_same(model, twin, x)
    assert (steps.left, steps.fallbacks) == ({}, {})


@pytest.mark.parametrize(("model", "count"), MODELS, ids=lambda value: type(value).__name__)
def test_an_engine_gives_the_originals_answers(model, count, backend):
    gaps = not type(model).__name__.startswith("Gradient")
    x, y = numbers(400, 0, gaps)
    model.fit(x, classes(y, count) if count else np.abs(y) + 0.1)
    fresh = numbers(5000, 1, gaps)[0]
    whole = np.nan_to_num(fresh).astype(np.int64)
    tables = fresh, fresh[:1], fresh.astype(np.float32), whole, pd.DataFrame(whole)
    assert_converted(model, backend, *tables, fresh[:2].tolist())


@pytest.mark.parametrize(("model", "count"), MODELS, ids=lambda value: type(value).__name__)
def test_infinities_get_the_originals_answer_or_error(model, count, backend):
    x, y = numbers(400, 0, not type(model).__name__.startswith("Gradient"))
    model.fit(x, classes(y, count) if count else np.abs(y) + 0.1)
    twin, _ = tuned(model, backend)
    for value in (np.inf, -np.inf, 1e300):
        rows = np.where(np.eye(x.shape[1], dtype=bool), value, x[: x.shape[1]])
        assert_same(model, twin, rows)


def test_a_forest_with_several_targets_is_converted(backend):
    x, y = numbers(200, 0)
    model = trees.RandomForestRegressor(**FEW).fit(x, np.c_[y, y**2])
    assert_converted(model, backend, numbers(500, 1)[0])


def test_a_forests_probabilities_add_up_to_one(backend):
    (x, y), fresh = numbers(300, 0), numbers(500, 1)[0]
    twin, steps = tuned(
        trees.RandomForestClassifier(**FEW, max_depth=4).fit(x, classes(y, 3)), backend
    )
    shares = twin.predict_proba(fresh)
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-12)
    assert 0 <= shares.min() <= shares.max() <= 1
    assert (steps.left, steps.fallbacks) == ({}, {})


@pytest.mark.parametrize(
    ("model", "offsets"),
    [
        (lightgbm.LGBMRegressor(**LGBM), 1.7e9),
        (trees.RandomForestRegressor(**FEW), -1.7e9),
        (trees.RandomForestRegressor(**FEW), [1.7e9, 0]),
    ],
)
def test_a_large_offset_in_the_targets_costs_no_accuracy(model, offsets, backend):
    (x, y), fresh = numbers(300, 0), numbers(500, 1)[0]
    twin, steps = tuned(model.fit(x, np.add.outer(y * 100, offsets)), backend)
    np.testing.assert_allclose(twin.predict(fresh), model.predict(fresh), rtol=0, atol=1e-4)
    assert (steps.left, steps.fallbacks) == ({}, {})


def test_the_check_finds_an_error_that_is_small_only_beside_an_offset(monkeypatch):
    (x, y), right = numbers(100, 0), Library.__call__
    model = trees.RandomForestRegressor(**FEW).fit(x, np.c_[y + 1.7e9, y * 1e9])
    monkeypatch.setattr(Library, "__call__", lambda s, a: [right(s, a)[0].astype("f").astype("d")])
    with pytest.raises(WrongAnswers):
        Converter(ensemble_of(model)).engine("library", 1)


@pytest.mark.parametrize("others", [0, 1])
def test_a_categorical_split_may_send_only_gaps_left(others):
    x = pd.DataFrame({"c": pd.Categorical(["a", "b", None] * 50), "n": np.arange(150.0)})
    y = x.c.isna() * 5.0 + (x.c == "a") * others
    model = trees.HistGradientBoostingRegressor(max_iter=2).fit(x, y)
    assert not model._predictors[0][0].raw_left_cat_bitsets[0, 0] & 0b11
    assert_converted(model, "onnxruntime", x, x[2:3])
    assert_same(model, tuned(model)[0], np.zeros((1, 2)))


def test_boosters_stop_at_their_best_iteration(backend):
    (x, y), fresh = numbers(400, 0), numbers(500, 1)[0]
    quiet = {"verbose": -1, "num_threads": 1}
    light = lightgbm.train(quiet, lightgbm.Dataset(x, y), 10, keep_training_booster=True)
    light.best_iteration = 4
    assert_converted(light, backend, fresh)
    stopped = xgboost.XGBRegressor(early_stopping_rounds=3, learning_rate=0.9, n_jobs=1)
    stopped.fit(x[:300], y[:300], eval_set=[(x[300:], y[300:])], verbose=False)
    assert stopped.best_iteration + 1 < stopped.get_booster().num_boosted_rounds()
    assert_converted(stopped, backend, fresh)
    twin, steps = tuned(stopped.get_booster(), backend)
    assert_same(stopped.get_booster(), twin, fresh)
    assert (steps.left, steps.fallbacks) == ({"Booster": "its predict is not converted"}, {})


@pytest.mark.parametrize("backend", ["library", "onnxruntime"])
@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(**LGBM, min_data_per_group=5, cat_smooth=1),
        trees.HistGradientBoostingRegressor(max_iter=8),
    ],
)
def test_categorical_splits_follow_new_missing_and_reordered_categories(model, backend):
    many = [f"town {number}" for number in range(70)]
    x, y = customers(2000, 0, many)
    x["city"] = x.city.astype("category")
    model.fit(x, y + x.city.cat.codes % 3)
    fresh = customers(2000, 1, [*many, "Atlantis"])[0]
    fresh["city"] = pd.Categorical(fresh.city, ["Atlantis", *reversed(many)])
    assert_converted(model, backend, fresh, fresh[:1])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lightgbm.LGBMRegressor(**LGBM, linear_tree=True), "linear trees"),
        (lightgbm.LGBMRegressor(**LGBM, zero_as_missing=True), "zero as missing"),
        (lightgbm.LGBMRegressor(**LGBM, reg_sqrt=True), "objective"),
        (xgboost.XGBRegressor(**XGB, missing=0), "missing value other than NaN"),
    ],
)
def test_a_variant_that_is_not_converted_is_named_and_stays_right(model, cause):
    model.fit(*numbers(300, 0))
    twin, steps = tuned(model)
    assert cause in steps.left[type(model).__name__]
    assert_same(model, twin, numbers(100, 1)[0])


@pytest.mark.parametrize("model", [lightgbm.LGBMRegressor(**LGBM), xgboost.XGBRegressor(**XGB)])
def test_a_boosted_drop_in_can_be_saved_and_tuned_again(model, tmp_path):
    x, y = numbers(300, 0)
    twin, steps = tuned(model.fit(x := pd.DataFrame(x), y))
    getattr(twin, "booster_", twin).save_model(tmp_path / "model.json")
    saved = pickle.dumps(twin)
    assert b"cputune" not in saved
    for each in (twin, pickle.loads(saved), tuned(twin)[0]):
        assert_same(model, each, x)
    assert (steps.left, steps.fallbacks) == ({}, {})


def test_a_booster_that_trains_on_never_answers_from_before():
    x, y = numbers(300, 0)
    data = xgboost.DMatrix(x, y)
    booster = xgboost.train({"nthread": 1}, data, 3)
    twin, _ = tuned(booster)
    predict = twin.inplace_predict
    booster.update(data, 3)
    with pytest.warns(UserWarning, match="runs untuned"):
        twin.update(data, 3)
    np.testing.assert_array_equal(predict(x), booster.inplace_predict(x))

    light = lightgbm.LGBMRegressor(**LGBM).fit(x, y)
    twin, _ = tuned(light)
    for each in (light, twin):
        each.booster_.set_leaf_output(0, 0, 100.0)
    with pytest.warns(UserWarning, match="runs untuned"):
        np.testing.assert_array_equal(twin.predict(x), light.predict(x))
