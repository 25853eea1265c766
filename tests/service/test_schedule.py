"""Whole sweeps of simulated servers, on a simulated clock."""

import re

import pytest

import cputune as ct
from cputune.analysis.capacity import queue_rate
from tests.service.simulation import LIMIT_S, Servers, swept_service
from tests.simulation import fake_machine

pytestmark = pytest.mark.slow


def test_a_gain_is_confirmed_and_the_verdict_has_the_rate_and_the_limit(tmp_path):
    servers = Servers({1: 0.02, 2: 0.01, 3: 0.016})
    result = swept_service(servers)
    winner, verdict = result.summary.winner, result.verdict
    assert (result.best, verdict.pairs >= 4, verdict.rivals) == ({"workers": 2}, True, ())
    assert 0.8 < winner.safe_rate / queue_rate(0.01, LIMIT_S - 0.01) < 1
    assert 0.9 < winner.throughput / queue_rate(0.01, LIMIT_S - 0.01) < 1.1
    assert f"finish within 100 ms at up to {winner.throughput:.1f}/s" in str(verdict)
    assert "shared the server's CPUs" in str(verdict)
    assert servers.seeds[2] == servers.seeds[1]
    assert ct.load(result.save(tmp_path / "run.jsonl")).summary == result.summary
    assert "workers = 2" in result.export("gunicorn")
    assert "load" in result.views
    chart = str(result.chart("load").to_dict())
    assert "limit: 100 ms" in chart
    assert "2.0 KiB" in chart


def test_a_row_with_too_few_requests_has_no_throughput():
    frame = swept_service(Servers({1: 0.02, 2: 0.01, 3: 0.03})).frame.set_index("workers")
    assert frame.throughput.isna()[3]
    assert "no rate was shown to hold" in frame.reason[3]


def test_the_real_measure_overrules_the_cheap_one():
    assert swept_service(Servers({1: 0.02, 2: 0.008, 3: 0.01}, stalls=[2])).best == {"workers": 3}


def test_slower_rows_leave_the_settings_as_they_are():
    result = swept_service(Servers({1: 0.01, 2: 0.02}))
    assert result.verdict.outcome == "keep"
    assert result.frame.throughput[0] > 0


def test_wrong_failing_and_oversized_rows_cannot_win():
    servers = Servers({1: 0.02, 2: 0.005, 3: 0.005, 4: 0.01, 9: 0.005}, wrong=[2], failing=[3])
    result = swept_service(servers, limits={"memory": 5000}, budget=400)
    statuses = dict(zip(result.frame.workers, result.frame.status, strict=True))
    assert statuses == {1: "ok", 2: "wrong-output", 3: "failed", 4: "ok", 9: "over-limit"}
    assert result.best == {"workers": 4}


def test_a_limit_that_nothing_meets_is_said_plainly():
    result = swept_service(Servers({1: 0.3, 2: 0.2}))
    assert result.verdict.outcome == "none-fits"
    assert "limit of 100 ms even when sent one at a time" in str(result.verdict)
    assert set(result.frame.throughput) == {0}


def test_a_row_that_holds_wins_over_a_baseline_that_holds_no_rate():
    result = swept_service(Servers({1: 0.3, 2: 0.02}))
    assert (result.best, result.verdict.pairs >= 4) == ({"workers": 2}, True)
    assert "against a rate of 0" in result.export("gunicorn")


def test_a_gain_is_confirmed_over_a_baseline_that_holds_almost_no_rate():
    assert swept_service(Servers({1: 0.09, 2: 0.01})).best == {"workers": 2}


def test_a_short_budget_claims_no_gain_and_counts_what_it_did_not_try():
    verdict = swept_service(Servers({1: 0.02, 2: 0.01, 3: 0.01}), budget=60).verdict
    assert (verdict.outcome, verdict.tried < verdict.total) == ("inconclusive", True)
    assert verdict.budget_needed > 60


@pytest.mark.parametrize("budget", [120, 300])
def test_a_server_that_stalls_at_any_load_gets_no_rate_and_the_reason(budget):
    result = swept_service(Servers({1: 0.01, 2: 0.005}, freeze_s=0.35), budget=budget)
    assert result.frame.throughput.isna().all()
    assert "stalled or failed with no queue" in str(result.verdict)
    assert (result.verdict.outcome, result.verdict.budget_needed) == ("inconclusive", None)


@pytest.mark.parametrize("service_s", [{1: 0.02, 2: 0.01}, {1: 0.01, 2: 0.012}])
def test_the_speedup_is_the_ratio_of_the_rates_on_show(service_s):
    result = swept_service(Servers(service_s))
    text, frame = str(result.verdict), result.frame
    best, current = map(float, re.findall(r"up to ([\d.]+)/s", text))
    assert best / current == pytest.approx(result.verdict.speedup, rel=0.01)
    assert list(frame.throughput / frame.throughput[0]) == pytest.approx(list(frame.speedup))
    advised = result.summary.winner or result.summary.rows[0]
    assert re.search(f"safe rate to deploy at.* is {advised.safe_rate:.1f}/s", text)
    assert advised.safe_rate < advised.throughput
    assert "your current settings (1 worker)" in text


def default_sweep(service_s, **traits):
    servers = Servers(service_s)
    vars(servers).update(runtimes=("PyTorch",), **traits)
    return servers, swept_service(servers, fake_machine(2), params=None)


@pytest.fixture
def allocators(monkeypatch):
    monkeypatch.setattr("cputune.settings.allocators.find_allocator", "lib{}.so".format)


def test_a_slow_starting_server_has_every_layout_tried_and_the_likely_ones_first():
    servers, result = default_sweep({1: 0.02, 2: 0.01, 5: 0.03}, computes=1, loading_s=20)
    assert servers.groups[:3] == [[2, 1], [2], [5]]
    assert (result.best["workers"], result.verdict.pairs >= 4) == (2, True)


def test_a_near_tie_is_not_confirmed_while_layouts_are_untried():
    _, result = default_sweep({1: 0.02, 2: 0.0196, 5: 0.01}, computes=1, loading_s=35)
    assert result.verdict.configuration == {"workers": 5}


@pytest.mark.parametrize(("computes", "is_tried"), [(0.02, False), (1, True)])
def test_allocators_are_tried_only_on_a_server_that_computes(allocators, computes, is_tried):
    _, result = default_sweep({1: 0.02, 2: 0.01, 5: 0.015}, computes=computes)
    assert ("allocator" in result.frame) == is_tried


def test_a_named_allocator_does_not_win_by_chance_on_a_server_that_waits(allocators):
    class Lucky(Servers):
        def running(self, launch, *others, **options):
            self.service_s[2] = 0.008 if launch.variables else 0.01
            return super().running(launch, *others, **options)

    result = swept_service(Lucky({1: 0.02, 2: 0.01}), axes={"allocator": [None, "jemalloc"]})
    assert result.best == {"workers": 2}
