"""Translations to ONNX that replace the exporter's own, for exactness or for speed."""

import math
from typing import Any

import onnxscript
import torch

from .private import argument_names

op: Any = onnxscript.opset18

_LOWEST = torch.finfo(torch.float32).min
# Adding 1 to a number nearer to 0 than this drops digits. A series of this many terms does not.
SERIES_WITHIN, SERIES_TERMS = 0.1, 7


def stable_translations() -> dict[Any, Any]:
    """The exporter translates these functions by textbook formulas, which overflow or cancel."""

    def near_zero(x: Any, coefficients: list[float], elsewhere: Any) -> Any:
        total = op.Mul(x, op.CastLike(coefficients[-1], x))
        for coefficient in reversed(coefficients[:-1]):
            total = op.Mul(x, op.Add(total, op.CastLike(coefficient, x)))
        return op.Where(op.Less(op.Abs(x), op.CastLike(SERIES_WITHIN, x)), total, elsewhere)

    def log1p(x: Any) -> Any:
        series = [(-1) ** n / (n + 1) for n in range(SERIES_TERMS)]
        return near_zero(x, series, op.Log(op.Add(x, op.CastLike(1.0, x))))

    def expm1(x: Any) -> Any:
        series = [1 / math.factorial(n + 1) for n in range(SERIES_TERMS)]
        return near_zero(x, series, op.Sub(op.Exp(x), op.CastLike(1.0, x)))

    def logaddexp(x: Any, y: Any) -> Any:
        # Equal infinities have no difference.
        gap = op.Where(op.Equal(x, y), op.CastLike(0.0, x), op.Abs(op.Sub(x, y)))
        return op.Add(op.Max(x, y), log1p(op.Exp(op.Neg(gap))))

    def logaddexp2(x: Any, y: Any) -> Any:
        unit = op.CastLike(math.log(2), x)
        return op.Div(logaddexp(op.Mul(x, unit), op.Mul(y, unit)), unit)

    def log_sigmoid(x: Any) -> Any:
        return op.Neg(logaddexp(op.Neg(x), op.CastLike(0.0, x)))

    def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
        scaled = op.Mul(x, factor := op.CastLike(float(beta), x))
        smooth = op.Div(logaddexp(scaled, op.CastLike(0.0, x)), factor)
        return op.Where(op.Greater(scaled, op.CastLike(float(threshold), x)), x, smooth)

    stable = (log1p, expm1, logaddexp, logaddexp2, log_sigmoid, softplus)
    table = {getattr(torch.ops.aten, each.__name__).default: each for each in stable}
    return table | {torch.ops.aten.special_expm1.default: expm1}


def _attentions(program: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Each call of scaled_dot_product_attention, with its arguments by name."""
    target = torch.ops.aten.scaled_dot_product_attention.default
    names = argument_names(target)
    nodes = program.graph.find_nodes(op="call_function", target=target)
    return [(node, dict(zip(names, node.args, strict=False)) | node.kwargs) for node in nodes]


def fusable_attention(program: Any) -> dict[Any, Any]:
    """The exporter's own translation has reshapes and a test for NaN between the two products.

    It is kept for graphs with any but the plain kind of attention.
    """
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
                shown, hidden = (op.CastLike(each, query) for each in (0.0, _LOWEST))
                attn_mask = op.Where(attn_mask, shown, hidden)
            scores = op.Add(scores, attn_mask)
        return op.MatMul(op.Softmax(scores, axis=-1), value)

    return {torch.ops.aten.scaled_dot_product_attention.default: attention}


def count_hidden_rows(program: Any) -> None:
    """Adds to the last output the rows of attention masks that hide everything.

    PyTorch gives zeros for them, and backends do not. To correct that would undo their fusion.
    """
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
