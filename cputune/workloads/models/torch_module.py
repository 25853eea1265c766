"""ct.torch_module: one forward pass of a PyTorch module, in inference mode."""

import copy
from collections.abc import Collection, Iterable, Sequence
from types import ModuleType
from typing import Any, Self

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.machine import Machine
from cputune.models import backends
from cputune.models.backends import BATCH
from cputune.models.pytorch.adapter import MODEL_AXES, TorchAdapter
from cputune.settings.axes import DYNAMIC, PROCESS_AXES, RULE, WAIT
from cputune.settings.axis import Axis, Configuration
from cputune.settings.defaults import variations
from cputune.settings.launch import Options
from cputune.settings.runtimes import GNU_OPENMP, INTEL_OPENMP, PYTORCH, Runtime
from cputune.settings.space import Grid
from cputune.units import counted
from cputune.workloads.calls.samples import Sample, SampledJob, checked_samples
from cputune.workloads.data.values import is_a
from cputune.workloads.interfaces import Batched
from cputune.workloads.job import Job
from cputune.workloads.models.base import ModelWorkload

_UNCHANGED = '''\
def tune(model):
    """A copy of `model` in eval mode. The measured settings change nothing else in it."""
    import copy

    return copy.deepcopy(model).eval()
'''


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


class _InferenceJob(SampledJob):
    """Enters inference mode for as long as the job lives, so that no timed call has to."""

    def __init__(self, module: Any, calls: list[Sample], is_sampled: bool) -> None:
        import torch

        if is_sampled:
            super().__init__(module, (), {}, calls)
        else:
            super().__init__(module, *calls[0], None)
        self.mode = torch.inference_mode()
        self.mode.__enter__()


class TorchModule(ModelWorkload, Batched):
    kind = "torch_module"
    axes: tuple[Axis, ...] = (*PROCESS_AXES, *MODEL_AXES, BATCH, DYNAMIC, RULE)
    runs_users_code = True
    first_axes = frozenset(axis.name for axis in MODEL_AXES)
    adapter = TorchAdapter(evaluates=True)
    plain_snippet = _UNCHANGED
    samples: list[Sample] | None = None

    def __init__(self, module: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.module, self.inputs, self.keywords = module, inputs, keywords
        self.adapter = TorchAdapter(
            evaluates=True, may_be_narrow=bool(self.adapter.precision_of(module))
        )
        self.axes = self.adapter.with_backends(self.axes)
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
        from cputune.workloads.data.pickling import dump

        twin = copy.copy(self)
        kept = {name: value for name, value in self.keywords.items() if not _tensors(value)}
        twin.samples = [Sample(s.args, kept | s.keywords) for s in checked_samples(samples)]
        twin.inputs, twin.keywords = (), kept
        twin.name = f"{type(self.module).__name__} over {counted(len(twin.samples), 'sample')}"
        twin.code = f"ct.torch_module(module{', **keywords' if kept else ''}).over(samples)"
        dump(twin)
        return twin

    def holder(self, options: Options) -> Any:
        return self.module.eval()

    def job(self, holder: Any, options: Options) -> Job:
        batch = options.get(BATCH.name)
        calls = [_batched(call, batch) if batch else call for call in self.calls]
        job = _InferenceJob(holder, calls, bool(self.samples))
        job.precision = self.adapter.precision_of(holder)
        return job

    def prepare(self, options: Options) -> Job:
        job = self.tuned_job(self.holder(options), options)
        del self.module  # A program keeps only the tuned copy, so the worker's memory must too.
        return job

    def prepare_shipped(self, module: ModuleType) -> Job:
        tune = getattr(module, "tune", lambda same: same)
        return self.job(tune(self.holder({})), {})

    def run(self, holder: Any) -> object:
        import torch

        with torch.inference_mode():
            return [holder(*call.args, **call.keywords) for call in copy.deepcopy(self.calls)]

    def digest(self) -> str:
        from cputune.workloads.data.pickling import digest_of

        parts = (self.module, self.inputs, self.keywords)
        return digest_of((*parts, self.samples) if self.samples else parts)

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        own = [PYTORCH, *(r for r in (GNU_OPENMP, INTEL_OPENMP) if r.name in loaded)]
        return self.with_pool(own, configuration)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        told = super().options(configuration, cpus)
        backend = self.adapter.backend_in(configuration)
        if (
            backend
            and backends.pool_of(backend)
            and WAIT.name in configuration.keys() - backend.axes
        ):
            raise UnsupportedError(f"wait has no effect on {backend.label}.")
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
        first = self.adapter.first_rows(self.adapter.findings(self.module), self.is_graded)
        return [*first, *settings, *self.adapter.backend_rows(is_graded=False, slow=True)]


def torch_module(module: Any, /, *inputs: Any, **keywords: Any) -> TorchModule:
    """One call is `module(*inputs, **keywords)` in inference mode. Workers change only copies."""
    from cputune.workloads.data.pickling import dump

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
