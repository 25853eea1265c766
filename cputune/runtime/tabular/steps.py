"""A model's methods as chains of converted steps, each of which can fall back to its original."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from ..fallback import Fallback, falling_back
from . import columns, dense, scaling
from .agreement import always_agrees
from .converting import original_method
from .encoding import encoder
from .engines import Route, routed
from .ensembles import Ensemble, ensemble_of
from .estimators import ENSEMBLES, is_fitted, kind_of
from .tables import Step, real


class Steps:
    """Converts the parts of estimators, and remembers what became of each."""

    def __init__(self, route_of: Callable[[Ensemble], Route]) -> None:
        """`route_of` gives the engines of a tree ensemble, or raises Fallback."""
        self._route_of = route_of
        self._made: dict[tuple[int, str], Step | None] = {}
        self._parts: dict[int, list[Any]] = {}
        self.routes: dict[int, tuple[Ensemble, Route]] = {}
        self.left: dict[str, str] = {}
        """By class name, why a step stays as it is."""
        self.fallbacks: dict[str, str] = {}
        """By class name, why a converted step has handed a call to its original."""

    def parts(self, model: Any) -> list[Any]:
        """The model, and all objects in it on whose attributes its converted steps rely."""
        direct = {id(part): part for part in self._parts.get(id(model), ())}
        return [model, *(each for part in direct.values() for each in self.parts(part))]

    def converted(self, model: Any, method: str) -> Step | None:
        """None if nothing in the model is converted. The answer may be a stand-in for a table."""
        if (key := (id(model), method)) not in self._made:
            try:
                with (
                    falling_back("this variant or version of it is not converted"),
                    warnings.catch_warnings(action="ignore"),
                ):
                    self._made[key] = self._convert(model, method)
            except Fallback as cause:
                self._made[key] = None
                self.left.setdefault(type(model).__name__, str(cause))
        return self._made[key]

    def _step(self, owner: Any, model: Any, method: str = "transform") -> Step:
        if step := self.converted(model, method):
            self._parts.setdefault(id(owner), []).append(model)
            return step
        return lambda x: getattr(model, method)(real(x))

    def _convert(self, model: Any, method: str) -> Step | None:
        if not (kind := kind_of(model)):
            raise Fallback("cputune does not convert that class")
        if method in vars(model) or not is_fitted(model):
            raise Fallback("it is not fitted, or its method has been replaced")
        step: Step
        if kind == "search":  # These two only pass the call on, so their parts fall back.
            step = self._step(model, model.best_estimator_, method)
        elif kind == "pipeline":
            step = self._chain(model, method)
        else:
            step = self._or_original(self.unguarded(model, method), model, method)
        return step if kind not in ("pipeline", "search") or id(model) in self._parts else None

    def _chain(self, model: Any, method: str) -> Step:
        steps = [
            self._step(model, part, method if place == len(model.steps) - 1 else "transform")
            for place, _, part in model._iter()
        ]

        def chain(x: Any) -> Any:
            for step in steps:
                x = step(x)
            return x

        return chain

    def unguarded(self, model: Any, method: str) -> Step:
        """The converted step alone, which raises for any input that it does not take."""
        kind, original = kind_of(model), original_method(model, method)
        if kind in ENSEMBLES:
            return self._trees(model, method, original)
        if kind == "columns":
            return columns.column_transformer(model, functools.partial(self._step, model))
        if kind == "function":
            return columns.passthrough(model)
        if kind == "encoder":
            return columns.with_output(encoder(model), model)
        if is_step := kind in ("scaler", "imputer"):
            convert = scaling.scaler if kind == "scaler" else scaling.imputer
            step, inputs = columns.with_output(convert(model), model), scaling.trial_inputs(model)
        else:
            step, inputs = dense.dense(model, method), dense.trial_inputs(model)
        # Another version of scikit-learn may round elsewhere.
        if not always_agrees(original, step, inputs, exactly=is_step):
            raise Fallback("its conversion gives other numbers")
        return step

    def _trees(self, model: Any, method: str, original: Step) -> Step:
        if id(model) not in self.routes:
            ensemble = ensemble_of(model)
            self.routes[id(model)] = ensemble, self._route_of(ensemble)
            if (booster := getattr(ensemble, "booster", model)) is not model:
                self._parts[id(model)] = [booster]
        ensemble, route = self.routes[id(model)]
        if method not in ensemble.methods:
            raise Fallback(f"its {method} is not converted")
        return routed(ensemble, route, method, original)

    def _or_original(self, step: Step, model: Any, method: str) -> Step:
        original, name = original_method(model, method), type(model).__name__

        def guarded(x: Any) -> Any:
            try:
                return step(x)
            except Exception as error:  # If the input is bad, the original raises its own error.
                cause = str(error) if type(error) is Fallback else "its input is unusual"
                self.fallbacks.setdefault(name, cause)
            return original(real(x))

        return guarded
