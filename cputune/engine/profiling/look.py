"""One look at a running worker: it makes calls, while its stacks and threads are sampled."""

import os
import random
import time
from collections.abc import Collection
from dataclasses import replace
from operator import sub
from typing import NamedTuple

from cputune.engine.profiling.sampler import Sampler
from cputune.engine.profiling.stacks import shown_file
from cputune.engine.profiling.tally import Seen, tally
from cputune.engine.profiling.ticks import Used, Watch, used_by
from cputune.engine.workers.contract import Budget, Deadline
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.process import wait
from cputune.hardware.libraries import loaded_libraries
from cputune.hardware.machine import Machine
from cputune.models.backends import BACKEND
from cputune.models.pytorch.adapter import MODULES
from cputune.models.tabular.adapter import CONVERTIBLE
from cputune.records.profile import InnerKnob, TimeProfile
from cputune.runtime.host import cpu_flags
from cputune.runtime.knobs.estimators import OUTER
from cputune.runtime.knobs.loaders import WORKERS
from cputune.settings.runtimes import PYTORCH, runtimes_in
from cputune.worker.profiled import Profiled
from cputune.workloads.base import Workload
from cputune.workloads.function.workload import Function
from cputune.workloads.models.base import ModelWorkload

# py-spy holds a process while it reads a stack, and PyTorch's stacks are by far the deepest.
USUAL_RATE, DEEP_STACK_RATE, LEAST_RATE = 100, 40, 10
# This many samples put a share within 5 points, 19 times in 20.
ENOUGH_SAMPLES = 400
TICKS_PER_SAMPLE = 3
_INSTRUCTIONS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


class LookSpec(NamedTuple):
    seconds: float
    """Calls are made for this long, and at least one is."""
    limit_s: float
    """The look ends then. If a call is still running, the worker is left busy."""
    call_s: float = 0.0
    """How long a call is expected to take."""
    is_first: bool = False
    """Whether to watch the job's first call, and no other."""


def _rate(pid: int, spec: LookSpec) -> int:
    is_deep = PYTORCH.name in runtimes_in(loaded_libraries(pid))
    enough = round(ENOUGH_SAMPLES / max(spec.seconds, spec.call_s))
    return max(min(DEEP_STACK_RATE if is_deep else USUAL_RATE, enough), LEAST_RATE)


def _lacking(precision: str) -> str:
    """The format, if the CPU is known to have no instructions for it."""
    flags = cpu_flags()
    return precision if flags and flags.isdisjoint(_INSTRUCTIONS.get(precision, flags)) else ""


def _inner_knobs(worker: ProcessWorker, budget: Budget) -> tuple[InnerKnob, ...]:
    found = worker.ask_job("inner_knobs", budget.seconds)
    return tuple(replace(k, site=replace(k.site, file=shown_file(k.site.file))) for k in found)


def knobs_of(workload: Workload, found: Collection[str]) -> tuple[str, ...]:
    """The chief axis of each loader, estimator and model. `found` is from the workload's job."""
    is_model = isinstance(workload, ModelWorkload) and not isinstance(workload, Function)
    converts = is_model or any(name in found for name in (MODULES, CONVERTIBLE))
    own = tuple(name for name in (WORKERS, OUTER) if name in found)
    return (*own, BACKEND.name) if converts else own


def look(
    worker: ProcessWorker,
    candidate: int,
    spec: LookSpec,
    budget: Budget,
    machine: Machine,
    workload: Workload,
) -> TimeProfile:
    """Profiles the worker's first instance, and leaves it running. Raises WorkerFailure."""
    process, knobs = worker.processes[0], _inner_knobs(worker, budget)
    reachable = knobs_of(workload, worker.ask_job("objects_found", budget.seconds))
    process.ask("admit_profiler", os.getpid())
    wait([process], budget, Deadline(budget.seconds, "set-up"))
    worker.check()
    precision, rate = process.answer(str), _rate(process.pid, spec)
    watch, chance = Watch(process.pid), random.Random(0)
    with Sampler(process.pid, rate) as sampler:
        before, began = used_by(process.pid), time.monotonic()
        process.ask("profiled_calls", spec.seconds, spec.is_first)
        while process.busy and time.monotonic() < began + spec.limit_s:
            budget.check()
            watch.tick()
            # Even intervals could fall in step with the calls.
            time.sleep(chance.uniform(0, 2 / (TICKS_PER_SAMPLE * max(rate, DEEP_STACK_RATE))))
            process.collect()
        seconds, after = time.monotonic() - began, used_by(process.pid)
    worker.check()
    made = Profiled(0, 0) if process.busy else process.answer(Profiled)
    seen = Seen(
        process.pid,
        not workload.warms_up,
        seconds,
        Used(*(max(each, 0.0) for each in map(sub, after, before))),
        watch.ticks,
        watch.programs,
        sampler.threads,
        sampler.gap,
        made.started_threads,
        watch.dormant(),
    )
    found = tally(seen, candidate, made.calls, len(machine.cpus))
    lacking = _lacking(precision or found.slow_precision)
    return replace(
        found,
        slow_precision=lacking,
        includes_first_call=spec.is_first,
        inner_knobs=knobs,
        knobs=(*reachable, *(param.name for param in workload.params)),
    )
