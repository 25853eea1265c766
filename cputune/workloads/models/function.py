"""A function whose arguments, or what its setup returns, may hold models."""

import copy
from collections.abc import Callable, Collection, Sequence
from types import ModuleType
from typing import Any, Self

from cputune.hardware.machine import Machine
from cputune.models.adapter import Adapter
from cputune.models.generation.adapter import CAN_GENERATE, GENERATES, uses_engine
from cputune.models.kinds import adapter_for, findings_in, function_adapters
from cputune.models.pytorch.adapter import MODEL_AXES, NARROW
from cputune.models.tabular.adapter import CONVERTIBLE, ESTIMATORS, MOSTLY, leaf_precision
from cputune.models.tabular.share import with_share
from cputune.runtime.generation.finding import generating_models
from cputune.settings.axis import Configuration
from cputune.settings.defaults import program_space
from cputune.settings.launch import Options
from cputune.settings.runtimes import Runtime
from cputune.settings.space import Grid
from cputune.workloads.base import Workload
from cputune.workloads.function.workload import Function, FunctionJob
from cputune.workloads.job import Job
from cputune.workloads.models.base import ModelWorkload

_UNCHANGED = '''\
def tune(model):
    """The measured settings change no model, so this hands it back as it is."""
    return model
'''


class ModelFunction(ModelWorkload, Function):
    kind = "function"
    axes = (*Workload.axes, *MODEL_AXES)
    first_axes = frozenset(axis.name for axis in MODEL_AXES)
    adapter = adapter_for(())
    plain_snippet = _UNCHANGED

    def __init__(
        self, fn: Callable[..., object], args: tuple[Any, ...], setup: Callable[..., object] | None
    ) -> None:
        super().__init__(fn, args, setup)
        self._note(findings_in(self.given))
        is_open = setup or CAN_GENERATE in self._found  # Only a call shows which adapter applies.
        self.axes = self.adapter.with_backends(self.axes, *(function_adapters() if is_open else ()))

    def _note(self, found: Collection[str]) -> None:
        self._found = set(found)
        self.adapter = adapter_for(found, may_be_narrow=bool(self.setup) or NARROW in found)

    def with_findings(self, findings: Collection[str]) -> Self:
        twin = copy.copy(self)
        twin._note({*self._found, *findings})
        return twin

    @classmethod
    def saved_adapter(cls, parameters: dict[str, Any]) -> Adapter:
        return adapter_for([str(parameters.get("models"))])

    def holder(self, options: Options) -> Any:
        holder = self.arguments(options)
        self._note(findings_in(holder) | ({GENERATES} if uses_engine(options) else set()))
        return holder

    def run(self, holder: Any) -> object:
        return self.job_on(holder, {}).call()

    def _watched_job(self, holder: Any, options: Options) -> FunctionJob:
        """Two versions of a function may well write other text, so theirs is left alone."""
        if self.is_version or not (models := generating_models(holder)):
            return self.job_on(holder, options)
        from cputune.workloads.models.generating import GeneratingJob, Watch

        watch, twin = Watch(models, options, self._scratch(options), self.measure), copy.copy(self)
        twin.job_class = GeneratingJob
        job = twin.job_on(holder, options)
        assert isinstance(job, GeneratingJob)
        job.watch = watch
        return job

    def shipped_job(self, holder: Any, options: Options, module: ModuleType) -> Job:
        measured = dict(module.options()) if hasattr(module, "options") else {}
        return self._watched_job(holder, measured | dict(options))

    def job_on(self, args: tuple[Any, ...], options: Options) -> FunctionJob:
        job = super().job_on(args, options)
        job.precision = leaf_precision(args)
        return job

    def job(self, holder: Any, options: Options) -> Job:
        job = self._watched_job(holder, options)
        job.findings = self._found
        job.precision = job.precision or self.adapter.precision_of(holder)
        if CONVERTIBLE in self._found and not options:
            self._note_share(job, holder)
        return job

    def _note_share(self, job: FunctionJob, holder: Any) -> None:
        """Have the baseline's first call find out whether it does little but call estimators."""
        call = job.first

        def first() -> object:
            output, is_mostly = with_share(call, self.fn, holder)
            job.findings = {*job.findings, MOSTLY} if is_mostly else job.findings
            return output

        vars(job)["first"] = first

    def variant(self, options: Options) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self.params_for("setup", options).items())

    def prepare(self, options: Options) -> Job:
        if not self.changes_model(options):
            return self.job(self.holder(options), options)
        job = self.tuned_job(self.holder(options), options)
        del self.args, self.fn  # A program keeps only the tuned copy, so the worker must too.
        return job

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return self.with_pool(super().runtimes(configuration, loaded), configuration)

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        settings = program_space(loaded, machine, objective)
        if self.adapter.finding not in loaded:
            return settings
        if (
            MOSTLY in loaded and self.adapter.finding == ESTIMATORS
        ):  # The drop-in chooses its own threads, and the rest takes no time.
            return self.adapter.first_rows(loaded, self.is_graded)
        slow = self.adapter.backend_rows(is_graded=False, slow=True)
        return [*self.adapter.first_rows(loaded, self.is_graded), *settings, *slow]

    def missing(self, loaded: Collection[str]) -> list[str]:
        return super().missing(loaded) if self.adapter.finding in {*loaded, *self._found} else []

    def parameters(self) -> dict[str, Any]:
        return {"tunable": True, "models": self.adapter.finding}
