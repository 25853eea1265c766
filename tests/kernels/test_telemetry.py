"""ONNX Runtime runs here without the opt-out, so only in a namespace that has no network."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import cputune as ct
from cputune.export.choice import Choice
from cputune.export.snippet import python_module
from cputune.kernels.graph import layer_model
from cputune.kernels.spec import Spec
from cputune.settings.telemetry import OPT_OUTS
from tests.simulation import simulate, simulated_header

pytestmark = pytest.mark.slow
SESSION = "import onnxruntime as ort; ort.InferenceSession('m.onnx', {})"
LINEAR = "import numpy as np, cputune as ct; ct.linear(np.ones((2, 2), np.float32))"


@pytest.fixture
def written_by(tmp_path):
    """Runs source offline, and returns the files that it left in a new home folder."""
    forms = (["unshare", "-n"], ["unshare", "-rn"]) if shutil.which("unshare") else ()
    offline = next((f for f in forms if not subprocess.run([*f, "true"]).returncode), None)
    if not offline:
        pytest.skip("needs a network namespace")
    (home := tmp_path / "home").mkdir()
    (tmp_path / "m.onnx").write_bytes(layer_model(2, 2, False, Spec("none", False, False)))
    (tmp_path / "w").write_bytes(bytes(16))
    header = simulated_header({"threads": [1]}, ct.machine(), "latency")
    header = replace(header, workload=replace(header.workload, kind="onnx_model"))
    summary = simulate(header, lambda configuration: 1e-3).summary
    (tmp_path / "tuned.py").write_text(python_module(Choice.of(summary, 0)))

    def run(source, **variables):
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        source = f"import os; before = dict(os.environ)\n{source}\nassert os.environ == before"
        environment = {**kept, "HOME": str(home), **variables}
        command = [*offline, sys.executable, "-c", source]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=60)
        return [path for path in home.rglob("*") if path.is_file()]

    return run


@pytest.mark.parametrize(
    "source",
    [
        LINEAR,
        f"import tuned; tuned.apply(); {SESSION.format('')}",
        f"import tuned; options = tuned.session_options(); {SESSION.format('options')}",
    ],
    ids=["linear", "apply", "session_options"],
)
def test_onnx_runtime_writes_no_device_id(written_by, source):
    assert written_by(source) == []


def test_the_user_s_own_choice_is_kept(written_by):
    wanted = dict.fromkeys(OPT_OUTS, "0")
    if not (files := written_by(SESSION.format(""), **wanted)):
        pytest.skip("this ONNX Runtime has no telemetry")
    for file in files:
        file.unlink()
    assert written_by(LINEAR, **wanted)
