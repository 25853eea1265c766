"""ONNX files on OpenVINO and in int8."""

import runpy

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import cputune as ct
from cputune.models.onnx.adapter import onnx_snippet
from cputune.runtime.cache import CACHE_VARIABLE
from cputune.runtime.onnx_file import _int8_name, _session
from cputune.settings.allocators import find_allocator
from cputune.workloads.onnx.given import COMPARED_CALLS
from tests.real import race_only

pytestmark = pytest.mark.slow
RANDOM = np.random.default_rng(0)
TABLE, WEIGHT = RANDOM.standard_normal((2, 64, 64), np.float32)


def save(path, weight=WEIGHT, **options):
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "weight"], ["y"]),
        ],
        "lookup",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "length"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", "length", 64])],
        [numpy_helper.from_array(TABLE, "table"), numpy_helper.from_array(weight, "weight")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, **options)
    return path


def ids(*shape):
    return RANDOM.integers(0, 64, shape)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))


def test_quality_is_refused_on_generated_inputs(tmp_path):
    work = ct.onnx_model(save(tmp_path / "m.onnx"))
    with pytest.raises(ct.InputError, match="generated inputs"):
        work.with_quality()
    graded = work.over([(ids(1, 3),), {"ids": ids(2, 5)}]).with_quality()
    assert {"backend": ["onnxruntime"], "precision": ["int8"]} in graded.default_space(
        [], ct.machine(), "latency"
    )


def test_a_batch_repeats_the_items_and_counts_them(tmp_path):
    work = ct.onnx_model(save(tmp_path / "m.onnx"), {"ids": np.array([[1, 2], [3, 4]])})
    assert work.options({"batch": 2}, ()) == {}
    assert (work.items({}), work.items({"batch": 3})) == (2, 3)
    (output,) = work.prepare(work.options({"batch": 3}, ())).first()
    np.testing.assert_allclose(output, TABLE[[[1, 2], [3, 4], [1, 2]]] @ WEIGHT, atol=1e-4)


def test_an_int8_models_name_follows_its_external_weights(tmp_path):
    names = []
    for index, weight in enumerate((WEIGHT, WEIGHT, -WEIGHT)):
        (folder := tmp_path / str(index)).mkdir()
        path = save(folder / "m.onnx", weight, save_as_external_data=True, location="w" * 200)
        names.append(_int8_name(path))
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"precision": "int8"}, marks=pytest.mark.long)]
)
def test_a_tuned_session_keeps_its_weights_when_the_file_has_changed(tmp_path, options):
    tuned = {"AFTER_APPLY": [], "options": lambda: options}
    exec(onnx_snippet({}, options), tuned)
    path, feed = save(tmp_path / "m.onnx"), {"ids": ids(2, 3)}
    given = tuned["load_onnxruntime"]().InferenceSession(path)

    def error(session):
        outputs = [session.run(None, feed)[0] for _ in range(COMPARED_CALLS + 1)]
        return np.abs(outputs - TABLE[feed["ids"]] @ WEIGHT).max()

    assert error(session := tuned["tune"](given)) < 1
    assert session._tuned is not given
    save(path, WEIGHT * 1.01)
    with pytest.warns(UserWarning, match="other answers"):
        assert error(tuned["tune"](given)) < 1e-4


@pytest.mark.long
def test_openvino_does_not_read_a_changed_file_later(tmp_path):
    pytest.importorskip("openvino")
    session = _session(save(tmp_path / "m.onnx"), {"backend": "openvino"}, {"ids": [1, 4]})
    save(tmp_path / "m.onnx", -WEIGHT)
    with pytest.warns(UserWarning, match="file has changed"):
        (output,) = session.run(None, {"ids": (given := ids(2, 3))})
    np.testing.assert_allclose(output, TABLE[given] @ WEIGHT, atol=1e-4)


@pytest.mark.long
def test_openvino_stands_in_for_a_session(tmp_path):
    pytest.importorskip("openvino")
    session = _session(save(tmp_path / "m.onnx"), {"backend": "openvino"}, {"ids": [1, 4]})
    assert [value.name for value in session.get_inputs()] == ["ids"]
    for given in (ids(1, 4), ids(3, 9), ids(5, 2).T, -ids(1, 1)):
        (output,) = session.run(["y"], {"ids": given})
        np.testing.assert_allclose(output, TABLE[given] @ WEIGHT, atol=1e-4)
    assert session.converted_calls == 4
    with pytest.warns(UserWarning, match="out of range"), pytest.raises(Exception, match="bounds"):
        session.run(None, {"ids": np.array([[64, 0, 0, 0]])})
    with pytest.raises(Exception, match="Unexpected input data type"):
        session.run(None, {"ids": np.ones((1, 4))})


