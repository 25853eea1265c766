"""The real scheduler on a simulated clock and simulated workers. Nothing here is measured."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial

from cputune.api.result import Result
from cputune.engine.calls.bench import Bench
from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.calls.long_race import race_for
from cputune.engine.calls.pace import LONG_CALL_S, Pace
from cputune.engine.calls.variables_alone import with_variables_alone
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.selection.schedule import schedule
from cputune.engine.workers.contract import Budget, Lost, Order, WorkerFailure
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu
from cputune.records.entries import Readback, Timing
from cputune.records.header import Candidate, Header, WorkloadRecord
from cputune.records.run import Run
from cputune.settings.launch import Launch, resolve
from cputune.settings.runtimes import GNU_OPENMP
from cputune.settings.space import configurations
from cputune.worker.timing import SliceSpec
from cputune.workloads.layers.weighted import Weighted


def fake_machine(cores=4, siblings=None, sockets=1, **limits):
    """`siblings` is None, "adjacent" (0,1 share a core) or "split" (0,cores share one)."""
    cpus = []
    for cpu in range(cores * (2 if siblings else 1)):
        core = cpu // 2 if siblings == "adjacent" else cpu % cores
        socket = core * sockets // cores
        first = core * 2 if siblings == "adjacent" else core
        cpus.append(Cpu(cpu, first, socket, node=socket, l3=socket))
    return Machine("Simulated CPU", tuple(cpus), len(cpus), **limits)


@dataclass(frozen=True)
class Noise:
    """Standard deviations of log time, and the bursts of a noisy neighbour."""

    bias: float = 0.0
    """From one process to the next."""
    jitter: float = 0.0
    """From one slice to the next."""
    drift: float = 0.0
    """A random walk over the whole machine, per square root of a second."""
    bursts_per_s: float = 0.0
    burst_s: float = 0.2
    burst_factor: float = 1.8
    bursts_show: bool = False
    """Whether the kernel's counters tell of a burst. They miss a neighbour's use of caches."""


EXACT = Noise()
QUIET = Noise(bias=0.03, jitter=0.02, drift=0.02)
HOSTILE = Noise(bias=0.03, jitter=0.04, drift=0.05, bursts_per_s=0.5)


@dataclass(frozen=True)
class Stalling:
    """A configuration that stops for `stall_s` once in so many calls."""

    usual_s: float
    stall_s: float
    every: int

    @property
    def mean_s(self):
        return self.usual_s + self.stall_s / self.every


class SimulatedWorker:
    printed_bytes = 0
    ready_s = first_timing = watched = None
    is_fork = False

    def __init__(self, launcher, order, seconds, stalling=None):
        self.stalling, self.calls = stalling, stalling and launcher.rng.randrange(stalling.every)
        self.launcher, self.seconds, self.processes = launcher, seconds, len(order.launches)
        self.notes, self.outputs = [], []
        allocator = launcher.candidates[order.candidate].configuration.get("allocator", "system")
        readback = Readback(order.candidate, runtimes=(GNU_OPENMP.name,), allocator=allocator)
        self.readbacks = [readback] * self.processes * order.read_back

    def run(self, call_s, seconds, fewest):
        """How many calls a loop of that length makes, and how long they take."""
        calls = max(fewest, math.ceil(seconds / call_s))
        if not self.stalling:
            return calls, calls * call_s
        until_stall = self.stalling.every - self.calls % self.stalling.every
        stalled = until_stall <= calls
        calls = min(calls, until_stall)
        self.calls += calls
        return calls, calls * call_s + (self.stalling.stall_s if stalled else 0)

    def take(self, spec, timeout_s, lost_after_s=math.inf):
        launcher = self.launcher
        seconds = self.seconds(spec) if callable(self.seconds) else self.seconds
        if spec.lead_in_s is not None:
            launcher.advance(self.run(seconds, spec.lead_in_s, 1)[1])
        calls, elapsed_s = self.run(seconds, spec.seconds, spec.min_calls)
        disturbed = launcher.noise.burst_factor - 1 if launcher.is_seen_disturbed() else 0.0
        elapsed_s *= launcher.slowdown() * math.exp(launcher.rng.gauss(0, launcher.noise.jitter))
        launcher.advance(min(elapsed_s, lost_after_s))
        if elapsed_s > lost_after_s:
            raise Lost(lost_after_s)
        p99_s = 1.5 * elapsed_s / calls if spec.min_calls > 1 else None
        each = tuple(elapsed_s / calls * share for share in (0.9, 1.0, 1.1))
        together = calls * self.processes
        timing = Timing(together, elapsed_s * self.processes, elapsed_s, elapsed_s, p99_s, each)
        return replace(timing, disturbed=min(disturbed, 1.0))


class SimulatedLauncher:
    """`truth` maps a configuration to seconds per call, a function of the slice, or a failure."""

    width = 2
    imports_are_costly = False
    crashes = staticmethod(lambda order: False)

    def __init__(self, candidates, truth, noise, seed, start_s, most_processes):
        self.candidates, self.truth, self.noise = candidates, truth, noise
        self.rng, self.start_s, self.most_processes = random.Random(seed), start_s, most_processes
        self.now = self.level = self.burst_end = 0.0
        self.live, self.peak_processes, self.started = set(), 0, []
        self.budget, self.converted = None, []

    def advance(self, seconds):
        if self.budget and seconds > self.budget.left:  # real workers are stopped at the deadline
            self.now = self.budget.deadline
            self.budget.check()
        self.now += seconds
        self.level *= math.exp(-seconds / 20)
        self.level += self.rng.gauss(0, self.noise.drift * math.sqrt(seconds))
        if self.rng.random() < self.noise.bursts_per_s * seconds:
            self.burst_end = self.now + self.rng.expovariate(1 / self.noise.burst_s)

    def is_seen_disturbed(self):
        return self.noise.bursts_show and self.now < self.burst_end

    def slowdown(self):
        return math.exp(self.level) * (self.noise.burst_factor if self.now < self.burst_end else 1)

    def start(self, orders, ahead=()):
        self.advance(self.start_s)
        results = []
        for order in orders:
            self.started.append(order)
            seconds = self.truth(self.candidates[order.candidate].configuration)
            if self.crashes(order):
                seconds = WorkerFailure("failed", "crashed")
            if isinstance(seconds, WorkerFailure):
                results.append(seconds)
                continue
            stalling = seconds if isinstance(seconds, Stalling) else None
            if not callable(seconds):
                seconds = stalling.usual_s if stalling else seconds
                seconds *= math.exp(self.rng.gauss(0, self.noise.bias))
            worker = SimulatedWorker(self, order, seconds, stalling)
            try:
                if not callable(seconds) and seconds >= LONG_CALL_S:
                    worker.first_timing = worker.take(SliceSpec(0, 1, None), 0, order.lost_after_s)
            except Lost as lost:
                results.append(lost)
                continue
            results.append(worker)
            self.live.add(worker)
        self.peak_processes = max(self.peak_processes, self.most_processes - self.room())
        return results

    def expect(self, launches):
        pass

    def convert(self, order, is_timed, ahead=()):
        self.converted.append(order.candidate)
        self.advance(self.candidates[order.candidate].conversion.seconds)

    def end(self, workers):
        self.live -= set(workers)

    def outside_load(self):
        return 0.0

    def room(self):
        return self.most_processes - sum(worker.processes for worker in self.live)


def simulated_candidate(machine, configuration, origin="named"):
    """Axes that no variable carries, such as `packed`, become options."""
    kept = ("backend", "packed", "fused", "isa", "runtime", "allocator")

    def options(watched, cpus):
        return {axis: value for axis, value in {**watched, **configuration}.items() if axis in kept}

    launchable = {axis: v for axis, v in configuration.items() if axis != "allocator"}
    launches = resolve(launchable, [GNU_OPENMP], options, machine, {}, Weighted.axes)
    return Candidate(dict(configuration), launches, (GNU_OPENMP.name,), origin=origin)


def simulated_header(grid, machine=None, objective="latency"):
    """A list of grids stands for a workload's default space."""
    machine = machine or fake_machine()
    grids, origin = (grid, "default") if isinstance(grid, list) else ([grid], "named")
    candidates = [Candidate({}, (Launch(),), (GNU_OPENMP.name,))]
    candidates += [simulated_candidate(machine, c, origin) for c in configurations(grids)]
    workload = WorkloadRecord("function", "simulated", "a simulation", "simulated()", "0")
    return Header(
        "2026-01-01T00:00:00+00:00", workload, machine, tuple(candidates), objective=objective
    )


