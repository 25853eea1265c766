"""A real worker: one process for each instance, which take their turns together."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cputune.analysis.disturbance import DISTURBED
from cputune.engine.checks.applied import SPARE_THREADS
from cputune.engine.workers.activity import Activity
from cputune.engine.workers.contract import Budget, Deadline, Lost, Order, WorkerFailure
from cputune.engine.workers.disturbance import Disturbance
from cputune.engine.workers.process import Process, wait
from cputune.hardware.machine import Machine
from cputune.records.entries import Readback, Timing
from cputune.records.header import BASELINE
from cputune.records.remarks import Remark
from cputune.records.replies import BaselineFacts, Inspected, LaterCalls, Output
from cputune.units import duration
from cputune.worker.timing import SliceSpec
from cputune.worker.together import StateSlot
from cputune.workloads.data.values import Leaf

Reply = TypeVar("Reply")

WATCHED_SLICE = SliceSpec(seconds=0.03, lead_in_s=None)
# OpenBLAS's threads spin for about this long after it loads, and would seem to work.
SETTLING_S = 0.12
# Threads can seem to take turns when the host holds back a CPU, so look up to this many times.
DOUBTFUL_LOOKS = 3
# A suspension shorter than this is not blamed when a workload's heartbeat or lease fails.
NOTICEABLE_PAUSE_S = 0.05
# CPU time that exceeds the observed threads by this many CPUs came from short-lived threads.
UNSEEN_THREADS = 0.2
# Before a challenger's call counts as lost, up to this share of it is put down to other programs.
MOST_EXCUSED = 0.5
# With this many threads for each CPU, pools that spin can make a call take any length of time.
CROWDED = 1.5


def combine(timings: Sequence[Timing]) -> Timing:
    """The timing of instances that ran side by side."""
    calls = sum(timing.calls for timing in timings)
    tails = [timing.p99_s for timing in timings if timing.p99_s is not None]
    return Timing(
        calls=calls,
        elapsed_s=sum(timing.elapsed_s for timing in timings),
        wall_s=calls / sum(timing.calls / timing.wall_s for timing in timings),
        cpu_s=sum(timing.cpu_s for timing in timings),
        p99_s=max(tails) if len(tails) == len(timings) else None,
        quantiles_s=tuple(sorted(q for t in timings for q in t.quantiles_s)[:: len(timings)]),
        switches=sum(timing.switches for timing in timings),
        faults=sum(timing.faults for timing in timings),
        throttled_s=max(timing.throttled_s for timing in timings),
        tail_s=tuple(seconds for timing in timings for seconds in timing.tail_s),
    )


class ProcessWorker:
    def __init__(self, budget: Budget, scratch: Path, suspends: bool, machine: Machine) -> None:
        self.processes: list[Process] = []
        self.readbacks: list[Readback] = []
        self.notes: list[Remark] = []
        self.outputs: list[Output] = []
        self.ready_s: float | None = None
        self.refusal = ""
        self.peak_bytes = 0
        self.first_timing: Timing | None = None
        self.watched: Timing | None = None
        self._cpus = set(machine.cpus)
        self._budget, self._states = budget, scratch / f"states-{id(self)}"
        self._suspends, self._call_timeout_s = suspends, budget.seconds
        self._activities: list[Activity] = []
        self._working: set[int] | None = None
        self._is_challenger = False
        self._suspended_at, self._longest_pause_s = budget.now(), 0.0

    @property
    def printed_bytes(self) -> int:
        return sum(process.printed_bytes for process in self.processes)

    @property
    def is_fork(self) -> bool:
        return any(process.template for process in self.processes)

    def check(self) -> None:
        if self.refusal:
            raise WorkerFailure("failed", self.refusal)
        for process in self.processes:
            if process.failure:
                raise process.failure

    def suspend(self) -> None:
        for process in self.processes if self._suspends else ():
            process.suspend()
        self._suspended_at = self._budget.now()

    def _excused(self, disturbance: Disturbance) -> float:
        share = disturbance.share(0.0) if self._is_challenger else 0.0
        return min(share, MOST_EXCUSED) if share > DISTURBED else 0.0

    def _answers(
        self, kind: type[Reply], deadline: Deadline, watch: Callable[[], None] | None = None
    ) -> list[Reply]:
        """Wait for what every instance was asked, then suspend them again."""
        wait(self.processes, self._budget, deadline, watch, together=True)
        self.suspend()
        self.check()
        return [process.answer(kind) for process in self.processes]

    def _ask(self, request: str, *arguments: object) -> None:
        for process in self.processes:
            process.ask(request, *arguments)

    def _disturbance(self) -> Disturbance:
        members = (member.pid for process in self.processes for member in process.tree())
        return Disturbance(members, self._cpus)

    def _take(
        self,
        spec: SliceSpec,
        timeout_s: float,
        watch: Callable[[], None] | None,
        lost_after_s: float,
    ) -> Timing:
        disturbance = self._disturbance()
        several = len(self.processes) > 1
        if several:
            self._states.write_bytes(bytes(len(self.processes)))
        for index, process in enumerate(self.processes):
            process.ask(
                "take", spec._replace(slot=StateSlot(str(self._states), index) if several else None)
            )
        deadline = Deadline(timeout_s, "a call", lost_after_s, partial(self._excused, disturbance))
        timing = combine(self._answers(Timing, deadline, watch))
        return replace(timing, disturbed=disturbance.share(timing.cpu_s))

    def take(self, spec: SliceSpec, timeout_s: float, lost_after_s: float = math.inf) -> Timing:
        self._longest_pause_s = max(self._longest_pause_s, self._budget.now() - self._suspended_at)
        self._call_timeout_s = timeout_s
        try:
            return self._take(spec, timeout_s, None, lost_after_s)
        except Lost:
            raise
        except WorkerFailure as failure:
            if self._longest_pause_s < NOTICEABLE_PAUSE_S or not self._suspends:
                raise
            reason = (
                f"{failure.reason}, after the worker had run well and was suspended for up to "
                f"{duration(self._longest_pause_s)} while others ran; a heartbeat, a lease or a "
                "deadline in the workload may not survive suspension"
            )
            raise WorkerFailure(failure.status, reason, failure.detail) from None

    def warm(self, order: Order, start_s: float, warms_up: bool) -> None:
        """Make the first call, and find out what the order asks for."""
        self.check()
        self._is_challenger = order.candidate != BASELINE
        if not (warms_up or order.read_back or order.wants_output):
            return
        timeout_s = order.start_timeout_s
        self._activities = [Activity(process.pid) for process in self.processes]
        disturbance = self._disturbance()
        self._ask("first", order.grade, order.cut_after_s < math.inf)
        is_watched = not warms_up or order.long_first_s < math.inf
        cut_at = self._budget.now() + order.cut_after_s
        watch = partial(self._watch_first_call, cut_at) if is_watched else None
        excused = partial(self._excused, disturbance)
        deadline = Deadline(timeout_s, "its first call", order.lost_after_s, excused)
        self.outputs = self._answers(Output, deadline, watch)
        first_s = max(call.seconds for call in self.outputs)
        if len(self.outputs) == 1 and (timing := self.outputs[0].timing):
            self.first_timing = replace(timing, disturbed=disturbance.share(timing.cpu_s))
        if warms_up:  # Every call of a command includes its start.
            self.ready_s = max(process.setup_s for process in self.processes) + first_s
            self.peak_bytes = sum(call.peak_bytes for call in self.outputs)
        if not order.read_back:
            return
        if warms_up and order.watch and first_s < order.long_first_s:
            self._watch_threads(order, is_settled=first_s > SETTLING_S)
        for process, activity in zip(self.processes, self._activities, strict=True):
            process.ask("read_back", order.candidate, activity.libraries)
        replies = self._answers(Inspected, Deadline(timeout_s, "set-up"))
        self.notes = replies[0].notes
        for process, reply, activity in zip(self.processes, replies, self._activities, strict=True):
            inherited_bytes = process.template.mapped_bytes if process.template else 0
            seen = replace(
                reply.readback,
                start_s=start_s,
                first_call_s=first_s,
                ready_s=self.ready_s,
                peak_bytes=reply.readback.peak_bytes + inherited_bytes,
            )
            self.readbacks.append(self._with_activity(seen, activity, warms_up))

    def _watch_first_call(self, cut_at: float) -> None:
        self._sample_threads()
        for process, activity in zip(self.processes, self._activities, strict=True):
            if self._budget.now() > cut_at and activity.wanted_cpus > CROWDED * len(self._cpus):
                process.interrupt()

    def _sample_threads(self) -> None:
        for activity in self._activities:
            activity.sample()

    @property
    def _busy_cpus(self) -> float:
        """From the CPU time of the watched calls. Without /proc, only this shows the threads."""
        return self.watched.cpu_s / self.watched.elapsed_s if self.watched else 0.0

    def _watch_threads(self, order: Order, is_settled: bool) -> None:
        """Thread counts are noisy, so report too many threads only after two readings."""
        excesses, allowed = 0, order.watch or 0
        for look in range(1, DOUBTFUL_LOOKS + 2):
            self._activities = [Activity(process.pid) for process in self.processes]
            self._sample_threads()
            self.watched = self._take(
                WATCHED_SLICE, order.start_timeout_s, self._sample_threads, order.lost_after_s
            )
            self._sample_threads()
            busy = max(each.busy_threads or self._busy_cpus for each in self._activities)
            if busy > allowed + SPARE_THREADS:
                excesses += 1
                is_clear = excesses == 2
            else:
                working = max(len(each.working_threads or ()) for each in self._activities)
                is_clear = working <= allowed or look >= DOUBTFUL_LOOKS
            if is_clear or is_settled:
                return
            if look == 1:
                time.sleep(SETTLING_S)

    def _with_activity(self, seen: Readback, activity: Activity, warms_up: bool) -> Readback:
        busy, children = activity.busy_threads, max(seen.children, activity.children)
        if not children and self._busy_cpus > (busy or 0) + UNSEEN_THREADS:
            busy = self._busy_cpus
        elif not children:
            self._working = activity.working_threads
        # A command's worker only starts it, and its own memory is not the command's.
        peak_bytes = seen.peak_bytes if warms_up else activity.children_peak_bytes
        return replace(seen, busy_threads=busy, children=children, peak_bytes=peak_bytes)

    def later(self, request: LaterCalls, timeout_s: float | None = None) -> list[Output]:
        self._ask("later", request)
        timeout_s = timeout_s or self._call_timeout_s
        replies = self._answers(list, Deadline(timeout_s + request.seconds, "a call"))
        return [output for reply in replies for output in reply]

    def ask_job(self, method: str, timeout_s: float, *arguments: object) -> Any:
        """What a method of the first instance's Job returns. Raises WorkerFailure."""
        self._ask("ask_job", method, *arguments)
        return self._answers(object, Deadline(timeout_s, "a call"))[0]

    def reference(self) -> list[Leaf] | None:
        self._ask("reference")
        return self._answers(Output, Deadline(self._budget.seconds, "set-up"))[0].leaves or None

    def baseline_facts(self, find_idle: bool) -> BaselineFacts:
        self._ask("baseline_facts", self._working if find_idle else None)
        return self._answers(BaselineFacts, Deadline(self._budget.seconds, "set-up"))[0]
