"""ct.function: any Python function, with its data."""

import copy
import resource
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, Self

from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.models.backends import BACKEND, with_backend
from cputune.models.pytorch import adapter as tuning
from cputune.models.samples import Sample, SampledJob, checked_samples
from cputune.records.header import Conversion
from cputune.runtime.pytorch.copying import _copied, _search
from cputune.settings.axis import Configuration
from cputune.settings.defaults import program_space
from cputune.settings.launch import Options
from cputune.settings.params import NO_DEFAULT, PARAMS
from cputune.settings.runtimes import Runtime
from cputune.settings.space import Grid
from cputune.units import counted
from cputune.workloads.base import Workload
from cputune.workloads.job import Inspection, Job
from cputune.workloads.keywords import keyword_of
from cputune.workloads.models.base import (
    MODEL_AXES,
    MODULES,
    HoldsModules,
    findings_in,
    model_snippet,
)

_UNCHANGED = '''\
def tune(model):
    """The measured settings change no model, so this hands it back as it is."""
    return model
'''


def _ended_children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class _FunctionJob(SampledJob):
    tuned: tuning.Layers | tuning.Converted | None = None
    findings: Collection[str] = ()
    _children_s = 0.0

    def rehearse(self) -> None:
        self._children_s = _ended_children_s()
        super().rehearse()

    def settle(self, output: object) -> object:
        self._children_s = _ended_children_s() - self._children_s
        return super().settle(output)

    def inspect(self) -> Inspection:
        found = self.tuned.inspect() if self.tuned else Inspection()
        found.notes += self.notes
        found.unseen_processes, found.findings = self._children_s > 0, set(self.findings)
        return found


def _changes_models(options: Options) -> bool:
    return any(axis.name in options for axis in MODEL_AXES)


def _name(fn: object) -> str:
    return str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))


