"""Profiles of real workers. They assert what is seen, and never how long it takes."""

import json
import subprocess
import sys

import psutil
import pytest

import cputune as ct
from cputune.engine.profiling import sampler, steering
from tests.real import cell, race_only, sleeper

pytestmark = [
    pytest.mark.usefixtures("profiled"),
    pytest.mark.skipif(sys.platform != "linux", reason="py-spy needs root elsewhere"),
]

LOOP = """
def spin(word):
    total = 0
    for number in range(3_000_000):  # a comment that must stay private
        total += number
    return len(word)
"""


@pytest.mark.long
def test_a_profile_names_the_line_and_leaves_no_profiler_running():
    profile = ct.profile(ct.function(cell(LOOP)["spin"], "hunter2"))
    assert sum(profile.shares.values()) == pytest.approx(1)
    assert profile.frame.loc[0, "function"] == "spin"
    assert profile.frame.loc[0, "line"] in (4, 5)
    assert "cputune-picture" in profile._repr_html_()
    assert "py-spy" not in [child.name() for child in psutil.Process().children()]


@pytest.mark.slow
def test_a_profiler_that_cannot_attach_gives_a_profile_that_says_so(tmp_path, monkeypatch):
    refusing = tmp_path / "py-spy"
    refusing.write_text("#!/bin/sh\necho 'Permission Denied' >&2\nexit 1\n")
    refusing.chmod(0o755)
    monkeypatch.setattr(sampler, "program", lambda: str(refusing))
    profile = ct.profile(ct.function(cell(LOOP)["spin"], ""), budget=1)
    assert profile.record.gap == "refused"
    assert profile.shares.keys() == {"running", "waiting"}
    assert profile.frame.empty
    assert "ptrace is forbidden" in repr(profile)


@pytest.mark.long
def test_a_call_that_outlasts_the_budget_is_ended_and_reported_as_partial():
    profile = ct.profile(sleeper("time.sleep(600)"), budget=1)
    assert profile.record.calls == 0
    assert "raise budget=" in repr(profile)


@pytest.mark.long
def test_a_sweep_saves_its_profiles_without_source_or_data(tmp_path):
    work = sleeper("secret = 'hunter2'")
    path = ct.sweep(work, env={"MODE": ["fast"]}, budget=300).save(tmp_path / "run.jsonl")
    result = ct.load(path)
    assert result.profile.record.calls
    assert result.tuned_profile.record.calls
    assert {"time", "cores"} <= set(result.views)
    assert "After tuning" in result.to_html()
    assert "hunter2" not in path.read_text()


@pytest.mark.long
def test_a_pool_that_lives_only_inside_the_call_gets_a_row_with_one_thread(two_cpus):
    source = """
from joblib import Parallel, delayed
def spread():
    return Parallel(n_jobs=-1, prefer="threads")(delayed(abs)(n) for n in range(4))
"""
    result = race_only(ct.function(cell(source)["spread"]))
    assert result.profile.record.threads.started
    assert {"threads": 1} in [row.configuration for row in result.summary.rows]


@pytest.mark.long
def test_a_long_job_for_which_every_row_is_ruled_out_ends_with_keep(monkeypatch):
    monkeypatch.setattr(steering, "NEGLIGIBLE", 2.0)  # whatever the machine's noise adds
    result = ct.sweep(sleeper("time.sleep(1.3)"))
    assert (result.verdict.outcome, len(result.frame)) == ("keep", 1)


@pytest.mark.long
def test_an_onnx_models_operators_come_from_its_runtime(tmp_path):
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[300,300] x) => (float[300,300] y) { t = MatMul(x, x)  y = Softmax(t) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    profile = ct.profile(ct.onnx_model(tmp_path / "model.onnx"))
    assert profile.operators.keys() == {"MatMul", "Softmax"}


def shell(folder, *words):
    command = [sys.executable, "-m", "cputune", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.long
def test_the_shell_profiles_a_command_and_keeps_its_arguments_out(tmp_path):
    program = [sys.executable, "-c", "import time; time.sleep(1)", "--token=hunter2"]
    done = shell(tmp_path, "profile", "--json", "--budget", "3", "--", *program)
    assert sum(json.loads(done.stdout)["shares"].values()) == pytest.approx(1)
    assert "hunter2" not in done.stdout


@pytest.mark.slow
def test_an_import_error_in_the_shell_names_the_interpreter(tmp_path):
    (tmp_path / "job.py").write_text("import absent_package\ndef run(): pass")
    done = shell(tmp_path, "profile", "job.py:run")
    assert done.returncode == 2
    assert f"it ran in {sys.executable}" in done.stderr


def test_a_service_is_refused():
    with pytest.raises(ct.InputError, match="function that it serves"):
        ct.profile(ct.service([sys.executable, "server.py", "{port}"], p99=0.1))
