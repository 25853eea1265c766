"""What the built-in layers share: backends, the default space, cold weights and the snippet."""

import hashlib
import math
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import cycle
from numbers import Integral
from types import ModuleType
from typing import Any

from cputune import units
from cputune.errors import InputError, UnsupportedError
from cputune.hardware import detect
from cputune.hardware.machine import Machine
from cputune.kernels.backends import BACKEND, BACKENDS, BASELINE_BACKEND, DEFAULT_BACKEND, Backend
from cputune.kernels.spec import MAX_SIZE, Array
from cputune.settings.axes import DYNAMIC, FUSED, ISA, PACKED, PROCESS_AXES, RUNTIME, THREADS, WAIT
from cputune.settings.axis import Configuration, whole_or_text
from cputune.settings.launch import Options
from cputune.settings.runtimes import Runtime
from cputune.settings.space import Grid, affinity_modes, instance_grids, thread_counts
from cputune.workloads.base import Workload
from cputune.workloads.job import Inspection, Job

Apply = Callable[[Array, Array], Array]
"""A layer: it takes x and out, and returns out."""

KERNEL_AXES = tuple(axis.name for axis in (PACKED, FUSED, THREADS, WAIT, RUNTIME, ISA, DYNAMIC))
# Caches do not evict strictly by age, so a cycle only just larger than one would partly stay.
COLD_CACHE_MULTIPLE = 2
ASSUMED_CACHE_BYTES = 64 * 2**20
MAX_COLD_COPIES = 4096
MAX_COLD_THREADS = 4096

SNIPPET = '''\
def linear(weight, bias=None):
    """The tuned layer: weight is (inputs, outputs), float32. Call apply() first."""
    import cputune as ct

    settings = {{"backend": {backend!r}, **options()}}
    return ct.linear(weight, bias, activation={activation!r}, **settings)
'''


def checked_size(name: str, value: object) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_SIZE:
        return int(value)
    raise InputError(f"{name}={value!r} is not valid; use a whole number from 1 to {MAX_SIZE}.")


def noise(seed: int, *shape: int, scale: float = 1.0) -> Array:
    """Uniform values in (-scale, scale), the same in every process."""
    import numpy as np

    from cputune.kernels.memory import aligned_empty

    values = aligned_empty(*shape)
    np.random.default_rng(seed).random(dtype=np.float32, out=values)
    values -= 0.5
    values *= 2 * scale
    return values


class _LayerJob(Job):
    def __init__(self, call: Callable[[], Array], layer: Any, batch: int) -> None:
        super().__init__(call)
        self._layer, self._batch = layer, batch

    def inspect(self) -> Inspection:
        from cputune.kernels.numpy import implementation

        if not hasattr(self._layer, "report"):
            return Inspection(facts={"implementation": implementation(), "fusions": "none"})
        report = self._layer.report(self._batch)
        facts = {"implementation": report.implementation, "fusions": report.fusions, **report.facts}
        return Inspection(report.threads, facts, report.pack_s)


