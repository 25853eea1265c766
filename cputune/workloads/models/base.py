"""What a workload that holds PyTorch modules does in the parent: its rows, options and snippet."""

import ast
import copy
from collections.abc import Collection
from typing import Any, Self

from cputune.errors import InputError, UnsupportedError
from cputune.models import backends
from cputune.models.backends import (
    BACKEND,
    BFLOAT16,
    CHANNELS_LAST,
    FLOAT32,
    INDUCTOR,
    INT8,
    ONNXRUNTIME,
    OPENVINO,
    PRECISION,
    TORCH,
)
from cputune.models.pytorch.adapter import CALLS_FACT
from cputune.records.header import Conversion
from cputune.runtime.pytorch.copying import _search
from cputune.settings.axes import FUSED, PACKED
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.space import Grid
from cputune.workloads.base import Workload

MODEL_AXES = (BACKEND, PRECISION, PACKED, FUSED, CHANNELS_LAST)
MODULES, LINEAR, CONVOLUTIONS = "PyTorch modules", "linear layers", "convolutions"
# Roughly, for models of tens of millions of weights, starting the worker included.
EXPORT_S, COMPILE_S = 15.0, 60.0

_REWRITE = '''\
def tune(model):
    """A copy of `model` with the measured changes. They act under torch.inference_mode()."""
    return _rewritten(_copied(model){evaluated}, options())[0]
'''
_CONVERT = '''\
# The modules to convert, each with the calls that the sweep saw. "~" marks a size that varied.
# Numbers after a tensor are the mean and standard deviation that int8 is calibrated for.
CALLS = {calls}


def tune(model):
    """A copy of `model` whose modules run on the measured backend, under torch.inference_mode().

    The first time that it meets these weights, it converts them, which takes some seconds.
    """
    twin = _copied(model){evaluated}
    _convert_all(twin, CALLS, options())
    return twin
'''


def findings_in(holder: Any) -> set[str]:
    """Which changes could pay: those to layers that hold a tenth of the weights or more."""
    if not (modules := _search(holder)[0]):
        return set()
    import torch

    sizes = dict.fromkeys((MODULES, LINEAR, CONVOLUTIONS), 0)
    for layer in (layer for module in modules for layer in module.modules()):
        own = sum(weight.numel() for weight in layer.parameters(recurse=False))
        sizes[MODULES] += own
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            sizes[LINEAR if isinstance(layer, torch.nn.Linear) else CONVOLUTIONS] += own
    return {name for name, size in sizes.items() if size and size >= sizes[MODULES] / 10}


def model_snippet(parameters: dict[str, Any], options: Options, evaluated: str) -> str:
    """`evaluated` is what follows the copy, such as ".eval()"."""
    from pprint import pformat

    from cputune.workloads.models.carry import carried

    if BACKEND.name not in options:
        return f"{carried('runtime.pytorch.rewrite')}\n\n{_REWRITE.format(evaluated=evaluated)}"
    try:
        calls = dict(ast.literal_eval(parameters["facts"][CALLS_FACT]))
    except (KeyError, ValueError, TypeError, SyntaxError):
        raise InputError("this row was never converted; export one that was measured.") from None
    listed = pformat(calls, width=88, sort_dicts=False).replace("\n", "\n        ")
    return f"{carried('runtime.pytorch.dropin')}\n\n{_CONVERT.format(calls=listed, evaluated=evaluated)}"


class HoldsModules(Workload):
    first_axes = frozenset(axis.name for axis in MODEL_AXES)
    is_graded = False
    """Whether a floor on quality allows lower precisions."""

    def with_quality(self) -> Self:
        twin = copy.copy(self)
        twin.is_graded = True
        return twin

    def complete(self, configuration: Configuration) -> Configuration:
        return backends.completed(configuration, TORCH)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        backend = str(configuration.get(BACKEND.name, TORCH))
        precision = backends.checked_precision(configuration, backend, exported=True)
        flags = {a.name: True for a in (PACKED, FUSED, CHANNELS_LAST) if configuration.get(a.name)}
        lower = {} if precision == FLOAT32 else {PRECISION.name: precision}
        if backend == TORCH:
            return {**flags, **lower}
        # The others pack, fuse and lay out by themselves.
        if backend != INDUCTOR:
            pool = backends.pool_options(configuration, cpus, backend)
            return {BACKEND.name: backend, **lower, **pool}
        if not all(configuration.get(axis.name, True) for axis in (PACKED, FUSED)):
            raise UnsupportedError("inductor always packs and fuses.")
        return {BACKEND.name: backend}

    def model_rows(self, found: Collection[str]) -> list[Grid]:
        """The rows that go before the process's settings."""
        rows = backends.default_rows(exported=True, graded=self.is_graded)
        if CONVOLUTIONS in found and LINEAR not in found:  # it quantises only matrix products
            useless = {BACKEND.name: [ONNXRUNTIME], PRECISION.name: [INT8]}
            rows = [row for row in rows if row != useless]
        if LINEAR in found:
            lacks_openvino = backends.lacking(OPENVINO, exported=True)
            if self.is_graded and backends.has_bfloat16() and lacks_openvino:
                rows.append({PACKED.name: [True], PRECISION.name: [BFLOAT16]})
            rows.append({PACKED.name: [True], FUSED.name: [None, True]})
        return [*rows, {CHANNELS_LAST.name: [True]}] if CONVOLUTIONS in found else rows

    def last_rows(self) -> list[Grid]:
        return [] if backends.lacking(INDUCTOR, exported=True) else [{BACKEND.name: [INDUCTOR]}]

    def converted_with(self, options: Options) -> list[Options]:
        """The rows that one conversion serves. A worker's start costs more than another backend."""
        own = {a: options[a] for a in (BACKEND.name, PRECISION.name) if a in options}
        rows = backends.usual(exported=True, graded=self.is_graded)
        later = [row for row in rows if INT8 in row][1:]  # quantising is slow
        shared: list[Options] = [
            {BACKEND.name: backend} | ({} if precision == FLOAT32 else {PRECISION.name: precision})
            for backend, precision in rows
            if (backend, precision) not in later
        ]
        return shared if own in shared else [own]

    def conversion(self, options: Options) -> Conversion | None:
        if BACKEND.name not in options:
            return None
        rows = self.converted_with(options)
        name = " and ".join(dict.fromkeys(row[BACKEND.name] for row in rows))
        if len(rows) == 1 and PRECISION.name in options:
            name += f" in {options[PRECISION.name]}"
        return Conversion(name, COMPILE_S if name == INDUCTOR else EXPORT_S)

    def missing(self, loaded: Collection[str]) -> list[str]:
        return backends.missing(exported=True, graded=self.is_graded)
