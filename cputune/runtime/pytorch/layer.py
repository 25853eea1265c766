"""A packed or fused linear layer."""

import math
import threading
import warnings
from typing import Any

import torch
from torch import nn

from . import private
from .team import keep_full_team
from .watch import CHANGES_UNSEEN, own_weights, watch

_MARKING = threading.Lock()


def _is_plain(tensor: Any) -> bool:
    return bool(
        type(tensor) in (torch.Tensor, nn.Parameter)
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


class TunedLinear(nn.Module):  # type: ignore[misc]
    """`activation(linear(x))` through oneDNN, or as usual for what that cannot compute."""

    _prepared: Any = None

    def __init__(self, old: Any, activation: Any, post_op: Any, packed: bool, dtype: Any) -> None:
        super().__init__()
        self.register_parameter("weight", old.weight)
        self.register_parameter("bias", old.bias)
        self.in_features, self.out_features = old.in_features, old.out_features
        self.activation, self.post_op = activation, post_op
        self.packed, self.precision = packed, dtype
        self.train(old.training)
        self._prepare(self.weight, self.bias)

    @property
    def is_tuned(self) -> bool:
        """Whether oneDNN could take the weights, when they were last looked at."""
        return bool(self._prepared and self._prepared[2])

    def _prepare(self, weight: Any, bias: Any) -> Any:
        """The call for these weights, or None. It is kept until they change."""
        given = [tensor for tensor in (weight, bias) if tensor is not None]
        self._prepared = None
        if not all(_is_plain(tensor) and tensor.numel() for tensor in given):
            return None
        with _MARKING:
            same_weight, same_bias = watch(weight), watch(bias)
        if not (same_weight and same_bias):
            warnings.warn(
                f"cputune: layers with {CHANGES_UNSEEN} run untuned; call tune() again in the "
                "process that uses the module.",
                stacklevel=2,
            )
            self._prepared = lambda now: now is weight, lambda now: now is bias, None
            return None
        keep_full_team()
        finite = all(math.isfinite(tensor.detach().sum()) for tensor in given)
        product = self._product(weight, bias) if finite else None
        self._prepared = same_weight, same_bias, product
        return product

    def _product(self, weight: Any, bias: Any) -> Any:
        # On copies: oneDNN asks for write access, which would look like a change.
        def copied(tensor: Any) -> Any:
            layout = torch.contiguous_format
            return tensor.detach().to(self.precision, copy=True, memory_format=layout)

        weight, bias = copied(weight), None if bias is None else copied(bias)
        (name, algorithm), (pack, pointwise) = self.post_op, private.onednn_linear()
        if self.packed:
            weight = pack(weight)
        elif name == "none":
            return lambda x: nn.functional.linear(x, weight, bias)
        return lambda x: pointwise(x, weight, bias, name, [], algorithm)

    def _product_for(self, x: Any, weight: Any, bias: Any) -> Any:
        if torch.is_grad_enabled() and any(
            tensor is not None and tensor.requires_grad for tensor in (x, weight, bias)
        ):
            return None
        if not (_is_plain(x) and x.numel() and x.shape[-1:] == weight.shape[1:]):
            return None
        if self.post_op[0] == "relu" and not math.isfinite(x.sum()):
            return None  # oneDNN's relu would turn NaN into 0
        prepared = self._prepared
        if prepared and prepared[0](weight) and prepared[1](bias):
            return prepared[2]
        return self._prepare(weight, bias)

    def forward(self, input: Any) -> Any:
        weight, bias = self.weight, self.bias
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            keep_full_team()
            if product := self._product_for(input, weight, bias):
                if self.precision is torch.float32:  # even an idle conversion costs time
                    return product(input)
                return product(input.to(self.precision)).float()
        output = nn.functional.linear(input, weight, bias)
        return output if self.activation is None else self.activation(output)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        own_weights(self)

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}"
        return f"{sizes}, packed={self.packed}, precision={self.precision}"
