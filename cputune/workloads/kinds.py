"""The class behind each kind of workload, for results that outlive their workload object."""

from importlib import import_module

from cputune.errors import InputError
from cputune.workloads.base import Workload

_MODULES = {
    "gemm": "layers.dense",
    "fc": "layers.dense",
    "rnn": "layers.rnn",
    "function": "function",
    "command": "command",
    "onnx_model": "onnx.model",
    "torch_module": "torch.module",
}


def workload_class(kind: str) -> type[Workload]:
    if kind not in _MODULES:
        raise InputError(f"this cputune has no workload of kind {kind!r}; upgrade cputune.")
    members = vars(import_module(f"cputune.workloads.{_MODULES[kind]}")).values()
    return next(m for m in members if isinstance(m, type) and vars(m).get("kind") == kind)
