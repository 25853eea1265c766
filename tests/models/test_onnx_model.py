import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import cputune as ct
from cputune.models.onnx.inputs import DTYPES
from tests.models.support import job_of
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_dimension_left_at_one_is_mentioned_and_defaults_are_measured_once(model):
    result = ct.sweep(ct.onnx_model(model), packed=[True], fused=[True])
    assert result.frame.same_as[1] == 0
    assert "measured with tokens at 1" in str(result.verdict)
    assert "generated inputs: ids int64[1]" in str(result.verdict)


def test_the_table_of_types_agrees_with_onnx():
    assert all(helper.tensor_dtype_to_np_dtype(code) == name for code, name in DTYPES.items())


def test_bad_input(model):
    for options, message in [
        ({"dims": {"batch": 2}}, "no dynamic dimension 'batch'; it has tokens"),
        ({"dims": {"tokens": -1}}, "tokens=-1 is not valid"),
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
    with job_of(workload, {}) as job:
        assert [output.tolist() for output in job.call()] == [[3], [0, 1, 1]]


def signature(folder, **shapes):
    """A model with these inputs, all int64, which returns the first."""
    inputs = [helper.make_tensor_value_info(n, TensorProto.INT64, s) for n, s in shapes.items()]
    onnx.save(helper.make_model(helper.make_graph([], "g", inputs, inputs[:1])), folder / "g.onnx")
    return folder / "g.onnx"


@pytest.mark.parametrize(
    ("formula", "past", "size"),
    [
        ("past_sequence_length + 1", 7, 8),
        ("past_sequence_length + 1", 0, 1),
        ("total_sequence_length", 7, 10),
        ("2*past_sequence_length-sequence_length", 7, 11),
        ("floor(past_sequence_length/2 - 1/2) + Max(1, sequence_length)", 8, 6),
        ("batch-size", 7, 1),
        ("__import__('os').getpid()", 7, 1),
        ("9**9**9", 7, 1),
    ],
)
def test_dimensions_that_are_formulas_are_worked_out(tmp_path, formula, past, size):
    path = signature(tmp_path, ids=["sequence_length"], past=["past_sequence_length"], m=[formula])
    inputs = ct.onnx_model(path, dims={"past_sequence_length": past, "sequence_length": 3}).inputs
    assert (len(inputs["past"]), len(inputs["m"])) == (past, size)


def test_a_formula_is_solved_from_a_given_input_and_may_not_be_negative(tmp_path):
    path = signature(tmp_path, mask=["past + 1"], cache=["past"], shorter=["past - 1"])
    assert len(ct.onnx_model(path, {"mask": [1] * 9}).inputs["cache"]) == 8
    with pytest.raises(ct.InputError, match="'past - 1' has no size with past=0"):
        ct.onnx_model(path, dims={"past": 0})


def test_lengths_are_those_of_their_sequences(tmp_path):
    shapes = {"audio_signal": ["batch", 80, "time"], "length": ["batch"], "max_length": [1]}
    shapes |= {"targets": ["batch", "words"], "target_lengths": ["batch"]}
    workload = ct.onnx_model(
        signature(tmp_path, **shapes), dims={"batch": 9, "time": 7, "words": 5}
    )
    assert workload.inputs["length"].tolist() == [7] * 9
    assert workload.inputs["target_lengths"].tolist() == [5] * 9
    assert workload.inputs["max_length"] <= 1
    assert "target_lengths int64[9] = 5" in workload.generated


def test_a_failure_shows_what_was_generated(model):
    workload = ct.onnx_model(model, dims={"tokens": 2})
    workload.inputs["ids"][:] = 99
    with (
        pytest.raises(ct.InputError, match=r"generated inputs \(ids int64\[2\]\)") as caught,
        job_of(workload, {}) as job,
    ):
        job.first()
    assert "99" in str(caught.value.__cause__)
    assert "99" not in str(caught.value)


def test_inputs_come_from_an_npz_file_but_never_from_a_pickle(model, tmp_path):
    path = tmp_path / "real.npz"
    np.savez(path, ids=np.int32([1, 0, 1]))
    workload = ct.onnx_model(model, inputs=str(path))
    assert workload.code == "ct.onnx_model('tiny.onnx', inputs='real.npz')"
    with job_of(workload, {}) as job:
        assert job.first()[0].shape == (3, 64)
    for ids, message in [([{}], "plain arrays"), ([0.5], "does not fit the model's int64")]:
        np.savez(path, ids=ids)
        with pytest.raises(ct.InputError, match=message):
            ct.onnx_model(model, inputs=path)
    for other, message in [(model, "not an .npz"), (tmp_path / "absent.npz", "cannot read")]:
        with pytest.raises(ct.InputError, match=message):
            ct.onnx_model(model, inputs=other)
