"""Packed and fused linear layers for PyTorch. The exported snippet carries this source."""

from typing import Any


def _rewrite(module: "Any", chosen: "Any") -> "list[Any]":
    """Replace float32 linear layers in place, and return the new ones."""
    import torch
    from torch import nn

    packed, fused = chosen.get("packed", False), chosen.get("fused", False)
    dtype = getattr(torch, chosen.get("precision", "float32"))

    class TunedLinear(nn.Module):  # type: ignore[misc]
        def __init__(self, old: "Any", post_op: "tuple[str, str]") -> None:
            super().__init__()
            self.weight, self.bias = old.weight, old.bias  # some models read these
            self.in_features, self.out_features = old.in_features, old.out_features
            weight = old.weight.detach().to(dtype)
            weight = torch.ops.mkldnn._reorder_linear_weight(weight) if packed else weight
            bias = None if old.bias is None else old.bias.detach().to(dtype)
            self.operands: tuple[Any, ...] = (weight, bias)
            self.post_op = post_op
            self.product = nn.functional.linear
            if packed or post_op[0] != "none":
                self.product = torch.ops.mkldnn._linear_pointwise
                self.operands += (post_op[0], [], post_op[1])

        def forward(self, x: "Any") -> "Any":
            if x.dtype is dtype:  # even a conversion that does nothing costs microseconds
                return self.product(x, *self.operands)
            return self.product(x.to(dtype), *self.operands).to(x.dtype)

    def post_op(activation: "Any") -> "tuple[str, str] | None":
        if type(activation) is nn.GELU or type(activation).__name__ == "GELUActivation":
            return "gelu", getattr(activation, "approximate", "none")
        names = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid", nn.SiLU: "swish"}
        return (names[type(activation)], "") if type(activation) in names else None

    made = []
    for parent in list(module.modules()):
        children = dict(parent._modules)
        # Only where the activation is known to be the sole reader of the layer's output.
        follower = {"dense": "intermediate_act_fn"}  # BERT and its relatives in transformers
        if type(parent) is nn.Sequential:
            follower = dict(zip(children, list(children)[1:], strict=False))
        for name, child in children.items():
            plain = type(child) is nn.Linear and not (
                child._forward_hooks or child._forward_pre_hooks
            )
            if not plain or child.weight.dtype != torch.float32:
                continue
            merged = post_op(children.get(follower.get(name))) if fused else None
            if merged or packed or dtype != torch.float32:
                made.append(TunedLinear(child, merged or ("none", "")))
                setattr(parent, name, made[-1])
            if merged:
                setattr(parent, follower[name], nn.Identity())
    return made
