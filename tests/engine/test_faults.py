"""Real workers that misbehave, and real parents that are stopped."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest

import cputune as ct
from cputune.engine.lock import machine_lock
from cputune.engine.workers import launcher
from tests.real import cell, eventually, processes_under, race_only, rows_by, sleeper

pytestmark = pytest.mark.slow

FAULTS = """
import ctypes, os, signal, sys, time
def setup():
    if os.environ.get("MODE") == "hang-in-setup":
        time.sleep(600)
    return []
calls = 0
def work(_):
    global calls
    calls, mode = calls + 1, os.environ.get("MODE")
    if mode == "segfault": ctypes.string_at(0)
    if mode == "killed" and calls > 2: os.kill(os.getpid(), signal.SIGKILL)
    if mode == "hang-in-call" and calls > 2: time.sleep(600)
    if mode == "exit": sys.exit(0)
    if mode == "hard-exit": os._exit(0)
    if mode == "stdin": input()
    if mode == "raises": raise KeyError("lost")
    if mode == "flood": print("x" * 2**22); time.sleep(0.008)
    time.sleep(0.001 if mode in ("fast", "wrong") else 0.008)
    return 41 if mode == "wrong" else 42
"""
EXPECTED = {
    "segfault": ("failed", "killed by SIGSEGV"),
    "killed": ("failed", "killed by SIGKILL"),
    "hang-in-setup": ("timeout", "in set-up"),
    "hang-in-call": ("timeout", "in a call"),
    "exit": ("failed", "exited early with status 0"),
    "hard-exit": ("failed", "exited early with status 0"),
    "stdin": ("failed", "EOFError"),
    "raises": ("failed", ">, line 17"),
    "flood": ("ok", "MiB, which was discarded"),
    "wrong": ("wrong-output", "output differs"),
}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_each_fault_is_a_row_and_the_sweep_goes_on(scratch):
    defined = cell(FAULTS)
    workload = ct.function(defined["work"], setup=defined["setup"])
    result = ct.sweep(workload, env={"MODE": [*EXPECTED, "fast"]}, timeout=2)
    rows = rows_by(result, "MODE")
    for mode, (status, cause) in EXPECTED.items():
        assert (mode, rows[mode].status) == (mode, status)
        assert cause in rows[mode].reason
    assert result.best == {"MODE": "fast"}
    assert not processes_under(scratch)
    assert not list(scratch.iterdir())


def test_a_failing_baseline_shows_the_users_own_traceback():
    with pytest.raises(ct.BaselineError, match=r"(?s)in nap\b.*ZeroDivisionError") as caught:
        ct.sweep(sleeper("1 / 0"), threads=[1])
    assert "worker" not in str(caught.value)


def test_a_baseline_that_hangs_ends_with_the_budget(scratch):
    result = ct.sweep(sleeper("time.sleep(600)"), threads=[1], budget=0.5)
    assert result.verdict.outcome == "inconclusive"
    assert set(result.frame.status) == {"not-run"}
    assert not processes_under(scratch)


def test_stop_reaches_a_sweep_in_the_middle_of_a_long_call(tmp_path, scratch):
    stop, flag = threading.Event(), tmp_path / "stall"
    workload = sleeper(f"os.path.exists({str(flag)!r}) and time.sleep(600)")

    def progress(update):
        if update.stage == "racing":
            flag.touch()
            threading.Timer(0.1, stop.set).start()

    result = ct.sweep(workload, env={"MODE": ["fast"]}, progress=progress, stop=stop)
    assert (result.verdict.outcome, result.best) == ("unconfirmed", {})
    assert result.frame.seconds.notna().all()
    assert not processes_under(scratch)


PARENT = """
import subprocess, sys, time, cputune as ct
def setup():
    stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
    command = [sys.executable, "-c", stubborn]
    return [subprocess.Popen(command, start_new_session=new) for new in (False, True)]
def progress(update):
    if update.stage == "racing":
        print("racing", flush=True)
        time.sleep(600)
