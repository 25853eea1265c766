"""A seeded property: a random pipeline's drop-in does what the pipeline does, on any input."""

import random
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.tabular.support import (
    CITIES,
    NUMERIC,
    TEXT,
    assert_same,
    classes,
    customers,
    numbers,
    tuned,
)

pytest.importorskip("sklearn")
lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
pytest.importorskip("treelite")
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]


def random_preprocessing(pick):
    from sklearn import preprocessing as p
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline

    frames = pick([False, False, True])
    imputer = SimpleImputer(
        strategy=pick(["mean", "median", "most_frequent", "constant"]),
        add_indicator=pick([False, True]),
    )
    scaler = pick(
        [
            p.StandardScaler(with_mean=pick([False, True])),
            p.MinMaxScaler(clip=pick([False, True])),
            p.MaxAbsScaler(),
            p.RobustScaler(),
            p.FunctionTransformer(np.log1p, feature_names_out="one-to-one"),
        ]
    )
    hot = p.OneHotEncoder(
        handle_unknown=pick(["ignore", "infrequent_if_exist", "warn", "error"]),
        drop=pick([None, None, "first"]),
        min_frequency=pick([None, 20]),
        sparse_output=not frames and pick([False, True]),
    )
    ordinal = p.OrdinalEncoder(
        handle_unknown="use_encoded_value",
        unknown_value=-1,
        encoded_missing_value=-2,
        max_categories=pick([None, 3]),
    )
    filled = [SimpleImputer(strategy=pick(["most_frequent", "constant"]))][: pick([0, 1])]
    columns = make_column_transformer(
        (make_pipeline(imputer, scaler), pick([NUMERIC, NUMERIC[:3], [*NUMERIC, "member"]])),
        (make_pipeline(*filled, pick([hot, hot, ordinal])), TEXT),
        *[(p.OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["visits"])][
            : pick([0, 1])
        ],
        remainder=pick(["drop", "passthrough"]),
        sparse_threshold=pick([0.0, 1.0]),
    )
    return columns.set_output(transform="pandas") if frames else columns


def random_model(pick):
    from sklearn import ensemble, linear_model, neural_network

    few = {"n_estimators": 6, "random_state": 0}
    return pick(
        [
            ensemble.RandomForestClassifier(**few),
            ensemble.ExtraTreesRegressor(**few),
            ensemble.GradientBoostingClassifier(**few),
            ensemble.HistGradientBoostingRegressor(max_iter=6),
            lightgbm.LGBMClassifier(**few, verbose=-1, n_jobs=1),
            xgboost.XGBClassifier(**few, n_jobs=1),
            xgboost.XGBRegressor(**few, n_jobs=1),
            linear_model.LogisticRegression(max_iter=10),
            linear_model.SGDClassifier("log_loss", random_state=0),
            linear_model.Ridge(),
            neural_network.MLPClassifier((5,), max_iter=5, random_state=0),
            neural_network.MLPRegressor(hidden_layer_sizes=(5,), max_iter=5, random_state=0),
        ]
    )


def random_pipeline(seed):
    from sklearn.base import is_classifier
    from sklearn.pipeline import make_pipeline

    pick = random.Random(seed).choice
    x, y = customers(300, seed)
    columns, model = random_preprocessing(pick), random_model(pick)
    if type(model).__name__.startswith("Hist"):
        columns.sparse_threshold = 0.0
    labels = classes(y, pick([2, 3]))
    return make_pipeline(columns, model).fit(x, labels if is_classifier(model) else y)


def awkward_tables(x):
    yield from (x[:1], x[:0], x.iloc[:, ::-1], x.assign(extra=1), x.drop(columns="price"))
    yield from (x.assign(price=value) for value in (np.inf, 1e300, "dear", None, 7))
    yield from (x.assign(city=value) for value in (None, np.nan, 3, "Atlantis"))
    yield x.astype({"price": "float32", "age": "float32", "visits": "int8", "city": object})
    yield from (x.convert_dtypes(), x.to_numpy(), x.iloc[0], sparse.csr_matrix(np.ones(x.shape)))
    yield pd.concat([x, x.price], axis=1)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_pipeline_and_its_drop_in_behave_alike(seed):
    model = random_pipeline(seed)
    has_onedal = find_spec("daal4py") and "openvino" not in sys.modules
    backend = "onedal" if seed % 2 and has_onedal else "onnxruntime"
    (twin, steps), (front, _) = tuned(model, backend), tuned(model[0])
    known, new = customers(2000, seed + 100)[0], customers(2000, seed + 200, [*CITIES, "Ur"])[0]
    known.index += 5
    assert_same(model, twin, known)
    assert steps.fallbacks == {}
    assert steps.left.keys() <= {"FunctionTransformer"}
    for x in (known, new):
        assert_same(model[0], front, x)
    for x in (new, *awkward_tables(known[:5])):
        assert_same(model, twin, x)


def test_steps_on_arrays_give_the_same_bits_and_types():
    from sklearn import preprocessing as p
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline

    x, fresh = numbers(200, 0, gaps=True)[0], numbers(500, 1, gaps=True)[0]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), p.RobustScaler()), slice(0, 3)),
        (p.OneHotEncoder(handle_unknown="ignore"), [4, 5]),
        remainder="passthrough",
    ).fit(x)
    twin, steps = tuned(columns)
    for rows in (fresh, fresh.astype(np.float32), np.nan_to_num(fresh).astype(np.int64)):
        assert_same(columns, twin, rows)
    assert (steps.left, steps.fallbacks) == ({}, {})


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_a_long_column_of_text_with_gaps_and_new_values_is_encoded_alike(dtype):
    from sklearn.preprocessing import OneHotEncoder

    x, fresh = customers(200, 0)[0][TEXT], customers(2000, 1, ["Oslo", "Quito"])[0][TEXT]
    model = OneHotEncoder(handle_unknown="ignore").fit(x)
    twin, steps = tuned(model)
    assert_same(model, twin, fresh.astype(dtype))
    assert (steps.left, steps.fallbacks) == ({}, {})


def test_text_beside_the_columns_stays_with_its_vectoriser():
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = customers(200, 0)
    x["note"] = "lives in " + x.city.fillna("no town")
    columns = make_column_transformer((TfidfVectorizer(), "note"), (StandardScaler(), ["price"]))
    twin, steps = tuned(model := make_pipeline(columns, Ridge()).fit(x, y))
    assert_same(model, twin, x)
    assert (list(steps.left), steps.fallbacks) == (["TfidfVectorizer"], {})
