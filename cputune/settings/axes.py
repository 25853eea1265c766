"""The axes that several kinds of workload share."""

import json
from collections.abc import Callable

from cputune.settings.allocators import ALLOCATORS
from cputune.settings.axis import Axis, Configuration, Value
from cputune.settings.rules import RULES
from cputune.settings.runtimes import Runtime, Variables

FLAG = (False, True)


def thread_variable(runtime: Runtime, count: Value) -> Variables:
    return dict.fromkeys(runtime.thread_variables[:1], str(count))


def _family(family: str) -> Callable[[Runtime, Value], Variables]:
    return lambda runtime, n: thread_variable(runtime, n) if runtime.family == family else {}


def _variable(name: str | None, value: str) -> Variables:
    return {name: value} if name else {}


def _isa(runtime: Runtime, cap: Value) -> Variables:
    spelling = {
        ("ONEDNN_MAX_CPU_ISA", "avx512"): "AVX512_CORE",
        ("MKL_ENABLE_INSTRUCTIONS", "sse41"): "SSE4_2",
    }
    name = runtime.isa_variable
    return _variable(name, spelling.get((str(name), str(cap)), str(cap).upper()))


THREADS = Axis(
    "threads",
    (),
    "How many threads share one call.",
    kind="count",
    lesson=2,
    effect=thread_variable,
)
OMP_THREADS = Axis(
    "omp_threads",
    help="Threads in the OpenMP pool alone.",
    kind="count",
    lesson=2,
    effect=_family("omp"),
)
BLAS_THREADS = Axis(
    "blas_threads",
    help="Threads in the BLAS pool alone.",
    kind="count",
    lesson=2,
    effect=_family("blas"),
)
AFFINITY = Axis("affinity", (), "Which CPUs the threads run on.", kind="affinity", lesson=3)
BIND = Axis(
    "bind",
    FLAG,
    "With an affinity: pin each thread to one CPU, or only confine the process.",
    label="Pinning each thread",
    words=("mask alone", "pinned"),
    lesson=3,
)
PACKED = Axis(
    "packed",
    FLAG,
    "Rearrange the weight once, not in every call.",
    label="Packing the weights",
    words=("unpacked", "packed"),
    lesson=4,
)
FUSED = Axis(
    "fused",
    FLAG,
    "Run neighbouring operations as one.",
    label="Fusing operations",
    words=("unfused", "fused"),
    lesson=5,
)
RUNTIME = Axis(
    "runtime",
    ("intel", "gnu", "tbb", "sequential"),
    "MKL's threading layer.",
    lesson=6,
    effect=lambda runtime, layer: _variable(runtime.layer_variable, str(layer).upper()),
)
ISA = Axis(
    "isa",
    ("sse41", "avx", "avx2", "avx512"),
    "The newest instruction set that the library may use.",
    lesson=6,
    effect=_isa,
)
WAIT = Axis(
    "wait",
    ("spin", "sleep"),
    "Whether idle threads spin or sleep.",
    lesson=6,
    effect=lambda runtime, mode: runtime.wait.get(str(mode), {}),
)
DYNAMIC = Axis(
    "dynamic",
    FLAG,
    "Let the runtime use fewer threads than asked.",
    lesson=2,
    effect=lambda runtime, on: _variable(runtime.dynamic_variable, str(on).lower()),
)
ALLOCATOR = Axis("allocator", ("system", *ALLOCATORS), "The memory allocator.", lesson=6)
INSTANCES = Axis("instances", (), "Processes run side by side on disjoint CPUs.", kind="count")
RULE = Axis("rule", tuple(RULES), "A popular rule of thumb, to see how it does.", lesson=3)

PROCESS_AXES = (THREADS, AFFINITY, BIND, WAIT, ALLOCATOR, INSTANCES)
"""They apply to every workload."""
POOL_AXES = (OMP_THREADS, BLAS_THREADS, DYNAMIC, RUNTIME, ISA, RULE)
"""They reach whichever thread pools a program loads."""
LAUNCH_AXES = {axis.name: axis for axis in (*PROCESS_AXES, *POOL_AXES)}
"""Those that cputune applies by itself. Of two that set one variable, the later wins."""
AXES = LAUNCH_AXES | {axis.name: axis for axis in (PACKED, FUSED)}


def label(configuration: Configuration) -> str:
    """A configuration on one line, such as "threads=1, wait=sleep"."""

    def shown(value: Value) -> str:
        plain = not isinstance(value, str) or (value.isprintable() and value != "")
        return str(value) if plain else json.dumps(value)

    return ", ".join(f"{axis}={shown(value)}" for axis, value in configuration.items())
