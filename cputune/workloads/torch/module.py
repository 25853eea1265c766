"""ct.torch_module: one forward pass of a PyTorch module, in inference mode."""

import inspect
import time
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.machine import Machine
from cputune.settings.axes import DYNAMIC, FUSED, PACKED, PROCESS_AXES, RULE
from cputune.settings.axis import Axis, Configuration
from cputune.settings.defaults import variations
from cputune.settings.launch import Options
from cputune.settings.runtimes import GNU_OPENMP, INTEL_OPENMP, PYTORCH, Runtime
from cputune.settings.space import Grid
from cputune.workloads.base import Workload
from cputune.workloads.job import Inspection, Job
from cputune.workloads.torch.layer import _blank_layer, _layer_class, _watch
from cputune.workloads.torch.rewrite import _rewrite
from cputune.workloads.torch.team import _granted, _keep_full_team, _openmp
from cputune.workloads.values import is_a
from cputune.workloads.watched import WatchedJob

PRECISION = Axis("precision", ("float32", "bfloat16"), "The number format of the arithmetic.")
PRIVATE_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")

_CARRIED: tuple[Any, ...] = (
    _openmp,
    _granted,
    _keep_full_team,
    _watch,
    _blank_layer,
    _layer_class,
    _rewrite,
)
_IMPORTS = "import functools\nimport math\n"
_TUNE = '''\
def tune(module):
    """A copy of `module` with the measured changes. They act under torch.inference_mode()."""
    import copy

    import torch

    with torch.inference_mode(False):  # or its weights could not be updated outside that mode
        holder = torch.nn.Sequential(copy.deepcopy(module)).eval()
        _rewrite(holder, **options())
    return holder[0]
'''


class _ModuleJob(WatchedJob):
    def __init__(self, workload: "TorchModule", options: Options) -> None:
        import torch

        if options.keys() & {PACKED.name, FUSED.name} and not (
            torch.backends.mkldnn.is_available()
            and all(hasattr(torch.ops.mkldnn, name) for name in PRIVATE_OPERATORS)
        ):
            raise UnsupportedError(
                f"PyTorch {torch.__version__} lacks the private oneDNN operators "
                f"{' and '.join(PRIVATE_OPERATORS)}."
            )
        if options and not hasattr(torch._C, "_is_cow_tensor"):
            raise UnsupportedError(
                f"PyTorch {torch.__version__} cannot tell when a weight changes; upgrade it."
            )
        holder = torch.nn.Sequential(workload.module).eval()  # the module may itself be a layer
        started = time.perf_counter()
        try:
            self._layers = _rewrite(holder, **options) if options else []
        except RuntimeError as error:  # such as bfloat16 on a CPU without it
            raise UnsupportedError("PyTorch cannot make such layers on this CPU.") from error
        self._pack_s = time.perf_counter() - started if PACKED.name in options else None
        self._options = options
        self._used: list[Any] = []
        self._mode = torch.inference_mode()
        self._mode.__enter__()  # for the rest of the worker's life
        super().__init__(holder[0], workload.inputs, workload.keywords)

    def first(self) -> object:
        """Note which new layers really run: some modules read the weights and skip the layer."""

        def noting(layer: Any, *inputs: Any, **keywords: Any) -> Any:
            del layer.forward
            output = layer.forward(*inputs, **keywords)
            if layer.is_tuned:
                self._used.append(layer)
            return output

        for layer in self._layers:
            layer.forward = partial(noting, layer)
        return self.call()

    def inspect(self) -> Inspection:
        import torch

        fusions = Counter(layer.post_op[0] for layer in self._used if layer.post_op[0] != "none")
        if self._options and not self._used:
            raise UnsupportedError("this module runs no float32 linear layer that can be changed.")
        if FUSED.name in self._options and not fusions:
            raise UnsupportedError("no linear layer here is directly followed by an activation.")
        listed = ", ".join(f"{count} linear+{name}" for name, count in fusions.items())
        return Inspection(
            threads={PYTORCH.name: torch.get_num_threads()},
            facts={"fusions": listed or "none", "layers replaced": str(len(self._used))},
            pack_s=self._pack_s,
            notes=self.notes,
        )


class TorchModule(Workload):
    kind = "torch_module"
    axes = (*PROCESS_AXES, PACKED, FUSED, PRECISION, DYNAMIC, RULE)

    def __init__(self, module: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.module, self.inputs, self.keywords = module, inputs, keywords
        tensors = [v for v in (*inputs, *keywords.values()) if is_a(v, "torch", "Tensor")]
        shapes = ["x".join(map(str, tensor.shape)) for tensor in tensors[:1]]
        self.name = " ".join([type(module).__name__, *shapes])
        self.program = f"{type(module).__name__} in PyTorch"
        self.code = f"ct.torch_module(module, *inputs{', **keywords' if keywords else ''})"

    def prepare(self, options: Options) -> Job:
        return _ModuleJob(self, options)

    def digest(self) -> str:
        from cputune.workloads.pickling import digest_of

        return digest_of((self.module, self.inputs, self.keywords))

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return [PYTORCH, *(r for r in (GNU_OPENMP, INTEL_OPENMP) if r.name in loaded)]

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        defaults = {PACKED.name: False, FUSED.name: False, PRECISION.name: "float32"}
        return {a: configuration[a] for a, v in defaults.items() if configuration.get(a, v) != v}

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        return [
            {PACKED.name: [True], FUSED.name: [False, True]},
            *variations(self.runtimes({}, loaded), machine, objective),
        ]

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        return "\n\n".join([_IMPORTS, *map(inspect.getsource, _CARRIED), _TUNE])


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
