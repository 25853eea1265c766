import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import cputune as ct
from cputune.workloads.onnx.inputs import DTYPES
from tests.real import race_only


@pytest.fixture
def model(tmp_path):
    """Token ids through an embedding and a layer, with the weights in a second file."""
    rng = np.random.default_rng(0)
    weights = {"table": (2, 64), "w": (64, 64), "b": (64,)}
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "ids"], ["x"]),
            helper.make_node("MatMul", ["x", "w"], ["product"]),
            helper.make_node("Add", ["product", "b"], ["sum"]),
            helper.make_node("Relu", ["sum"], ["y"]),
        ],
        "tiny",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["tokens"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["tokens", 64])],
        [numpy_helper.from_array(rng.random(s, np.float32), name) for name, s in weights.items()],
    )
    made = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(made, tmp_path / "tiny.onnx", save_as_external_data=True, location="tiny.data")
    return tmp_path / "tiny.onnx"


def test_fusions_are_shown_and_the_snippet_needs_no_cputune(model, tmp_path, python, two_cpus):
    pinned = f"{two_cpus[0]},{two_cpus[1]}"
    workload = ct.onnx_model(model, dims={"tokens": 8})
    result = race_only(
        workload, affinity=[pinned], wait=["sleep"], packed=[False], fused=[True, False]
    )
    fused = "1 FusedGemm in place of 1 MatMul, 1 Add, 1 Relu"
    assert list(result.frame.fusions) == [fused, fused, "none"]
    readback = result.summary.rows[2].readback
    assert readback.threads["ONNX Runtime"] == 2
    assert str(two_cpus[1]) in readback.masks
    result.to_python(tmp_path / "tuned.py", row=2)
    source = """
import sys; sys.modules["cputune"] = None
import tuned; tuned.apply()
import onnxruntime as ort
options = ort.InferenceSession("tiny.onnx", tuned.session_options()).get_session_options()
entries = ["disable_prepacking", "intra_op.allow_spinning", "intra_op_thread_affinities"]
print(options.intra_op_num_threads, options.graph_optimization_level.name,
      *(options.get_session_config_entry("session." + entry) for entry in entries))
"""
    assert python(source).stdout == f"2 ORT_DISABLE_ALL 1 0 {two_cpus[1] + 1}\n"


def test_inputs_follow_dims_or_what_is_given(model):
    assert ct.onnx_model(model, dims={"tokens": 8}).inputs["ids"].shape == (8,)
    assert ct.onnx_model(model, {"ids": [1, 0, 1]}).inputs["ids"].tolist() == [1, 0, 1]


def test_a_dimension_left_at_one_is_mentioned_and_defaults_are_measured_once(model):
    result = ct.sweep(ct.onnx_model(model), packed=[True], fused=[True])
    assert result.frame.same_as[1] == 0
    assert "measured with tokens at 1" in str(result.verdict)


def test_the_table_of_types_agrees_with_onnx():
    assert all(helper.tensor_dtype_to_np_dtype(code) == name for code, name in DTYPES.items())


def test_bad_input(model):
    for options, message in [
        ({"dims": {"batch": 2}}, "no dynamic dimension 'batch'; it has tokens"),
        ({"dims": {"tokens": 0}}, "tokens=0 is not valid"),
        ({"dims": {"tokens": 10**14}}, "use smaller dims"),
        ({"inputs": {"x": [1]}}, "no input 'x'; it has ids"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            ct.onnx_model(model, **options)
    model.with_suffix(".data").unlink()
    with pytest.raises(ct.InputError, match=r"keeps weights in tiny\.data"):
        ct.onnx_model(model)
    model.write_text("not a model")
    with pytest.raises(ct.InputError, match="not an ONNX model"):
        ct.onnx_model(model)


def test_weights_in_a_branch_travel_and_lists_are_taken_as_onnx_runtime_takes_them(tmp_path):
    def tensor(name, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, [1] * (kind == TensorProto.FLOAT))

    def branch(name):
        weight = numpy_helper.from_array(np.ones(1, np.float32), f"w{name}")
        add = helper.make_node("Add", ["x", weight.name], [name])
        return helper.make_graph([add], name, [], [tensor(name)], [weight])

    nodes = [
        helper.make_node("If", ["flag"], ["y"], then_branch=branch("a"), else_branch=branch("b")),
        helper.make_node("ConcatFromSequence", ["parts"], ["z"], axis=0),
    ]
    parts = helper.make_tensor_sequence_value_info("parts", TensorProto.FLOAT, None)
    joined = helper.make_tensor_value_info("z", TensorProto.FLOAT, ["n"])
    inputs = [parts, tensor("x"), tensor("flag", TensorProto.BOOL)]
    graph = helper.make_graph(nodes, "g", inputs, [tensor("y"), joined])
    made = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    path = tmp_path / "if.onnx"
    onnx.save(made, path, save_as_external_data=True, location="if.data", size_threshold=0)

    ragged = [np.zeros(1, np.float32), np.ones(2, np.float32)]
    workload = ct.onnx_model(path, {"x": [2.0], "parts": ragged})

    assert list(workload.files()) == ["if.onnx", "if.data"]
    assert [output.tolist() for output in workload.prepare({}).call()] == [[3], [0, 1, 1]]
