"""A snippet's `tune()` for PyTorch modules, or for any object that holds some."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..cache import CacheError
from ..conversion import shipped_folders
from ..fallback import Fallback
from .copying import copied, named_modules
from .dropin import TunedForward
from .rewrite import rewritten
from .widening import widen


def prepared(holder: Any, options: Mapping[str, Any], measured: Mapping[str, Any]) -> Any:
    """A copy to convert or change. Any backend or change to linear layers starts from float32."""
    twin = copied(holder)
    if measured.get("evaluated"):
        twin.eval()
    if options.keys() & {"backend", "precision", "packed", "fused"}:
        with torch.inference_mode(False):
            widen(twin, measured.get("float32_outputs", {}))
    return twin


def require_own_forward(module: Any) -> None:
    if isinstance(vars(module).get("forward"), TunedForward):
        del module.forward
    if "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule):
        raise Fallback("it is scripted or compiled, or its forward method has been replaced")


def tuned(
    holder: Any, options: Mapping[str, Any], measured: Mapping[str, Any], shipped: Sequence[Path]
) -> tuple[Any, list[Any], list[str]]:
    """A tuned copy, its new layers or drop-ins, and a sentence for each part that stays untuned."""
    twin = prepared(holder, options, measured)
    if "backend" not in options:
        try:
            return *rewritten(twin, options), []
        except Fallback as cause:
            return (
                prepared(holder, options, measured),
                [],
                [f"its layers are not changed, as {cause}"],
            )
    calls, forwards = measured["calls"], []
    problems = dict.fromkeys(calls, "is not converted, as tune() was given no such module")
    for name, module in named_modules(twin):
        if name in calls:
            try:
                require_own_forward(module)
                (forward := TunedForward(module, name, calls[name], options, shipped)).convert()
            except (Fallback, CacheError) as cause:
                if name in problems:  # Another module of the same name may have been meant.
                    outcome = "is not converted" if isinstance(cause, Fallback) else "runs untuned"
                    problems[name] = f"{outcome}, as {cause}"
            else:
                module.forward = forward
                forwards.append(forward)
                problems.pop(name, None)
    if not forwards:  # The trial calls may have changed a module that keeps state.
        twin = prepared(holder, options, measured)
    return twin, forwards, [f"{name} {problem}" for name, problem in problems.items()]


def tune(
    holder: Any, options: Mapping[str, Any], measured: Mapping[str, Any], files: Path | None
) -> Any:
    """`measured` is what the sweep saw of the modules, and `files` is the snippet's folder."""
    twin, _, problems = tuned(holder, options, measured, shipped_folders(files))
    for problem in problems:
        warnings.warn(f"cputune: {problem}", stacklevel=3)
    return twin
