"""Where PyTorch's ONNX exporter would change results. The exported snippet carries this module."""

import math
from typing import Any

# Nearer to 0 than this, adding 1 drops digits, and so many terms of a series lose none.
SERIES_WITHIN, SERIES_TERMS = 0.1, 7


def _stable_translations() -> dict[Any, Any]:
    """The exporter's own are the textbook formulas, which overflow or cancel."""
    import onnxscript
    import torch

    op: Any = onnxscript.opset18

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
