"""A worker's side of tuning the PyTorch modules in an object, and reading back what ran."""

import ast
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cputune.errors import UnsupportedError
from cputune.models.backends import (
    BACKEND,
    CHANNELS_LAST,
    FLOAT32,
    ONNXRUNTIME,
    OPENVINO,
    PRECISION,
    RUNTIME_OF,
    is_calibrated,
)
from cputune.runtime.pytorch.copying import _copied, _search
from cputune.runtime.pytorch.rewrite import _rewritten
from cputune.settings.axes import FUSED, PACKED
from cputune.settings.launch import Options
from cputune.settings.runtimes import PYTORCH
from cputune.workloads.job import SCRATCH_VARIABLE, Inspection

PRIVATE_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")
SHOWN_REFUSALS = 2
CALLS_FACT = "converted calls"
"""Its text is a Python literal, which the exported snippet takes up."""


def require_modules(holder: Any) -> None:
    if not _search(holder)[0]:
        raise UnsupportedError(
            "no PyTorch module is among the arguments or in what setup returns; pass the model "
            "in one of those ways."
        )


class Layers:
    """Packed and fused layers, or channels last, in PyTorch itself."""

    def __init__(self, holder: Any, options: Options) -> None:
        """It changes `holder`, which is left in `self.holder`."""
        import torch

        if options.keys() & {PACKED.name, FUSED.name} and not (
            torch.backends.mkldnn.is_available()
            and all(hasattr(torch.ops.mkldnn, name) for name in PRIVATE_OPERATORS)
        ):
            raise UnsupportedError(
                f"PyTorch {torch.__version__} lacks the private oneDNN operators "
                f"{' and '.join(PRIVATE_OPERATORS)}."
            )
        self._replaces = bool(options.keys() & {PACKED.name, FUSED.name, PRECISION.name})
        if self._replaces and not hasattr(torch._C, "_is_cow_tensor"):
            raise UnsupportedError(
                f"PyTorch {torch.__version__} cannot tell when a weight changes; upgrade it."
            )
        started = time.perf_counter()
        try:
            self.holder, layers = _rewritten(holder, options)
        except RuntimeError as error:  # such as bfloat16 on a CPU without it
            raise UnsupportedError("PyTorch cannot make such layers on this CPU.") from error
        self._pack_s = time.perf_counter() - started if PACKED.name in options else None
        self._options = options
        self._used: list[Any] = []
        for layer in layers:  # some modules read a layer's weights and skip the layer
            layer.forward = partial(self._noting, layer)

    def _noting(self, layer: Any, *inputs: Any, **keywords: Any) -> Any:
        vars(layer).pop("forward", None)
        output = layer.forward(*inputs, **keywords)
        if layer.is_tuned:
            self._used.append(layer)
        return output

    def inspect(self) -> Inspection:
        import torch

        fusions = Counter(layer.post_op[0] for layer in self._used if layer.post_op[0] != "none")
        if self._replaces and not self._used:
            raise UnsupportedError("this module runs no float32 linear layer that can be changed.")
        if FUSED.name in self._options and not fusions:
            raise UnsupportedError("no linear layer here is directly followed by an activation.")
        if CHANNELS_LAST.name in self._options and not any(
            weight.dim() == 4 for root in _search(self.holder)[0] for weight in root.parameters()
        ):
            raise UnsupportedError("this module has no two-dimensional convolution.")
        listed = ", ".join(f"{count} linear+{name}" for name, count in fusions.items())
        return Inspection(
            threads={PYTORCH.name: torch.get_num_threads()},
            facts={"fusions": listed or "none", "layers replaced": str(len(self._used))},
            pack_s=self._pack_s,
        )


def _plan_file(variant: str, options: Options) -> Path:
    """`variant` tells apart the models that one workload's parameters can make."""
    key = repr((variant, options[BACKEND.name], options.get(PRECISION.name, FLOAT32)))
    name = hashlib.sha256(key.encode()).hexdigest()[:16]
    return Path(os.environ[SCRATCH_VARIABLE], f"plan-{name}.json")


def _not_converted(reasons: Sequence[str]) -> UnsupportedError:
    why = "; ".join(reasons) or "no PyTorch module in the arguments or from setup is called"
    return UnsupportedError(f"not converted ({why}).")


def convert(holder: Any, run: Callable[[], object], rows: Sequence[Options], variant: str) -> None:
    """Records `run`, fills the cache for each of `rows`, and leaves their plans to the workers."""
    from cputune.models.pytorch.recording import choose, record

    twin = _copied(holder)  # as tune() will find it: before any call
    recorded = record(holder, run, scaled=any(map(is_calibrated, rows)))
    plans = [choose(twin, recorded, options) for options in rows]
    if not any(plan.calls for plan in plans):
        raise _not_converted(plans[0].refusals[:SHOWN_REFUSALS])
    for options, plan in zip(rows, plans, strict=True):
        _plan_file(variant, options).write_text(json.dumps([repr(plan.calls), plan.refusals]))


class Converted:
    """Modules that run on another backend, through the code that the snippet carries."""

    def __init__(self, holder: Any, options: Options, variant: str) -> None:
        from cputune.runtime.pytorch.dropin import _convert_all

        self._calls, self._refusals = json.loads(_plan_file(variant, options).read_text())
        self.holder, self._options = holder, options
        self._forwards = _convert_all(holder, ast.literal_eval(self._calls), options)
        if not self._forwards:
            raise _not_converted(self._refusals[:SHOWN_REFUSALS])

    def inspect(self) -> Inspection:
        import torch

        from cputune.workloads.models import facts as told

        uncovered = [forward.uncovered for forward in self._forwards if forward.uncovered]
        if not (used := [forward for forward in self._forwards if forward.converted_calls]):
            raise _not_converted(list(map(str, uncovered)))
        backend, threads = self._options[BACKEND.name], {PYTORCH.name: torch.get_num_threads()}
        model = next(iter((used[0]._routes or {}).values())).model
        runner = list(model.opened.values())[-1]
        if backend == OPENVINO:
            facts = told.openvino_facts(runner.compiled)
            threads[RUNTIME_OF[backend].name] = told.openvino_threads(runner.compiled)
        elif backend == ONNXRUNTIME:
            facts = told.onnxruntime_facts(model.path, self._options)
            threads[RUNTIME_OF[backend].name] = runner.threads
        else:
            facts = told.inductor_facts(model.path)
        facts[CALLS_FACT] = self._calls
        if left := [*self._refusals[:1], *map(str, uncovered)]:
            facts["left to PyTorch"] = "; ".join(left)
        return Inspection(threads=threads, facts=facts)
