"""PyTorch modules in a sweep. The holder is a module, or any object that has some."""

import ast
import functools
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from cputune.errors import UnsupportedError
from cputune.models import backends, shipping
from cputune.models.adapter import Adapter, Run, Scratch, Seen, conversion_of, not_converted
from cputune.models.backends import BACKEND, BFLOAT16, FLOAT32, INT8, PRECISION
from cputune.runtime.host import has_bfloat16
from cputune.runtime.pytorch.copying import copied, modules_in
from cputune.settings.axes import FLAG, FUSED, PACKED
from cputune.settings.axis import Axis, Configuration
from cputune.settings.launch import Options
from cputune.settings.runtimes import PYTORCH
from cputune.settings.space import Grid

CHANNELS_LAST = Axis(
    "channels_last",
    FLAG,
    "Keep a pixel's channels side by side in memory, for PyTorch's convolutions.",
    label="Storing channels last",
    words=("channels first", "channels last"),
)
MODEL_AXES = (BACKEND, PRECISION, PACKED, FUSED, CHANNELS_LAST)
MODULES, LINEAR, CONVOLUTIONS, NARROW = (
    "PyTorch modules",
    "linear layers",
    "convolutions",
    "16 bits",
)
CALLS_FACT, OUTPUTS_FACT = "converted calls", "float32 outputs"
"""The text of each is a Python literal, which the exported snippet takes up."""
SHOWN_REFUSALS = 2

_TUNE = '''\
# What the sweep saw of the modules. "~" marks a size that varied between calls.
{measured}


def tune(model):
    """A faster copy of `model`. Call that under torch.inference_mode()."""
    return _runtime("pytorch.tuning").tune(model, options(), MODEL, FILES)
'''


def changes_model(options: Options) -> bool:
    return any(axis.name in options for axis in MODEL_AXES)


def torch_threads() -> dict[str, int]:
    return {PYTORCH.name: sys.modules["torch"].get_num_threads()}


