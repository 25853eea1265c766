"""Every kind of workload by name: cputune's own, and those that other packages register."""

from importlib import import_module
from typing import TYPE_CHECKING

from cputune import plugins
from cputune.errors import CputuneError

if TYPE_CHECKING:
    from cputune.records.header import WorkloadRecord
    from cputune.workloads.base import Workload

_BUILT_IN = {
    "gemm": "layers.dense:Gemm",
    "fc": "layers.dense:FullyConnected",
    "rnn": "layers.rnn:Recurrent",
    "function": "function.workload:Function",
    "command": "command.workload:Command",
    "service": "service.workload:Service",
    "onnx_model": "models.onnx_model:OnnxModel",
    "torch_module": "models.torch_module:TorchModule",
}


def kinds() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *plugins.names("workloads")]))


def qualified_kind(kind: str, module: str) -> str:
    """Another package's class gets that package's name in front of a kind that cputune has too."""
    package = module.partition(".")[0]
    return f"{package}.{kind}" if kind in _BUILT_IN and package != "cputune" else kind


def workload_class(kind: str) -> "type[Workload]":
    """The plain Workload stands in for a kind that nothing here registers."""
    from cputune.workloads.base import Workload

    found: object = Workload
    if kind in _BUILT_IN:
        module, _, name = _BUILT_IN[kind].partition(":")
        found = getattr(import_module(f"cputune.workloads.{module}"), name)
    elif kind in plugins.names("workloads"):
        found = plugins.load("workloads", kind)
    if not (isinstance(found, type) and issubclass(found, Workload)):
        raise CputuneError(f"the entry point {kind} is no subclass of ct.Workload; make it one.")
    return found


def saved_class(record: "WorkloadRecord") -> "type[Workload]":
    """The class that wrote a result. Functions with and without a model share one kind."""
    if record.kind == "function" and record.parameters.get("tunable"):
        from cputune.workloads.function.knobs import KnobFunction

        return KnobFunction
    return workload_class(record.kind)
