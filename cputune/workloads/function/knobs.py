"""A function whose objects may have knobs of their own, beside any model that can be converted."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from cputune.errors import UnsupportedError
from cputune.hardware.machine import Machine
from cputune.models.backends import BFLOAT16, PRECISION
from cputune.models.pytorch.adapter import CHANNELS_LAST, MODULES
from cputune.models.shipping import runtime_files
from cputune.runtime import knobs
from cputune.runtime.host import has_bfloat16
from cputune.runtime.knobs.estimators import BACKEND, INNER, OUTER
from cputune.runtime.knobs.loaders import PERSISTENT, PREFETCH, WORKERS
from cputune.runtime.pytorch.copying import modules_in
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.params import PARAMS
from cputune.settings.space import Grid, thread_counts
from cputune.workloads.function import knob_rows
from cputune.workloads.function.knob_rows import ESTIMATOR_AXES, KNOB_AXES, LOADER_AXES, Row
from cputune.workloads.function.starting_state import StartingState, seeded_setup
from cputune.workloads.function.training import TRAINING, TrainingJob, is_known_to_train
from cputune.workloads.function.workload import FunctionJob
from cputune.workloads.job import Inspection, Job
from cputune.workloads.models.function import ModelFunction

KNOBS = tuple(axis.name for axis in KNOB_AXES)
ANY_CONVOLUTION = "a convolution"
_WITH_WORKERS = "DataLoader with workers"
_NEEDS = {
    OUTER: "estimator with n_jobs",
    INNER: "estimator with n_jobs inside another",
    BACKEND: "estimator with n_jobs that fits others",
    WORKERS: "DataLoader with neither an IterableDataset nor a worker_init_fn",
    PERSISTENT: _WITH_WORKERS,
    PREFETCH: _WITH_WORKERS,
}

_TUNE = '''\
def tune(obj):
    """A copy of `obj` whose estimators and data loaders have the measured settings."""
    return _runtime("knobs").tune(obj, options())
'''
_TUNE_TRAINING = '''\
def tune(obj):
    """A faster copy of `obj`. Its modules share their weights with yours: keep your optimiser."""
    return _runtime("knobs").tune(obj, options(), trains=True)
'''
_TUNE_BOTH = '''

def tune(obj, _tune_models=tune):
    """A copy of `obj` with the measured settings in its estimators, loaders and models."""
    return _tune_models(_runtime("knobs").tuned(obj, options()))
'''
_FILES = ("runtime/__init__.py", "runtime/holders.py", "runtime/knobs/")


def _has_knobs(options: Options) -> bool:
    return any(name in options for name in KNOBS)


def _has_convolution(modules: list[Any]) -> bool:
    from cputune.runtime.knobs.training import convolutions_in

    return any(map(convolutions_in, modules))


def _inspect_training(modules: list[Any], options: Options) -> Inspection:
    if CHANNELS_LAST.name in options and not _has_convolution(modules):
        raise UnsupportedError("this module has no two-dimensional convolution.")
    is_cast = any(getattr(module.forward, "was_called", False) for module in modules)
    if options.get(PRECISION.name) == BFLOAT16 and not is_cast:
        raise UnsupportedError("no float32 module that the function is given is called as a whole.")
    return Inspection(facts={TRAINING: "autocast" if is_cast else "own precision"})


class KnobFunction(ModelFunction):
    """Its knobs are set first, so any backend converts the copy that has them."""

    kind = "function"
    job_class = TrainingJob

    def __init__(
        self, fn: Callable[..., object], args: tuple[Any, ...], setup: Callable[..., object] | None
    ) -> None:
        super().__init__(fn, args, setup)
        found = knob_rows.findings(self.given)
        for axes in (ESTIMATOR_AXES, LOADER_AXES):
            if setup or any(axis.name in found for axis in axes):
                self.axes = (*self.axes, *axes)
        self.first_axes = self.first_axes | set(KNOBS)

    def complete(self, configuration: Configuration) -> Configuration:
        moot = (PERSISTENT, PREFETCH) if configuration.get(WORKERS) == 0 else ()
        return super().complete({k: v for k, v in configuration.items() if k not in moot})

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        own = {name: configuration[name] for name in KNOBS if name in configuration}
        return {**own, **super().options(configuration, cpus)}

    def arguments(self, options: Options) -> tuple[Any, ...]:
        with seeded_setup():
            return super().arguments(options)

    def holder(self, options: Options) -> Any:
        holder = super().holder(options)
        if not _has_knobs(options):
            return holder
        seen = knobs.current(twin := knobs.tuned(holder, options))
        for name in KNOBS:
            if name in options and (name, options[name]) not in seen:
                raise UnsupportedError(
                    f"{name} has nothing to act on, as no {_NEEDS[name]} is among the arguments "
                    "or in what setup returns."
                )
        return twin

    def job_on(self, args: tuple[Any, ...], options: Options) -> FunctionJob:
        job = super().job_on(args, options)
        if isinstance(job, TrainingJob) and (modules := modules_in(args)):
            job.start = partial(StartingState, args, modules)
        return job

    def job(self, holder: Any, options: Options) -> Job:
        job = super().job(holder, options)
        if isinstance(job, FunctionJob):
            job.findings = {*job.findings, *knob_rows.findings(holder)}
            if (modules := modules_in(holder)) and _has_convolution(modules):
                job.findings.add(ANY_CONVOLUTION)
        return job

    def _training_job(self, options: Options) -> Job:
        """The changes for inference copy the weights, which an optimiser would then not reach."""
        from cputune.runtime.knobs import training

        if options.keys() - {*KNOBS, PARAMS, CHANNELS_LAST.name, PRECISION.name}:
            raise UnsupportedError(
                "the function trains its model, for which only channels_last and precision apply."
            )
        job = self.job(twin := training.tuned(self.holder(options), options), options)
        if job.precision and PRECISION.name in options:
            raise UnsupportedError(f"weights that are trained in {job.precision} stay in that.")
        job.ask_library = partial(_inspect_training, modules_in(twin), options)
        return job

    def prepare(self, options: Options) -> Job:
        if self.changes_model(options) and is_known_to_train():
            job = self._training_job(options)
        else:
            job = super().prepare(options)
        if _has_knobs(options):  # A program keeps only the tuned copy, so the worker must too.
            vars(self).update(fn=None, args=())
        return job

    def _training_rows(self, loaded: Collection[str]) -> list[Row]:
        rows: list[Row] = [{CHANNELS_LAST.name: True}] if ANY_CONVOLUTION in loaded else []
        return [*rows, {PRECISION.name: BFLOAT16}] if self.is_graded and has_bfloat16() else rows

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        training = self._training_rows(loaded) if TRAINING in loaded else []
        rows = knob_rows.ordered_rows(loaded, thread_counts(machine)[-1], training)
        own: list[Grid] = [{name: [value] for name, value in row.items()} for row in rows]
        if TRAINING in loaded:  # The backends cannot train.
            loaded = set(loaded) - {MODULES}
        others = super().default_space(loaded, machine, objective)
        models = list(takewhile(lambda grid: grid.keys() & self.first_axes, others))
        return [*own[:1], *models, *own[1:], *others[len(models) :]]

    def missing(self, loaded: Collection[str]) -> list[str]:
        if TRAINING not in loaded:
            return super().missing(loaded)
        hint = (
            "Only float32 was tried. This CPU often trains faster with bfloat16 autocast: give "
            "quality=ct.cosine(0.99) (--quality cosine:0.99) to let the loss differ by 1%."
        )
        return [hint] if has_bfloat16() and not self.is_graded else []

    @classmethod
    def snippet(cls, parameters: dict[str, Any], options: Options) -> str:
        if TRAINING in parameters.get("facts", {}):
            return _TUNE_TRAINING
        if not _has_knobs(options):
            return super().snippet(parameters, options)
        if not cls.changes_model(options):
            return _TUNE
        return super().snippet(parameters, options) + _TUNE_BOTH

    @classmethod
    def snippet_files(cls, parameters: dict[str, Any], options: Options) -> dict[str, Path | bytes]:
        if TRAINING in parameters.get("facts", {}):
            return runtime_files(["knobs", "pytorch"])
        if not _has_knobs(options):
            return super().snippet_files(parameters, options)
        own = {
            name: file for name, file in runtime_files(["knobs"]).items() if name.startswith(_FILES)
        }
        return own | super().snippet_files(parameters, options)
