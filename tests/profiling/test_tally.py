"""From stacks and ticks to shares, lines and findings."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import cputune as ct
from cputune.analysis.findings import ceiling, findings
from cputune.engine.profiling.alone import is_like_later_calls
from cputune.engine.profiling.look import knobs_of
from cputune.engine.profiling.stacks import Frame, doing, shown_file
from cputune.records.profile import InnerKnob, Site, Threads, TimeProfile
from tests.profiling.support import (
    CALL,
    GEMM,
    JOBLIB,
    MAIN,
    PACKAGES,
    SLEEP,
    STANDARD,
    THREAD,
    WORKER,
    line,
    profile_of,
    ticks,
)
from tests.simulation import fake_machine

HELPER = (WORKER, 101)


def kinds(profile, **machine):
    return [finding.kind for finding in findings(profile, fake_machine(cores=2, **machine))]


def test_shares_and_lines_follow_the_samples():
    stacks = [(60, (CALL, line(3))), (20, (CALL, line(4), GEMM)), (20, (CALL, line(5), *SLEEP))]
    untimed = (50, (line(9, "setup"),))
    found = profile_of(ticks((80, [MAIN]), (20, [])), {MAIN: [*stacks, untimed]}, cores=0.8)
    assert found.shares == pytest.approx({"python": 0.6, "native": 0.2, "waiting": 0.2})
    assert set(found.sites) == {
        Site("job.py", 3, "job", python=0.6),
        Site("job.py", 4, "job", "numpy", native=0.2),
        Site("job.py", 5, "job", waiting=0.2),
    }
    assert found.pools == {"OpenBLAS": 0.2}
    assert ceiling(found) == pytest.approx(1 / 0.8)
    assert "at most 1.3x" in findings(found, fake_machine(cores=2))[0].evidence


def test_a_lambda_counts_for_the_line_that_hands_it_to_a_library():
    apply = Frame("DataFrame.apply", f"{PACKAGES}/pandas/core/frame.py", 10)
    site = doing((line(7), apply, line(7, "job.<locals>.<lambda>"))).site
    assert str(site) == "job.py:7 in job, which calls pandas DataFrame.apply"


def test_numpys_handling_of_a_call_counts_as_python_and_its_loops_as_native():
    core = f"{PACKAGES}/numpy/_core/_multiarray_umath.so"
    dispatch, loop = Frame("ufunc_generic_fastcall", core, 0), Frame("DOUBLE_add", core, 0)
    assert doing((line(3), dispatch)).state == "python"
    assert doing((line(3), dispatch, loop)).state == "native"


def test_the_profilers_pauses_do_not_shrink_the_share_of_waiting():
    # Half of the work's ticks are pauses, which would not be there without the profiler.
    seen = ticks(*[(1, [MAIN]), (1, [], [WORKER])] * 50, *[(1, []), (1, [], [WORKER])] * 25)
    found = profile_of(seen, {MAIN: [(100, (CALL, line(3))), (50, (CALL, line(5), *SLEEP))]})
    assert found.waiting == pytest.approx(0.5)


def test_a_pool_that_spins_beside_a_sleeping_caller_is_not_work():
    seen = ticks((50, [MAIN, HELPER]), (50, [HELPER]), alive=[MAIN, HELPER])
    stacks = [(50, (CALL, line(4), GEMM)), (50, (CALL, line(5), *SLEEP))]
    assert profile_of(seen, {MAIN: stacks}, cores=1.5).waiting == pytest.approx(0.5)


def test_a_caller_that_is_blocked_on_a_librarys_own_threads_is_in_native_code():
    polars = Frame("0x1", f"{PACKAGES}/polars/polars.abi3.so", 0)
    stack = (CALL, line(4), polars, Frame("syscall", "/lib/libc.so.6", 0))
    found = profile_of(ticks((100, [HELPER]), alive=[MAIN, HELPER]), {MAIN: [(100, stack)]})
    assert found.shares == pytest.approx({"python": 0, "native": 1, "waiting": 0})


def test_work_in_a_pools_threads_counts_for_the_line_that_waits_for_them():
    stacks = {MAIN: [(100, (CALL, line(8), JOBLIB, *SLEEP))], HELPER: [(100, (THREAD, GEMM))]}
    found = profile_of(ticks((100, [HELPER]), alive=[MAIN, HELPER]), stacks)
    assert [(site.line, site.native) for site in found.sites] == [(8, 1.0)]
    assert kinds(found) == []


@pytest.mark.parametrize(
    ("task", "cause"),
    [((THREAD, JOBLIB, *SLEEP), "pool-overhead"), ((THREAD, line(2, "fetch"), *SLEEP), "waiting")],
)
def test_an_idle_pool_is_told_from_one_whose_tasks_wait(task, cause):
    stacks = {
        MAIN: [(90, (CALL, line(8), JOBLIB, *SLEEP)), (10, (CALL, line(7)))],
        HELPER: [(100, task)],
    }
    seen = ticks((10, [MAIN]), (90, []), alive=[MAIN, HELPER])
    assert kinds(profile_of(seen, stacks, cores=0.1)) == [cause]


def test_processes_times_threads_over_the_cpus_is_found_even_without_stacks():
    tasks = [(pid, pid + thread) for pid in (200, 300) for thread in range(4)]
    found = profile_of(ticks((100, tasks), alive=[MAIN, *tasks]), {}, cores=2, gap="refused")
    (finding,) = findings(found, fake_machine(cores=2))
    assert "2 processes times 4 threads" in finding.evidence
    assert (found.shares, found.gap) == ({"running": 1, "waiting": 0}, "refused")


def test_a_program_that_is_not_python_is_native_code():
    program, programs = (200, 200), {WORKER: "python3.11", 200: "gzip"}
    seen = ticks((75, [program]), (25, [MAIN]), alive=[MAIN, program])
    found = profile_of(seen, {}, is_command=True, programs=programs)
    assert found.shares == pytest.approx({"python": 0, "native": 0.75, "waiting": 0.25})


def test_without_proc_the_wait_comes_from_the_cpu_time():
    found = profile_of([], {}, cores=0.25, gap="not-linux")
    assert found.shares == {"running": 0.25, "waiting": 0.75}


def test_python_inside_a_models_library_sets_no_ceiling():
    site = Site("job.py", 3, "job", "sklearn", python=0.95)
    profile = TimeProfile(0, 10, 1.0, 0.0, 0.95, sites=(site,))
    assert ceiling(profile) is None
    assert "other backends" in findings(profile, fake_machine(cores=2))[0].remedy


@pytest.mark.parametrize(("wanted", "expected"), [(2.0, ["throttled"]), (1.0, [])])
def test_a_quota_is_blamed_only_if_the_work_itself_exceeds_it(wanted, expected):
    profile = TimeProfile(0, 10, 1.0, 0.0, 0.0, throttled=0.5, threads=Threads(wanted=wanted))
    assert kinds(profile, quota=1.0) == expected


def standard(function, file):
    return Frame(function, f"{STANDARD}/{file}.py", 1)


LOCK = (Frame("PyThread_acquire_lock_timed", "/env/lib/libpython3.11.so.1.0", 0),)
IDLE = (THREAD, standard("_worker", "concurrent/futures/thread"))
TASK = (*IDLE, standard("_WorkItem.run", "concurrent/futures/thread"))
RESULT = (CALL, line(8), standard("Future.result", "concurrent/futures/_base"), *LOCK)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ((*TASK, *SLEEP), "waiting"),
        ((*TASK, standard("run", "subprocess"), *SLEEP), "waiting"),
        ((*IDLE, *LOCK), "pool-overhead"),
        ((THREAD, standard("worker", "multiprocessing/pool"), *LOCK), "pool-overhead"),
    ],
)
def test_a_task_that_waits_in_none_of_the_users_code_is_still_a_task(task, cause):
    stacks = {MAIN: [(95, RESULT), (5, (CALL, line(7)))], HELPER: [(100, task)]}
    found = profile_of(ticks((5, [MAIN]), (95, []), alive=[MAIN, HELPER]), stacks, cores=0.05)
    assert kinds(found) == [cause]
    assert found.sites[0].line == 8


def test_a_forked_pool_whose_workers_compute_is_neither_overhead_nor_oversubscribed():
    forked = (line(2, "setup"), standard("BaseProcess._bootstrap", "multiprocessing/process"))
    worker = (*forked, standard("worker", "multiprocessing/pool"))
    semaphore = (
        standard("SemLock.__enter__", "multiprocessing/synchronize"),
        Frame("0x1", f"{STANDARD}/lib-dynload/_multiprocessing.so", 0),
        Frame("0x2", "/lib/libc.so.6", 0),
    )
    handler = (THREAD, standard("Pool._handle_workers", "multiprocessing/pool"))
    children = [(200, 200), (300, 300)]
    stacks = {
        MAIN: [(100, RESULT)],
        HELPER: [(97, (*handler, *SLEEP)), (3, handler)],
        **{task: [(60, (*worker, line(5))), (40, (*worker, *semaphore))] for task in children},
    }
    found = profile_of(ticks((100, list(stacks)), alive=list(stacks)), stacks, cores=2)
    assert kinds(found) == ["python"]
    assert [(site.line, site.python) for site in found.sites] == [(5, 1.0)]


def test_samples_at_the_hand_over_to_another_thread_are_not_a_queues_cost():
    put = (THREAD, line(3), standard("Queue.put", "queue"), Frame("sem_post", "/lib/libc.so.6", 0))
    stacks = {MAIN: [(100, RESULT)], HELPER: [(55, (THREAD, line(3))), (45, put)]}
    found = profile_of(ticks((100, [HELPER]), alive=[MAIN, HELPER]), stacks, cores=0.9)
    assert kinds(found) == ["python"]


def test_a_knob_is_named_in_place_of_a_ceiling():
    waits, machine = TimeProfile(0, 10, 1.0, 0.95, 0.05), fake_machine(cores=2)
    inner = InnerKnob(Site("job.py", 3, "job", "joblib", "Parallel"), "n_jobs")
    given = knobs_of(ct.function(print), {"loader_num_workers", "loader_num_workers=0"})
    assert "at most 1.1x" in findings(waits, machine)[0].evidence
    for profile, named in (
        (replace(waits, knobs=given), "loader_num_workers may"),
        (replace(waits, inner_knobs=(inner,)), "n_jobs at job.py:3"),
    ):
        evidence = findings(profile, machine)[0].evidence
        assert (ceiling(profile), named in evidence, "at most" in evidence) == (None, True, False)


def test_threads_are_given_as_a_product_only_if_it_adds_up():
    profile = TimeProfile(0, 10, 1.0, 0.0, 0.0, threads=Threads(wanted=4.2, processes=3.0))
    assert "(in about 3 processes)" in findings(profile, fake_machine(cores=2))[0].evidence


def test_a_notebooks_cells_are_told_apart(monkeypatch):
    ipython = pytest.importorskip("IPython")
    compiler = pytest.importorskip("IPython.core.compilerop").CachingCompiler()
    monkeypatch.setattr(ipython, "get_ipython", lambda: SimpleNamespace(compile=compiler))
    assert (shown_file(compiler.cache("1", 4)), shown_file("<cell>")) == ("In[4]", "cell")


@pytest.mark.parametrize(("pool", "expected"), [("multiprocessing", False), ("GNU OpenMP", True)])
def test_a_first_call_that_starts_processes_does_not_stand_for_later_ones(pool, expected):
    first = TimeProfile(0, 1, 7.0, 0.0, 0.6, pool_overhead={pool: 0.6})
    assert is_like_later_calls(first) == expected
