"""`cputune versus`, `cputune check`, and the options of `tune` for the user's own arguments."""

import json
import subprocess
import sys

import pytest

from cputune.present.markdown import _text
from cputune.shell import arguments

NAP = "import os, time, helper\ndef f(n=1):\n    time.sleep(helper.SECONDS)\n    return 1\n"


@pytest.fixture
def cputune(tmp_path):
    for folder, seconds in (("slow", 0.008), ("quick", 0.001)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "job.py").write_text(NAP)
        (tmp_path / folder / "helper.py").write_text(f"SECONDS = {seconds}")

    def run(*words):
        command = [sys.executable, "-m", "cputune.shell.cli", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.slow
def test_two_checkouts_keep_their_own_modules_and_a_slower_one_exits_with_1(cputune):
    done = cputune("versus", "quick/job.py:f", "slow/job.py:f", "--json")
    verdict = json.loads(done.stdout)["verdict"]
    assert (done.returncode, verdict["outcome"], verdict["passed"]) == (1, "slower", False)


@pytest.mark.long
def test_a_faster_command_exits_with_0_and_prints_markdown(cputune):
    done = cputune("versus", "sleep 0.05", "sleep 0.001", "--markdown")
    assert done.returncode == 0
    heading = "### cputune versus is fast enough, output not checked: sleep, new against old"
    assert done.stdout.startswith(f"{heading}\n\nFaster: ")


@pytest.mark.long
def test_a_budget_that_cannot_tell_exits_with_3_and_bad_input_with_2(cputune):
    done = cputune("versus", "sleep 0.3", "sleep 0.3", "--budget", "2")
    assert done.returncode == 3
    assert "--budget" in done.stdout
    assert cputune("versus", "quick/job.py:f", "slow/job.py:absent").returncode == 2
    assert cputune("check", "absent.env", "quick/job.py:f").returncode == 2


@pytest.mark.long
def test_what_tune_exports_with_params_passes_its_check_until_more_is_asked(cputune):
    tuning = ["--param", "n=2,8", "--items", "n", "--limit", "memory=1GB", "--python", "tuned.py"]
    done = cputune("tune", "slow/job.py:f", *tuning, "--json")
    assert json.loads(done.stdout)["best"] == {"n": 8}
    assert cputune("check", "tuned.py", "slow/job.py:f", "--at-least", "4").returncode == 0
    assert cputune("check", "tuned.py", "slow/job.py:f", "--at-least", "40").returncode == 1


@pytest.mark.parametrize(
    ("text", "is_command", "values"),
    [
        ("4,8", False, [4, 8]),
        ("None,0.5,auto", False, [None, 0.5, "auto"]),
        ("(1,2),(1,3)", False, [(1, 2), (1, 3)]),
        ("4,1.10,007,a\\,b", True, [4, "1.10", "007", "a,b"]),
    ],
)
def test_param_values_are_read_as_they_are_meant(text, is_command, values):
    assert arguments.params([f"n={text}"], is_command) == {"n": values}


def test_a_name_stays_text_in_markdown():
    assert _text("a|b <img> @you\n*x*") == r"a\|b \<img\> @&#8203;you \*x\*"
