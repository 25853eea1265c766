"""ct.torch_module: one forward pass of a PyTorch module, in inference mode."""

import copy
from collections.abc import Collection, Iterable, Sequence
from types import ModuleType
from typing import Any, Self

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.machine import Machine
from cputune.models.backends import BACKEND, BATCH, OPENVINO, with_backend
from cputune.models.pytorch import adapter as tuning
from cputune.models.samples import Sample, SampledJob, checked_samples
from cputune.runtime.pytorch.copying import _copied
from cputune.settings.axes import DYNAMIC, PROCESS_AXES, RULE, WAIT
from cputune.settings.axis import Configuration
from cputune.settings.defaults import variations
from cputune.settings.launch import Options
from cputune.settings.runtimes import GNU_OPENMP, INTEL_OPENMP, PYTORCH, Runtime
from cputune.settings.space import Grid
from cputune.units import counted
from cputune.workloads.job import Inspection, Job
from cputune.workloads.models.base import MODEL_AXES, HoldsModules, findings_in, model_snippet
from cputune.workloads.values import is_a


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in _tensors(part)]
    return [value] if is_a(value, "torch", "Tensor") and value.dim() else []


def _batch_of(sample: Sample) -> int:
    """The first size of the first tensor; 0 without one."""
    return next((len(tensor) for tensor in _tensors(sample)), 0)


def _batched(sample: Sample, batch: int) -> Sample:
    """Each tensor that has the batch's size first, with its items repeated or cut to `batch`."""
    size = _batch_of(sample)

    def resized(value: Any) -> Any:
        if type(value) is dict:
            return {key: resized(part) for key, part in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(resized, value))
        if is_a(value, "torch", "Tensor") and value.shape[:1] == (size,):
            return value[[index % size for index in range(batch)]]
        return value

    return Sample(resized(sample.args), resized(sample.keywords))


class _ModuleJob(SampledJob):
    def __init__(
        self,
        module: Any,
        workload: "TorchModule",
        batch: int | None = None,
        tuned: tuning.Layers | tuning.Converted | None = None,
    ) -> None:
        import torch

        calls = [_batched(call, batch) if batch else call for call in workload.calls]
        if workload.samples:
            super().__init__(module, (), {}, calls)
        else:
            super().__init__(module, *calls[0], None)
        self._tuned = tuned
        self._mode = torch.inference_mode()
        self._mode.__enter__()  # for the rest of the worker's life

    def inspect(self) -> Inspection:
        found = self._tuned.inspect() if self._tuned else Inspection()
        found.notes += self.notes
        return found


class TorchModule(HoldsModules):
    kind = "torch_module"
    runs_users_code = True
    axes = (*PROCESS_AXES, *MODEL_AXES, BATCH, DYNAMIC, RULE)
    samples: list[Sample] | None = None

    def __init__(self, module: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.module, self.inputs, self.keywords = module, inputs, keywords
        tensors = [v for v in (*inputs, *keywords.values()) if is_a(v, "torch", "Tensor")]
        shapes = ["x".join(map(str, tensor.shape)) for tensor in tensors[:1]]
        self.name = " ".join([type(module).__name__, *shapes])
        self.program = f"{type(module).__name__} in PyTorch"
        self.code = f"ct.torch_module(module, *inputs{', **keywords' if keywords else ''})"

    @property
    def calls(self) -> list[Sample]:
        return self.samples or [Sample(self.inputs, self.keywords)]

    def over(self, samples: Iterable[Any]) -> Self:
        """One call runs every sample: a tuple of arguments, or a dict of keywords.

        They take the place of the inputs. Keywords that hold no tensor are kept.
        """
        from cputune.workloads.pickling import dump

        twin = copy.copy(self)
        kept = {name: value for name, value in self.keywords.items() if not _tensors(value)}
        twin.samples = [Sample(s.args, kept | s.keywords) for s in checked_samples(samples)]
        twin.inputs, twin.keywords = (), kept
        twin.name = f"{type(self.module).__name__} over {counted(len(twin.samples), 'sample')}"
        twin.code = f"ct.torch_module(module{', **keywords' if kept else ''}).over(samples)"
        dump(twin)
        return twin

    def prepare(self, options: Options) -> Job:
        tuned: tuning.Layers | tuning.Converted
        if BACKEND.name in options:
            tuned = tuning.Converted(self._own_module(), options, "")
        else:
            tuned = tuning.Layers(self.module.eval(), options)
        return _ModuleJob(tuned.holder, self, options.get(BATCH.name), tuned)

    def _own_module(self) -> Any:
        """As tune() copies it. The worker's first copy is let go, so that it is not counted."""
        self.module = _copied(self.module).eval()
        return self.module

    def prepare_shipped(self, module: ModuleType) -> Job:
        return _ModuleJob(getattr(module, "tune", lambda same: same)(self.module.eval()), self)

    def convert(self, options: Options) -> None:
        import torch

        def run() -> None:
            with torch.inference_mode():
                for call in copy.deepcopy(self.calls):
                    self.module(*call.args, **call.keywords)

        tuning.convert(self.module.eval(), run, self.converted_with(options), "")

    def digest(self) -> str:
        from cputune.workloads.pickling import digest_of

        parts = (self.module, self.inputs, self.keywords)
        return digest_of((*parts, self.samples) if self.samples else parts)

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        own = [PYTORCH, *(r for r in (GNU_OPENMP, INTEL_OPENMP) if r.name in loaded)]
        return with_backend(own, configuration)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        told = super().options(configuration, cpus)
        if told.get(BACKEND.name) == OPENVINO and WAIT.name in configuration:
            raise UnsupportedError("wait has no effect on OpenVINO.")
        sizes = set(map(_batch_of, self.calls))
        if (batch := configuration.get(BATCH.name)) is None or sizes == {batch}:
            return told
        if 0 in sizes:
            raise UnsupportedError("batch needs a tensor among the inputs, with the items first.")
        return {**told, BATCH.name: batch}

    def items(self, configuration: Configuration) -> float | None:
        batch = configuration.get(BATCH.name)
        return sum(int(batch or _batch_of(call)) for call in self.calls) or None

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        settings = variations(self.runtimes({}, loaded), machine, objective)
        return [*self.model_rows(findings_in(self.module)), *settings, *self.last_rows()]

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        return model_snippet(parameters, options, ".eval()")


def torch_module(module: Any, /, *inputs: Any, **keywords: Any) -> TorchModule:
    """One call is `module(*inputs, **keywords)` in inference mode. Workers change only copies."""
    from cputune.workloads.pickling import dump

    if not is_a(module, "torch.nn", "Module"):
        raise InputError(
            f"module is a {type(module).__name__}, not a torch.nn.Module; "
            "for other callables use ct.function."
        )
    if elsewhere := {p.device.type for p in module.parameters()} - {"cpu"}:
        raise InputError(f"the module has weights on {min(elsewhere)}; call module.cpu() first.")
    workload = TorchModule(module, inputs, keywords)
    dump(workload)
    return workload
