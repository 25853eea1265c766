"""From stacks and ticks to shares, lines and findings."""

import pytest

from cputune.analysis.findings import ceiling, findings
from cputune.engine.profiling.stacks import Frame, doing
from cputune.records.profile import Site, Threads, TimeProfile
from tests.profiling.support import (
    CALL,
    GEMM,
    JOBLIB,
    MAIN,
    PACKAGES,
    SLEEP,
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
