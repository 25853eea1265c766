import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sentence_transformers import SentenceTransformer  # noqa: F401

import cputune as ct  # noqa: F401

BUDGET_S = 45
texts = ["A short one.", "A second text, which is somewhat longer than the first."] * 4

graph = helper.make_graph(
    [helper.make_node("MatMul", ["filters", "audio"], ["features"])],
    "speech",
    [
        helper.make_tensor_value_info("audio", TensorProto.FLOAT, ["batch", 80, "time"]),
        helper.make_tensor_value_info("audio_lengths", TensorProto.INT64, ["batch"]),
    ],
    [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", 64, "time"])],
    [numpy_helper.from_array(np.ones((64, 80), np.float32), "filters")],
)
model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
onnx.save(model, "speech.onnx")
