"""Computing a 16-bit model in float32, which most CPUs do several times faster."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .calls import take_apart
from .copying import modules_in

NARROW = (torch.float16, torch.bfloat16)
# Libraries call parts of a model directly, as `generate` calls `model.model.encoder`.
CALLED_DEPTH = 2


def narrow_modules(holder: Any) -> Iterator[Any]:
    for module in modules_in(holder):
        if any(weight.dtype in NARROW for weight in module.parameters()):
            yield module


def _widen_inputs(_: Any, args: Any, keywords: Any) -> Any:
    build = take_apart((args, keywords), tensors := list[Any](), strict=False)
    if any(tensor.dtype in NARROW for tensor in tensors):
        return build(tensor.float() if tensor.dtype in NARROW else tensor for tensor in tensors)
    return None


def _narrow_outputs(dtype: Any, kept: Sequence[int], _: Any, args: Any, output: Any) -> Any:
    build = take_apart(output, tensors := list[Any](), strict=False)
    return build(
        tensor.to(dtype) if tensor.dtype is torch.float32 and place not in kept else tensor
        for place, tensor in enumerate(tensors)
    )


def widen(holder: Any, float32_outputs: Mapping[str, Sequence[int]]) -> None:
    """Give the modules float32 weights. They take and return the same types as before.

    `float32_outputs` has, by a module's class, the places of outputs that always were float32.
    """
    for module in list(narrow_modules(holder)):
        dtype = next(weight.dtype for weight in module.parameters() if weight.dtype in NARROW)
        module.float()
        for path, part in module.named_modules():
            if not path or (path.count(".") < CALLED_DEPTH and any(True for _ in part.children())):
                part.register_forward_pre_hook(_widen_inputs, with_kwargs=True)
        kept = float32_outputs.get(type(module).__name__, ())
        module.register_forward_hook(functools.partial(_narrow_outputs, dtype, kept))
