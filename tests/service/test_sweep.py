"""Sweeps of real servers. They stop early, as no speed is asserted."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import cputune as ct
from cputune.errors import BaselineError
from tests.real import eventually, processes_under

TINY = [sys.executable, "-S", str(Path(__file__).with_name("tiny_server.py")), "{port}"]
APP = """
import fastapi
app = fastapi.FastAPI()

@app.post("/double")
async def double(request: dict):
    return [2.0 * request["x"]]
"""
LOCKING = """
import fcntl, os, runpy, sys
if "LOCK" in os.environ:
    fcntl.flock(held := open(os.environ["LOCK"], "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
sys.argv.pop(0)
runpy.run_path(sys.argv[0])
"""


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield
    assert eventually(lambda: not processes_under(tmp_path), 10)


def raced(app, **options):
    stop = threading.Event()

    def progress(update):
        if update.stage in ("playoff", "confirming"):
            stop.set()

    return ct.sweep(app, progress=progress, stop=stop, **{"budget": 50, **options})


@pytest.mark.slow
def test_a_failing_endpoint_is_named_and_its_text_only_shown():
    with pytest.raises(BaselineError, match="gave status 500") as caught:
        ct.sweep(ct.service(TINY, path="/500", json={"x": "SECRET"}, p99=1))
    assert "SECRET" in str(caught.value)
    assert "SECRET" not in caught.value.cause
    assert "The response began" not in str(caught.value).partition("output ended")[2]


@pytest.mark.long
def test_responses_are_checked_and_no_part_of_a_request_is_stored(tmp_path):
    secrets = {"json": ["SECRET"], "headers": {"X-Token": "SECRET"}, "path": "/?key=SECRET"}
    app = ct.service([*TINY, "{workers}", "SECRET"], p99=1, **secrets)
    result = raced(app, env={"MODE": ["wrong"]}, save=tmp_path / "run.jsonl")
    assert list(result.frame.status) == ["ok", "wrong-output"]
    assert "SECRET" not in (tmp_path / "run.jsonl").read_text() + result.to_html()


@pytest.mark.long
def test_an_id_in_a_response_hides_no_wrong_answer_before_or_after_the_load():
    app = ct.service([*TINY, "{workers}"], path="/ids", p99=1)
    result = raced(app, env={"MODE": ["right", "wrong", "tires"]}, budget=100)
    assert list(result.frame.status) == ["ok", "ok", "wrong-output", "wrong-output"]
    assert result.verdict.output_checked


@pytest.mark.long
def test_a_resumed_sweep_does_not_race_its_rows_again(tmp_path):
    options = {"params": {"workers": [1, 2]}, "save": tmp_path / "run.jsonl"}
    first, second = (raced(ct.service(TINY, p99=1), **options) for _ in range(2))
    assert [result.summary.rows[-1].processes for result in (first, second)] == [1, 1]
    assert second.summary.rows[0].processes == 2


@pytest.mark.long
def test_a_server_that_ignores_the_worker_count_says_so(monkeypatch):
    monkeypatch.setenv("MODE", "single")
    row = raced(ct.service(TINY, p99=1), params={"workers": [1, 2]}).summary.rows[-1]
    assert row.status == "unsupported"
    assert "ignores WEB_CONCURRENCY" in row.reason


@pytest.mark.long
@pytest.mark.parametrize(
    "arguments",
    [
        "gunicorn app:app -k uvicorn.workers.UvicornWorker -b 127.0.0.1:{port} -w {workers}",
        "uvicorn app:app --port {port}",
    ],
)
def test_both_workers_of_a_real_server_take_load(arguments, tmp_path, monkeypatch):
    pytest.importorskip(arguments.split()[0])
    pytest.importorskip("fastapi")
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    argv = [sys.executable, "-m", *arguments.split()]
    app = ct.service(argv, path="/double", json=[{"x": 1}], p99=1)
    row = raced(app, params={"workers": [1, 2]}, budget=100).summary.rows[-1]
    assert (row.status, row.configuration) == ("ok", {"workers": 2})
    assert row.trials
    assert "took connections" not in row.reason


@pytest.mark.long
def test_no_server_outlives_a_killed_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    source = f"import cputune as ct\nct.sweep(ct.service({TINY!r}, p99=1, workers=2))"
    with subprocess.Popen([sys.executable, "-c", source], stderr=subprocess.DEVNULL) as kernel:
        try:
            assert eventually(lambda: len(processes_under(tmp_path)) >= 3, 60)
        finally:
            kernel.kill()


@pytest.mark.long
def test_servers_that_cannot_start_side_by_side_start_alone(tmp_path, two_cpus):
    app = ct.service([sys.executable, "-c", LOCKING, *TINY[2:]], p99=1)
    result = raced(app, env={"LOCK": [str(tmp_path / "lock")], "MODE": ["a", "b"]}, budget=100)
    assert list(result.frame.status) == ["ok", "ok", "ok"]
