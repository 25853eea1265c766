"""Whole sweeps of simulated servers, on a simulated clock."""

import random
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import cputune as ct
from cputune.analysis.capacity import queue_rate
from cputune.api.result import Result
from cputune.engine.contract import Budget, WorkerFailure
from cputune.engine.output_check import Output
from cputune.engine.request import check_request
from cputune.engine.service import sweep
from cputune.engine.service.plan import for_service
from cputune.engine.service.servers import Running
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu
from cputune.records.entries import Readback
from cputune.records.replies import Surroundings
from cputune.records.run import Run
from cputune.workloads.service.replies import Probed, Tried
from cputune.workloads.service.traffic import poisson_arrivals
from cputune.workloads.service.workload import service
from cputune.workloads.values import sample

pytestmark = pytest.mark.slow
LIMIT_S, START_S = 0.1, 8.0


class Servers:
    """A queue for each count of workers. `stalls` have a tail that only open-loop load shows."""

    def __init__(self, service_s, stalls=(), wrong=(), failing=()):
        self.service_s, self.stalls, self.wrong, self.failing = service_s, stalls, wrong, failing
        self.now, self.draw, self.seeds = 0.0, random.Random(0), {}

    def start_s(self, workers):
        return START_S

    def probe(self, worker, alone_s=1.0):
        self.now += alone_s
        return worker.probed

    @contextmanager
    def running(self, launch, workers, index=0, read_back=False):
        self.budget.check()
        self.now += START_S
        if workers in self.failing:
            raise WorkerFailure("failed", "the endpoint gave status 500")
        service_s = self.service_s[workers] * self.draw.gauss(1, 0.02)

        def trial(method, timeout_s, rate, requests, seed):
            self.seeds.setdefault(workers, set()).add(seed)
            due, free, took = poisson_arrivals(rate, requests, seed), 0.0, []
            for at in due:
                stalled = workers in self.stalls and self.draw.random() < rate / 2000
                free = max(free, at) + service_s + (0.2 if stalled else 0)
                took.append(free - at)
            self.now += free
            self.budget.check()
            return Tried(due, took, [], True)

        worker = SimpleNamespace(
            readbacks=[Readback(index, peak_bytes=workers * 1000, children=1)] if read_back else [],
            output=Output(sample(workers in self.wrong)),
            probed=Probed([service_s] * 20, 0.0, 0.0, 1 / service_s, 0, []),
            surroundings=lambda *_, **__: Surroundings({}, frozenset(), ()),
            ask_job=trial,
        )
        yield Running(worker, workers, worker.probed)


@pytest.fixture
def swept(monkeypatch):
    def run(servers, **options):
        monkeypatch.setattr(sweep, "Servers", lambda *_: servers)
        app = service(["sh", "{port}", "{workers}"], p99=LIMIT_S)
        machine, params = Machine("test", (Cpu(0, 0),), 1), {"workers": list(servers.service_s)}
        request = for_service(check_request(app, machine, {}, params=params, **options))
        servers.budget, runs = Budget(request.budget_s, lambda: servers.now), []

        def open_run(header):
            runs.append(Run(header))
            return runs[0]

        sweep.sweep_service(request, None, servers.budget, open_run, lambda progress: None)
        assert servers.now <= request.budget_s
        return Result(runs[0])

    return run


def test_a_gain_is_confirmed_and_the_verdict_has_the_rate_and_the_limit(swept, tmp_path):
    servers = Servers({1: 0.02, 2: 0.01, 3: 0.016})
    result = swept(servers)
    winner, verdict = result.summary.winner, result.verdict
    assert (result.best, verdict.pairs >= 4, verdict.rivals) == ({"workers": 2}, True, ())
    assert 0.8 < winner.throughput / queue_rate(0.01, LIMIT_S - 0.01) < 1
    assert f"holds a p99 of 100 ms up to {winner.throughput:.1f}/s" in str(verdict)
    assert "generator shared" in str(verdict)
    assert servers.seeds[2] == servers.seeds[1]
    assert ct.load(result.save(tmp_path / "run.jsonl")).summary == result.summary
    assert "workers = 2" in result.export("gunicorn")
    assert "load" in result.views
    chart = str(result.chart("load").to_dict())
    assert "limit: 100 ms" in chart
    assert "2.0 KiB" in chart


def test_a_row_with_too_few_requests_has_no_throughput(swept):
    frame = swept(Servers({1: 0.02, 2: 0.01, 3: 0.03})).frame.set_index("workers")
    assert frame.throughput.isna()[3]
    assert "no rate was shown to hold" in frame.reason[3]


def test_the_real_measure_overrules_the_cheap_one(swept):
    assert swept(Servers({1: 0.02, 2: 0.008, 3: 0.01}, stalls=[2])).best == {"workers": 3}


def test_slower_rows_leave_the_settings_as_they_are(swept):
    result = swept(Servers({1: 0.01, 2: 0.02}))
    assert result.verdict.outcome == "keep"
    assert result.frame.throughput[0] > 0


def test_wrong_failing_and_oversized_rows_cannot_win(swept):
    servers = Servers({1: 0.02, 2: 0.005, 3: 0.005, 4: 0.01, 9: 0.005}, wrong=[2], failing=[3])
    result = swept(servers, limits={"memory": 5000}, budget=400)
    statuses = dict(zip(result.frame.workers, result.frame.status, strict=True))
    assert statuses == {1: "ok", 2: "wrong-output", 3: "failed", 4: "ok", 9: "over-limit"}
    assert result.best == {"workers": 4}


def test_a_limit_that_nothing_meets_is_said_plainly(swept):
    result = swept(Servers({1: 0.3, 2: 0.2}))
    assert result.verdict.outcome == "none-fits"
    assert "limit of 100 ms even when sent one at a time" in str(result.verdict)
    assert set(result.frame.throughput) == {0}


def test_a_row_that_holds_wins_over_a_baseline_that_holds_no_rate(swept):
    result = swept(Servers({1: 0.3, 2: 0.02}))
    assert (result.best, result.verdict.pairs >= 4) == ({"workers": 2}, True)
    assert "against a rate of 0" in result.export("gunicorn")


def test_a_gain_is_confirmed_over_a_baseline_that_holds_almost_no_rate(swept):
    assert swept(Servers({1: 0.09, 2: 0.01})).best == {"workers": 2}


def test_a_short_budget_claims_no_gain_and_counts_what_it_did_not_try(swept):
    verdict = swept(Servers({1: 0.02, 2: 0.01, 3: 0.01}), budget=60).verdict
    assert (verdict.outcome, verdict.tried < verdict.total) == ("inconclusive", True)
    assert verdict.budget_needed > 60