@pytest.mark.long
def test_an_int8_model_is_written_beside_the_snippet_and_is_never_stale(tmp_path):
    pytest.importorskip("openvino")
    path = save(tmp_path / "m.onnx")
    before, work = path.read_bytes(), ct.onnx_model(path).over([ids(1, 4), ids(2, 6)])
    axes = {"backend": ["onnxruntime", "openvino"], "precision": ["int8"], "threads": [1]}
    result = race_only(work, quality=ct.cosine(0.99), **axes)
    assert [row.status for row in result.summary.rows] == ["ok"] * 3
    result.to_python(tmp_path / "tuned.py", row=1)
    (beside,) = tmp_path.glob("*.int8.onnx")
    assert path.read_bytes() == before
    tuned, given = runpy.run_path(str(tmp_path / "tuned.py")), ids(3, 5)
    assert tuned["tune"](path)._model_path == str(beside)
    for weight in (WEIGHT, -WEIGHT):
        (output,) = tuned["tune"](save(path, weight)).run(None, {"ids": given})
        assert 1e-3 < np.abs(output - TABLE[given] @ weight).max() < 1


@pytest.mark.long
@pytest.mark.parametrize("allocator", ["tcmalloc", "jemalloc"])
def test_openvino_runs_with_another_allocator(tmp_path, allocator):
    pytest.importorskip("openvino")
    if not find_allocator(allocator):
        pytest.skip(f"needs {allocator}")
    work = ct.onnx_model(save(tmp_path / "m.onnx"), {"ids": ids(1, 4)})
    axes = {"backend": ["openvino"], "precision": ["float32", "int8"], "allocator": [allocator]}
    result = race_only(work, quality=ct.cosine(0.99), **axes)
    assert [row.status for row in result.summary.rows] == ["ok"] * 3


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_an_export_calibrates_convolutions_without_the_samples(tmp_path, monkeypatch, dtype):
    pytest.importorskip("openvino")
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["x"], ["real"], to=TensorProto.FLOAT),
            helper.make_node("Conv", ["real", "kernel"], ["y"]),
        ],
        "filter",
        [helper.make_tensor_value_info("x", kind, ["batch", 4, 16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 64, 13, 13])],
        [numpy_helper.from_array(WEIGHT.reshape(64, 4, 4, 4), "kernel")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path := tmp_path / "m.onnx")
    *samples, unseen = RANDOM.integers(0, 256, (3, 1, 4, 16, 16)).astype(dtype)
    work = ct.onnx_model(path).over(samples)
    result = race_only(work, quality=ct.cosine(0.999), backend=["openvino"], precision=["int8"])
    assert result.summary.rows[1].status == "ok"
    saved = ct.load(result.save(tmp_path / "run.jsonl"))
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "elsewhere"))
    session = runpy.run_path(str(saved.to_python(tmp_path / "t.py", row=1)))["tune"](path)
    (got,), (expected,) = (s.run(None, {"x": unseen}) for s in (session, _session(path, {}, None)))
    assert 1e-4 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 0.05


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("s = MatMul(x, turned) p = Softmax(s) y = MatMul(p, past)", (0, 2, 0)),
        ('s = MatMul(x, turned) y = Einsum<equation="bqk,bkd->bqd">(s, past)', (0, 2, 0)),
        ("r = Range(two, count, one) y = Cast<to=1>(r)", (5, 3, 1, 4, 0)),
        (
            "a = Cast<to=1>(two) b = Cast<to=1>(count) c = Cast<to=1>(one) y = Range(a, b, c)",
            (5, 0),
        ),
    ],
)
def test_empty_products_and_ranges_are_right_in_openvino(tmp_path, recwarn, body, sizes):
    pytest.importorskip("openvino")
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        g(float[8,200,64] x, float[8,n,64] past, int64 count) => (float[] y)
        <int64 one = {{1}}, int64 two = {{2}}>
        {{ turned = Transpose<perm=[0,2,1]>(past) {body} }}"""
    )
    onnx.save(model, path := tmp_path / "m.onnx")
    fast, plain = (_session(path, chosen, None) for chosen in ({"backend": "openvino"}, {}))
    for size in sizes:
        x, past = (RANDOM.random((8, rows, 64), np.float32) for rows in (200, size))
        feed = {"x": x, "past": past, "count": np.array(size)}
        np.testing.assert_allclose(fast.run(None, feed), plain.run(None, feed), rtol=1e-4)
    assert "empty product or range" in str(recwarn.pop(UserWarning).message)
    assert fast.converted_calls == sum(size >= 2 for size in sizes)


@pytest.mark.long
def test_int8_keeps_a_large_value_from_distant_ones_at_shapes_that_were_not_measured(tmp_path):
    pytest.importorskip("openvino")
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]>
        g(float[n,128] x) => (float[n,64] y) { y = MatMul(x, weight) }"""
    )
    weight = np.concatenate([0 * WEIGHT, WEIGHT])
    model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
    onnx.save(model, path := tmp_path / "m.onnx")
    session = _session(path, {"backend": "openvino", "precision": "int8"}, {"x": [32, 128]})
    for largest in (1, 1000):
        x = RANDOM.standard_normal((8, 128), np.float32)
        x[:, 0] = largest
        (got,), expected = session.run(None, {"x": x}), x @ weight
        assert 1e-4 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 0.05
    assert session.converted_calls == 2
