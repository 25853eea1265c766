"""Real workers: a setting counts as applied, and a row as new, only by what is seen in them."""

import sys

import numpy as np
import pytest

import cputune as ct
from tests.real import cell, race_only, rows_by

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_cpus")]

# hashlib lets go of the interpreter's lock, so these threads really work at once.
OWN_POOL = """
import hashlib, numpy
from concurrent.futures import ThreadPoolExecutor
data = bytes(20_000_000)
def work(pool):
    numpy.zeros(1)
    return len(list(pool.map(hashlib.sha256, [data, data])))
"""


def test_an_idle_known_pool_does_not_vouch_for_threads_that_work():
    workload = ct.function(
        cell(OWN_POOL)["work"], setup=cell(OWN_POOL + "s = lambda: ThreadPoolExecutor(2)")["s"]
    )
    result = ct.sweep(workload, threads=[1])
    assert result.frame.status[1] == "unsupported"
    assert "2 threads worked at once, not 1" in result.frame.reason[1]
    assert result.verdict.outcome == "inconclusive"
    assert "threads=1 did not take effect (2 threads worked" in str(result.verdict)
    assert "did not take effect" in result.to_env()


def test_threads_that_seem_to_take_turns_get_another_look():
    source = """
import hashlib, numpy, time
from concurrent.futures import ThreadPoolExecutor
data, starts = bytes(10_000_000), []
def setup():
    return ThreadPoolExecutor(1), ThreadPoolExecutor(1)
def work(pools):
    starts.append(time.monotonic())
    jobs = []
    for pool in pools:
        jobs.append(pool.submit(hashlib.sha256, data))
        if starts[-1] - starts[0] < 0.12:
            jobs[-1].result()
    return numpy.array([job.result().digest_size for job in jobs])
"""
    names = cell(source)
    result = race_only(ct.function(names["work"], setup=names["setup"]), threads=[1])
    assert "2 threads worked at once, not 1" in result.frame.reason[1]


def test_a_command_that_ignores_the_count_is_seen_to():
    program = f"{OWN_POOL}\npool = ThreadPoolExecutor(2)\nfor _ in range(12): work(pool)"
    result = race_only(ct.command([sys.executable, "-c", program]), threads=[1])
    assert "2 threads worked at once, not 1" in result.frame.reason[1]


FIXED_TEAM = """
#include <omp.h>
int main(void) {
    double end = omp_get_wtime() + 0.15;
    #pragma omp parallel num_threads(2)
    while (omp_get_wtime() < end) {}
}
"""


def test_a_program_with_a_fixed_team_gets_a_row_with_the_thread_limit(tmp_path):
    import shutil
    import subprocess

    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    build = ["gcc", "-fopenmp", "-xc", "-", "-o", tmp_path / "fixed"]
    subprocess.run(build, input=FIXED_TEAM, text=True, check=True)
    result = race_only(ct.command([tmp_path / "fixed"]), threads=[1])
    assert list(result.frame.status) == ["ok", "unsupported", "ok"]
    assert result.summary.rows[2].launches[0].variables["OMP_THREAD_LIMIT"] == "1"


def test_a_row_that_only_spells_out_the_defaults_is_the_baseline():
    default = len(ct.machine().cpus)
    result = race_only(ct.function(np.dot, np.eye(2), np.eye(2)), threads=[1, default])
    rows = rows_by(result, "threads")
    assert (rows[1].same_as, rows[default].same_as) == (None, 0)
    assert 2 not in {
        piece.candidate for heat in result.run.heats("race").values() for piece in heat
    }


def test_settings_for_a_pool_that_does_no_work_are_not_swept():
    def axes(workload):
        return set(race_only(workload).summary.axes)

    source = "import numpy, time\nsetup = lambda: (numpy.ones((400, 400)), time.sleep(0.3))[0]"
    setup = cell(source)["setup"]
    assert axes(ct.function(len, setup=setup)) <= {"allocator"}
    assert "threads" in axes(ct.function(cell("f = lambda a: a @ a")["f"], setup=setup))


def test_a_commands_peak_memory_is_its_own_in_every_row():
    program = "import time; held = b'x' * 200_000_000; time.sleep(0.1)"
    result = race_only(ct.command([sys.executable, "-c", program]), env={"A": ["a"]})
    assert list(result.frame.peak_bytes) == pytest.approx([2.1e8, 2.1e8], rel=0.1)


def test_instances_are_timed_only_while_all_of_them_run(tmp_path):
    """The quick instance must keep calling throughout the slow one's timed call."""
    source = f"""
import os, time
def work():
    with open({str(tmp_path / "calls")!r}, "a") as calls:
        began = time.monotonic()
        time.sleep(0.004 if os.sched_getaffinity(0) == {{0}} else 0.05)
        print(os.getpid(), began, time.monotonic(), file=calls)
"""
    source = source.replace("{0}", f"{{{ct.machine().cpus[0]}}}")
    result = race_only(ct.function(cell(source)["work"]), instances=[2], objective="throughput")
    first, second = (launch.cpus for launch in result.summary.rows[1].launches)
    assert not set(first) & set(second)
    calls = {}
    for line in (tmp_path / "calls").read_text().splitlines():
        pid, began, ended = line.split()
        calls.setdefault(pid, []).append((float(began), float(ended)))
    _, *instances = calls.values()
    slow, quick = sorted(instances, key=len)
    # After the first call come the lead-in and then the timed call.
    began, ended = slow[2]
    beside = [start for start, _ in quick if began <= start <= ended]
    assert beside[0] - began < 0.025
    assert ended - beside[-1] < 0.025
