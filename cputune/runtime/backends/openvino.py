"""OpenVINO, Intel's engine for ONNX graphs. It also runs on AMD and Arm CPUs."""

import functools
import importlib
import math
import re
import sys
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..cache import version_of
from ..fallback import Fallback
from ..graphs import ADDED
from ..host import has_bfloat16, has_vnni, variables
from .base import ModelBackend, has_scale, listed

# The first two turn usage reports off. Without the last, OpenVINO's thread pool binds its helpers
# to the system's allocator, and the process crashes if tcmalloc or jemalloc is preloaded.
_VARIABLES = dict.fromkeys(("OPENVINO_TELEMETRY_OPTOUT", "NNCF_CI", "TBB_ENABLE_SANITIZERS"), "1")
_PRODUCTS = ("FullyConnected", "Convolution", "MatMul")
# The outputs that are added to a graph, each with what it means if it is true.
_FAULTS = {
    "cputune.empty": "it has an empty product or range, which OpenVINO would get wrong",
    "cputune.large": "its integers grow too large for OpenVINO",
}
# OpenVINO holds every integer in 32 bits, and does some of their arithmetic in float32.
LARGEST_EXACT_INTEGER = 2**24
# A convolution uses each weight many times, so with this share of them it does most of the work.
CONVOLVING_SHARE = 0.1
# Shorter sums gain nothing in int8, and are often no layers: positions times frequencies, say.
LEAST_TERMS = 16
# With fewer rows the time goes to reading weights, and OpenVINO's own finer scales cost nothing.
MANY_ROWS = 64
_TINY = 1e-20

_cores: weakref.WeakSet[Any] = weakref.WeakSet()


def _library(name: str = "openvino") -> Any:
    if name not in sys.modules and (why := OpenVino.lacking()):
        raise Fallback(f"OpenVINO needs {why}")
    with variables(**_VARIABLES):
        return importlib.import_module(name)


def _core() -> Any:
    """One for all open models. Its threads end with the last of them, which makes a fork safe."""
    if (core := next(iter(_cores), None)) is None:
        _cores.add(core := _library().Core())
        core.set_property({"FORCE_TBB_TERMINATE": True})
    return core


