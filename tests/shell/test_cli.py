import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest
from dotenv import dotenv_values

import cputune as ct
from cputune.shell import arguments, output
from tests.charts.support import known
from tests.simulation import simulate

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "cputune.shell.cli"]


@pytest.fixture
def cputune(tmp_path):
    return lambda *words: subprocess.run(
        [*COMMAND, *words], cwd=tmp_path, capture_output=True, text=True
    )


def test_tune_a_layer_as_json(cputune, tmp_path):
    done = cputune("tune", "gemm:2x8x4", "--backend", "numpy", "--packed", "false,true", "--json")
    shown = json.loads(done.stdout)
    assert shown["workload"] == ct.gemm(2, 8, 4).name
    assert [row["status"] for row in shown["rows"]] == ["ok", "ok", "unsupported"]
    assert (shown["verdict"]["improved"], shown["best"]) == (False, {})
    assert {"tried", "total", "rivals", "output_checked", "pairs"} <= shown["verdict"].keys()


def test_tune_a_function_in_a_file_and_write_everything(cputune, tmp_path):
    (tmp_path / "my-job.py").write_text(
        "import os, time\n"
        "def load(): return float(os.environ.get('NAP', 0.008))\n"
        "def run(seconds): time.sleep(seconds)\n"
    )
    outputs = ["--env-file", "cputune.env", "--python", "tuned.py", "--save", "run.jsonl"]
    done = cputune("tune", "my-job.py:run", "--setup", "load", "--env", "NAP=0.001,0.02", *outputs)
    assert "faster than your current settings" in done.stdout
    assert dotenv_values(tmp_path / "cputune.env") == {"NAP": "0.001"}
    assert ct.load(tmp_path / "run.jsonl").to_python() == (tmp_path / "tuned.py").read_text()


def test_a_function_may_import_from_its_own_package(cputune, tmp_path):
    (package := tmp_path / "project").mkdir()
    (package / "__init__.py").write_text("")
    (package / "sizes.py").write_text("N = 1")
    source = "import project.sizes\nfrom .sizes import N\ndef run(): return N"
    (package / "job.py").write_text(source)
    done = cputune("tune", "project/job.py:run", "--allocator", "system", "--json")
    assert json.loads(done.stdout)["rows"][0]["status"] == "ok"


def test_tune_a_command_in_a_terminal():
    ours, theirs = pty.openpty()
    words = [
        "tune",
        "--threads",
        "1",
        "--metric",
        "t=(.+)",
        "--",
        "sh",
        "-c",
        "echo t=${OMP_NUM_THREADS:-2}",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*COMMAND, *words], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux's end of file
            while chunk := terminal.read(4096):
                shown += chunk
    assert "cputune: [" in shown.decode()
    assert "2.00x faster than your current settings" in shown.decode()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune", "gemm:0x4x4"], "0"),
        (["tune", "gemm:4x4"], "write gemm:MxNxK"),
        (["tune", "gemm:4x4x4", "--threads", "two"], "--threads two is not valid"),
        (["tune", "rnn:4x64x8", "--activation", "relu"], "does not apply"),
        (["tune", "gemm:4x4x4", "--precision", "float32"], "has no axis precision"),
        (["tune", "x" * 300 + ".py:run"], "too long"),
        (["tune", "gemm:4x4x4", "--env-file", "absent/a.env"], "folder does not exist"),
        (["tune", "python", "bench.py"], "put -- before a command"),
        (["tune", "job.py:"], "is not a workload"),
        (["tune", "absent.onnx"], "cannot read absent.onnx"),
        (["report", "absent.jsonl"], "cannot read absent.jsonl"),
    ],
)
def test_bad_input_is_one_line_without_a_traceback(cputune, words, message):
    done = cputune(*words)
    assert (done.returncode, len(done.stderr.strip().splitlines())) == (2, 1)
    assert message in done.stderr


def test_neighbouring_numbers_are_one_cpu_list():
    typed = [("affinity", "none,0-3,8,cores"), ("affinity", "1")]
    assert arguments.axes(ct.gemm(2, 2, 2), typed) == {"affinity": ["none", "0-3,8", "cores", "1"]}


def test_every_declared_axis_is_an_option(cputune):
    shown = cputune("tune", "--help").stdout
    assert all(f"--{name} " in shown for name in ("precision", "bind", "packed", "omp-threads"))


def test_an_unusable_target_is_found_before_the_sweep(cputune, tmp_path):
    (tmp_path / "script.sh").write_text("if true; then\n  run\nfi\n")
    for export in ("env=script.sh", "python=script.sh"):
        done = cputune("tune", "--export", export, "--", "touch", "ran")
        assert (done.returncode, "script.sh" in done.stderr) == (2, True)
    assert done.stderr.endswith("or pass --overwrite.\n")
    assert not (tmp_path / "ran").exists()


def test_no_winner_keeps_the_files_and_an_ascii_terminal_gets_the_table(
    cputune, tmp_path, monkeypatch
):
    before = known().to_python(tmp_path / "tuned.py").read_text()
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = cputune("tune", "gemm:64x64x64", "--backend", "numpy", "--python", "tuned.py")
    assert (done.returncode, " us " in done.stdout) == (0, True)
    assert "no winner, so tuned.py is unchanged" in done.stderr
    assert (tmp_path / "tuned.py").read_text() == before


def test_export_prints_or_writes_a_saved_result(cputune, tmp_path):
    known().save(tmp_path / "run.jsonl")
    assert cputune("export", "run.jsonl", "env", "--row", "1").stdout == known().to_env(row=1)
    assert cputune("export", "run.jsonl", "python", "tuned.py").stderr == "wrote tuned.py\n"
    assert (tmp_path / "tuned.py").read_text() == known().to_python()


def test_machine(cputune):
    assert json.loads(cputune("machine", "--json").stdout)["cpus"] == list(ct.machine().cpus)
    assert "Usable CPUs" in cputune("machine").stdout


def test_lab_copies_the_notebooks_and_keeps_edits(cputune, tmp_path):
    tuner = tmp_path / "work" / "00-tuner.ipynb"
    cputune("lab", "work", "--copy-only")
    assert "ct.dashboard" in tuner.read_text()
    tuner.write_text("mine")
    assert "kept your" in cputune("lab", "work", "--copy-only").stdout
    assert tuner.read_text() == "mine"


def test_an_unconfirmed_leader_is_saved_and_the_line_shown_exports_it(
    cputune, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = simulate({"threads": [1]}, lambda configuration: 10 if configuration else 30)
    text = result.verdict.lines(output.way_on(result, None))[-1]
    _, *words = shlex.split(text.split("`")[-2])
    assert cputune(*words).returncode == 0
    assert '"OMP_NUM_THREADS": "1"' in (tmp_path / "tuned.py").read_text().replace("'", '"')


def test_an_export_without_a_winner_says_that_it_holds_the_current_settings(tmp_path):
    result = simulate({"threads": [1, 2]}, lambda configuration: 1e-3)
    said = output.exported(result, "python", tmp_path / "tuned.py", None, False, {})
    assert said.endswith("tuned.py with your current settings, as the sweep has no winner")
    assert "current" not in output.exported(result, "html", tmp_path / "r.html", None, False, {})
