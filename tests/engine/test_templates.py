"""Workers that are forked from a template behave as new interpreters would."""

import os
import sys
import tempfile
import time

import pytest

import cputune as ct
from cputune.engine.workers import disturbance
from cputune.hardware.load import CpuTimes
from tests.real import cell, race_only

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

# Each worker logs its id, the id of the process that imported the library, and what that saw.
JOB = """
import os, time
def setup():
    {before}
    import library
    with open({log!r}, "a") as log:
        print(os.getpid(), library.IMPORTER, library.SEEN, file=log)
    {after}
def call(_):
    time.sleep(0.001 if os.environ.get("OMP_NUM_THREADS") == "1" else 0.008)
"""
LIBRARY = "import os\nIMPORTER, SEEN = os.getpid(), os.environ.get('MODE')\n"


@pytest.fixture
def swept(tmp_path, monkeypatch):
    """For each worker in turn: whether it was a fork, and what its library saw when imported."""

    def sweep(run=race_only, folder="site-packages", library="", before="", after="", **axes):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "library.py").write_text(LIBRARY + library)
        monkeypatch.syspath_prepend(tmp_path / folder)
        job = cell(JOB.format(log=str(tmp_path / "log"), before=before, after=after))
        result = run(ct.function(job["call"], setup=job["setup"]), **axes or {"threads": [1]})
        assert set(result.frame.status) == {"ok"}
        lines = map(str.split, (tmp_path / "log").read_text().splitlines())
        return [(own != importer, seen) for own, importer, seen in lines]

    return sweep


def test_the_race_forks_and_confirmation_does_not(swept):
    baseline, raced, *confirming = (is_fork for is_fork, _ in swept(ct.sweep))
    assert (baseline, raced) == (False, True)
    assert len(confirming) >= 4
    assert not any(confirming)


def test_a_variable_that_a_library_may_read_at_import_is_there_in_time(swept):
    assert [seen for _, seen in swept(env={"MODE": ["a"]})] == ["None", "a"]


def test_costly_imports_get_a_template_for_each_environment(swept, monkeypatch):
    monkeypatch.setattr("cputune.engine.workers.templates.COSTLY_IMPORTS_S", 0)
    assert sorted(swept(env={"MODE": ["a", "b"]})[1:]) == [(True, "a"), (True, "b")]


def test_a_variable_that_setup_sets_before_an_import_reaches_the_library(swept):
    assert swept(before="os.environ['MODE'] = 'own'") == [(False, "own")] * 2


def test_the_users_own_modules_are_imported_in_each_worker(swept):
    assert swept(folder="project") == [(False, "None")] * 2


def test_a_library_that_starts_a_thread_is_never_forked(swept):
    thread = (
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    )
    assert swept(library=thread) == [(False, "None")] * 2


def test_a_row_that_fails_only_in_a_fork_gets_a_new_interpreter(swept):
    workers = swept(after="assert library.IMPORTER == os.getpid()")
    assert [is_fork for is_fork, _ in workers] == [False, True, False]


def test_no_call_pays_for_collecting_the_objects_that_set_up_made():
    job = cell("""
import gc
def setup(): globals()["kept"] = [[] for _ in range(50_000)]
def call(_): assert sum(len(gc.get_objects(age)) for age in (0, 1)) < 50_000
""")
    workload = ct.function(job["call"], setup=job["setup"])
    assert set(race_only(workload, threads=[1]).frame.status) == {"ok"}


def test_a_workers_temporary_folders_are_removed_and_the_callers_is_not(tmp_path):
    job = cell("""
import os, tempfile
def setup(): return tempfile.TemporaryDirectory(dir=os.path.dirname(callers.name))
def call(own): assert os.path.isdir(own.name) and os.path.isdir(callers.name)
""")
    (folder := tmp_path / "folders").mkdir()
    job["callers"] = tempfile.TemporaryDirectory(dir=folder)
    with job["callers"] as name:
        result = race_only(ct.function(job["call"], setup=job["setup"]), threads=[1])
        assert set(result.frame.status) == {"ok"}
        assert list(map(str, folder.iterdir())) == [name]


def test_a_pool_that_the_template_loaded_takes_the_rows_size(two_cpus):
    import numpy as np

    result = race_only(ct.function(np.matmul, *[np.ones((200, 200))] * 2), threads=[1])
    assert result.summary.rows[1].readback.threads["OpenBLAS"] == 1


@pytest.mark.parametrize(
    ("ran_s", "waited_s", "busy_s", "stolen_s", "share"),
    [
        pytest.param(2.0, 2.0, 2.0, 0.0, 0.0, id="its own threads are too many"),
        pytest.param(1.0, 0.0, 2.0, 0.0, 0.0, id="a neighbour has the other CPU"),
        pytest.param(1.4, 0.6, 2.0, 0.0, 0.6, id="a neighbour takes its turn"),
        pytest.param(0.5, 0.0, 0.5, 0.5, 0.5, id="the host holds it back"),
    ],
)
def test_only_waiting_for_others_counts_as_disturbance(
    monkeypatch, ran_s, waited_s, busy_s, stolen_s, share
):
    clocks = iter([{1: (0.0, 0.0)}, {1: (ran_s, waited_s)}])
    times = iter([CpuTimes(0, 0, 0), CpuTimes(busy_s, stolen_s, 2)])
    monkeypatch.setattr(disturbance, "thread_clocks", lambda pid: next(clocks))
    monkeypatch.setattr(disturbance, "cpu_times", lambda cpus: next(times))
    monkeypatch.setattr(disturbance, "time", type(time)("time"))
    disturbance.time.monotonic = iter([0.0, 1.0]).__next__
    turn = disturbance.Disturbance([os.getpid()], [0, 1])
    assert turn.share(ran_s) == pytest.approx(share, abs=0.02)
