"""Which estimators can be converted, and finding them. This imports none of their libraries."""

import sys
from typing import Any

from ..holders import found_in

LIBRARIES = ("sklearn", "lightgbm", "xgboost")
_CLASSES = {
    "pipeline": "sklearn.Pipeline",
    "search": "sklearn.GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV",
    "columns": "sklearn.ColumnTransformer",
    "function": "sklearn.FunctionTransformer",
    "imputer": "sklearn.SimpleImputer",
    "scaler": "sklearn.StandardScaler MinMaxScaler MaxAbsScaler RobustScaler",
    "encoder": "sklearn.OneHotEncoder OrdinalEncoder",
    "linear regressor": "sklearn.LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet "
    "ElasticNetCV Lars LassoLars BayesianRidge ARDRegression HuberRegressor QuantileRegressor "
    "SGDRegressor LinearSVR PoissonRegressor GammaRegressor TweedieRegressor",
    "linear classifier": "sklearn.LogisticRegression LogisticRegressionCV SGDClassifier "
    "Perceptron RidgeClassifier RidgeClassifierCV LinearSVC",
    "mlp": "sklearn.MLPClassifier MLPRegressor",
    "forest": "sklearn.RandomForestClassifier RandomForestRegressor ExtraTreesClassifier "
    "ExtraTreesRegressor",
    "boosting": "sklearn.GradientBoostingClassifier GradientBoostingRegressor",
    "histogram": "sklearn.HistGradientBoostingClassifier HistGradientBoostingRegressor",
    "lightgbm": "lightgbm.LGBMClassifier LGBMRegressor LGBMRanker Booster",
    "xgboost": "xgboost.XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor Booster",
}
_KINDS = {
    (library, name): kind
    for kind, (library, _, names) in ((k, text.partition(".")) for k, text in _CLASSES.items())
    for name in names.split()
}
CONTAINERS = ("pipeline", "search", "columns")
ENSEMBLES = ("forest", "boosting", "histogram", "lightgbm", "xgboost")
METHODS = ("predict", "predict_proba", "decision_function", "transform", "inplace_predict")


def library_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def kind_of(value: object) -> str:
    """Empty for any other object. That includes subclasses, which may predict in another way."""
    return _KINDS.get((library_of(value), type(value).__name__), "")


def is_booster(value: object) -> bool:
    return type(value).__name__ == "Booster" and bool(kind_of(value))


def is_fitted(value: Any) -> bool:
    """Whether it is a fitted estimator of the three libraries, or a booster."""
    if library_of(value) not in LIBRARIES or isinstance(value, type):
        return False
    if is_booster(value):
        return True
    if not any(hasattr(type(value), method) for method in METHODS):
        return False
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(value)
    except Exception:  # A pipeline asks its last step, which may be the user's own.
        return False
    return True


def is_convertible(value: object) -> bool:
    return kind_of(value) not in ("", "function") and is_fitted(value)


def with_parts(holder: Any) -> list[Any]:
    """The estimators and boosters in `holder`, and those inside its pipelines and wrappers."""
    found: dict[int, Any] = {}
    queue = [holder]
    for parts in queue:
        for each in found_in(parts, lambda value: is_booster(value) or hasattr(type(value), "fit")):
            if id(each) not in found and kind_of(each) in (*CONTAINERS, "lightgbm", "xgboost"):
                queue.append(list(vars(each).values()))
            found[id(each)] = each
    return list(found.values())


def estimators_in(holder: Any) -> list[Any]:
    """The outermost fitted estimators in `holder`, whether or not they can be converted."""
    return found_in(holder, is_fitted) if sys.modules.keys() & LIBRARIES else []