class Weighted(Workload):
    """A computation around one constant weight, which any backend can hold."""

    axes = (BACKEND, *PROCESS_AXES, PACKED, FUSED, RUNTIME, ISA, DYNAMIC)
    library_axis = BACKEND.name
    program = "plain NumPy"

    def __init__(
        self, batch: int, inputs: int, outputs: int, activation: str, has_bias: bool, cold: bool
    ) -> None:
        if not isinstance(cold, bool):
            raise InputError(f"cold={cold!r} is not valid; use True or False.")
        self.batch, self.inputs, self.outputs = batch, inputs, outputs
        self.activation, self.has_bias, self.cold = activation, has_bias, cold
        self.copies = self._cold_copies() if cold else 1
        """How many layers the calls cycle through."""

    @classmethod
    def _typed(
        cls, text: str, form: str, extras: Mapping[str, Any], *accepted: str
    ) -> tuple[list[Any], dict[str, Any]]:
        """The sizes in `text`, which is written as `form`, and the extras that were given."""
        sizes = [whole_or_text(size) for size in text.lower().split("x")]
        if len(sizes) != 3:
            raise InputError(f'"{cls.kind}:{text}" needs three sizes; write {cls.kind}:{form}.')
        given = {name: value for name, value in extras.items() if value}
        if stray := given.keys() - set(accepted):
            raise InputError(f"--{min(stray)} does not apply to {cls.kind}:{text}; leave it out.")
        return sizes, given

    def _cold_copies(self) -> int:
        cycle_bytes = COLD_CACHE_MULTIPLE * (detect.machine().l3_bytes or ASSUMED_CACHE_BYTES)
        weight_bytes = 4 * self.inputs * self.outputs
        copies = math.ceil(cycle_bytes / weight_bytes)
        if copies > MAX_COLD_COPIES:
            raise InputError(
                f"cold=True needs {copies:,} copies of a {self.inputs}x{self.outputs} weight to "
                f"overflow the cache, and the limit is {MAX_COLD_COPIES:,}; use a weight of at "
                f"least {units.size(cycle_bytes / MAX_COLD_COPIES)}, or cold=False."
            )
        return copies

    def _describe(self, sizes: tuple[int, ...], shown: str = "", keywords: str = "") -> None:
        """Set `name` and `code`. `shown` and `keywords` follow the sizes in each."""
        if self.cold:
            shown, keywords = f"{shown} cold", f"{keywords}, cold=True"
        self.name = f"{self.kind} {'x'.join(map(str, sizes))}{shown}"
        self.code = f"ct.{self.kind}({', '.join(map(str, sizes))}{keywords})"

    def _check_memory(self, other_floats: int) -> None:
        # A worker holds each weight plain and packed; the reference takes both in float64.
        floats = (2 * self.copies + 3) * self.inputs * self.outputs + 4 * other_floats
        if (needed := 4 * floats) > (free := detect.free_memory()):
            raise InputError(
                f"{self.name} needs about {units.size(needed)} of memory and {units.size(free)} "
                "is free; use a smaller shape."
            )

    @abstractmethod
    def weights(self) -> "tuple[Array, Array | None]":
        """The weight and the bias."""

    @abstractmethod
    def bind(self, layer: Apply) -> Callable[[], Array]:
        """One call of the workload on `layer`, with its input and output made in advance."""

    def prepare(self, options: Options) -> Job:
        from cputune.kernels.linear import linear
        from cputune.kernels.memory import aligned_copy
        from cputune.kernels.numpy import plain

        weight, bias = self.weights()
        layers: list[Apply] = [
            linear(weight, bias, self.activation, **options)
            if options
            else plain(aligned_copy(weight) if copy else weight, bias, self.activation)
            for copy in range(self.copies)
        ]
        return self._job(layers)

    def _job(self, layers: list[Apply]) -> Job:
        call = self._cycled(layers) if len(layers) > 1 else self.bind(layers[0])
        return _LayerJob(call, layers[0], self.batch)

    def _cycled(self, layers: list[Apply]) -> Callable[[], Array]:
        """Each call takes the next layer, and all share one input and output."""
        x, out = noise(0, self.batch, self.inputs), noise(0, self.batch, self.outputs)
        for layer in layers:  # some libraries pack in a layer's first call
            layer(x, out)
        turns = cycle(layers)
        call = self.bind(lambda x, out: layer(x, out))

        def next_call() -> Array:
            nonlocal layer
            layer = next(turns)
            return call()

        return next_call

    def prepare_shipped(self, module: ModuleType) -> Job:
        return self._job([module.linear(*self.weights()) for _ in range(self.copies)])

    def digest(self) -> str:
        return hashlib.sha256(self.code.encode()).hexdigest()[:16]

    def _backend(self, configuration: Configuration) -> Backend:
        default = DEFAULT_BACKEND if configuration else BASELINE_BACKEND
        return BACKENDS[str(configuration.get("backend", default))]

    def complete(self, configuration: Configuration) -> Configuration:
        backend = self._backend(configuration)
        completed = {"backend": backend.name, **configuration}
        if self.copies > 1 and backend.pool_per_layer and configuration.get("threads") != 1:
            completed.setdefault("wait", "sleep")  # or every idle pool spins against the busy one
        return completed

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return self._backend(configuration).runtimes(configuration, loaded)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        backend = self._backend(configuration)
        axes = (PACKED.name, FUSED.name) if backend.through_variables else KERNEL_AXES
        asked: dict[str, Any] = {
            axis: configuration[axis] for axis in axes if axis in configuration
        }
        if cpus and not backend.through_variables:
            asked = {"threads": len(cpus), **asked, "cpus": list(cpus)}
        settings = backend.resolve(asked, self.activation, self.has_bias)
        if backend.through_variables:
            return {}
        others = settings.get("threads", os.cpu_count() or 1) - 1
        if backend.pool_per_layer and self.copies > 1 and self.copies * others > MAX_COLD_THREADS:
            raise UnsupportedError(
                f"{backend.title} has a pool for each layer, so {self.copies} cold layers would "
                f"start {self.copies * others:,} threads; use fewer threads or a larger weight."
            )
        return {"backend": backend.name, **settings}

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        counts, modes = thread_counts(machine), affinity_modes(machine)
        several = counts[1:]
        grids: list[Grid] = []
        for backend in filter(lambda backend: backend.installed(), BACKENDS.values()):
            best: dict[str, Sequence[Any]] = {"backend": [backend.name]}
            if backend.packs:
                best[PACKED.name] = [True]
            if backend.can_fuse(self.activation, self.has_bias):
                best[FUSED.name] = [True]
            # Packing and fusion are crossed at the extreme thread counts; the rest varies alone.
            forms = {axis: [False, True] for axis in best if axis != "backend"}
            if "threads" not in backend.settings:
                grids.append({**best, **forms})
                continue
            grids.append({**best, **forms, "threads": sorted({counts[0], counts[-1]})})
            grids.append({**best, "threads": counts[1:-1]})
            if "cpus" in backend.settings or backend.through_variables:
                grids.append({**best, "threads": several, "affinity": modes})
            grids += [{**best, "threads": several[-1:], a: v} for a, v in backend.variants.items()]
            if objective == "throughput":
                grids += [{**best, **grid} for grid in instance_grids(machine)]
        return [grid for grid in grids if all(grid.values())]

    def missing(self, loaded: Collection[str]) -> list[str]:
        return [backend.absence for backend in BACKENDS.values() if not backend.installed()]

    def parameters(self) -> dict[str, Any]:
        names = ("batch", "inputs", "outputs", "activation", "cold")
        return {name: getattr(self, name) for name in names}

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        if "activation" not in parameters:  # the user's own class, named like one of ours
            return ""
        return SNIPPET.format(backend=BASELINE_BACKEND, activation=parameters["activation"])