class TorchAdapter(Adapter):
    finding = MODULES
    own_backend, own_precisions = "torch", (FLOAT32, BFLOAT16)
    graph_formats: ClassVar[tuple[str, ...]] = ("onnx", "pt2")
    exporters = ("onnxscript",)

    def __init__(self, *, evaluates: bool, may_be_narrow: bool = True) -> None:
        """With `evaluates`, the holder is a module that `tune()` puts in eval mode."""
        self._measured = {"evaluated": True} if evaluates else {}
        self._may_be_narrow = may_be_narrow

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        precision = configuration.get(PRECISION.name)
        lower = {} if precision in (None, FLOAT32) else {PRECISION.name: precision}
        flags = {a.name: True for a in (PACKED, FUSED, CHANNELS_LAST) if configuration.get(a.name)}
        if backend := self.backend_in(configuration):  # It packs, fuses and lays out by itself.
            pool = backends.pool_options(configuration, cpus, backend)
            return {BACKEND.name: backend.name, **lower, **pool}
        is_widened = precision and self._may_be_narrow and flags.keys() <= {CHANNELS_LAST.name}
        return {**flags, **({PRECISION.name: precision} if is_widened else lower)}

    def converts(self, options: Options) -> bool:
        return BACKEND.name in options

    def findings(self, holder: Any) -> set[str]:
        """The kinds of layer that hold a tenth of the weights or more."""
        if not (modules := modules_in(holder)):
            return set()
        import torch

        sizes = Counter[str]()
        for layer in (layer for module in modules for layer in module.modules()):
            for weight in layer.parameters(recurse=False):
                is_narrow = weight.dtype in (torch.float16, torch.bfloat16)
                kinds = {
                    MODULES: True,
                    NARROW: is_narrow,
                    LINEAR: isinstance(layer, torch.nn.Linear),
                }
                kinds[CONVOLUTIONS] = isinstance(layer, torch.nn.Conv2d)
                sizes.update({kind: weight.numel() for kind, holds in kinds.items() if holds})
        return {kind for kind, size in sizes.items() if size and size >= sizes[MODULES] / 10}

    def precision_of(self, holder: Any) -> str:
        dtypes = {str(weight.dtype) for root in modules_in(holder) for weight in root.parameters()}
        return next((name for name in (BFLOAT16, "float16") if f"torch.{name}" in dtypes), "")

    def first_rows(self, found: Collection[str], is_graded: bool) -> list[Grid]:
        rows: list[Grid] = [{PRECISION.name: [FLOAT32]}] if NARROW in found else []
        usual = self.usual_conversions(is_graded)
        rows += self.backend_rows(is_graded)
        if CONVOLUTIONS in found and LINEAR not in found:  # It quantises only matrix products.
            useless = {BACKEND.name: ["onnxruntime"], PRECISION.name: [INT8]}
            rows = [row for row in rows if row != useless]
        if LINEAR in found:
            if is_graded and has_bfloat16() and all(each != BFLOAT16 for _, each in usual):
                rows.append({PACKED.name: [True], PRECISION.name: [BFLOAT16]})
            rows.append({PACKED.name: [True], FUSED.name: [None, True]})
        return [*rows, {CHANNELS_LAST.name: [True]}] if CONVOLUTIONS in found else rows

    def snippet(self, parameters: Mapping[str, Any], options: Options) -> str:
        measured: dict[str, Any] = dict(self._measured)
        if OUTPUTS_FACT in parameters.get("facts", {}):
            measured["float32_outputs"] = shipping.literal_fact(parameters, OUTPUTS_FACT)
        if self.converts(options):
            # Result files of version 2 have two figures for calibration after a tensor's shape.
            calls = re.sub(r"\] [^']*'", "]'", repr(shipping.literal_fact(parameters, CALLS_FACT)))
            measured["calls"] = ast.literal_eval(calls)
        tune = _TUNE.format(measured=shipping.assignment("MODEL", measured))
        return tune + shipping.LOAD if self.converts(options) else tune

    def snippet_files(
        self, parameters: Mapping[str, Any], options: Options
    ) -> dict[str, Path | bytes]:
        backend, precision = options.get(BACKEND.name), options.get(PRECISION.name, FLOAT32)
        exporters = ("onnx", *self.exporters)
        return shipping.folder_files(
            parameters["facts"], backend, precision, exporters, ["pytorch"]
        )

    def _seen_of(self, holder: Any, run: Run, scratch: Scratch) -> dict[str, Any]:
        """The `measured` that the runtime takes, without the calls."""
        if not modules_in(holder):
            raise UnsupportedError(
                "no PyTorch module or fitted estimator is among the arguments or in what setup "
                "returns; pass the model in one of those ways."
            )
        from cputune.models.pytorch.recording import float32_outputs

        outputs = self.precision_of(holder) and scratch.once(
            "outputs", lambda: float32_outputs(copied(holder), run)
        )
        return self._measured | ({"float32_outputs": outputs} if outputs else {})

    def _plans(self, holder: Any, run: Run, rows: Sequence[Options], scratch: Scratch) -> list[Any]:
        measured = self._seen_of(holder, run, scratch)

        @functools.cache
        def converter() -> Any:
            from cputune.models.pytorch.recording import Converter, record
            from cputune.runtime.pytorch.tuning import prepared

            recorded = record(prepared(holder, rows[0], measured), run)
            return Converter(prepared(holder, rows[0], measured), recorded)  # as tune() finds it

        return [
            scratch.once(conversion_of(row, self.own_backend), lambda: converter().plan(row))  # noqa: B023
            for row in rows
        ]

    @staticmethod
    def _refusal(plan: Mapping[str, Any]) -> UnsupportedError:
        never = "no PyTorch module in the arguments or from setup is called"
        return not_converted(plan["refusals"][:SHOWN_REFUSALS] or [never])

    def convert(self, holder: Any, run: Run, rows: Sequence[Options], scratch: Scratch) -> None:
        plans = self._plans(holder, run, rows, scratch)
        if not any(plan["entries"] for plan in plans):
            raise self._refusal(plans[0])

    def stand_in(
        self, holder: Any, run: Run, options: Options, scratch: Scratch
    ) -> tuple[Any, Callable[[], Seen]]:
        if not changes_model(options):
            return holder, lambda: Seen(torch_threads(), {"fusions": "none"})
        measured = self._seen_of(holder, run, scratch)
        plan: dict[str, Any] = {"entries": []}
        from cputune.runtime.pytorch.tuning import tuned

        if self.converts(options):
            if not (plan := self._plans(holder, run, [options], scratch)[0])["entries"]:
                raise self._refusal(plan)
            measured["calls"] = ast.literal_eval(plan["calls"])
        started = time.perf_counter()
        try:
            twin, parts, problems = tuned(
                holder, options, measured, list(map(Path, plan["entries"]))
            )
        except RuntimeError as error:  # Such as bfloat16 on a CPU without it.
            raise UnsupportedError("PyTorch cannot make such layers on this CPU.") from error
        if problems and not parts:
            raise UnsupportedError(f"{problems[0]}.")
        pack_s, layers = (
            time.perf_counter() - started,
            _UsedLayers([] if "calls" in measured else parts),
        )

        def read_back() -> Seen:
            if self.converts(options):
                seen = shipping.read_back(parts, options, (), scratch)
                seen.facts[CALLS_FACT] = plan["calls"]
                if left := [
                    *plan["refusals"][:1],
                    *filter(None, (f.first_fallback for f in parts)),
                ]:
                    seen.facts["left to PyTorch"] = "; ".join(left)
            else:
                seen = Seen(
                    facts=layers.facts(twin, options),
                    pack_s=pack_s if PACKED.name in options else None,
                )
                seen.facts[shipping.PACKAGES_FACT] = shipping.pinned(["numpy", "torch"])
            if outputs := measured.get("float32_outputs"):
                seen.facts[OUTPUTS_FACT] = repr(outputs)
            seen.threads |= torch_threads()
            return seen

        return twin, read_back


class _UsedLayers:
    """Notes which new layers run, since some modules read a layer's weights and skip the layer."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._used: list[Any] = []
        for layer in layers:
            layer.forward = functools.partial(self._first_call, layer)

    def _first_call(self, layer: Any, *inputs: Any, **keywords: Any) -> Any:
        vars(layer).pop("forward", None)
        output = layer.forward(*inputs, **keywords)
        if layer.is_tuned:
            self._used.append(layer)
        return output

    def facts(self, holder: Any, options: Options) -> dict[str, str]:
        """Raises UnsupportedError if a change that was asked for had nothing to act on."""
        fusions = Counter(layer.post_op[0] for layer in self._used if layer.post_op[0] != "none")
        replaces = (
            options.keys() & {PACKED.name, FUSED.name} or options.get(PRECISION.name) == BFLOAT16
        )
        if replaces and not self._used:
            raise UnsupportedError("this module runs no float32 linear layer that can be changed.")
        if FUSED.name in options and not fusions:
            raise UnsupportedError("no linear layer here is directly followed by an activation.")
        weights = (weight for root in modules_in(holder) for weight in root.parameters())
        if CHANNELS_LAST.name in options and not any(weight.dim() == 4 for weight in weights):
            raise UnsupportedError("this module has no two-dimensional convolution.")
        listed = ", ".join(f"{count} linear+{name}" for name, count in fusions.items())
        return {"fusions": listed or "none", "layers replaced": str(len(self._used))}
