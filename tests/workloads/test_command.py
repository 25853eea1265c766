import platform
import re
import shutil
import sys
import venv
from pathlib import Path

import pytest

import cputune as ct
from cputune.workloads.command.metric import last_number
from tests.real import race_only, rows_by

PRINTS = """case $MODE in
  bad) echo no luck; exit 3 ;;
  mute) ;;
  *) echo "took 9"; echo "took ${MODE:-4}" ;;
esac"""


@pytest.mark.parametrize(("objective", "best"), [("latency", "2"), ("throughput", "8")])
@pytest.mark.slow
def test_a_printed_number_is_a_time_or_a_rate(objective, best):
    workload = ct.command(["sh", "-c", PRINTS], metric=r"took (\S+)")
    result = ct.sweep(workload, env={"MODE": ["2", "8", "bad", "mute"]}, objective=objective)
    assert (result.best, result.verdict.speedup) == ({"MODE": best}, pytest.approx(2))
    assert "Output not checked" in str(result.verdict)
    rows = rows_by(result, "MODE")
    assert rows["bad"].status == rows["mute"].status == "failed"
    assert "exited with status 3" in rows["bad"].reason
    assert "nothing that matches" in rows["mute"].reason


@pytest.mark.slow
def test_arguments_meet_no_shell_and_are_not_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = race_only(ct.command(["echo", "--token=hunter2; touch made"]), threads=[1])
    assert set(result.frame.status) == {"ok"}
    assert not (tmp_path / "made").exists()
    assert "hunter2" not in result.save("run.jsonl").read_text()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hunter2; exit 3", "the command exited with status 3"),
        ("echo hunter2; kill -TERM $$", "the command was killed by SIGTERM"),
        ("echo hunter2", "the command printed nothing that matches the metric"),
        ("echo took hunter2", "the metric matched something that is not a positive number"),
    ],
)
def test_what_a_failing_command_printed_is_only_in_a_note(script, message):
    with pytest.raises(ct.CputuneError) as caught:
        ct.command(["sh", "-c", script], metric=r"took (\S+)").prepare({}).call()
    assert str(caught.value) == message
    assert "hunter2" in caught.value.__notes__[0]


def test_only_a_script_is_named(tmp_path):
    files = [tmp_path / "patient-doe.csv", tmp_path / "fit.py"]
    for file in files:
        file.touch()
    assert ct.command(["run", *files]).name == "run fit.py"


def versions_of(*argv):
    job = ct.command(argv).prepare({})
    job.first()
    found = job.inspect().versions
    job.teardown()
    return found


@pytest.mark.slow
def test_versions_follow_the_python_code_that_a_command_imports(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.customised = True")
    (tmp_path / "pure.py").touch()
    (tmp_path / "mine.py").touch()
    (record := tmp_path / "pure-1.0.dist-info").mkdir()
    (record / "RECORD").write_text("pure.py,,\n")
    argv = ["sh", "-c", '"$0" -c "import pure, mine; customised"', sys.executable]
    before = versions_of(*argv)
    assert before["pure (command)"] == "1.0"
    assert versions_of(*argv) == before
    assert "/" not in repr(before)
    record.rename(tmp_path / "pure-1.1.dist-info")
    (tmp_path / "mine.py").write_text("x = 1")
    changed = dict(versions_of(*argv).items() - before.items())
    assert changed.keys() == {"pure (command)", "other modules (command)"}


@pytest.mark.slow
def test_an_isolated_python_is_known_by_its_whole_environment(tmp_path):
    venv.create(tmp_path, symlinks=True)
    argv = [tmp_path / "bin" / "python", "-I", "-c", "pass"]
    before = versions_of(*argv)
    (next(tmp_path.glob("lib/*/site-packages")) / "new-1.0.dist-info").mkdir()
    assert versions_of(*argv) != before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's loader")
def test_versions_follow_a_shared_library(tmp_path, monkeypatch):
    maps = Path("/proc/self/maps").read_text()
    library = Path(shutil.copy(re.search(r"/\S+/libm[.-]\S+", maps)[0], tmp_path))
    monkeypatch.setenv("LD_PRELOAD", str(library))
    before = versions_of("true")
    assert versions_of("true") == before
    library.write_bytes(library.read_bytes() + b"newer")
    assert versions_of("true") != before


@pytest.mark.slow
def test_a_child_left_in_the_background_is_not_waited_for():
    result = race_only(ct.command(["sh", "-c", "sleep 600 &"]), threads=[1], budget=20)
    assert set(result.frame.status) == {"ok"}


@pytest.mark.slow
def test_the_libraries_that_a_program_loads_choose_the_variables(two_cpus):
    # The thread count of a command is seen only while it computes.
    busy = "import numpy, time\nend = time.time() + 0.3\nwhile time.time() < end: pass"
    program = [sys.executable, "-c", busy]
    row = race_only(ct.command(program), threads=[1]).summary.rows[1]
    assert row.launches[0].variables["OPENBLAS_NUM_THREADS"] == "1"
    assert (row.status, row.reason) == ("ok", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["echo hello"], r"write a list: \['echo', 'hello'\]"),
        ([[]], "argv is empty"),
        ([["echo"], "took"], "has 0 groups"),
        ([["echo"], "("], "not a regular expression"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ct.InputError, match=message):
        ct.command(*arguments)


def test_a_program_is_looked_for_where_the_sweep_runs():
    workload = ct.command(["no-such-program"])
    with pytest.raises(ct.InputError, match="not a program on PATH"):
        ct.sweep(workload)


@pytest.mark.parametrize(
    ("pattern", "output", "number"),
    [
        (r"took ([0-9.]+)", "took 9e-05", 9e-05),
        (r"([0-9.]+) s", "took 2.5e-05 s", 2.5e-05),
        (r"took (\d+)", "took 1.5, then 2", 1.5),
        (r"took ([0-9.]+)", "It took 0.25.", 0.25),
        (r"^\d+,(\d+),", "3,15,7", 15),
    ],
)
def test_a_number_is_read_whole(pattern, output, number):
    assert last_number(pattern, output) == number


@pytest.mark.parametrize("pattern", [r"took ([0-9.]+)", r"([0-9.]+) ms"])
def test_a_comma_in_a_number_is_ambiguous(pattern):
    with pytest.raises(ct.CputuneError, match="a number with a comma"):
        last_number(pattern, "took 1,234 ms")
