"""Reading ONNX graphs, and adding operations to them."""

import functools
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

# From this version on, ONNX's reductions take their axes as an input and not as an attribute.
AXES_AS_INPUT = 18
ADDED = "cputune/"
"""How the names of added operations start."""


@functools.cache
def model_proto() -> Any:
    """onnx.ModelProto without the rest of onnx, whose import costs each worker over a second."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ImportError("onnx has no onnx_ml_pb2; repair it with: pip install -U onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ModelProto


def operators_in(path: Path) -> list[str]:
    """The operators of the model itself, without those that cputune has added."""
    nodes = model_proto().FromString(path.read_bytes()).graph.node
    return [node.op_type for node in nodes if not node.name.startswith(ADDED)]


def attribute(node: Any, name: str, default: Any = None) -> Any:
    from onnx import helper

    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)


class Additions:
    """New operations for a model. Each method returns the name of the value that it makes."""

    def __init__(self, model: Any, purpose: str) -> None:
        self.nodes: list[Any] = []
        self._prefix = f"{ADDED}{purpose}/"
        self._opset = next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
        self._count = 0

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        from onnx import helper

        self._count += 1
        name = f"{self._prefix}{self._count}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, value: Any, dtype: str = "float32") -> str:
        import numpy
        from onnx import numpy_helper

        return self.node("Constant", value=numpy_helper.from_array(numpy.asarray(value, dtype)))

    def reduced(self, operator: str, value: str, axis: int | None = None) -> str:
        """Along one axis, which is kept with size 1, or over the whole array."""
        if axis is None:
            return self.node(operator, value, keepdims=0)
        if self._opset < AXES_AS_INPUT:
            return self.node(operator, value, axes=[axis])
        return self.node(operator, value, self.constant([axis], "int64"))
