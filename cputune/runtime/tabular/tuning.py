"""A snippet's `tune()` for fitted estimators, or for any object that holds some."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..cache import CacheError
from ..conversion import shipped_folders
from ..fallback import Fallback
from ..holders import found_in, search
from .converting import Converter
from .copying import copies
from .dropin import DropIn, install
from .engines import ORIGINAL, Engine, Route
from .ensembles import Ensemble
from .estimators import METHODS, is_convertible, kind_of
from .steps import Steps

Measured = Sequence[Mapping[str, Any]]
"""For each ensemble its "class", "digest" and "engines": (fewest rows, backend, threads) each."""


def drop_ins_for(holder: Any, steps: Steps) -> tuple[Any, list[DropIn]]:
    """A copy of `holder` with estimators of its own, and the drop-ins that those have."""
    models, memo = search(holder, is_convertible)
    try:
        twins = copies(models)
    except Fallback as cause:
        steps.left.update({type(model).__name__: str(cause) for model in models})
        return holder, []
    found = []
    for place, (model, twin) in enumerate(zip(models, twins, strict=True)):
        memo[id(model)] = twin
        methods = {name: steps.converted(twin, name) for name in METHODS if hasattr(twin, name)}
        parts = steps.parts(twin)
        found += [DropIn(twin, name, step, parts, place) for name, step in methods.items() if step]
    install(found)
    # A copy of a bound method would still call the function of the class.
    for bound in found_in(holder, lambda value: inspect.ismethod(value) or is_convertible(value)):
        if inspect.ismethod(bound) and bound.__name__ in METHODS and kind_of(bound.__self__):
            memo[id(bound)] = getattr(memo.get(id(bound.__self__), bound.__self__), bound.__name__)
    return copy.deepcopy(holder, memo), found


def measured_routes(
    measured: Measured, shipped: Sequence[Path], problems: list[str]
) -> Callable[[Ensemble], Route]:
    """An ensemble that was fitted again gets the engines of the first one of its class."""

    def route_of(ensemble: Ensemble) -> Route:
        name, converter = type(ensemble.model).__name__, Converter(ensemble, shipped)
        same = [each for each in measured if each["digest"] == ensemble.digest]
        alike = [each for each in measured if each["class"] == name and each["engines"]]
        if not (planned := next((each["engines"] for each in (*same, *alike)), None)):
            unmeasured = "no engine was measured for it"
            if all(each["class"] != name for each in measured):  # Else the sweep never called it.
                problems.append(f"{name} runs untuned, as {unmeasured}")
            raise Fallback(unmeasured)
        engines: dict[tuple[str, int], Engine | None] = {}
        for backend, threads in {(backend, threads): 0 for _, backend, threads in planned}:
            engines[backend, threads] = None
            try:
                if backend != ORIGINAL:
                    engines[backend, threads] = converter.engine(backend, threads)
            except (Fallback, CacheError, ImportError) as cause:
                problems.append(f"{name} does not run on {backend}, as {cause}")
        return [(rows, engines[backend, threads]) for rows, backend, threads in planned]

    return route_of


def tune(holder: Any, measured: Measured, files: Path | None) -> Any:
    """`files` is the snippet's folder."""
    problems: list[str] = []
    steps = Steps(measured_routes(measured, shipped_folders(files), problems))
    twin, drop_ins = drop_ins_for(holder, steps)
    if not drop_ins:
        causes = [f"{name} runs untuned, as {cause}" for name, cause in steps.left.items()]
        problems += causes or ["tune() was given no fitted estimator that it converts"]
    for problem in dict.fromkeys(problems):
        warnings.warn(f"cputune: {problem}", stacklevel=3)
    return twin
