"""The workload's own text is shown live, and reaches no file."""

import re
import sys

import pytest

import cputune as ct
from tests.real import cell

pytestmark = pytest.mark.slow

LEAKS = """
import os, sys, time, cputune as ct
def work():
    mode, secret = os.environ.get("MODE"), "hun" + "ter2"
    if mode == "raises": raise ConnectionError(f"cannot log in with {secret}")
    if mode == "own-type": raise ct.InputError(secret)
    if mode == "unsupported": raise ct.UnsupportedError(secret)
    if mode == "exits": sys.exit(secret)
    if mode == "prints": print(secret, flush=True); os._exit(3)
    time.sleep(0.001)
    return {secret: int(mode == "wrong")}
"""


def written(result, folder):
    texts = [result.to_env(), result.to_python(), str(result.verdict), result.to_code()]
    return "".join([*texts, result.save(folder / "again.jsonl").read_text()])


def test_a_failing_row_stores_only_what_cputune_knows(tmp_path):
    modes = ["raises", "own-type", "exits", "prints", "wrong", "unsupported"]
    path = tmp_path / "run.jsonl"
    result = ct.sweep(ct.function(cell(LEAKS)["work"]), env={"MODE": modes}, save=path)
    rows = result.summary.rows[1:]
    assert all("hunter2" in row.detail for row in rows)
    assert re.fullmatch(r"ConnectionError in <.*>, line 5", rows[0].reason)
    assert "status 3" in rows[3].reason
    assert "hunter2" not in path.read_text() + written(result, tmp_path) + result.to_html()


def test_a_commands_output_and_arguments_are_not_stored(tmp_path):
    program = "import os, sys; os.environ.get('MODE') and sys.exit(sys.argv[1][2:9])"
    result = ct.sweep(ct.command([sys.executable, "-c", program, "-phunter2!"]), env={"MODE": [1]})
    assert "hunter2" in result.summary.rows[1].detail
    assert "hunter2" not in written(result, tmp_path)


def test_workers_opt_out_of_telemetry_unless_the_user_chose(monkeypatch):
    sweep = ct.sweep  # whatever it imports is loaded before the variable goes
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "yes")
    # The worker loads neither library; it only shows its environment.
    names = ["ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"]
    show = cell(f"import os\ndef show(): raise KeyError([*map(os.environ.get, {names})])")["show"]
    with pytest.raises(ct.BaselineError, match=r"KeyError: \['1', 'yes'\]"):
        sweep(ct.function(show), threads=[1])
