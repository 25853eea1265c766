"""In a worker: record how the estimators are called, then convert, check and time their engines."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from cputune.errors import WrongOutputError
from cputune.models.adapter import Run, not_converted
from cputune.models.tabular import crossovers
from cputune.models.tabular.variants import behaves_alike
from cputune.runtime.fallback import Fallback
from cputune.runtime.tabular.backends import Library, OneDal, engine_named
from cputune.runtime.tabular.converting import Converter, WrongAnswers, original_method
from cputune.runtime.tabular.engines import ALL_THREADS, ORIGINAL, Route, usable_threads
from cputune.runtime.tabular.ensembles import Ensemble
from cputune.runtime.tabular.probes import ordinary_rows
from cputune.runtime.tabular.steps import Steps
from cputune.runtime.tabular.tables import Step
from cputune.runtime.tabular.tuning import drop_ins_for, measured_routes

# More ensembles of one class, such as the folds of a calibration, take the last one's times.
MOST_TIMED = 2


class Recording(Steps):
    """One run of the workload, with each ensemble on its original."""

    def __init__(self, holder: Any, run: Run) -> None:
        super().__init__(self._route)
        self.ensembles: dict[int, Ensemble] = {}
        self.calls: dict[int, list[tuple[str, int]]] = defaultdict(list)
        """By an ensemble's id, the method and the number of rows of each call."""
        self.inputs: dict[tuple[int, str], Any] = {}
        """By a drop-in's place and method, its first input."""
        self.answered: set[str] = set()
        twin, drop_ins = drop_ins_for(holder, self)
        for each in drop_ins:
            each.step = functools.partial(self._called, (each.place, each.__name__), each.step)
        run(twin)

    def _route(self, ensemble: Ensemble) -> Route:
        self.ensembles[id(ensemble.model)] = ensemble
        return [(1, None)]

    def _called(self, key: tuple[int, str], step: Step, x: Any) -> Any:
        if key not in self.inputs:
            self.inputs[key] = x.copy() if hasattr(x, "copy") else x
        return step(x)

    def unguarded(self, model: Any, method: str) -> Step:
        step = super().unguarded(model, method)

        def noted(x: Any) -> Any:
            answer = step(x)
            self.answered.add(type(model).__name__)
            if id(model) in self.ensembles:
                self.calls[id(model)].append((method, len(answer)))
            return answer

        return noted

    def causes(self) -> list[str]:
        return [f"{name}: {why}" for name, why in (self.left | self.fallbacks).items()]


def _thread_counts(backend: str, ensemble: Ensemble) -> list[int]:
    """One thread is tried too where a model can have its own count. oneDAL's is process-wide."""
    has_choice = ensemble.takes_threads if backend == Library.name else backend != OneDal.name
    has_choice = has_choice and "threads" in engine_named(backend).axes and usable_threads() > 1
    return [1, ALL_THREADS] if has_choice else [ALL_THREADS]


def _times(
    converter: Converter,
    calls: Sequence[tuple[str, int]],
    backends: Sequence[str],
    refuse: Callable[[str, Exception], None],
) -> dict[crossovers.Key, dict[int, float]]:
    """The original's times, and those of each engine that passes its check."""
    ensemble, method = converter.ensemble, calls[0][0]
    sizes = crossovers.sizes_for((rows for _, rows in calls), int(converter.trees.width))
    rows = ordinary_rows(converter.trees, sizes[-1], ensemble.allows_nan)
    found = {}
    for backend in backends:
        try:
            for threads in _thread_counts(backend, ensemble):
                answer = converter.engine(backend, threads).method(method)
                found[backend, threads] = crossovers.timed(answer, rows, sizes)
                del answer  # Its threads would spin while the next engine is timed.
        except (Fallback, ImportError) as cause:
            refuse(backend, cause)
    original = crossovers.timed(original_method(ensemble.on_rows, method), rows, sizes)
    return {(ORIGINAL, ALL_THREADS): original, **found}


def plan(holder: Any, run: Run, backends: Sequence[str], *, chooses: bool) -> dict[str, Any]:
    """JSON values. With `chooses`, any of the backends or the original may take a call.

    Raises UnsupportedError, or WrongOutputError.
    """
    recording = Recording(holder, run)
    if not recording.answered:
        never = "no fitted estimator is called with a table as its only argument"
        raise not_converted(recording.causes() or [never])
    if not (chooses or recording.calls or backends == [Library.name]):
        label = engine_named(backends[0]).label
        raise not_converted([f"{label} runs only tree ensembles", *recording.causes()])
    measured, times, left_out = [], [], []
    timed: dict[str, list[Any]] = defaultdict(list)
    for identity, ensemble in recording.ensembles.items():
        name, converter = type(ensemble.model).__name__, Converter(ensemble)

        def refuse(backend: str, cause: Exception, name: str = name) -> None:
            left_out.append(f"{name} on {backend}: {cause}")
            if not chooses and isinstance(cause, WrongAnswers):
                raise WrongOutputError(f"{left_out[-1]}.") from cause
            if not chooses:
                raise not_converted(left_out[-1:]) from cause

        engines = []
        if calls := recording.calls.get(identity):
            if len(timed[name]) < MOST_TIMED:
                try:
                    timed[name].append(found := _times(converter, calls, backends, refuse))
                except (Fallback, ImportError) as cause:
                    refuse("any backend", cause)
                    continue
                times.append([name, [[*key, _microseconds(each)] for key, each in found.items()]])
            rivals = {k: v for k, v in timed[name][-1].items() if chooses or k[0] != ORIGINAL}
            engines = crossovers.quickest(rivals)
        measured.append({"class": name, "digest": ensemble.digest, "engines": engines})
    _check_whole(holder, measured, recording)
    return {
        "measured": measured,
        "times": times,
        "left out": left_out,
        "left": recording.causes(),
        "answered": sorted(recording.answered),
    }


def _microseconds(times: crossovers.Times) -> list[tuple[int, float]]:
    return [(rows, float(f"{seconds * 1e6:.3g}")) for rows, seconds in times.items()]


def _check_whole(holder: Any, measured: Any, recording: Recording) -> None:
    """The engines have been checked on rows of numbers. This also checks the way to those."""
    _, drop_ins = drop_ins_for(holder, Steps(measured_routes(measured, (), [])))
    for drop_in in drop_ins:
        name, method = type(drop_in.__self__).__name__, drop_in.__name__
        if (key := (drop_in.place, method)) in recording.inputs and not behaves_alike(
            drop_in.original, drop_in, recording.inputs[key], exactly=method == "transform"
        ):
            raise WrongOutputError(
                f"the converted {name}.{method} differs from the original on variants of your rows."
            )
