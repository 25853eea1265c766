"""The packages of docs/extending.md, installed as their users would install them."""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = sorted((ROOT / "examples").glob("cputune-*"))
PAGE = (ROOT / "docs" / "extending.md").read_text()


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_the_page_shows_each_whole_package(package):
    blocks = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
    for name in (f"{package.name.replace('-', '_')}.py", "pyproject.toml"):
        assert (package / name).read_text() in blocks


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    # A build leaves files in its source.
    sources = [shutil.copytree(package, folder / package.name) for package in PACKAGES]
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", *sources]
    subprocess.run(pip, check=True)
    return folder / "site"


@pytest.fixture
def installed(site, tmp_path, monkeypatch):
    """Gives the folder in which the workload makes its temporary files."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (site, ROOT))))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    return temporary


def shell(folder, *words):
    command = [sys.executable, "-m", "cputune.shell.cli", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def chunk_in(text, section="reader"):
    parser = configparser.ConfigParser()
    parser.read_string(text)
    return parser.getint(section, "chunk")


@pytest.mark.long
def test_from_python(installed, python, tmp_path):
    (example,) = re.findall(r"```python\n(import cputune as ct\n.*?)```", PAGE, re.DOTALL)
    python(f"{example}\nassert result.best == {{'chunk': 65536}}\nresult.to_python('tuned.py')")
    assert chunk_in((tmp_path / "reader.ini").read_text()) == 65536
    assert "65536" in python("import tuned; tuned.apply(); print(tuned.SETTINGS)").stdout
    assert list(installed.rglob("chunks-*")) == []  # every worker ran its teardown


@pytest.mark.long
def test_from_the_shell(installed, tmp_path):
    assert "--chunk 256,4096,65536" in re.sub("[<>]", "", shell(tmp_path, "tune", "--help").stdout)
    outputs = ["--export", "ini=reader.ini", "--save", "run.jsonl", "--json"]
    done = shell(tmp_path, "tune", "chunks:2", "--chunk", "65536", *outputs)
    shown = json.loads(done.stdout)
    assert (shown["workload"], shown["best"]) == ("checksum of 2 MB", {"chunk": 65536})
    assert chunk_in((tmp_path / "reader.ini").read_text()) == 65536
    done = shell(tmp_path, "export", "run.jsonl", "ini", "--row", "0", "--option", "section=old")
    assert chunk_in(done.stdout, "old") == 256
    assert "--chunk 7 is not valid" in shell(tmp_path, "tune", "chunks", "--axis", "chunk=7").stderr


@pytest.mark.long
def test_from_the_dashboard(installed, python, tmp_path):
    python(
        """
import cputune as ct
from cputune_chunks import Chunks

board = ct.dashboard(Chunks())
board.controls.axes.automatic.value = False
for name, row in board.controls.axes.rows.items():
    row.tick([65536] if name == "chunk" else [])
board.run()
assert board.wait().best == {"chunk": 65536}
board.panel.exports.format.label = "INI file"
board.panel.exports.save.click()
"""
    )
    assert chunk_in((tmp_path / "reader.ini").read_text()) == 65536


@pytest.mark.long
def test_a_model_backend_is_swept_and_its_export_runs_without_it(installed, python, tmp_path):
    pytest.importorskip("onnxscript")
    model = """
import torch
torch.manual_seed(0)
model, x = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh()), torch.randn(3, 8)
"""
    python(
        f"""{model}
import cputune as ct
from tests.real import race_only

work = ct.torch_module(model, x[:2])
assert {{"backend": ["reference"]}} in work.default_space([], ct.machine(), "latency")
result = race_only(work, backend=["reference"])
assert result.frame.status[1] == "ok", result.frame.reason[1]
result.to_python("tuned.py", row=1)
""",
        CPUTUNE_CACHE=str(tmp_path / "cache"),
    )
    assert "onnx==" in (tmp_path / "tuned_files" / "requirements.txt").read_text()
    python(
        f"""import sys; sys.modules["cputune"] = sys.modules["cputune_reference"] = None
import tuned; tuned.apply()
{model}
with torch.inference_mode():
    torch.testing.assert_close((fast := tuned.tune(model))(x), model(x))
    torch.testing.assert_close(torch.from_numpy(tuned.load()(x.numpy())), model(x))
assert type(fast.forward.models[0].opened[None]).__name__ == "Reference"
assert fast.forward.converted_calls == 1
"""
    )
