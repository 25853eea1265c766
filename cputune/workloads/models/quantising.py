"""A graph in int8, by each backend's own quantiser. The exported snippet carries this module."""

import contextlib
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cputune.runtime.backends.openvino import _RUNNERS, _has_vnni, _library, _quietly
from cputune.runtime.cache import _cached
from cputune.runtime.guarded import _Uncovered
from cputune.workloads.models.rows import _weight_of

# A convolution uses each weight many times, so with this share of them it does most of the work.
CONVOLVING_SHARE = 0.1
CALIBRATION_CALLS = 8
# Shorter sums gain nothing in int8, and are often no layers: positions times frequencies, say.
LEAST_TERMS = 16


def _for_onnxruntime(source: Path, target: Path, inputs: Sequence[Any]) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    del model.graph.value_info[:]  # the quantiser transposes weights, then checks old shapes
    terms = {tensor.name: tensor.dims[-2:][:1] for tensor in model.graph.initializer}
    short = []
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"node{index}"
        if node.op_type == "MatMul" and sum(terms.get(node.input[1], [LEAST_TERMS])) < LEAST_TERMS:
            short.append(node.name)
    quantize_dynamic(
        model,
        target,
        nodes_to_exclude=short,
        # Its integer convolution is slower than the float one.
        op_types_to_quantize=["MatMul", "Attention", "LSTM"],
        per_channel=True,
        # Without VNNI, sums of full-range products overflow 16 bits.
        reduce_range=not _has_vnni(),
        use_external_data_format=sum(len(t.raw_data) for t in model.graph.initializer) > 2e9,
    )
    nodes = onnx.load(target, load_external_data=False).graph.node
    if not any(node.op_type.startswith("DynamicQuantize") for node in nodes):
        raise _Uncovered("it has no matrix product with float32 weights to quantise")


def _noise(random: Any, dtype: str, shape: Sequence[int], *scale: float) -> Any:
    """As in pictures and sounds, it has as much coarse detail as fine, and its channels agree."""
    import numpy as np

    if not scale:  # 1 is valid as an index and in a mask
        return np.ones(shape, dtype)
    (mean, deviation), kind = scale, np.dtype(dtype).kind
    noise = random.standard_normal(shape)
    if len(shape) > 1:
        axes = tuple(range(1, len(shape)))
        grid = np.meshgrid(*(np.fft.fftfreq(shape[axis]) for axis in axes), indexing="ij")
        frequency = np.maximum(np.sqrt(sum(each**2 for each in grid)), 1 / max(shape))
        noise = np.fft.ifftn(np.fft.fftn(noise, axes=axes) / frequency, axes=axes).real
        noise /= np.sqrt(np.square(noise).mean())
    values = np.asarray(mean + deviation * noise)
    return np.asarray(values.clip(0, np.iinfo(dtype).max) if kind == "u" else values, dtype)


def _of_unknown_range(model: Any, inputs: Sequence[Any]) -> set[str]:
    """The operations that depend on the values of an input with no scale, such as a number."""
    pairs = zip(model.get_parameters(), inputs, strict=False)
    found = {node.get_friendly_name() for node, (_, _, *scale) in pairs if not scale}
    for node in model.get_ordered_ops():
        sources = {value.get_node().get_friendly_name() for value in node.input_values()}
        if sources & found and node.get_type_name() != "ShapeOf":
            found.add(node.get_friendly_name())
    return found


def _convolves(model: Any, ignored: set[str]) -> bool:
    weights = Counter[bool]()
    for node in model.get_ops():
        kind = node.get_type_name()
        if (kind == "MatMul" or "Convolution" in kind) and (weight := _weight_of(node)):
            counts = kind != "MatMul" and node.get_friendly_name() not in ignored
            weights[counts] += weight.get_byte_size()
    return weights[True] > CONVOLVING_SHARE * weights.total()


def _is_short_product(node: Any) -> bool:
    if node.get_type_name() != "MatMul" or not _weight_of(node):
        return False
    sizes = list(node.get_input_partial_shape(1))[-2:]
    terms = sizes[-1 if node.get_attributes()["transpose_b"] else 0]
    return bool(terms.is_static and terms.get_length() < LEAST_TERMS)


def _for_openvino(source: Path, target: Path, inputs: Sequence[Any]) -> None:
    """Convolutions are calibrated on noise, so that no export needs the user's samples."""
    import numpy as np

    nncf, openvino = _library("nncf"), _library("openvino")
    model, random = openvino.Core().read_model(source), np.random.default_rng(0)
    short = {node.get_friendly_name() for node in model.get_ops() if _is_short_product(node)}
    with contextlib.redirect_stdout(io.StringIO()):  # it draws a progress bar
        if _convolves(model, unknown := _of_unknown_range(model, inputs)):
            calls = [[_noise(random, *each) for each in inputs] for _ in range(CALIBRATION_CALLS)]
            kept = nncf.IgnoredScope(sorted(short | unknown), validate=False)
            model = nncf.quantize(
                model, nncf.Dataset(calls), subset_size=len(calls), ignored_scope=kept
            )
        else:
            kept, mode = nncf.IgnoredScope(sorted(short)), nncf.CompressWeightsMode.INT8_SYM
            model = nncf.compress_weights(model, mode=mode, ignored_scope=kept)
    openvino.save_model(model, target, compress_to_fp16=False)


_QUANTISERS = {
    "onnxruntime": ("int8.onnx", _for_onnxruntime),
    "openvino": ("int8.xml", _for_openvino),
}


def _quantised(source: Path, key: object, backend: str, inputs: Sequence[Any]) -> Path:
    """`inputs` has the type and shape of each of the graph's, then its scale if that is known."""
    name, quantise = _QUANTISERS[backend]

    def make(folder: Path) -> None:
        with _quietly():
            try:
                quantise(source, folder / name, inputs)
            except (_Uncovered, ImportError):
                raise
            except Exception as error:
                raise _Uncovered("the backend's quantiser fails on it") from error

    packages = ("onnx", *_RUNNERS[backend].packages)
    return _cached((key, name, _has_vnni(), inputs), packages, make) / name
