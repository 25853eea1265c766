"""XGBoost's Booster and its scikit-learn classes."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...fallback import Fallback
from ..estimators import is_booster
from ..links import both_classes, link
from ..tables import Frame, Sparse, Step, numbers, table
from ..trees import Trees
from .base import Ensemble
from .treelite import trees_of

_IDENTITY = (
    "reg:squarederror reg:squaredlogerror reg:absoluteerror reg:pseudohubererror "
    "reg:quantileerror binary:logitraw rank:ndcg rank:map rank:pairwise"
)
_LINKS = {
    **dict.fromkeys(_IDENTITY.split(), "identity"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "log"),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "logit"),
    "multi:softprob": "softmax",
}
FLOAT32 = np.dtype(np.float32)


def _in_float32(finish: Step) -> Step:
    return lambda scores: finish(scores).astype(FLOAT32)


class XgBoost(Ensemble):
    allows_infinity = True
    converters = ("treelite",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.booster = model if is_booster(model) else model.get_booster()
        learner = json.loads(self.booster.save_config())["learner"]
        objective = learner["objective"]["name"]
        if objective not in _LINKS or int(learner["learner_model_param"]["num_target"]) > 1:
            raise Fallback("its objective is not one of the usual ones, or it has several targets")
        if learner["gradient_booster"]["name"] == "gblinear":
            raise Fallback("it has no trees")
        if "c" in (self.booster.feature_types or ()):
            raise Fallback("it has categorical features")
        if learner["generic_param"]["device"] != "cpu":
            raise Fallback("it does not run on the CPU")
        self._rounds, finish = (0, 0), link(_LINKS[objective])
        if model is not self.booster:
            if model.missing == model.missing:
                raise Fallback("it looks for a missing value other than NaN")
            self._rounds = model._get_iteration_range(None)
        method = "inplace_predict" if model is self.booster else "predict"
        if hasattr(model, "n_classes_"):
            if objective != ("binary:logistic" if model.n_classes_ == 2 else "multi:softprob"):
                raise Fallback("its objective is not one of the usual ones")
            self.classes, method = np.arange(model.n_classes_), "predict_proba"
            finish = both_classes() if model.n_classes_ == 2 else finish
        self.finishers = {method: _in_float32(finish)}
        self._names, self._width = self.booster.feature_names, self.booster.num_features()

    @np.errstate(over="ignore")  # XGBoost does not warn of a value that is too large.
    def read(self, x: Any) -> Any:
        if type(x := table(x)) is Sparse:  # An entry that is not stored counts as missing.
            x = np.where(x.values == 0, np.nan, x.values)
        elif type(x) is Frame:
            if self._names not in (None, x.names, [*map(str, x.names)]):
                raise Fallback("its input has other columns than it was fitted on")
            x = numbers(x, np.float32)
        rows = numbers(x)
        if rows.shape[1] != self._width:
            raise Fallback("its input has another number of columns")
        return rows.astype(FLOAT32)

    def _predicted(self, rows: Any, kind: str) -> Any:
        return type(self.booster).inplace_predict(
            self.booster,
            rows,
            iteration_range=self._rounds,
            predict_type=kind,
            validate_features=False,
        )

    def scores(self, rows: Any, threads: int) -> Any:
        return self._predicted(rows, "margin").reshape(len(rows), -1)

    def choices(self, rows: Any, threads: int) -> Any:
        shares = self._predicted(rows, "value")
        return shares.argmax(axis=1) if shares.ndim == 2 else (shares > 0.5).astype(int)

    def _used(self) -> Any:
        return self.booster[: self._rounds[1]] if self._rounds[1] else self.booster

    def contents(self) -> Iterable[bytes]:
        return [bytes(self._used().save_raw("ubj"))]

    def trees(self) -> Trees:
        import treelite

        # XGBoost goes left below a threshold, and not at it.
        read = treelite.frontend.from_xgboost(self._used())
        return trees_of(read, np.float32, lambda limits: np.nextafter(limits, np.float32("-inf")))