class OpenVino(ModelBackend):
    name, label = "openvino", "OpenVINO"
    packages = ("openvino", "openvino-telemetry")
    converters: ClassVar = {"float32": (), "bfloat16": (), "int8": ("nncf",)}
    axes = ("threads",)
    takes_shapes = True
    places_threads = True  # It keeps to one socket, and to the fast cores of a hybrid chip.

    @classmethod
    def lacking(cls) -> str:
        version = [int(part) for part in re.findall(r"\d+", version_of("openvino-telemetry"))]
        if version and version < [2026, 5, 1]:
            return (
                "a newer package to keep its usage reports off: pip install -U openvino-telemetry"
            )
        return ""

    @classmethod
    def usual_speedup(cls, precision: str) -> float:
        if precision == "int8":
            return 6.0 if has_vnni() else 2.2
        return 2.6 if precision == "float32" else 5.0 if has_bfloat16() else 0.0

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        with variables(**_VARIABLES):
            openvino, model = _library(), _core().read_model(graph)
            types = (out.get_element_type() for node in model.get_ops() for out in node.outputs())
            if openvino.Type.f64 in types:
                raise Fallback("it uses float64, which OpenVINO would compute in float32")
            is_calibrated = False
            if precision == "int8":
                model, is_calibrated = _quantised(model, samples)
        model.set_rt_info(str(is_calibrated), "is_calibrated")
        model.set_rt_info(str(is_calibrated and has_vnni()), "needs_vnni")
        _add_fault_outputs(openvino.opset13, model)
        try:
            openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(f"OpenVINO could not write to {folder.parent}") from error
        return is_calibrated

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        with variables(**_VARIABLES):
            self._compiled = self._compile(core := _core(), folder, options, shapes)
        names = (output.get_names() & _FAULTS.keys() for output in self._compiled.outputs)
        self._faults = [_FAULTS[name] for found in names for name in found]
        self._is_fixed, self._tensor = bool(shapes), _library().Tensor
        self._idle = [self._request()]
        self._core = core  # Attributes are released in order, and the core has to go last.

    @staticmethod
    def _compile(core: Any, folder: Path, options: Mapping[str, Any], shapes: Any) -> Any:
        precision, model = (
            options.get("precision", "float32"),
            core.read_model(folder / "model.xml"),
        )
        can_halve = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision == "bfloat16" and not can_halve:
            raise Fallback("this CPU has no bfloat16 instructions")
        if model.get_rt_info("needs_vnni").astype(str) == "True" and not has_vnni():
            raise Fallback("its int8 was calibrated for a CPU with VNNI, and would overflow here")
        if shapes:
            model.reshape(dict(enumerate(map(list, shapes))))
        is_calibrated = model.get_rt_info("is_calibrated").astype(str) == "True"
        is_scaled = precision == "int8" and has_vnni() and not is_calibrated and _scale_rows(model)
        halves = precision == "bfloat16" or (is_scaled and can_halve)
        # This many values share a scale. Half as many take 4% longer and lose a third less, which
        # is the better bargain at shapes on which the floor may not have been checked.
        group = 128 if shapes else 64
        settings = {
            # Left to itself, OpenVINO computes in bfloat16 wherever it can.
            "INFERENCE_PRECISION_HINT": "bf16" if halves else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": group if precision == "int8" else 0,
            "ENABLE_CPU_PINNING": "cpus" in options,
        }
        if "threads" in options:
            settings |= {
                "INFERENCE_NUM_THREADS": options["threads"],
                "ENABLE_HYPER_THREADING": True,
            }
        return core.compile_model(model, "CPU", settings)

    def _request(self) -> tuple[Any, list[Any]]:
        """A request serves one call at a time. With fixed shapes, it brings its input arrays."""
        request = self._compiled.create_infer_request()
        return request, [tensor.data for tensor in request.input_tensors if self._is_fixed]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        for array in arrays:
            is_wide = array.dtype.kind in "iu" and array.itemsize >= 4 and array.size
            if is_wide and (array.min() < -(2**31) or array.max() >= 2**31):
                raise Fallback("an integer needs over 32 bits, which OpenVINO would drop")
        try:
            request, inputs = self._idle.pop()
        except IndexError:
            request, inputs = self._request()
        # Handing the arrays to infer() would cost a small model a twentieth of its time.
        for index, array in enumerate(arrays):
            if inputs:
                inputs[index][...] = array
            else:
                shared = self._tensor(array, shared_memory=array.flags.writeable)
                request.set_input_tensor(index, shared)
        outputs = list(request.infer().to_tuple())
        self._idle.append((request, inputs))
        for cause in reversed(self._faults):
            if outputs.pop():
                raise Fallback(cause)
        return outputs

    def threads(self) -> int:
        return int(self._compiled.get_property("INFERENCE_NUM_THREADS"))

    def facts(self) -> dict[str, str]:
        """Its kernels for matrix products, and the kernels that took other operations in."""
        kernels, merged, operations = Counter[str](), Counter[str](), 0
        for node in self._compiled.get_runtime_model().get_ops():
            info = node.get_rt_info()
            kind, kernel = info["layerType"].astype(str), info["primitiveType"].astype(str)
            sources = len(set(info["originalLayersNames"].astype(str).split(",")))
            if kind in _PRODUCTS:
                kernels[f"{kind} ({kernel})"] += 1
            if kind not in ("Const", "Input", "Output") and sources > 1:
                merged["generated loop" if kind == "Subgraph" else kind] += 1
                operations += sources
        fusions = f"{listed(merged)} in place of {operations} operations" if merged else "none"
        return {"implementation": listed(kernels) or "no matrix product", "fusions": fusions}