workload = ct.function(lambda children: time.sleep(0.001), setup=setup)
result = ct.sweep(workload, env={"MODE": ["a"]}, progress=progress)
print(result.verdict.outcome, result.frame.seconds.notna().sum())
"""


@pytest.mark.parametrize(
    ("sent", "said"), [(signal.SIGKILL, ""), (signal.SIGINT, "unconfirmed 2\n")]
)
def test_no_suspended_worker_grandchild_or_template_outlives_the_parent(scratch, sent, said):
    command, environment = [sys.executable, "-c", PARENT], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            assert parent.stdout.readline() == "racing\n"
            family = processes_under(scratch)
            (template,) = (p for p in family if "cputune.worker.template" in p.cmdline())
            workers = set(family) - {template}
            assert len(workers) == 6
            assert eventually(lambda: {p.status() for p in workers} == {psutil.STATUS_STOPPED}, 5)
        finally:
            parent.send_signal(sent)
        assert parent.stdout.read() == said
    assert eventually(lambda: not processes_under(scratch) and not list(scratch.iterdir()), 10)


def test_a_second_sweep_waits_outside_its_budget_and_says_why(capsys):
    held = threading.Event()

    def other_sweep():
        with machine_lock(lambda: None):
            held.set()
            time.sleep(2.2)

    threading.Thread(target=other_sweep).start()
    held.wait()
    result = ct.sweep(sleeper(), env={"MODE": ["fast"]}, budget=2)
    assert "Waiting for another sweep" in capsys.readouterr().err
    assert list(result.frame.status) == ["ok", "ok"]


def test_live_workers_stay_within_half_of_the_free_memory(scratch, monkeypatch):
    monkeypatch.setattr(launcher, "free_memory", lambda: 2 * 400 * 2**20)
    stop, counts = threading.Event(), []

    def progress(update):
        counts.append(len(processes_under(scratch)))
        if update.stage in ("playoff", "confirming"):
            stop.set()

    workload = ct.function(
        cell("f = lambda held: 1")["f"], setup=cell("s = lambda: 'x' * 10**8")["s"]
    )
    result = ct.sweep(workload, env={"MODE": list("abcd")}, progress=progress, stop=stop)
    assert max(counts) == 3
    assert set(result.frame.status) == {"ok"}


@pytest.mark.long
def test_live_workers_stay_within_the_limit_on_open_files(python):
    source = """
import resource, threading, time, cputune as ct
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
stop = threading.Event()
progress = lambda update: update.stage in ("playoff", "confirming") and stop.set()
slow = ct.function(time.sleep, 0.002)
print(set(ct.sweep(slow, env={"A": range(22)}, progress=progress, stop=stop).frame.status))
"""
    assert python(source).stdout == "{'ok'}\n"


def test_a_worker_that_cannot_be_started_is_a_clear_error(monkeypatch):
    def refuse(*arguments):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    monkeypatch.setattr(launcher, "Process", refuse)
    with pytest.raises(ct.BaselineError, match="could not be started: Resource temporarily"):
        race_only(sleeper(), threads=[1])


def test_a_helper_with_its_own_environment_and_no_parent_is_not_left_stopped(tmp_path):
    start = f"/bin/sleep 600 >/dev/null 2>&1 & echo $! >>{tmp_path / 'pids'}"
    setup = cell(
        "import subprocess\n"
        f"s = lambda: [subprocess.run({start!r}, shell=True, env={{}}, start_new_session=new)"
        " for new in (False, True)]"
    )["s"]
    race_only(ct.function(len, setup=setup), env={"MODE": ["a"]})
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]

    def living():
        found = [p for p in psutil.process_iter(["status"]) if p.pid in pids]
        return [p for p in found if p.info["status"] != psutil.STATUS_ZOMBIE]

    assert len(pids) == 4
    assert eventually(lambda: not living(), 5)


def test_a_sweep_inside_a_sweep_is_refused_at_once():
    inner = "import cputune as ct\ndef inner(): ct.sweep(ct.function(abs, 1), threads=[1])"
    with pytest.raises(ct.BaselineError, match="cannot start inside another sweep"):
        ct.sweep(ct.function(cell(inner)["inner"]), threads=[1], budget=60)


def test_a_set_up_that_waits_for_a_lock_names_suspension_and_does_not_say_keep(tmp_path):
    source = f"""
import fcntl
def s():
    fcntl.flock(file := open({str(tmp_path / "lock")!r}, "w"), fcntl.LOCK_EX)
    return file
"""
    result = ct.sweep(ct.function(bool, setup=cell(source)["s"]), env={"A": ["a"]}, timeout=1.5)
    assert result.verdict.outcome == "inconclusive"
    assert "suspended, and set-up cannot finish if it waits for a lock" in str(result.verdict)


def test_a_missed_heartbeat_is_put_down_to_suspension():
    source = """
import time
def beat(last):
    if last.at and time.monotonic() - last.at > 0.4: raise TimeoutError
    last.at = time.monotonic()
class Last: at = None
"""
    defined = cell(source)
    workload = ct.function(defined["beat"], setup=defined["Last"])
    with pytest.raises(ct.BaselineError, match=r"TimeoutError.*was suspended for") as caught:
        ct.sweep(
            workload, env={"A": ["a"]}, progress=lambda at: at.stage == "racing" and time.sleep(0.5)
        )
    assert "your current settings" not in str(caught.value)


@pytest.mark.parametrize(("later_s", "is_noted"), [(0.001, False), (600, True)])
def test_after_a_long_first_call_the_second_is_cut_short_unless_it_is_quick(
    monkeypatch, later_s, is_noted
):
    monkeypatch.setattr("cputune.engine.calls.baseline.LONG_FIRST_SHARE", 0.005)
    source = f"import time\nnaps = [1.3]\ndef nap(): time.sleep(naps.pop() if naps else {later_s})"
    stop = threading.Event()

    def progress(update):
        if update.result():
            stop.set()

    result = ct.sweep(ct.function(cell(source)["nap"]), threads=[1], progress=progress, stop=stop)
    assert bool(result.verdict.noted("first-calls")) == is_noted
