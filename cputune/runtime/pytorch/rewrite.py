"""Changing a module within PyTorch: packed and fused linear layers, and channels last."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from . import private
from .copying import modules_in
from .layer import TunedLinear
from .team import keep_full_team

_POST_OPS = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid", nn.SiLU: "swish"}
_OTHER_ONEDNN_LAYERS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNNBase),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


def _is_customised(layer: Any) -> bool:
    """Whether it has hooks or a `forward` of its own, which replacing it would lose."""
    hooks = (value for name, value in vars(layer).items() if name.endswith("_hooks"))
    return any(hooks) or "forward" in vars(layer)


def _is_replaceable(layer: Any) -> bool:
    return (
        type(layer) is nn.Linear
        and not _is_customised(layer)
        and layer.state_dict().keys() <= {"weight", "bias"}
        and type(layer.weight) is nn.Parameter
        and layer.weight.dtype == torch.float32
    )


def _post_op(activation: Any) -> tuple[str, str] | None:
    """oneDNN's name and algorithm for an activation that it can fuse."""
    if activation is None or _is_customised(activation):
        return None
    if type(activation) is nn.GELU or type(activation).__name__ == "GELUActivation":
        return "gelu", getattr(activation, "approximate", "none")
    return (_POST_OPS[type(activation)], "") if type(activation) in _POST_OPS else None


def _replace_layers(module: Any, packed: bool, fused: bool, dtype: Any) -> list[TunedLinear]:
    keep_full_team()
    made = []
    for parent in list(module.modules()):
        if isinstance(parent, _OTHER_ONEDNN_LAYERS):
            parent.register_forward_pre_hook(keep_full_team)
        children = private.children_of(parent)
        # An activation is fused only where it is known to be the sole reader of a layer's output.
        follower = {"dense": "intermediate_act_fn"}  # BERT and its relatives in transformers
        if type(parent) is nn.Sequential:
            follower = dict(zip(children, list(children)[1:], strict=False))
        for name, child in children.items():
            if not _is_replaceable(child):
                continue
            activation = children.get(follower.get(name, ""))
            if merged := fused and _post_op(activation):
                made.append(TunedLinear(child, activation, merged, packed, dtype))
                setattr(parent, follower[name], nn.Identity().train(child.training))
            elif packed or dtype != torch.float32:
                made.append(TunedLinear(child, None, ("none", ""), packed, dtype))
            else:
                continue
            setattr(parent, name, made[-1])
    return made


def _channels_first(module: Any, inputs: Any, output: Any) -> Any:
    """The caller may take a `view` of the output, which needs the usual layout."""
    return output.contiguous() if getattr(output, "ndim", 0) == 4 else output


def rewritten(holder: Any, options: Mapping[str, Any]) -> tuple[Any, list[TunedLinear]]:
    """`holder` with its modules changed in place, and their new layers."""
    packed, fused = options.get("packed", False), options.get("fused", False)
    dtype = getattr(torch, options.get("precision", "float32"))
    is_module = isinstance(holder, nn.Module)
    outer = nn.Sequential(holder) if is_module else holder  # It may be a linear layer itself.
    made = []
    with torch.inference_mode(False):  # Or its weights could not be updated outside that mode.
        for module in modules_in(outer):
            if packed or fused or dtype != torch.float32:
                made += _replace_layers(module, packed, fused, dtype)
            if options.get("channels_last"):
                for layer in module.modules():
                    if isinstance(layer, nn.Conv2d):
                        layer.to(memory_format=torch.channels_last)
                (holder if is_module else module).register_forward_hook(_channels_first)
    return outer[0] if is_module else outer, made
