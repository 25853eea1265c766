"""ONNX files on OpenVINO and in int8."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import cputune as ct
from cputune.runtime.sessions import open_session
from cputune.settings.allocators import find_allocator
from tests.models.support import OPENVINO, imported, job_of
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


@pytest.fixture
def session_for(sweep_row):
    def make(path, options, **inputs):
        if options.get("backend") == "openvino":
            pytest.importorskip("openvino")
        return sweep_row(ct.onnx_model(path, inputs), options)[1].tune(path)

    return make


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
    with job_of(work, work.options({"batch": 3}, ())) as job:
        (output,) = job.first()
    np.testing.assert_allclose(output, TABLE[[[1, 2], [3, 4], [1, 2]]] @ WEIGHT, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    "options", [{}, {"precision": "int8"}, OPENVINO, OPENVINO | {"precision": "int8"}], ids=str
)
def test_weights_behind_links_work_and_a_change_to_them_is_seen(tmp_path, sweep_row, options):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()

    def download(weight):
        save(blobs / "m.onnx", weight, save_as_external_data=True, location="w" * 200)
        for name, blob in (("m.onnx", "1"), ("w" * 200, "2")):
            (blobs / name).replace(blobs / blob)
            (snapshot / name).unlink(missing_ok=True)
            (snapshot / name).symlink_to(f"../blobs/{blob}")
        return snapshot / "m.onnx"

    tuned = sweep_row(ct.onnx_model(download(WEIGHT), {"ids": ids(1, 4)}), options)[1]
    for weight in (WEIGHT, -WEIGHT):
        session = tuned.tune(download(weight))
        (output,) = session.run(None, {"ids": (given := ids(3, 5))})
        error = np.abs(output - TABLE[given] @ weight).max()
        assert 1e-3 < error < 1 if "precision" in options else error < 1e-4
        assert not options or session.converted_calls == 1


def test_a_session_is_refused_as_it_does_not_reveal_its_weights(tmp_path, sweep_row):
    tuned = sweep_row(ct.onnx_model(path := save(tmp_path / "m.onnx")), {})[1]
    with pytest.raises(TypeError, match="give the path"):
        tuned.tune(open_session(path, None))


@pytest.mark.long
def test_a_tuned_session_keeps_its_weights_when_the_file_changes(tmp_path, session_for):
    session = session_for(save(tmp_path / "m.onnx"), OPENVINO, ids=ids(1, 4))
    save(tmp_path / "m.onnx", -WEIGHT)
    (converted,) = session.run(None, {"ids": (given := ids(2, 3))})
    with pytest.warns(UserWarning, match="not arrays"):
        (original,) = session.run(None, {"ids": given.tolist()})
    np.testing.assert_allclose([converted, original], [TABLE[given] @ WEIGHT] * 2, atol=1e-4)


@pytest.mark.long
def test_openvino_stands_in_for_a_session(tmp_path, session_for):
    session = session_for(save(tmp_path / "m.onnx"), OPENVINO, ids=ids(1, 4))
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
def test_an_int8_model_is_shipped_beside_the_snippet_and_is_never_stale(tmp_path):
    pytest.importorskip("openvino")
    path = save(tmp_path / "m.onnx")
    before, work = path.read_bytes(), ct.onnx_model(path).over([ids(1, 4), ids(2, 6)])
    axes = {"backend": ["onnxruntime", "openvino"], "precision": ["int8"], "threads": [1]}
    result = race_only(work, quality=ct.cosine(0.99), **axes)
    assert [row.status for row in result.summary.rows] == ["ok"] * 3
    result.to_python(tmp_path / "tuned.py", row=1)
    assert path.read_bytes() == before
    tuned, given = imported(tmp_path / "tuned.py"), ids(3, 5)
    assert tuned.tune(path).models[0].folder.is_relative_to(tmp_path / "tuned_files")
    assert 1e-3 < np.abs(tuned.load()(given) - TABLE[given] @ WEIGHT).max() < 1
    for weight in (WEIGHT, -WEIGHT):
        (output,) = tuned.tune(save(path, weight)).run(None, {"ids": given})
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
def test_a_saved_result_ships_the_convolutions_that_it_calibrated(tmp_path, monkeypatch, dtype):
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
    assert "Convolution" in (kernels := saved.frame.implementation[1])
    assert "8)" in kernels
    saved.to_python(tmp_path / "t.py", row=1)
    monkeypatch.setenv("CPUTUNE_CACHE", str(tmp_path / "elsewhere"))
    sessions = imported(tmp_path / "t.py").tune(path), open_session(path, None)
    (got,), (expected,) = (session.run(None, {"x": unseen}) for session in sessions)
    assert not (tmp_path / "elsewhere").exists()
    with pytest.warns(UserWarning, match="not in this machine's cache"):
        saved.to_python(tmp_path / "t.py", row=1)
    assert "nncf" in (tmp_path / "t_files" / "requirements.txt").read_text()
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
@pytest.mark.long
def test_empty_products_and_ranges_are_right_in_openvino(
    tmp_path, session_for, recwarn, body, sizes
):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        g(float[8,200,64] x, float[8,n,64] past, int64 count) => (float[] y)
        <int64 one = {{1}}, int64 two = {{2}}>
        {{ turned = Transpose<perm=[0,2,1]>(past) {body} }}"""
    )
    onnx.save(model, path := tmp_path / "m.onnx")

    def feed_of(size):
        x, past = (RANDOM.random((8, rows, 64), np.float32) for rows in (200, size))
        return {"x": x, "past": past, "count": np.array(size)}

    fast, plain = session_for(path, OPENVINO, **feed_of(3)), open_session(path, None)
    for feed in map(feed_of, sizes):
        np.testing.assert_allclose(fast.run(None, feed), plain.run(None, feed), rtol=1e-4)
    assert "empty product or range" in str(recwarn.pop(UserWarning).message)
    assert fast.converted_calls == sum(size >= 2 for size in sizes)


