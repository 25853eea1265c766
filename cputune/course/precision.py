"""Lesson 8: what rounding costs, and a model small enough to convert in a moment."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cputune.analysis.quality import cosine, same_label
from cputune.charts import style
from cputune.course import drawing
from cputune.course.finding import Finding
from cputune.disk import AnyPath
from cputune.errors import InputError
from cputune.kernels.spec import Array
from cputune.workloads.layers.weighted import noise

WIDTHS = (256, 1024, 1024, 64)
OPSET, IR_VERSION = 17, 8


def rounding(exact: Array, rounded: Mapping[str, Array]) -> Finding:
    """Each version of a batch's output against the exact one, by the measures of `quality=`."""
    sentences, errors = [], {}
    for name, output in rounded.items():
        if np.shape(output) != exact.shape:
            raise InputError(f"{name} has shape {np.shape(output)}; it must be {exact.shape}.")
        error = float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
        worst, labels = (floor(1).measure([exact], [output]) for floor in (cosine, same_label))
        sentences.append(
            f"{name}: the output is off by {error:.2%}. The worst row's cosine is {worst:.6f}, and "
            f"{labels:.1%} of the rows keep their label."
        )
        errors[name] = error, f"{error:.2%}"
    heading = style.title("Error of the output (shorter is better)", "As a share of its size.")
    return Finding(sentences, drawing.bars(heading, errors))


def small_model(path: AnyPath) -> Path:
    """Write three layers with random weights, from `x` of (batch, 256) to `y` of (batch, 64)."""
    nodes, weights, last = [], [], "x"
    for n, (inputs, outputs) in enumerate(pairwise(WIDTHS)):
        weight = noise(n, inputs, outputs, scale=(3 / inputs) ** 0.5)
        weights.append(numpy_helper.from_array(weight, f"w{n}"))
        nodes.append(helper.make_node("MatMul", [last, f"w{n}"], [f"product{n}"]))
        last = "y" if n == len(WIDTHS) - 2 else f"output{n}"
        nodes.append(helper.make_node("Tanh", [f"product{n}"], [last]))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        for name, width in (("x", WIDTHS[0]), ("y", WIDTHS[-1]))
    )
    graph = helper.make_graph(nodes, "small", [x], [y], weights)
    opsets = [helper.make_opsetid("", OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), path)
    return Path(path)
