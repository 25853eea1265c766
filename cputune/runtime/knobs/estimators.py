"""The job counts of estimators with scikit-learn's interface, and joblib's backend."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ..holders import found_in, search

KNOBS = OUTER, INNER, BACKEND = "outer_n_jobs", "inner_n_jobs", "joblib_backend"
# LightGBM and XGBoost take the others too, and prefer them to n_jobs.
SYNONYMS = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
# Unless told otherwise, their estimators use every CPU, where scikit-learn's use one.
THREADED_LIBRARIES = ("lightgbm", "xgboost")
# These ignore n_jobs or seldom gain by it, and would cancel the gain of the step beside them.
LEFT_UNSET = ("ColumnTransformer", "FeatureUnion", "LinearRegression", "LogisticRegression")


def is_estimator(value: Any) -> bool:
    return hasattr(type(value), "get_params") and hasattr(type(value), "set_params")


def _counts(estimator: Any) -> dict[str, Any]:
    """Its parameters that count jobs or threads."""
    if not hasattr(estimator, "n_jobs"):
        return {}
    if estimator.n_jobs is None and type(estimator).__name__ in LEFT_UNSET:
        return {}
    params = estimator.get_params(deep=False)
    return {name: params[name] for name in SYNONYMS if name in params}


def _with_knobs(holder: Any) -> list[tuple[Any, str]]:
    """Each estimator that has a count, with INNER if one around it has one too, or else OUTER."""
    found: dict[int, tuple[Any, str]] = {}
    queue, seen = [(holder, OUTER)], set()
    for parts, knob in queue:
        for estimator in found_in(parts, is_estimator):
            if (id(estimator), knob) not in seen:
                seen.add((id(estimator), knob))
                if (counts := _counts(estimator)) and (knob == INNER or id(estimator) not in found):
                    found[id(estimator)] = estimator, knob
                # A stand-in for `fit` refers back to the estimator, which is not inside itself.
                inside = {k: v for k, v in getattr(estimator, "__dict__", {}).items() if k != "fit"}
                queue.append((inside, INNER if counts else knob))
    return list(found.values())


def _jobs(estimator: Any) -> int:
    from joblib import effective_n_jobs

    given = [count for count in _counts(estimator).values() if count]
    is_threaded = any(c.__module__.startswith(THREADED_LIBRARIES) for c in type(estimator).__mro__)
    return int(effective_n_jobs(given[-1] if given else -1 if is_threaded else 1))


def current(holder: Any) -> Iterator[tuple[str, Any]]:
    for estimator, knob in _with_knobs(holder):
        yield knob, _jobs(estimator)
        # One that is given other estimators to fit, as a search is, starts processes by default.
        if knob == OUTER and found_in(estimator.get_params(deep=False), is_estimator):
            yield BACKEND, getattr(getattr(estimator, "fit", None), "backend", "loky")


class _FitWithBackend:
    """Stands in for one estimator's `fit`, so that the rest of the program keeps its backend."""

    def __init__(self, estimator: Any, backend: str) -> None:
        self._estimator, self.backend = estimator, backend
        self.__wrapped__ = type(estimator).fit.__get__(estimator)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        from joblib import parallel_config

        with parallel_config(backend=self.backend):
            return self.__wrapped__(*args, **keywords)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_FitWithBackend":
        return type(self)(copy.deepcopy(self._estimator, memo), self.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved estimator gets its plain method back, so it loads where this file is absent."""
        return getattr, (self._estimator, "fit")


def tuned(holder: Any, options: Mapping[str, Any]) -> Any:
    """The estimators are copied whole, as fitting one changes those inside it."""
    if not any(knob in options or BACKEND in options for _, knob in _with_knobs(holder)):
        return holder
    twin = copy.deepcopy(holder, search(holder, is_estimator)[1])
    for estimator, knob in _with_knobs(twin):
        if knob in options:
            estimator.set_params(**dict.fromkeys(_counts(estimator), options[knob]))
        if knob == OUTER and BACKEND in options and hasattr(type(estimator), "fit"):
            estimator.fit = _FitWithBackend(estimator, options[BACKEND])
    return twin
