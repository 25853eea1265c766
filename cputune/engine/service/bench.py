"""Vets servers and puts them under load. Whatever happens goes into the run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from cputune.analysis import capacity
from cputune.analysis.service import why_rate_is_zero
from cputune.analysis.service_levels import levels, limit_of
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.checks.vetting import Vetting
from cputune.engine.service.servers import Running, Servers
from cputune.engine.service.trial_rates import AIMS, aim
from cputune.engine.workers.contract import Budget, Order, Worker, WorkerFailure
from cputune.engine.workers.failures import NotApplied, record_failure
from cputune.hardware.detect import free_memory
from cputune.records.entries import Stage
from cputune.records.header import BASELINE
from cputune.records.load import WORKERS, Probe, Trial
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.settings.launch import Launch
from cputune.units import size
from cputune.workloads.service.replies import Probed, Tried
from cputune.workloads.service.workload import WORKERS_VARIABLE

FEWEST_IN_TRIAL, MOST_IN_TRIAL = 5, 10_000
# A server in the race is under load for this share of the budget, and any server for so long.
RACE_LOAD_SHARE, LEAST_LOAD_S = 1 / 75, 0.3
# Starts vary, so this much more than their usual time is allowed for.
START_SLACK = 1.15
# Servers start side by side up to this many workers for each CPU, as a start is partly waiting.
# Many more would slow each start enough for a server to take its own workers for dead.
LOADING_PER_CPU, MOST_SIDE_BY_SIDE = 1.5, 4
# A row that trails the leader by this factor after one trial in the race gets no second one.
CLEARLY_BEHIND = 1.5


class ServiceBench:
    def __init__(
        self, run: Run, servers: Servers, budget: Budget, check: OutputCheck, seed: int
    ) -> None:
        self.run, self.servers, self.budget, self._seed = run, servers, budget, seed
        self._limit_s = limit_of(run)
        self.race_load_s = max(RACE_LOAD_SHARE * budget.seconds, LEAST_LOAD_S)
        self._vetting = Vetting(run, check, budget, self._default_worker)
        self._heat = max((probe.heat for probe in run.all(Probe)), default=-1)
        self._baseline_accepting = 0
        self._late: set[tuple[int, int]] = set()
        """Each row and aim at whose latest trial the generator fell behind."""

    def workers(self, index: int) -> int:
        return int(self.run.candidates[index].configuration[WORKERS])

    def _bytes_per_worker(self) -> float:
        return self.run.readbacks()[BASELINE].peak_bytes / self.workers(BASELINE)

    def side_by_side(self, rows: Sequence[int]) -> list[int]:
        """The first of these rows, and the later ones whose servers can start together with it."""
        most = LOADING_PER_CPU * self.run.header.machine.capacity
        most = min(most, free_memory() / 2 / max(self._bytes_per_worker(), 1))
        group = [rows[0]]
        for index in rows[1:] if self.servers.may_overlap else ():
            if sum(map(self.workers, [*group, index])) <= most and len(group) < MOST_SIDE_BY_SIDE:
                group.append(index)
        return group

    def _groups(self, rows: Sequence[int]) -> Iterator[list[int]]:
        while rows:
            yield (group := self.side_by_side(rows))
            rows = [index for index in rows if index not in group]

    def starts_s(self, rows: Sequence[int]) -> float:
        each_s = (self.servers.start_s(*map(self.workers, group)) for group in self._groups(rows))
        return START_SLACK * sum(each_s)

    def _note(self, index: int, remark: Remark) -> None:
        """What befalls the baseline bears on every speedup, so the verdict carries it."""
        if index == BASELINE:
            self.run.note(None, replace(remark, row=BASELINE))
        else:
            self.run.note(index, remark)

    @contextmanager
    def _default_worker(self, launch: Launch) -> Iterator[Worker]:
        with self.servers.running(launch, self.workers(BASELINE)) as server:
            yield server.worker

    def _check_room(self, index: int) -> None:
        each = self._bytes_per_worker()
        more = self.workers(index) > self.workers(BASELINE)
        if more and (needed := each * self.workers(index)) > (free := free_memory()):
            reason = f"it may need {size(needed)} of memory, and {size(free)} is free"
            raise WorkerFailure("not-run", reason)

    def _check_count(self, index: int, accepting: int) -> None:
        """A worker is a process that takes connections. Some servers have only threads."""
        if index == BASELINE:
            self._baseline_accepting = accepting
        if accepting == (asked := self.workers(index)):
            return
        seen = Remark("worker-count", {"seen": accepting, "asked": asked})
        (launch,) = self.run.candidates[index].launches
        if WORKERS_VARIABLE in launch.variables and accepting == self._baseline_accepting:
            raise NotApplied(
                f"{seen}; the server ignores {WORKERS_VARIABLE}, so put {{workers}} in its command"
            )
        self._note(index, seen)

    def _record(self, index: int, stage: Stage, probed: Probed) -> Probe:
        alone_s = probed.alone_s
        misses = sum(seconds > self._limit_s for seconds in alone_s)
        figures = len(alone_s), misses, median(alone_s), probed.cpu_s, probed.saturated
        self.run.add(probe := Probe(index, stage, self._heat, *figures))
        for remark in probed.remarks:
            self._note(index, remark)
        return probe

    def _counts(self, index: int, step: int, kept_up: bool) -> bool:
        """Whether a trial counts. One that was sent late does only if it is the second in a row."""
        if kept_up:
            self._late.discard((index, step))
        elif (index, step) in self._late:
            self._note(index, Remark("generator-late", {"baseline": index == BASELINE}))
        else:
            self._late.add((index, step))
            return False
        return True

    def _add_trial(self, probe: Probe, rate: float, tried: Tried) -> None:
        took_s, index, limit_s = tried.latencies_s, probe.candidate, self._limit_s
        misses, p99_s = sum(seconds > limit_s for seconds in took_s), capacity.p99(took_s)
        found = capacity.trial_capacity(rate, tried.due_s, p99_s, probe, limit_s)
        figures = rate, len(took_s), misses, p99_s, found, tried.unqueued
        self.run.add(Trial(index, probe.stage, probe.heat, *figures))

    def _trails(self, index: int) -> bool:
        rates = {row: level.log_rate for row, level in levels(self.run).items()}
        return max(rates.values()) - rates[index] > math.log(CLEARLY_BEHIND)

    def load(self, index: int, server: Running, stage: Stage, round_: int, seconds: float) -> None:
        """In one round of a stage, every row gets the same pattern of arrivals."""
        self._heat += 1
        self._check_count(index, server.accepting)
        self._vetting.admit(index, server.worker)
        probe, each_s = self._record(index, stage, server.probed), seconds / len(AIMS)
        step = 0
        for _ in AIMS:  # a trial that is redone takes the next one's time
            if not (rate := aim(self.run, probe, step)):
                break
            if rate * each_s < FEWEST_IN_TRIAL and not step:  # requests sent alone tell more
                self._record(index, stage, self.servers.probe(server.worker, each_s))
                step += 1
                continue
            rate = max(rate, FEWEST_IN_TRIAL / each_s)
            requests = min(round(rate * each_s), MOST_IN_TRIAL)
            seed = f"{self._seed} {stage} {round_} {step}"
            tried: Tried = server.worker.ask_job("trial", self.budget.seconds, rate, requests, seed)
            for remark in tried.remarks:
                self._note(index, remark)
            if self._counts(index, step, tried.kept_up):
                self._add_trial(probe, rate, tried)
                step += 1
            if step and stage == "race" and self._trails(index):
                break
        self._vetting.answers.check_later(index, server.worker)
        if index not in levels(self.run) and stage == "race":
            self.run.note(index, why_rate_is_zero(self.run, index))

    def measure(
        self, loads_s: dict[int, float], stage: Stage, round_: int
    ) -> dict[int, list[Trial]]:
        """The trials of one fresh server for each row, under load for so many seconds."""
        trials: dict[int, list[Trial]] = {}
        for group in self._groups(list(loads_s)):
            orders = [Order(index, self.run.candidates[index].launches) for index in group]
            with self.servers.started_ahead(orders, list(map(self.workers, group))):
                trials |= {i: self._measure(i, stage, round_, loads_s[i]) for i in group}
        return trials

    def _measure(self, index: int, stage: Stage, round_: int, seconds: float) -> list[Trial]:
        """There are none if the server failed."""
        (launch,), before = self.run.candidates[index].launches, len(self.run.all(Trial))
        unseen = index not in self._vetting.readbacks
        try:
            self._check_room(index)
            with self.servers.running(launch, self.workers(index), index, unseen) as server:
                self.load(index, server, stage, round_, seconds)
        except WorkerFailure as failure:
            record_failure(self.run, index, failure)
            return []
        return self.run.all(Trial)[before:]
