import pytest

from cputune.engine.checks.applied import check_applied
from cputune.engine.workers.contract import WorkerFailure
from cputune.records.entries import Readback
from cputune.records.header import Candidate
from cputune.settings.launch import Launch


def check(configuration, cpus=(), **seen):
    candidate = Candidate(configuration, (Launch(cpus=cpus),), ("OpenBLAS", "GNU OpenMP"))
    remarks = check_applied(candidate, [Readback(1, **seen)], Readback(0, busy_threads=3))
    return list(map(str, remarks))


@pytest.mark.parametrize(
    ("configuration", "cpus", "seen", "reason"),
    [
        ({"threads": 4}, (), {"threads": {"OpenBLAS": 2}}, "OpenBLAS runs 2 threads, not 4"),
        ({}, (0,), {"masks": {"0": 1, "1": 1}}, "threads may run on CPUs 1, outside 0"),
        ({"allocator": "jemalloc"}, (), {}, "the allocator is system, not jemalloc"),
    ],
)
def test_a_setting_that_did_not_take_is_unsupported(configuration, cpus, seen, reason):
    with pytest.raises(WorkerFailure, match=reason) as caught:
        check(configuration, cpus, **seen)
    assert caught.value.status == "unsupported"


def test_a_setting_that_took_in_part_is_remarked_on():
    pools = {"OpenBLAS": 2, "GNU OpenMP": 4}
    assert check({"threads": 4}, threads=pools) == ["OpenBLAS runs 2 threads, not 4"]
    assert check({"blas_threads": 2, "omp_threads": 4}, threads=pools) == []
    assert check({"threads": 4}) == ["the thread count setting could not be verified"]
    assert "not pinned one by one" in check({}, (0, 1), masks={"0-1": 2})[0]


def test_threads_that_worked_count_for_more_than_an_idle_pools_word():
    idle = {"OpenBLAS": 1}
    assert check({"threads": 1}, threads=idle, busy_threads=1.05) == []
    fewer = check({"threads": 1}, threads=idle, busy_threads=1.9)
    assert fewer == ["2 threads worked at once, not 1"]
    with pytest.raises(WorkerFailure, match="not applied: 3 threads worked at once, not 1"):
        check({"threads": 1}, threads=idle, busy_threads=2.9)


def test_two_pools_that_spin_against_each_other_are_no_mismatch():
    assert check({"threads": 2}, threads={"OpenBLAS": 2, "GNU OpenMP": 2}, busy_threads=3) == []
    assert (
        check({"threads": 2}, threads={"OpenBLAS": 2}, copies={"OpenBLAS": 2}, busy_threads=3) == []
    )