def _weight_of(node: Any) -> Any:
    """The constant behind the second input of a matrix product or a convolution, if any."""
    if node.get_type_name() != "MatMul" and "Convolution" not in node.get_type_name():
        return None
    source = node.input_value(1).get_node()
    while source.get_type_name() in ("Transpose", "Reshape", "Convert", "Multiply"):
        source = source.input_value(0).get_node()
    return source if source.get_type_name() == "Constant" else None


def _summed_axis(product: Any) -> int:
    """The axis of a matrix product's second input that it sums over."""
    is_vector = product.get_input_partial_shape(1).rank == 1
    return -1 if is_vector or product.get_attributes()["transpose_b"] else -2


def _quantised(model: Any, samples: Sequence[Sequence[Any]]) -> tuple[Any, bool]:
    """The model with 8-bit weights, and whether its convolutions were calibrated on the samples.

    Other models take their ranges in each call, as calibration would clip a transformer's rare
    large values.
    """
    nncf, short, weights = _library("nncf"), set(), Counter[bool]()
    pairs = zip(model.get_parameters(), samples[0] if samples else (), strict=False)
    unknown = {node.get_friendly_name() for node, array in pairs if not has_scale(array)}
    for node in model.get_ordered_ops():
        name, kind = node.get_friendly_name(), node.get_type_name()
        sources = {value.get_node().get_friendly_name() for value in node.input_values()}
        if (sources & unknown and kind != "ShapeOf") or name.startswith(ADDED):
            unknown.add(name)  # Its range follows a number, a mask or an index.
        if weight := _weight_of(node):
            weights[kind != "MatMul" and name not in unknown] += weight.get_byte_size()
            if kind == "MatMul" and node.get_input_shape(1)[_summed_axis(node)] < LEAST_TERMS:
                short.add(name)
    if not samples or weights[True] <= CONVOLVING_SHARE * weights.total():
        kept, mode = nncf.IgnoredScope(sorted(short)), nncf.CompressWeightsMode.INT8_SYM
        return nncf.compress_weights(model, mode=mode, ignored_scope=kept), False
    fix = nncf.OverflowFix.FIRST_LAYER if has_vnni() else nncf.OverflowFix.ENABLE
    return nncf.quantize(
        model,
        nncf.Dataset(list(map(list, samples))),
        subset_size=len(samples),
        ignored_scope=nncf.IgnoredScope(sorted(short | unknown), validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
    ), True


def _has_many_rows(node: Any) -> bool:
    """Whether it multiplies a fixed, large number of rows by a matrix of 8-bit weights."""
    if node.get_type_name() != "MatMul" or node.get_attributes()["transpose_a"]:
        return False
    rows, weight, types = node.input_value(0), _weight_of(node), _library().Type
    return bool(
        weight
        and (rows.get_element_type(), weight.get_element_type()) == (types.f32, types.i8)
        and node.get_input_partial_shape(1).rank == 2
        and rows.get_partial_shape().is_static
        and math.prod(list(rows.get_shape())[:-1]) >= MANY_ROWS
    )


def _scale_rows(model: Any) -> bool:
    """Let large products use the quickest int8 kernels. Returns whether there are any.

    Those kernels need the range of their input in advance. So each row is divided by its own
    largest magnitude, and the product is multiplied by it afterwards.
    """
    import numpy as np

    ops, scaled = _library().opset13, dict[Any, Any]()
    low, high = np.array([-128 / 127, 1], np.float32)
    for node in filter(_has_many_rows, model.get_ordered_ops()):
        rows, weights = node.input_values()
        if rows not in scaled:
            most, least = ops.reduce_max(rows, [-1], True), ops.reduce_min(rows, [-1], True)
            largest = ops.maximum(ops.maximum(most, ops.negative(least)), np.float32(_TINY))
            unit = ops.multiply(rows, ops.divide(high, largest))
            scaled[rows] = ops.fake_quantize(unit, low, high, low, high, 256), largest
        rounded, largest = scaled[rows]
        product = ops.matmul(rounded, weights, False, node.get_attributes()["transpose_b"])
        node.output(0).replace(ops.multiply(product, largest).output(0))
    return bool(scaled)


def _sizes_at_risk(ops: Any, node: Any) -> list[Any]:
    """Whole numbers of which one is 0 if OpenVINO would get this operation wrong.

    A product over no terms leaves an earlier call's numbers in its output, and a range that runs
    against its step is counted as if it ran with it.
    """
    kind, given = node.get_type_name(), node.input_values()
    if kind == "Range" and node.get_output_partial_shape(0).is_dynamic:
        start, stop, step = given
        span = ops.multiply(ops.subtract(stop, start), step)
        is_forward = ops.equal(span, ops.abs(span))  # A 0 would need the range's own number type.
        return [ops.reshape(ops.convert(is_forward, "i64"), [1], False)]
    if kind == "Einsum":
        return [ops.shape_of(value) for value in given]
    if kind == "MatMul":
        shape, axis = given[1].get_partial_shape(), _summed_axis(node)
        if shape.rank.is_dynamic or not shape[axis].min_length:
            return [ops.gather(ops.shape_of(given[1]), [axis], 0)]
    return []


def _in_floats(ops: Any, node: Any) -> list[Any]:
    """Floats that are at least as large as the values that an integer operation works with."""
    kind, given = node.get_type_name(), node.input_values()
    first, last = ops.convert(given[0], "f32"), ops.convert(given[-1], "f32")
    if kind in ("Add", "Subtract", "Multiply", "Power"):
        return [getattr(ops, kind.lower())(first, last)]
    if kind == "BitwiseLeftShift":
        return [ops.multiply(first, ops.power(ops.convert(ops.constant(2), "f32"), last))]
    if kind in ("ReduceSum", "CumSum"):
        return [ops.reduce_sum(ops.abs(first), given[1])]
    if kind == "ReduceProd":
        return [ops.reduce_prod(first, given[1])]
    if kind == "MatMul":
        flips = (node.get_attributes()[f"transpose_{side}"] for side in "ab")
        return [ops.matmul(ops.abs(first), ops.abs(last), *flips)]
    if kind in ("Divide", "Mod", "FloorMod"):
        return [first, last]
    return [first] if kind == "Convert" and given[0].get_element_type().is_real() else []


def _unbounded_integers(ops: Any, model: Any) -> list[Any]:
    """Those floats for each integer operation whose size follows the values of the inputs."""
    bounded, unbounded, values = set[str](), set[str](), []
    for node in model.get_ordered_ops():
        kind, sources = node.get_type_name(), {v.get_node().get_name() for v in node.input_values()}
        if kind in ("ShapeOf", "Result") or not (
            kind == "Parameter" or sources & (bounded | unbounded)
        ):
            continue
        types = [output.get_element_type() for output in node.outputs()]
        multiplies = kind in ("Multiply", "Power", "BitwiseLeftShift", "ReduceProd")
        grows = kind == "Parameter" or sources & unbounded or multiplies or types[0].is_real()
        if not grows or all(each.bitwidth <= 8 for each in types):
            bounded.add(node.get_name())  # It is a flag, a byte or a count of those.
            continue
        unbounded.add(node.get_name())
        if kind != "Parameter" and types[0].is_integral():
            values += _in_floats(ops, node)
    return values


def _add_fault_outputs(ops: Any, model: Any) -> None:
    """Give the model an output for each of _FAULTS that its operations can meet."""
    import numpy as np

    faults = {}
    if sizes := [size for node in model.get_ops() for size in _sizes_at_risk(ops, node)]:
        faults["cputune.empty"] = ops.equal(ops.reduce_min(ops.concat(sizes, 0), 0), np.int64(0))
    if values := _unbounded_integers(ops, model):
        each = (ops.reduce_max(ops.reshape(ops.abs(value), [-1], False), 0) for value in values)
        largest = functools.reduce(ops.maximum, each)
        faults["cputune.large"] = ops.greater_equal(largest, np.float32(LARGEST_EXACT_INTEGER))
    for name, fault in faults.items():
        fault.output(0).get_tensor().set_names({name})
        model.add_results([ops.result(fault)])
