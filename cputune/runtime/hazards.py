"""Making an ONNX graph count the values on which libraries disagree.

A division by zero, the logarithm of a negative number or a softmax over nothing but minus infinity
gives NaN in PyTorch. A backend may give a plausible number, or lose the NaN in the next ReLU. So
the graph gets a last output that counts such operands, and a call with any runs on the original.

Reading an operand keeps a backend from fusing the operations around it, so operands that are safe
by construction, such as `x * x + epsilon`, are not read.
"""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from .fallback import Fallback
from .graphs import Additions, attribute

FLOAT = 1  # TensorProto.FLOAT
TINY = 1e-30
LARGEST_EXPONENT = 88.0  # The exponential of more than this overflows float32.
LOWEST = -3e38
# Backends approximate these functions to about 1e-7, so results under COARSE_BELOW have too few
# right digits to be divided by, or to have their logarithm taken.
_APPROXIMATED, COARSE_BELOW = ("Sigmoid", "Tanh", "Erf"), 1e-3

_NOT_NEGATIVE = ("Abs", "Relu", "Exp", "Sigmoid", "Softplus", "Softmax", "ReduceL1", "ReduceL2")
_MOVING = ("Identity", "Reshape", "Expand", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Tile")
_WITHIN_RANGE = (*_MOVING, "ReduceMean", "ReduceMax", "ReduceMin")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Clip", "Max", "Min", "Where", "Cast")
_CARRYING = (*_MOVING, *_ELEMENTWISE, "Concat", "Gather", "Trilu")
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Gather")


class _Values:
    """What is known of each value in a graph before it runs."""

    def __init__(self) -> None:
        self.least: dict[str, float] = defaultdict(lambda: -math.inf)
        self.numbers: dict[str, float] = {}
        """The constants that are a single number."""
        self.variable: set[str] = set()
        self.from_data: set[str] = set()
        """The variable ones that depend on the values of inputs, and not just on their shapes."""
        self.coarse: set[str] = set()
        self.infinite: set[str] = set()
        self.makers: dict[str, Any] = {}

    def add_constant(self, name: str, array: Any) -> None:
        if array.size and array.dtype.kind in "fiu":
            self.least[name] = float(array.min())
            if array.size == 1:
                self.numbers[name] = self.least[name]
            if math.isinf(self.least[name]):
                self.infinite.add(name)

    def _least_of(self, node: Any) -> float:
        kind, given = node.op_type, [self.least[name] for name in node.input if name]
        if kind in _WITHIN_RANGE or (kind == "Cast" and attribute(node, "to") == FLOAT):
            return given[0]
        if kind in ("Add", "Max"):
            return (sum if kind == "Add" else max)(given)
        if kind == "Clip" and len(node.input) > 1 and node.input[1]:
            return min([max(given[:2]), *given[2:]])
        if kind == "Sqrt":
            return math.sqrt(max(given[0], 0))
        is_square = kind == "Mul" and node.input[0] == node.input[1]
        is_even_power = kind == "Pow" and self.numbers.get(node.input[1], 1) % 2 == 0
        keeps_sign = (
            kind in ("Mul", "Div", "ReduceSum") and min(given[: 1 + (kind != "ReduceSum")]) >= 0
        )
        return 0 if kind in _NOT_NEGATIVE or is_square or is_even_power or keeps_sign else -math.inf

    def add_node(self, node: Any, has_subgraph: bool) -> None:
        kind, inputs = node.op_type, set(node.input)
        for name in node.output:
            self.makers[name], self.least[name] = node, self._least_of(node)
            if inputs & self.variable or has_subgraph:
                self.variable.add(name)
            if (inputs & self.from_data and kind not in ("Shape", "Size")) or has_subgraph:
                self.from_data.add(name)
            if kind in _APPROXIMATED or (kind in _CARRYING and inputs & self.coarse):
                self.coarse.add(name)
            if kind in _CARRYING and inputs & self.infinite:
                self.infinite.add(name)


class _Checks(Additions):
    """Collects a boolean for each operand that may be out of range."""

    def __init__(self, model: Any, folder: Path, checks_indices: bool) -> None:
        super().__init__(model, "hazard")
        self._folder, self._checks_indices = str(folder), checks_indices
        self._known = _Values()
        self.flags: list[str] = []

    def _flag(self, value: str, least: str = "", most: str = "", *, unsigned: bool = False) -> None:
        value = self.node("Cast", value, to=FLOAT)
        value = self.node("Abs", value) if unsigned else value
        if least:
            self.flags.append(self.node("Less", self.reduced("ReduceMin", value), least))
        if most:
            self.flags.append(self.node("Greater", self.reduced("ReduceMax", value), most))

    def _at_least(self, value: str, least: float, *, unsigned: bool = False) -> None:
        least = COARSE_BELOW if least == TINY and value in self._known.coarse else least
        if value in self._known.from_data and self._known.least[value] < least:
            self._flag(value, least=self.constant(least), unsigned=unsigned)

    def _at_most(self, value: str, most: float, *, unsigned: bool = False) -> None:
        if value in self._known.from_data:
            self._flag(value, most=self.constant(most), unsigned=unsigned)

    def _check_power(self, base: str, exponent: float | None) -> None:
        if exponent is None or exponent < 0:
            self._at_least(base, TINY, unsigned=exponent is not None and exponent.is_integer())
        elif not exponent.is_integer():
            self._at_least(base, 0)

    def _check_softmax(self, scores: str, axis: int) -> None:
        """Where a mask is added to the scores, reading the mask keeps the attention fused."""
        maker = self._known.makers.get(scores)
        if maker and maker.op_type == "Add" and axis == -1:
            masks = [name for name in maker.input if name in self._known.infinite]
            scores = masks[0] if len(masks) == 1 else scores
        self._flag(self.reduced("ReduceMax", scores, axis), least=self.constant(LOWEST))

    def _check_indices(self, table: str, indices: str, axis: int) -> None:
        size = self.node("Gather", self.node("Shape", table), self.constant(axis, "int64"))
        size = self.node("Cast", size, to=FLOAT)
        self._flag(indices, self.node("Neg", size), self.node("Sub", size, self.constant(1)))

    def _check(self, node: Any) -> None:
        match node.op_type, *node.input:
            case ("Div" | "Mod", _, divisor) | ("Reciprocal", divisor):
                self._at_least(divisor, TINY, unsigned=True)
            case ("Log" | "Sqrt" | "Acosh") as kind, value:
                self._at_least(value, {"Log": TINY, "Sqrt": 0, "Acosh": 1}[kind])
            case "Pow", base, exponent:
                self._check_power(base, self._known.numbers.get(exponent))
            case ("Acos" | "Asin" | "Atanh") as kind, value:
                self._at_most(value, 1 - 1e-7 if kind == "Atanh" else 1, unsigned=True)
            case ("Exp" | "Sinh" | "Cosh") as kind, value:
                self._at_most(value, LARGEST_EXPONENT, unsigned=kind != "Exp")
            case "Softmax" | "LogSoftmax", scores if scores in self._known.infinite:
                self._check_softmax(scores, attribute(node, "axis", -1))
            case "Gather" | "GatherElements", table, indices if self._checks_indices:
                if indices in self._known.variable:
                    self._check_indices(table, indices, attribute(node, "axis", 0))

    def visit(self, graph: Any) -> None:
        from onnx.numpy_helper import to_array

        known, constants = self._known, {tensor.name: tensor for tensor in graph.initializer}
        inputs = {value.name for value in graph.input} - constants.keys()
        known.variable |= inputs
        known.from_data |= inputs
        for node in graph.node:
            for name in constants.keys() & node.input if node.op_type not in _WEIGHTED else ():
                known.add_constant(name, to_array(constants.pop(name), self._folder))
            subgraphs = [each.g for each in node.attribute if each.HasField("g")]
            outside = len(self.flags)
            for subgraph in subgraphs:
                self.visit(subgraph)
            if len(self.flags) > outside:
                raise Fallback("it has a branch or a loop whose arithmetic cannot be guarded")
            self._check(node)
            known.add_node(node, bool(subgraphs))
            if node.op_type in ("Constant", "ConstantOfShape") and (
                value := attribute(node, "value")
            ):
                known.add_constant(node.output[0], to_array(value, self._folder))


def add_hazard_count(path: Path, *, counts_indices_itself: bool) -> None:
    """Change the graph in place. If it counts bad indices itself, that is its last output."""
    import onnx
    from onnx.inliner import inline_local_functions

    model = onnx.load(path, load_external_data=False)
    model = inline_local_functions(model) if model.functions else model
    checks = _Checks(model, path.parent, checks_indices=not counts_indices_itself)
    checks.visit(model.graph)
    own = [model.graph.output.pop().name] if counts_indices_itself else []
    counts = [checks.node("Cast", flag, to=FLOAT) for flag in (*own, *checks.flags)]
    total = checks.node("Sum", checks.constant(0), *counts)
    model.graph.node.extend(checks.nodes)
    model.graph.output.append(onnx.helper.make_tensor_value_info(total, FLOAT, []))
    path.write_bytes(model.SerializeToString())
