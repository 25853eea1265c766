"""Workers that are set up early, on CPUs that would be idle."""

import os
import signal
import sys
import time

import psutil
import pytest

import cputune as ct
from cputune.engine.workers.contract import Budget, Order
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.settings.launch import Launch
from tests.real import cell, eventually, processes_under

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

JOB = """
import os, time
def note(event):
    with open({log!r}, "a") as log:
        print(event, os.environ.get("ROW"), os.getpid(), file=log)
def setup():
    note("begins")
    time.sleep(float(os.environ.get("SETUP_S", 0)))
    note("ends")
def call(_):
    note("calls")
"""


def row(name, may_fork=False, **variables):
    return Order(1, (Launch({"ROW": name, **variables}),), may_fork=may_fork, start_timeout_s=20)


@pytest.fixture
def log(tmp_path):
    return lambda: [tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()]


@pytest.fixture
def launcher(tmp_path, monkeypatch, two_cpus):
    """It has two CPUs and a template, and takes imports to be costly."""
    monkeypatch.setattr("cputune.engine.workers.templates.COSTLY_IMPORTS_S", 0)
    monkeypatch.setattr("cputune.engine.workers.launcher.MAX_WIDTH", 2)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    job = cell(JOB.format(log=str(tmp_path / "log")))
    workload, budget = ct.function(job["call"], setup=job["setup"]), Budget(60, time.monotonic)
    with ProcessLauncher(workload, ct.machine(), os.environ, budget) as made:
        made.start_first(Order(0, (Launch(),), read_back=True), for_templates=True)
        made.start([Order(0, (Launch(),), may_fork=True)])
        (tmp_path / "log").write_text("")
        yield made
    assert not processes_under(tmp_path)


def test_an_early_set_up_ends_before_any_call_and_is_not_repeated(launcher, log):
    slow = row("next", SETUP_S="0.3")
    launcher.start([row("now")], [slow])
    assert [event[:2] for event in log()[-2:]] == [("ends", "next"), ("calls", "now")]
    (worker,) = launcher.start([slow])
    events = [(event, int(pid)) for event, name, pid in log() if name == "next"]
    assert events == [(event, worker.processes[0].pid) for event in ("begins", "ends", "calls")]


def test_no_new_interpreter_starts_early_while_every_cpu_is_taken(launcher, log):
    launcher.start([row("one"), row("two")], [row("next")])
    assert {name for _, name, _ in log()} == {"one", "two"}


def test_an_early_fork_never_stands_in_for_a_new_interpreter(launcher, log):
    plain = Order(0, (Launch(),))
    launcher.start([row("now")], [plain._replace(may_fork=True)])
    assert len({pid for _, _, pid in log()}) == 2
    assert not launcher.start([plain])[0].is_fork


def test_a_worker_that_died_while_it_waited_is_replaced(launcher, log):
    launcher.start([row("now")], [row("next")])
    (dead,) = {int(pid) for _, name, pid in log() if name == "next"}
    os.kill(dead, signal.SIGKILL)
    (worker,) = launcher.start([row("next")])
    assert log()[-1] == ("calls", "next", str(worker.processes[0].pid))
    assert worker.processes[0].pid != dead


def test_a_template_that_no_row_will_use_is_ended(launcher, tmp_path):
    def templates():
        guessed = (p for p in processes_under(tmp_path) if p.environ().get("ROW") == "guess")
        return [process for process in guessed if process.status() != psutil.STATUS_ZOMBIE]

    launcher.expect(row("guess").launches)
    launcher.start([row("now", SETUP_S="0.1")])
    assert templates()
    launcher.expect([])
    assert eventually(lambda: not templates(), 2)
