"""Tree ensembles of each library behind one interface."""

from typing import Any

from ..estimators import kind_of
from .base import Ensemble
from .lightgbm import LightGbm
from .sklearn import Boosting, Forest, Histogram
from .xgboost import XgBoost

__all__ = ["Ensemble", "ensemble_of"]

_CLASSES: dict[str, type[Ensemble]] = {
    "forest": Forest,
    "boosting": Boosting,
    "histogram": Histogram,
    "lightgbm": LightGbm,
    "xgboost": XgBoost,
}


def ensemble_of(model: Any) -> Ensemble:
    """Raises Fallback for a variant of the model that is not converted."""
    return _CLASSES[kind_of(model)](model)
