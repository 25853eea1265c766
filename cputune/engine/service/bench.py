"""Vets servers and puts them under load. Whatever happens goes into the run."""

from statistics import median

from cputune.analysis import capacity
from cputune.analysis.layouts import by_candidate, levels, limit_of
from cputune.engine.applied import NOT_APPLIED
from cputune.engine.contract import Budget, WorkerFailure
from cputune.engine.output_check import Output, OutputCheck
from cputune.engine.service.aims import AIMS, aim
from cputune.engine.service.servers import Running, Servers
from cputune.engine.vetting import Vetting
from cputune.errors import BaselineError
from cputune.hardware.detect import free_memory
from cputune.records.entries import Failure, Stage
from cputune.records.header import BASELINE, Candidate
from cputune.records.load import WORKERS, Probe, Trial
from cputune.records.run import Run
from cputune.settings.launch import Launch
from cputune.units import counted, duration, size
from cputune.workloads.service.replies import Probed, Tried
from cputune.workloads.service.workload import WORKERS_VARIABLE

FEWEST_IN_TRIAL, MOST_IN_TRIAL = 5, 10_000
FELL_BEHIND = "the load generator could not keep up, so that rate may be too low and {}"


class ServiceBench:
    def __init__(
        self, run: Run, servers: Servers, budget: Budget, check: OutputCheck, seed: int
    ) -> None:
        self.run, self.servers, self.budget, self._seed = run, servers, budget, seed
        self._limit_s = limit_of(run)
        self._vetting = Vetting(run, check, self._default_output)
        self._heat = max((probe.heat for probe in run.all(Probe)), default=-1)
        self._baseline_accepting = 0
        self._late: set[tuple[int, int]] = set()
        """Each row and aim at whose latest trial the generator fell behind."""

    def workers(self, index: int) -> int:
        return int(self.run.candidates[index].configuration[WORKERS])

    def _note(self, index: int, text: str) -> None:
        """What befalls the baseline bears on every speedup, so the verdict carries it."""
        if index == BASELINE:
            self.run.note(None, f"with your current settings, {text}")
        else:
            self.run.note(index, text)

    def _default_output(self, candidate: Candidate) -> Output | None:
        launch = candidate.at_defaults or Launch()
        with self.servers.running(launch, self.workers(BASELINE)) as server:
            return server.worker.output

    def _check_room(self, index: int) -> None:
        each = self.run.readbacks()[BASELINE].peak_bytes / self.workers(BASELINE)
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
        seen = f"{counted(accepting, 'process', 'processes')} took connections, not {asked}"
        (launch,) = self.run.candidates[index].launches
        if WORKERS_VARIABLE in launch.variables and accepting == self._baseline_accepting:
            raise WorkerFailure(
                "unsupported",
                f"{NOT_APPLIED}: {seen}; the server ignores {WORKERS_VARIABLE}, so put "
                "{workers} in its command",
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
        """One late trial is not held against the server. Two in a row are no accident."""
        if kept_up:
            self._late.discard((index, step))
        elif (index, step) in self._late:
            effect = "speedups too high" if index == BASELINE else "its speedup too"
            self._note(index, FELL_BEHIND.format(effect))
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
        if index not in levels(self.run) and stage == "race":
            self.run.note(index, self.why_no_rate(index))

    def why_no_rate(self, index: int) -> str:
        probes = by_candidate(self.run, Probe)[index]
        misses, requests = sum(p.misses for p in probes), sum(p.requests for p in probes)
        return (
            f"{misses} of {requests} requests missed the limit of {duration(self._limit_s)} even "
            f"when sent one at a time (median {duration(median(p.alone_s for p in probes))})"
        )

    def measure(self, index: int, stage: Stage, round_: int, seconds: float) -> list[Trial] | None:
        """The trials of one fresh server, or None if it failed."""
        (launch,), before = self.run.candidates[index].launches, len(self.run.all(Trial))
        unseen = index not in self._vetting.readbacks
        try:
            self._check_room(index)
            with self.servers.running(launch, self.workers(index), index, unseen) as server:
                self.load(index, server, stage, round_, seconds)
        except WorkerFailure as failure:
            if index == BASELINE:
                cause = f"the baseline worked at first, and then failed: {failure.reason}"
                raise BaselineError(cause, failure.detail) from None
            self.run.add(Failure(index, failure.status, failure.reason, failure.detail))
            return None
        return self.run.all(Trial)[before:]
