import pickle
from types import SimpleNamespace

import pytest

import cputune as ct
from cputune.runtime import knobs
from tests.knobs.support import raced

pytestmark = pytest.mark.long
X, Y = [[n % 7, n % 3] for n in range(60)], [n % 2 for n in range(60)]


def search(inner, **options):
    selection = pytest.importorskip("sklearn.model_selection")
    return selection.GridSearchCV(inner, {"random_state": [0, 1]}, cv=2, **options)


def forest(**options):
    return pytest.importorskip("sklearn.ensemble").RandomForestClassifier(3, **options)


def test_outer_and_inner_counts_are_set_apart_on_a_copy_that_shares_the_data():
    inner = forest(n_jobs=-1)
    state = {"model": inner, "job": SimpleNamespace(search=search(inner, n_jobs=-1), data=X)}
    twin = knobs.tune(state, {"outer_n_jobs": 3, "inner_n_jobs": 1})
    assert (twin["job"].search.n_jobs, twin["model"].n_jobs) == (3, 1)
    assert twin["job"].search.estimator is twin["model"]
    assert twin["job"].data is X
    assert (state["job"].search.n_jobs, inner.n_jobs) == (-1, -1)


@pytest.mark.parametrize(
    ("library", "kind", "synonym"),
    [("lightgbm", "LGBMClassifier", "num_threads"), ("xgboost", "XGBClassifier", "nthread")],
)
def test_a_synonym_that_overrides_n_jobs_is_set_too(library, kind, synonym):
    model = getattr(pytest.importorskip(library), kind)(n_estimators=2, **{synonym: 5})
    assert knobs.current(model) == {("outer_n_jobs", 5)}
    params = knobs.tune(model, {"outer_n_jobs": 1}).get_params()
    assert (params["n_jobs"], params[synonym], model.get_params()[synonym]) == (1, 1, 5)


def test_a_pipeline_is_no_level_and_its_unset_preprocessing_stays_serial():
    columns = pytest.importorskip("sklearn.compose").ColumnTransformer([], remainder="passthrough")
    pipeline = pytest.importorskip("sklearn.pipeline").make_pipeline(columns, forest())
    twin = knobs.tune(pipeline, {"outer_n_jobs": 2})
    assert (twin[0].n_jobs, twin[1].n_jobs) == (None, 2)


def test_the_backend_holds_only_while_the_copy_fits_and_is_not_saved_with_it():
    parallel, seen = pytest.importorskip("joblib.parallel"), []

    def score(*_):
        seen.append("in this process")
        return 1.0

    twin = knobs.tune(search(forest(), n_jobs=2), {"joblib_backend": "threading"})
    saved = pickle.dumps(twin)
    assert twin.set_params(scoring=score).fit(X, Y) is twin
    assert len(seen) == 4
    assert isinstance(parallel.get_active_backend()[0], parallel.LokyBackend)
    assert b"cputune" not in saved
    loaded = pickle.loads(saved).set_params(n_jobs=1)
    assert loaded.fit(X, Y) is loaded


def test_tuning_an_object_without_the_knobs_warns():
    with pytest.warns(UserWarning, match="holds nothing"):
        assert knobs.tune(X, {"outer_n_jobs": 1}) is X


def test_a_bound_method_is_swept_and_its_export_runs_without_cputune(tmp_path, python):
    work = ct.function(search(forest(n_jobs=2)).fit, X, Y)
    assert ("outer_n_jobs", 1) in knobs.current(work.given)
    result = raced(work, inner_n_jobs=[1])
    assert [row.status for row in result.summary.rows] == ["ok", "ok"]
    result.to_python(tmp_path / "tuned.py", row=1)
    source = """
import sys; sys.modules["cputune"] = None
import tuned
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
print(tuned.tune(GridSearchCV(RandomForestClassifier(n_jobs=2), {})).estimator.n_jobs)
"""
    assert python(source).stdout == "1\n"


def test_a_parameter_keeps_the_name_n_jobs():
    work = ct.function(lambda state, n_jobs=1: n_jobs, setup=list)
    assert "n_jobs" in raced(work, params={"n_jobs": [1, 2]}).frame


def test_a_backend_beside_both_counts_leaves_each_at_its_own_level():
    options = {"outer_n_jobs": 2, "inner_n_jobs": 1, "joblib_backend": "threading"}
    assert set(knobs.current(knobs.tune(search(forest(), n_jobs=1), options))) == {*options.items()}
