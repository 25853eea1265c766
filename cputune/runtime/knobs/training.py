"""Channels last and bfloat16 autocast, for PyTorch modules that are being trained.

A tuned module shares the original's parameters and buffers. So an optimiser, a scheduler or a
checkpoint that was made for the original serves the copy too, whether `tune()` saw it or not.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..holders import replaced
from ..pytorch.calls import take_apart
from ..pytorch.copying import copied, modules_in


def _is_image(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() == 4 and value.layout is torch.strided


def _last_inputs(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A convolution follows the layout of its input, so the shared weights can keep theirs."""
    return tuple(x.to(memory_format=torch.channels_last) if _is_image(x) else x for x in inputs)


def _first_inputs(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Dropout fills its mask in the order of memory, so another layout drops other elements."""
    return tuple(x.contiguous() if _is_image(x) else x for x in inputs)


def _first_outputs(_: Any, inputs: Any, output: Any) -> Any:
    """The caller may take a `view` of an output, which needs the usual layout."""
    build = take_apart(output, tensors := list[Any](), strict=False)
    if any(_is_image(tensor) and not tensor.is_contiguous() for tensor in tensors):
        return build(iter(_first_inputs(None, tuple(tensors))))
    return output


class Autocast:
    """A module's `forward` under autocast. It returns float32, so the loss is computed in that."""

    def __init__(self, forward: Any) -> None:
        self.__wrapped__, self.was_called = forward, False

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        self.was_called = True
        with torch.autocast("cpu", torch.bfloat16):
            output = self.__wrapped__(*args, **keywords)
        build = take_apart(output, tensors := list[Any](), strict=False)
        return build(t.float() if t.dtype is torch.bfloat16 else t for t in tensors)


def convolutions_in(module: Any) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, nn.Conv2d | nn.ConvTranspose2d)]


def _tuned_module(module: Any, options: Mapping[str, Any]) -> Any:
    twin = copied(module, shares_weights=True)
    if options.get("channels_last") and (convolutions := convolutions_in(twin)):
        for layer in convolutions:
            layer.register_forward_pre_hook(_last_inputs)
        for layer in twin.modules():
            if isinstance(layer, nn.Dropout):
                layer.register_forward_pre_hook(_first_inputs)
        twin.register_forward_hook(_first_outputs)
    is_float32 = any(weight.dtype is torch.float32 for weight in twin.parameters())
    if options.get("precision") == "bfloat16" and is_float32:
        twin.forward = Autocast(twin.forward)
    return twin


def tuned(holder: Any, options: Mapping[str, Any]) -> Any:
    if not (outermost := set(map(id, modules_in(holder)))):
        return holder
    return replaced(
        holder, lambda value: id(value) in outermost, lambda module: _tuned_module(module, options)
    )
