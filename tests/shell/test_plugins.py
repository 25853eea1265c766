"""Other packages' code runs only when they are installed, and their faults stay their own."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

import cputune as ct
from cputune.records.run import Run
from tests.charts.support import known

pytestmark = pytest.mark.slow


@pytest.fixture
def broken(tmp_path, monkeypatch):
    """An installed package, whose import leaves a file and then fails."""
    (tmp_path / "broken.py").write_text("open('imported', 'w').close()\nraise OSError('no luck')")
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    groups = "[cputune.workloads]\nbroken = broken:Work\n[cputune.exports]\nbroken = broken:X\n"
    (info / "entry_points.txt").write_text(groups)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_a_broken_package_breaks_only_what_names_it(broken, tmp_path):
    def tune(*words):
        command = [sys.executable, "-m", "cputune.shell.cli", "tune", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "--threads two is not valid" in tune("gemm:2x2x2", "--threads", "two").stderr
    said = tune("broken", "--its-axis", "1").stderr
    assert "repair or uninstall broken" in said
    assert "OSError: no luck" in said


@pytest.mark.long
def test_the_dashboard_outlives_a_broken_format(broken, python, tmp_path):
    known().save(tmp_path / "run.jsonl")
    source = """
import cputune as ct
exports = ct.dashboard("run.jsonl").panel.exports
assert "OMP_NUM_THREADS=2" in exports.handover.text
exports.format.value = "broken"
assert "uninstall broken" in exports.remark.value and exports.save.disabled
"""
    python(source)


def test_loading_runs_no_code_that_the_file_names(broken, python, tmp_path):
    run = known().run
    for number, kind in enumerate(("broken", "broken:Work")):
        workload = replace(run.header.workload, kind=kind, code="__import__('broken')")
        named = Run(replace(run.header, workload=workload), run.entries)
        ct.Result(named).save(tmp_path / f"{number}.jsonl")
    python(
        """
import cputune as ct
for result in map(ct.load, ("0.jsonl", "1.jsonl")):
    repr(result), result.to_env(), result.to_code()
result.to_python()  # no installed package registers its kind
"""
    )
    assert not (tmp_path / "imported").exists()