@pytest.mark.long
def test_int8_keeps_a_large_value_from_distant_ones_at_shapes_that_were_not_measured(
    tmp_path, session_for
):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]>
        g(float[n,128] x) => (float[n,64] y) { y = MatMul(x, weight) }"""
    )
    weight = np.concatenate([0 * WEIGHT, WEIGHT])
    model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
    onnx.save(model, path := tmp_path / "m.onnx")
    session = session_for(path, OPENVINO | {"precision": "int8"}, x=RANDOM.random((32, 128), "f"))
    for largest in (1, 1000):
        x = RANDOM.standard_normal((8, 128), np.float32)
        x[:, 0] = largest
        (got,), expected = session.run(None, {"x": x}), x @ weight
        assert 1e-4 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 0.05
    assert session.converted_calls == 2


@pytest.mark.long
@pytest.mark.parametrize(
    "body",
    [
        "y = AveragePool<kernel_shape=[5], strides=[5], pads=[2,2], ceil_mode=1, "
        "count_include_pad=1>(x)",
        "size = ReduceL2<axes=[2]>(x) y = Div(x, size)",
    ],
)
def test_a_file_is_right_at_every_length_and_on_rows_of_zeros(tmp_path, session_for, recwarn, body):
    head = '<ir_version: 9, opset_import: ["": 17]> g(float[1,2,n] x) => (float[] y)'
    onnx.save(onnx.parser.parse_model(f"{head} {{ {body} }}"), path := tmp_path / "m.onnx")
    fast = session_for(path, OPENVINO, x=RANDOM.random((1, 2, 101), np.float32))
    for length in (101, *range(100, 5, -7)):
        x = RANDOM.random((1, 2, length), np.float32)
        x[0, 0] *= length % 2
        expected = open_session(path, None).run(None, {"x": x})
        np.testing.assert_allclose(fast.run(None, {"x": x}), expected, rtol=1e-5)
    assert fast.converted_calls
