"""A model's rows in a service's sweep, and the one export of both."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cputune as ct
from cputune.widgets.export_panel import ExportPanel
from cputune.widgets.file_forms import ServiceForm
from cputune.workloads.service.model import shortlist
from tests.real import race_only
from tests.service.test_request import planned
from tests.service.test_sweep import TINY, raced

pytestmark = pytest.mark.long
SERVER = [sys.executable, str(Path(__file__).with_name("model_server.py")), "{port}", "{workers}"]
INT8 = {"precision": "int8"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The current folder, with a one-layer model, its saved sweep and an earlier export."""
    onnx = pytest.importorskip("onnx")
    folder, draw = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[1, 64] x) => (float[1, 32] y) '
        "{ y = MatMul(x, w) }"
    )
    weight = draw.normal(size=(64, 32)).astype("float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CPUTUNE_CACHE", str(folder / "cache"))
        patch.setenv("SEEN", str(folder / "seen"))
        onnx.save(model, "model.onnx")
        work = ct.onnx_model("model.onnx", {"x": draw.normal(size=(1, 64)).astype("float32")})
        options = {"precision": ["int8"], "threads": [2], "quality": ct.cosine(0.99)}
        raced(work, backend=["onnxruntime"], **options).save("model.jsonl")
        yield folder


@pytest.fixture(scope="module")
def result(folder):
    script = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0])"
    (folder / "tuned.py").write_text("raise ImportError('this is an earlier export')")
    app = ct.service([sys.executable, "-c", script, *SERVER[1:]], p99=1, model="model.jsonl")
    swept = raced(app, params={"workers": [2]}, threads=[1], precision=["int8"], budget=100)
    (folder / "tuned.py").unlink()
    return swept


def test_a_backend_that_trails_is_served_before_a_second_row_of_another():
    onnx, openvino = {"backend": "onnxruntime"}, {"backend": "openvino"}
    fused, packed = {"packed": True, "fused": True}, {"packed": True}
    assert shortlist([onnx, fused, packed, {}, openvino]) == [onnx, fused, openvino]
    assert shortlist([fused, {}, packed]) == [fused, packed]


def test_the_best_rows_start_in_the_likeliest_layout_with_its_threads(folder):
    app = ct.service(SERVER, p99=1, model=ct.load("model.jsonl"))
    (request, rows), ranked = planned(app), app.model.best(is_graded=True)
    assert sorted(ranked, key=len) == [{}, INT8]
    assert [row.configuration for row in rows] == [
        {"workers": 1},
        *({"workers": 2, "threads": 1, **row} for row in ranked),
    ]
    int8 = rows[1 + ranked.index(INT8)]
    assert int8.launches[0].options == {**INT8, "threads": 1, "params": {"workers": "2"}}
    assert (int8.lossy, repr(request.quality)) == (True, "ct.cosine(0.99)")


def test_each_server_gets_its_rows_module_and_the_floor_judges_its_responses(folder, result):
    row = result.summary.rows[1]
    assert row.status == "ok"
    assert 0.99 < row.quality < 1
    assert set((folder / "seen").read_text().splitlines()) == {
        "InferenceSession {}",
        f"TunedSession {json.dumps({**INT8, 'threads': 1})}",
    }


def test_one_export_has_the_fragment_the_snippet_and_its_folder(folder, result, tmp_path):
    saved = ct.load(result.save(tmp_path / "service.jsonl"))
    text = saved.export("dockerfile", tmp_path / "cputune.dockerfile", row=1).read_text()
    copied = [line.split()[1] for line in text.splitlines() if line.startswith("COPY")]
    assert copied == ["tuned_files/requirements.txt", "tuned_files", "tuned.py"]
    assert all((tmp_path / name).exists() for name in copied)
    assert "pip install --no-cache-dir -r tuned_files/requirements.txt" in text
    assert 'ENV WEB_CONCURRENCY="2"' in text
    assert "library options" not in text
    source = f"import tuned; print(tuned.options(), tuned.tune({str(folder / 'model.onnx')!r}))"
    shown = subprocess.check_output([sys.executable, "-c", source], cwd=tmp_path, text=True)
    assert "'threads': 1" in shown
    assert "TunedSession" in shown


def test_the_users_own_tuned_py_stops_the_whole_export(result, tmp_path):
    (tmp_path / "tuned.py").write_text("mine = 1")
    with pytest.raises(ct.OverwriteError):
        result.export("gunicorn", tmp_path / "conf.py", row=1)
    assert os.listdir(tmp_path) == ["tuned.py"]


def test_the_dashboard_takes_a_saved_sweep_and_downloads_one_zip(result):
    form = ServiceForm(lambda: None)
    form.command.value, form.p99.value, form.model.value = "sh {port}", "1", "model.jsonl"
    assert INT8 in form.workload().model.best(is_graded=True)
    panel = ExportPanel()
    panel.show(result, 1, picked=True)
    panel.format.value = "compose"
    with panel._download()[1] as download:
        names = zipfile.ZipFile(download).namelist()
    assert {"compose.cputune.yaml", "tuned.py", "tuned_files/requirements.txt"} <= set(names)


def test_the_shell_names_a_server_that_never_calls_the_module(folder):
    command = [sys.executable, "-m", "cputune.shell.cli", "tune", "--service", "--p99", "1"]
    done = subprocess.run(
        [*command, "--model", "model.jsonl", "--", *TINY], capture_output=True, text=True
    )
    assert (done.returncode, "never called tuned.tune" in done.stderr) == (2, True)


def test_a_result_without_a_model_is_refused():
    with pytest.raises(ct.InputError, match="had no model"):
        ct.service(SERVER, p99=1, model=race_only(ct.command(["true"]), threads=[1]))


def test_workers_that_are_forked_after_tune_share_its_session(folder, result, tmp_path, python):
    result.to_python(tmp_path / "tuned.py", row=1)
    python(f"""
import os, numpy, tuned, weakref
session, feed = tuned.tune({str(folder / "model.onnx")!r}), {{"x": numpy.ones((1, 64), "float32")}}
before, opened = session.run(None, feed), weakref.ref(*session.models[0].opened.values())
child = os.fork()
assert (session.run(None, feed)[0] == before[0]).all()
assert list(session.models[0].opened.values()) == [opened()]
assert not child or os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.parametrize(
    ("backend", "threads", "given"),
    [("openvino", 8, None), ("openvino", 2, 2), ("onnxruntime", 8, 8)],
)
def test_openvino_is_given_pytorchs_count_only_if_that_was_changed(
    monkeypatch, backend, threads, given
):
    torch = pytest.importorskip("torch")
    from cputune.runtime.pytorch import dropin

    monkeypatch.setattr(dropin, "core_count", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert dropin._with_threads({"backend": backend}).get("threads") == given
