"""ct.function: any Python function, with its data."""

import copy
import inspect
import resource
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from types import ModuleType
from typing import Any, Self

from cputune.errors import InputError
from cputune.records.profile import InnerKnob
from cputune.runtime.holders import found_in
from cputune.runtime.knobs.estimators import is_estimator
from cputune.runtime.knobs.loaders import loaders_in
from cputune.runtime.pytorch.copying import modules_in
from cputune.runtime.tabular.estimators import estimators_in
from cputune.settings.launch import Options
from cputune.settings.params import NO_DEFAULT, PARAMS
from cputune.units import counted
from cputune.workloads.base import Workload
from cputune.workloads.calls.samples import Sample, SampledJob, checked_samples
from cputune.workloads.function.inner_knobs import inner_knobs
from cputune.workloads.function.keywords import keyword_of
from cputune.workloads.job import Inspection, Job


def _ended_children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class FunctionJob(SampledJob):
    findings: Collection[str] = ()
    _children_s = 0.0

    def __init__(
        self,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        keywords: Mapping[str, Any],
        samples: list[Sample] | None,
    ) -> None:
        super().__init__(fn, args, keywords, samples)
        self._function, self._swept = fn, set(keywords)

    def objects_found(self) -> set[str]:
        return set(self.findings)

    def inner_knobs(self) -> list[InnerKnob]:
        return [knob for knob in inner_knobs(self._function) if knob.keyword not in self._swept]

    def rehearse(self) -> None:
        self._children_s = _ended_children_s()
        super().rehearse()

    def settle(self, output: object) -> object:
        self._children_s = _ended_children_s() - self._children_s
        return super().settle(output)

    def inspect(self) -> Inspection:
        found = super().inspect()
        found.unseen_processes, found.findings = self._children_s > 0, set(self.findings)
        return found


def _name(fn: object) -> str:
    return str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))


def _method_name(fn: Callable[..., object]) -> str | None:
    """The name under which a bound method's object has it, or a stand-in that wraps it."""
    if not inspect.ismethod(fn):
        return None
    found = getattr(fn.__self__, name := getattr(fn, "__name__", ""), None)
    return name if fn in (found, getattr(found, "__wrapped__", None)) else None


class Function(Workload):
    kind = "function"
    runs_users_code = True
    job_class = FunctionJob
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

    def over(self, samples: Iterable[Any]) -> Self:
        """One call runs every sample: a tuple of further arguments, or a dict of keywords."""
        from cputune.workloads.data.pickling import dump

        twin = copy.copy(self)
        twin.samples = checked_samples(samples)
        twin.name = f"{_name(self.fn)} over {counted(len(twin.samples), 'sample')}"
        twin.code = f"{self.code.removesuffix('.over(samples)')}.over(samples)"
        dump(twin)
        return twin

    def params_for(self, taker: str, options: Options) -> dict[str, Any]:
        params = self.params_in(options)
        return {name: value for name, value in params.items() if taker in self._takers(name)}

    def _owner(self) -> tuple[Any, ...]:
        """What is called, if it may be or hold a model: a method's object, or a callable object."""
        if _method_name(self.fn):
            return (self.fn.__self__,)  # type: ignore[attr-defined]
        return () if inspect.isfunction(self.fn) or inspect.isbuiltin(self.fn) else (self.fn,)

    @property
    def given(self) -> tuple[Any, ...]:
        """What `arguments` will have, as far as that is known without running `setup`."""
        return (*self._owner(), *self.args)

    def arguments(self, options: Options) -> tuple[Any, ...]:
        """The object that is called, if any, then what `setup` returns, then the arguments."""
        for fn in (self.setup, self.fn):
            # multiprocessing sends a cell's functions by name, and looks them up in __main__.
            namespace = getattr(getattr(fn, "func", fn), "__globals__", {})
            if namespace.get("__name__") == "__main__":
                vars(sys.modules["__main__"]).update(namespace)
        state = [self.setup(**self.params_for("setup", options))] if self.setup else []
        return (*self._owner(), *state, *self.args)

    def job_on(self, args: tuple[Any, ...], options: Options) -> FunctionJob:
        """The calls on what `arguments` returned, or on a tuned copy of that."""
        fn = self.fn
        if self._owner():
            name = _method_name(fn)
            fn, args = getattr(args[0], name) if name else args[0], args[1:]
        return self.job_class(fn, args, self.params_for("fn", options), self.samples)

    def prepare(self, options: Options) -> Job:
        return self.job_on(self.arguments(options), options)

    def prepare_shipped(self, module: ModuleType) -> Job:
        options = {PARAMS: {k: repr(v) for k, v in getattr(module, "PARAMS", {}).items()}}
        args = self.arguments(options)
        return self.shipped_job(
            module.tune(args) if hasattr(module, "tune") else args, options, module
        )

    def shipped_job(self, holder: Any, options: Options, module: ModuleType) -> Job:
        """The calls on what the snippet `module` has tuned."""
        return self.job_on(holder, options)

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
        from cputune.workloads.data.pickling import digest_of

        parts = (self.fn, self.args, self.setup)
        return digest_of((*parts, self.samples) if self.samples else parts)


def _has_estimator_or_loader(holder: object) -> bool:
    return bool(found_in(holder, is_estimator) or estimators_in(holder) or loaders_in(holder))


def function(
    fn: Callable[..., object], *args: Any, setup: Callable[..., object] | None = None
) -> Function:
    """One call is `fn(*args)`; with `setup` it is `fn(setup(), *args)`.

    `setup` runs once in each worker, untimed. Use it for what cannot be pickled.
    """
    from cputune.workloads.data.pickling import dump

    for name, given in (("fn", fn), ("setup", setup or fn)):
        if not callable(given):
            raise InputError(
                f"{name} is a {type(given).__name__}, which cannot be called; "
                "pass the function itself, without parentheses."
            )
    workload = Function(fn, args, setup)
    if setup or modules_in(workload.given) or _has_estimator_or_loader(workload.given):
        # It is imported late, so that a plain function loads nothing of models.
        from cputune.workloads.function.knobs import KnobFunction

        workload = KnobFunction(fn, args, setup)
    dump(workload)
    return workload
