"""Seeded tables, and drop-ins on a named engine without a sweep."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest

from cputune.runtime.tabular.converting import Converter
from cputune.runtime.tabular.steps import Steps
from cputune.runtime.tabular.tuning import drop_ins_for

CITIES = ["Oslo", "Lima", "Pune", "Kyiv", "Cork"]
NUMERIC, TEXT = ["price", "age", "at", "visits"], ["city", "plan"]


def numbers(rows, seed, gaps=False):
    """Prices with two decimals, seconds that float32 cannot tell apart, counts and signs."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 6)).round(2)
    x[:, 3] = 1_700_000_000 + random.integers(0, 2000, rows)
    x[:, 4] = random.integers(0, 6, rows)
    x[:, 5] = random.choice([-1, 0, 1] if seed else [-1, 1], rows)
    y = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(x[:, 3] / 100) + x[:, 4] % 2 + x[:, 5] / 2
    if gaps:
        x[random.random(x.shape) < 0.1] = np.nan
    return x, y + random.normal(size=rows) / 2


def customers(rows, seed, cities=CITIES):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": random.gamma(2, 20, rows).round(2),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
            "at": 1_700_000_000_000_000_000 + random.integers(0, 10**13, rows),
            "visits": random.integers(0, 9, rows),
            "member": random.random(rows) < 0.4,
            "city": random.choice(np.array([*cities, np.nan], object), rows),
            "plan": pd.Categorical(
                random.choice(["free", "plus", "pro"], rows, p=[0.7, 0.28, 0.02])
            ),
        }
    )
    y = frame.price / 30 + frame.age.isna() + (frame.city == "Lima") + frame["at"] % 10**13 / 1e13
    return frame, (y + random.normal(size=rows) / 2).to_numpy()


def classes(y, count=2):
    return np.digitize(y, np.quantile(y, np.linspace(0, 1, count + 1)[1:-1]))


def require_onedal():
    if "openvino" in sys.modules:
        pytest.skip("oneDAL cannot load after OpenVINO's TBB; run tests/tabular by itself")
    pytest.importorskip("daal4py")


def tuned(holder, backend="onnxruntime"):
    """The tuned copy, and the Steps, which say what was left to the original."""
    steps = Steps(lambda ensemble: [(1, Converter(ensemble).engine(backend, 1))])
    return drop_ins_for(holder, steps)[0], steps


def outcome(call, x, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            found = call(x, **keywords)
        except Exception as error:
            found = error
    return found, {str(each.message) for each in caught}


def assert_same(model, twin, x):
    """Each method gives the same answer or error, with the same warnings."""
    methods = ("predict", "predict_proba", "decision_function", "transform", "inplace_predict")
    for method in (name for name in methods if hasattr(model, name)):
        (want, warned), (have, also_warned) = (
            outcome(getattr(m, method), x) for m in (model, twin)
        )
        assert (type(have), also_warned) == (type(want), warned), (method, want, have)
        if isinstance(want, Exception):
            assert str(have) == str(want)
        elif isinstance(want, pd.DataFrame):
            pd.testing.assert_frame_equal(have, want, check_exact=True)
        elif method == "transform" or want.dtype.kind != "f":
            want, have = (a.toarray() if hasattr(a, "toarray") else a for a in (want, have))
            pd.testing.assert_frame_equal(pd.DataFrame(have), pd.DataFrame(want), check_exact=True)
            assert (have.dtype, have.shape) == (want.dtype, want.shape)
        else:
            rounding = 1e-5 if want.dtype == np.float32 else 3e-7
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(have, want, rounding, rounding * scale, strict=True)
