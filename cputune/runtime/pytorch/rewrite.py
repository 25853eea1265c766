"""Putting tuned layers into a PyTorch module. The exported snippet carries this module."""

from typing import Any

from cputune.runtime.pytorch.copying import _search
from cputune.runtime.pytorch.layer import _layer_class
from cputune.runtime.pytorch.team import _keep_full_team


def _rewrite(
    module: "Any", packed: bool = False, fused: bool = False, precision: str = "float32"
) -> "list[Any]":
    """Replace float32 linear layers in place, and return the new ones."""
    import torch
    from torch import nn

    dtype = getattr(torch, precision)

    def is_customised(layer: "Any") -> bool:
        """Whether it has hooks or a `forward` of its own, which replacing it would lose."""
        hooks = (value for name, value in vars(layer).items() if name.endswith("_hooks"))
        return any(hooks) or "forward" in vars(layer)

    def is_replaceable(layer: "Any") -> bool:
        return (
            type(layer) is nn.Linear
            and not is_customised(layer)
            and layer.state_dict().keys() <= {"weight", "bias"}
            and type(layer.weight) is nn.Parameter
            and layer.weight.dtype == torch.float32
        )

    def post_op(activation: "Any") -> "tuple[str, str] | None":
        if activation is None or is_customised(activation):
            return None
        if type(activation) is nn.GELU or type(activation).__name__ == "GELUActivation":
            return "gelu", getattr(activation, "approximate", "none")
        names = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid", nn.SiLU: "swish"}
        return (names[type(activation)], "") if type(activation) in names else None

    _keep_full_team()
    made = []
    for parent in list(module.modules()):
        if isinstance(parent, (nn.modules.conv._ConvNd, nn.RNNBase)):  # these use oneDNN too
            parent.register_forward_pre_hook(_keep_full_team)
        children = dict(parent._modules)
        # Only where the activation is known to be the sole reader of the layer's output.
        follower = {"dense": "intermediate_act_fn"}  # BERT and its relatives in transformers
        if type(parent) is nn.Sequential:
            follower = dict(zip(children, list(children)[1:], strict=False))
        for name, child in children.items():
            if not is_replaceable(child):
                continue
            activation = children.get(follower.get(name))
            if merged := fused and post_op(activation):
                made.append(_layer_class()(child, activation, merged, packed, dtype))
                setattr(parent, follower[name], nn.Identity().train(child.training))
            elif packed or dtype != torch.float32:
                made.append(_layer_class()(child, None, ("none", ""), packed, dtype))
            else:
                continue
            setattr(parent, name, made[-1])
    return made


def _rewritten(holder: "Any", chosen: "Any") -> "tuple[Any, list[Any]]":
    """`holder` with its modules changed in place, and their new layers."""
    import torch

    wanted = {name: chosen[name] for name in ("packed", "fused", "precision") if name in chosen}
    is_module = isinstance(holder, torch.nn.Module)
    outer = torch.nn.Sequential(holder) if is_module else holder  # it may itself be a layer
    made = []
    with torch.inference_mode(False):  # or its weights could not be updated outside that mode
        for module in _search(outer)[0]:
            if wanted:
                made += _rewrite(module, **wanted)
            if chosen.get("channels_last"):
                for layer in module.modules():
                    if isinstance(layer, torch.nn.Conv2d):
                        layer.to(memory_format=torch.channels_last)
                (holder if is_module else module).register_forward_hook(_channels_first)
    return outer[0] if is_module else outer, made


def _channels_first(module: "Any", inputs: "Any", output: "Any") -> "Any":
    """The caller may take a `view` of the output, which needs the usual layout."""
    return output.contiguous() if getattr(output, "ndim", 0) == 4 else output
