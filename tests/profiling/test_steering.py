"""How the baseline's profile orders and prunes cputune's own choice of rows."""

from dataclasses import replace

import pytest

import cputune as ct
from cputune.engine.profiling.steering import allocation_bound, explained, steered, working_pools
from cputune.engine.request import check_request
from cputune.records.profile import Threads, TimeProfile
from cputune.records.replies import BaselineFacts
from cputune.records.verdict import Verdict
from tests.simulation import fake_machine

THREADS, ALLOCATOR, BACKEND = {"threads": 1}, {"allocator": "jemalloc"}, {"backend": "openvino"}
LOOP = TimeProfile(0, 10, 1.0, waiting=0.0, python=1.0, samples=100)


def request(profile, axes=(), **options):
    checked = check_request(ct.function(abs, 1), fake_machine(cores=2), dict(axes), **options)
    return replace(checked, profile=profile)


@pytest.mark.parametrize("profile", [LOOP, replace(LOOP, waiting=0.99, python=None, samples=0)])
def test_no_allocator_is_tried_where_nothing_is_allocated(profile):
    assert steered([THREADS, ALLOCATOR], request(profile)) == [THREADS]


@pytest.mark.parametrize(
    "change",
    [
        {"allocating": 0.06},
        {"samples": 20},
        {"python": None, "samples": 0},
        {"calls": 0},
        {"faults_per_s": 50_000, "kernel": 0.1},
        {"python": 0.1, "allocating": 0.01},
    ],
)
def test_an_allocator_stays_unless_the_evidence_rules_it_out(change):
    assert ALLOCATOR in steered([THREADS, ALLOCATOR], request(replace(LOOP, **change)))


def test_a_profile_rules_nothing_out_for_other_work_or_another_objective():
    assert ALLOCATOR in steered([BACKEND, ALLOCATOR], request(LOOP))
    assert ALLOCATOR in steered([ALLOCATOR], request(LOOP, {"threads": [1]}, auto=True))
    assert ALLOCATOR in steered([ALLOCATOR], request(LOOP, objective="p99"))


def test_allocators_lead_the_settings_of_work_that_faults():
    faulting = request(replace(LOOP, faults_per_s=200_000, kernel=0.4))
    assert steered([BACKEND, THREADS, ALLOCATOR], faulting) == [BACKEND, ALLOCATOR, THREADS]


@pytest.mark.parametrize(("hits", "limit"), [(0, 3.00), (1, 4.74), (5, 10.51), (20, 29.06)])
def test_the_bound_is_the_tabulated_poisson_limit(hits, limit):
    bound = allocation_bound(replace(LOOP, allocating=hits / 100))
    assert 100 * bound == pytest.approx(limit, rel=0.02)


def test_no_pool_is_idle_if_the_calls_start_threads():
    seen = BaselineFacts({}, frozenset({"loky", "OpenBLAS"}))
    assert working_pools(seen, LOOP) == seen
    assert not working_pools(seen, replace(LOOP, threads=Threads(started=1))).idle_runtimes
    assert working_pools(seen, None).idle_runtimes == {"OpenBLAS"}


def test_a_verdict_of_keep_gives_the_cause_and_what_was_left_out():
    verdict = explained(Verdict("keep"), request(LOOP), is_pruned=True)
    assert verdict.noted("finding")[0].data["cause"] == "python"
    assert verdict.noted("no-allocator")[0].data["share"] == 0.03