class Function(HoldsModules):
    kind = "function"
    runs_users_code = True
    samples: list[Sample] | None = None

    def __init__(
        self, fn: Callable[..., object], args: tuple[Any, ...], setup: Callable[..., object] | None
    ) -> None:
        self.fn, self.args, self.setup = fn, args, setup
        self.name = _name(fn)
        self.program = f"the function {self.name}"
        parts = [self.name, "*args"] if args else [self.name]
        if setup:
            parts.append(f"setup={_name(setup)}")
        self.code = f"ct.function({', '.join(parts)})".replace("<lambda>", "fn")
        self._may_hold_modules = bool(setup or _search(args)[0])
        if self._may_hold_modules:
            self.axes = (*Workload.axes, *MODEL_AXES)

    def over(self, samples: Iterable[Any]) -> Self:
        """One call runs every sample: a tuple of further arguments, or a dict of keywords."""
        from cputune.workloads.pickling import dump

        twin = copy.copy(self)
        twin.samples = checked_samples(samples)
        twin.name = f"{_name(self.fn)} over {counted(len(twin.samples), 'sample')}"
        twin.code = f"{self.code.removesuffix('.over(samples)')}.over(samples)"
        dump(twin)
        return twin

    def _params_for(self, taker: str, options: Options) -> dict[str, Any]:
        params = self.params_in(options)
        return {name: value for name, value in params.items() if taker in self._takers(name)}

    def _arguments(self, options: Options) -> tuple[Any, ...]:
        for fn in (self.setup, self.fn):
            # multiprocessing sends a cell's functions by name, and looks them up in __main__.
            namespace = getattr(getattr(fn, "func", fn), "__globals__", {})
            if namespace.get("__name__") == "__main__":
                vars(sys.modules["__main__"]).update(namespace)
        state = [self.setup(**self._params_for("setup", options))] if self.setup else []
        return (*state, *self.args)

    def _job(self, args: tuple[Any, ...], options: Options) -> _FunctionJob:
        return _FunctionJob(self.fn, args, self._params_for("fn", options), self.samples)

    def _variant(self, options: Options) -> str:
        """Setup's parameters may make another model, which needs a conversion of its own."""
        return ", ".join(f"{k}={v!r}" for k, v in self._params_for("setup", options).items())

    def prepare(self, options: Options) -> Job:
        args = self._arguments(options)
        if not _changes_models(options):
            job = self._job(args, options)
            job.findings = findings_in(args)
            return job
        tuning.require_modules(args)
        tuned: tuning.Layers | tuning.Converted
        if BACKEND.name in options:
            tuned = tuning.Converted(_copied(args), options, self._variant(options))
        else:
            tuned = tuning.Layers(_copied(args), options)
        job = self._job(tuned.holder, options)
        job.tuned = tuned
        return job

    def prepare_shipped(self, module: ModuleType) -> Job:
        options = {PARAMS: {k: repr(v) for k, v in getattr(module, "PARAMS", {}).items()}}
        args = self._arguments(options)
        return self._job(module.tune(args) if hasattr(module, "tune") else args, options)

    def conversion(self, options: Options) -> Conversion | None:
        found, variant = super().conversion(options), self._variant(options)
        return replace(found, name=f"{found.name} with {variant}") if found and variant else found

    def convert(self, options: Options) -> None:
        tuning.require_modules(args := self._arguments(options))
        # At the baseline's parameters, so that the plan is the same whichever row comes first.
        run = self._job(args, {}).call
        tuning.convert(args, run, self.converted_with(options), self._variant(options))

    def with_quality(self) -> Self:
        if not self._may_hold_modules:
            raise InputError(
                f"{self.name} is given no PyTorch module, so it has no lower precision to try; "
                "pass the model as an argument or return it from setup=, or leave quality= out."
            )
        return super().with_quality()

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return with_backend(super().runtimes(configuration, loaded), configuration)

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        settings = program_space(loaded, machine, objective)
        if MODULES not in loaded:
            return settings
        return [*self.model_rows(loaded), *settings, *self.last_rows()]

    def missing(self, loaded: Collection[str]) -> list[str]:
        return super().missing(loaded) if MODULES in {*loaded, *findings_in(self.args)} else []

    def parameters(self) -> dict[str, Any]:
        return {"tunable": True} if self._may_hold_modules else {}

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        if _changes_models(options):
            return model_snippet(parameters, options, "")
        return _UNCHANGED if parameters.get("tunable") else ""

    def _takers(self, name: str) -> dict[str, object]:
        """Which of "fn" and "setup" get a parameter, each with its default."""
        sampled = max(len(sample.args) for sample in self.samples) if self.samples else 0
        found = {"fn": keyword_of(self.fn, len(self.args) + bool(self.setup) + sampled, name)}
        if self.setup:
            found["setup"] = keyword_of(self.setup, 0, name)
        named = {taker: each.default for taker, each in found.items() if each and each.is_named}
        through_kwargs = [taker for taker, each in found.items() if each]
        return named or dict.fromkeys(through_kwargs[:1], NO_DEFAULT)

    def param_default(self, name: str) -> object:
        if not (takers := self._takers(name)):
            nor = f", and neither does {_name(self.setup)}" if self.setup else ""
            raise InputError(
                f"{self.name} takes no keyword {name} beside the arguments given{nor}; "
                "remove it from the arguments, add it to the function, or correct it in params=."
            )
        return next((each for each in takers.values() if each is not NO_DEFAULT), NO_DEFAULT)

    def digest(self) -> str:
        from cputune.workloads.pickling import digest_of

        parts = (self.fn, self.args, self.setup)
        return digest_of((*parts, self.samples) if self.samples else parts)


def function(
    fn: Callable[..., object], *args: Any, setup: Callable[..., object] | None = None
) -> Function:
    """One call is `fn(*args)`; with `setup` it is `fn(setup(), *args)`.

    `setup` runs once in each worker, untimed. Use it for what cannot be pickled.
    """
    from cputune.workloads.pickling import dump

    for name, given in (("fn", fn), ("setup", setup or fn)):
        if not callable(given):
            raise InputError(
                f"{name} is a {type(given).__name__}, which cannot be called; "
                "pass the function itself, without parentheses."
            )
    workload = Function(fn, args, setup)
    dump(workload)
    return workload
