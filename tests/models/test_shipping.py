"""A model's export, from a real sweep to a process that has neither cputune nor a converter."""

import shutil

import pytest

import cputune as ct
from cputune.runtime.cache import CACHE_VARIABLE
from tests.models.support import assert_same, imported
from tests.real import cell, race_only

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytest.importorskip("openvino")
pytestmark = pytest.mark.long

SOURCE = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(512, 512)
    def forward(self, x, scale=1):
        return {"scores": torch.relu(self.layer(x)) * scale}
def load():
    return Net().eval()
def score(model, x):
    with torch.inference_mode():
        return model(x, scale=2)["scores"]
"""
BARE = """
import sys, warnings
warnings.filterwarnings("error", "cputune")
sys.modules["cputune"] = None
import tuned; tuned.apply()
sys.modules.update(dict.fromkeys(["onnx", "onnxscript", "nncf", *{}]))
"""
IN_A_THREAD = """
import threading
score(fast, x)
threading.Thread(target=lambda: [score(fast, x) for _ in range(50)]).start()
"""
ROWS = pytest.mark.parametrize(("row", "backend"), [(1, "onnxruntime"), (2, "openvino")])


@pytest.fixture(scope="module")
def result(cache):
    made = cell(SOURCE)
    workload = ct.function(made["score"], torch.ones(2, 512), setup=made["load"])
    threads = [min(2, len(ct.machine().cpus))]
    return race_only(workload, backend=["onnxruntime", "openvino"], threads=threads, budget=300)


@ROWS
def test_the_folder_has_the_conversion_one_backend_and_its_versions(result, tmp_path, row, backend):
    snippet, files = result.to_python(tmp_path / "fast.py", row=row), tmp_path / "fast_files"
    assert len(snippet.read_text().splitlines()) <= 150
    assert {f.stem for f in files.glob("runtime/backends/*.py")} == {"__init__", "base", backend}
    lines = (files / "requirements.txt").read_text().splitlines()
    assert f"{backend}==" in " ".join(lines)
    assert ("openvino-telemetry==" in " ".join(lines)) == (backend == "openvino")
    label = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}[backend]
    assert result.summary.rows[row].readback.threads[label] == result.frame.threads[row]


@ROWS
def test_an_export_needs_no_cputune_converter_or_cache(result, tmp_path, python, row, backend):
    result.to_python(tmp_path / "tuned.py", row=row)
    (tmp_path / "model.py").write_text(SOURCE)  # The sweep had this class in a notebook's cell.
    unused = {CACHE_VARIABLE: str(tmp_path / "unused")}
    python(
        BARE.format([]) + "from model import *\n"
        "fast, x = tuned.tune(load()), torch.randn(5, 512)\n"
        "torch.testing.assert_close(score(fast, x), expected := score(load(), x))\n"
        "assert fast.forward.converted_calls == 1\n"
        "import numpy; numpy.savez('call.npz', x=x, scores=expected)",
        **unused,
    )
    python(
        BARE.format(["torch"]) + "import numpy\n"
        "model, call = tuned.load(), numpy.load('call.npz')\n"
        "for got in (model(call['x'], 2), model(x=call['x'], scale=2)):\n"
        "    numpy.testing.assert_allclose(got['scores'], call['scores'], atol=1e-4)",
        **unused,
    )
    assert not (tmp_path / "unused").exists()


@ROWS
@pytest.mark.parametrize("warm_up", ["", "score(fast, x)", IN_A_THREAD], ids=["", "call", "thread"])
def test_a_forked_child_keeps_the_gain(result, tmp_path, python, row, backend, warm_up):
    result.to_python(tmp_path / "tuned.py", row=row)
    python(
        f"{BARE.format([])}{SOURCE}import os, signal\n"
        f"fast, x = tuned.tune(load()), torch.ones(256, 512)\n{warm_up}\n"
        "child = os.fork()\nbefore = fast.forward.converted_calls\n"
        "signal.alarm(30)\n"
        "torch.testing.assert_close(score(fast, x), score(load(), x))\n"
        "assert fast.forward.converted_calls > before\n"
        "assert not child or os.waitpid(child, 0)[1] == 0"
    )


def test_load_raises_where_tune_would_fall_back(result, tmp_path):
    model, x = (
        imported(result.to_python(tmp_path / "t.py", row=1)).load(),
        torch.ones(1, 512).numpy(),
    )
    for args, keywords, cause in [
        ((x * float("nan"), 2), {}, "NaN"),
        ((x.astype(float), 2), {}, "other arguments or types"),
        ((x[:, :9], 2), {}, "shapes"),
        ((x, 3), {}, "only the arguments that were measured"),
        ((x,), {}, "only the arguments that were measured"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            model(*args, **keywords)


@pytest.mark.parametrize("name", ["model.bin", "conversion.json"])
def test_a_damaged_conversion_is_never_run(result, tmp_path, name):
    tuned = imported(result.to_python(tmp_path / "t.py", row=2))
    (file,) = tuned.FILES.glob(f"models/*/{name}")
    file.write_bytes(bytes(200) + file.read_bytes()[200:])
    with pytest.raises(RuntimeError, match="damaged"):
        tuned.load()
    module = cell(SOURCE)["load"]()
    assert_same(tuned.tune(module), module, torch.randn(3, 512), scale=2)


def test_other_weights_are_converted_or_the_missing_package_is_named(result, tmp_path, monkeypatch):
    tuned, module = imported(result.to_python(tmp_path / "t.py", row=1)), cell(SOURCE)["load"]()
    module.layer.bias.data += 1
    with monkeypatch.context() as patch:
        patch.setattr(tuned._runtime("converting"), "version_of", lambda name: name != "onnxscript")
        with pytest.warns(UserWarning, match="pip install onnxscript"):
            untuned = tuned.tune(module)
    assert_same(untuned, module, torch.randn(3, 512), scale=2, converted=False)
    assert_same(tuned.tune(module), module, torch.randn(3, 512), scale=2)


def test_a_full_disk_is_named_and_not_remembered(result, tmp_path, python):
    result.to_python(tmp_path / "tuned.py", row=2)
    python(
        f"import resource, warnings, tuned\n{SOURCE}"
        "model, limits = load(), resource.getrlimit(resource.RLIMIT_FSIZE)\n"
        "model.layer.bias.data += 2\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))\n"
        "with warnings.catch_warnings(record=True) as caught:\n"
        "    tuned.tune(model)\n"
        "assert 'cannot be written' in str(caught[-1].message), caught[-1]\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, limits)\n"
        "assert tuned.tune(model).forward.models"
    )


def test_without_its_folder_a_snippet_uses_the_installed_cputune(result, tmp_path):
    snippet, module = result.to_python(tmp_path / "t.py", row=1), cell(SOURCE)["load"]()
    shutil.rmtree(tmp_path / "t_files")
    assert_same(imported(snippet).tune(module), module, torch.randn(3, 512), scale=2)
    with pytest.raises(FileNotFoundError, match="t_files holds no converted model"):
        imported(snippet).load()


class Scaled(torch.nn.Linear):
    def forward(self, x, normalise=False):
        y = super().forward(x)
        return y / (y.norm() + 1) if normalise else y


def test_load_keeps_apart_modules_of_one_class_and_ways_of_calling_them(sweep_row):
    def run(models, x):
        with torch.inference_mode():
            return [(model(x, normalise=True), model(x)) for model in models]

    models, x = [Scaled(4, 4).eval(), Scaled(4, 4).eval()], torch.randn(2, 4)
    tuned = sweep_row(ct.function(run, models, x), {"backend": "onnxruntime"})[1]
    loaded = tuned.load()
    assert list(loaded) == ["Scaled", "Scaled 2"]
    for model, (normalised, plain) in zip(loaded.values(), run(models, x), strict=True):
        got = [model(x.numpy(), True), model(x.numpy()), model(x.numpy(), normalise=False)]
        torch.testing.assert_close(list(map(torch.tensor, got)), [normalised, plain, plain])
    shutil.rmtree(tuned.FILES / "models" / "0")
    with pytest.raises(RuntimeError, match="missing or damaged"):
        tuned.load()