def simulate(
    grid,
    truth,
    noise=EXACT,
    *,
    seed=0,
    budget=120.0,
    start_s=0.3,
    most_processes=1000,
    stop_at=math.inf,
    run=None,
    crashes=SimulatedLauncher.crashes,
    later=(),
    **header_options,
):
    """Sweep `grid` (or a Header, or resume `run`); returns the Result, with its `.launcher`."""
    header = grid if isinstance(grid, Header) else simulated_header(grid, **header_options)
    run = run or Run(header)
    launcher = SimulatedLauncher(run.candidates, truth, noise, seed, start_s, most_processes)
    clock = Budget(budget, lambda: launcher.now, lambda: launcher.now >= stop_at)
    (baseline,) = launcher.start([Order(0, (Launch(),), read_back=True)])
    launcher.budget, launcher.crashes = clock, crashes
    call_s = 1e-3 if callable(baseline.seconds) else baseline.seconds
    pace = Pace(
        header.machine,
        budget,
        header.objective,
        start_s=launcher.now,
        setup_s=start_s,
        call_s={0: call_s},
    )
    if header.objective == "p99":
        pace.fit_p99()
    run.add(baseline.readbacks[0])
    bench = Bench(run, launcher, clock, pace, OutputCheck(None), seed)
    reports, build = [], partial(simulated_candidate, header.machine)
    experiment = CallExperiment(bench, build, reports.append, later)
    run.add(
        with_variables_alone(experiment, schedule(experiment, race_for(experiment, baseline).run))
    )
    result = Result(run)
    result.launcher, result.reports = launcher, reports
    return result
