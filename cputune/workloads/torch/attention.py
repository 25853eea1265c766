"""Attention in a form that backends fuse. The exported snippet carries this module."""

import math
from typing import Any


def _attentions(program: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Each call of scaled_dot_product_attention, with its arguments by name."""
    import torch

    target = torch.ops.aten.scaled_dot_product_attention.default
    names = [argument.name for argument in target._schema.arguments]
    nodes = program.graph.find_nodes(op="call_function", target=target)
    return [(node, dict(zip(names, node.args, strict=False)) | node.kwargs) for node in nodes]


def _fusable_attention(program: Any) -> dict[Any, Any]:
    """The exporter's own translation has reshapes and a test for NaN between the two products.

    It is kept for graphs with any but the plain kind of attention.
    """
    import onnxscript
    import torch

    op: Any = onnxscript.opset18
    for _, given in _attentions(program):
        shapes = [given[name].meta["val"].shape for name in ("query", "key", "value")]
        is_plain = {len(shape) for shape in shapes} == {4} and isinstance(shapes[0][-1], int)
        if not is_plain or any(map(given.get, ("dropout_p", "is_causal", "enable_gqa"))):
            return {}

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        factor = op.CastLike(query.shape[-1] ** -0.5 if scale is None else float(scale), query)
        scores = op.Mul(op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2])), factor)
        if attn_mask is not None:
            if attn_mask.dtype == onnxscript.ir.DataType.BOOL:
                shown, hidden = (op.CastLike(each, query) for each in (0.0, -math.inf))
                attn_mask = op.Where(attn_mask, shown, hidden)
            scores = op.Add(scores, attn_mask)
        return op.MatMul(op.Softmax(scores, axis=-1), value)

    return {torch.ops.aten.scaled_dot_product_attention.default: attention}


def _count_hidden_rows(program: Any) -> None:
    """Adds to the last output the rows of attention masks that hide everything.

    PyTorch gives zeros for them, and backends do not. To correct that would undo their fusion.
    """
    import torch

    aten, graph, masks = torch.ops.aten, program.graph, set()
    last = graph.output_node().args[0][-1]
    for node, arguments in _attentions(program):
        if (mask := arguments.get("attn_mask")) is None or mask in masks:
            continue
        masks.add(mask)
        with graph.inserting_before(node):
            if (dtype := mask.meta["val"].dtype) is torch.bool:
                shown = graph.call_function(aten.any.dim, (mask, -1))
                hidden = graph.call_function(aten.logical_not.default, (shown,))
            else:  # OpenVINO stores minus infinity as the least finite number
                most = graph.call_function(aten.amax.default, (mask, [-1]))
                hidden = graph.call_function(aten.le.Scalar, (most, torch.finfo(dtype).min))
            count = graph.call_function(aten.sum.default, (hidden,))
        with graph.inserting_before(last):
            last.update_arg(0, graph.call_function(aten.add.Tensor, (last.args[0], count)))
    program.graph_module.recompile()
