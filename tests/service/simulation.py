"""The real sweep of a service, on simulated servers and a simulated clock."""

import random
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from cputune.api.result import Result
from cputune.api.service import service
from cputune.engine.request import check_request
from cputune.engine.service import sweep
from cputune.engine.service.request import for_service
from cputune.engine.service.servers import Running
from cputune.engine.workers.contract import Budget, WorkerFailure
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu
from cputune.records.entries import Readback
from cputune.records.replies import BaselineFacts, Output
from cputune.records.run import Run
from cputune.settings.allocators import allocator_in
from cputune.workloads.data.values import sample
from cputune.workloads.service.replies import Probed, Tried
from cputune.workloads.service.traffic import Traffic, poisson_arrivals

LIMIT_S, START_S = 0.1, 8.0


class Servers:
    """A queue for each count of workers. `stalls` have a tail that only open-loop load shows.

    `late` gives, for a count, the numbers of the trials in which the generator falls behind.
    Every 4 s, each server stops for `freeze_s`.
    """

    may_overlap, loading_s, runtimes = True, START_S, ()
    computes = 0.0
    """The share of a request's time that is CPU time."""

    def __init__(self, service_s, stalls=(), wrong=(), failing=(), late=None, busy=0.0, freeze_s=0):
        self.service_s, self.stalls, self.wrong, self.failing = service_s, stalls, wrong, failing
        self.freeze_s, self.groups = freeze_s, []
        self.now, self.draw, self.seeds = 0.0, random.Random(0), {}
        self.late, self.busy, self.trials = late or {}, busy, Counter()

    def outside_load(self):
        return self.busy

    def start_s(self, *counts):
        return self.loading_s

    @contextmanager
    def started_ahead(self, orders, counts):
        """Servers that start side by side take as long as one."""
        self.budget.check()
        self.now += self.loading_s
        self.groups.append(list(counts))
        yield

    def probe(self, worker, alone_s=1.0):
        self.now += alone_s
        return worker.probed

    @contextmanager
    def running(self, launch, workers, index=None, read_back=False):
        self.budget.check()
        self.now += self.loading_s if index is None else 0
        if workers in self.failing:
            raise WorkerFailure("failed", "the endpoint gave status 500")
        service_s = self.service_s[workers] * self.draw.gauss(1, 0.02)

        def trial(method, timeout_s, rate, requests, seed):
            self.seeds.setdefault(workers, set()).add(seed)
            due, free, took = poisson_arrivals(rate, requests, seed), 0.0, []
            for at in due:
                stalled = workers in self.stalls and self.draw.random() < rate / 2000
                frozen_s = max(self.freeze_s - (self.now + at) % 4, 0)
                free = max(free, at + frozen_s) + service_s + (0.2 if stalled else 0)
                took.append(free - at)
            self.now += free
            self.budget.check()
            self.trials[workers] += 1
            if self.trials[workers] in self.late.get(workers, ()):
                return Tried(due, [seconds + LIMIT_S for seconds in took], [], False)
            unqueued = Traffic(due, took, [""] * requests).unqueued_misses(LIMIT_S, service_s)
            return Tried(due, took, [], True, unqueued)

        worker = SimpleNamespace(
            readbacks=[
                Readback(
                    index or 0,
                    runtimes=self.runtimes,
                    allocator=allocator_in(launch.variables.get("LD_PRELOAD", "")) or "system",
                    peak_bytes=workers * 1000,
                    children=1,
                )
            ]
            if read_back
            else [],
            outputs=[Output(sample(workers in self.wrong))],
            later=lambda request: [],
            probed=Probed([service_s] * 20, self.computes * service_s, 0.0, 1 / service_s, 0, []),
            baseline_facts=lambda *_, **__: BaselineFacts({}, frozenset()),
            ask_job=trial,
        )
        yield Running(worker, workers, worker.probed)


def swept_service(servers, machine=None, axes=None, **options):
    app = service(["sh", "{port}", "{workers}"], p99=LIMIT_S)
    machine = machine or Machine("test", (Cpu(0, 0),), 1)
    options = {"params": {"workers": list(servers.service_s)}, **options}
    request = for_service(check_request(app, machine, axes or {}, **options))
    servers.budget, runs = Budget(request.budget_s, lambda: servers.now), []

    def open_run(header):
        runs.append(Run(header))
        return runs[0]

    with mock.patch.object(sweep, "Servers", return_value=servers):
        sweep.sweep_service(request, None, servers.budget, open_run, lambda progress: None)
    assert servers.now <= request.budget_s
    return Result(runs[0])
