"""The settings that the doctor judges, and who on the host reads each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from cputune.doctor.host import Host
from cputune.doctor.program import OWN_WORKER_VARIABLES, Program, Workers, number
from cputune.doctor.readers.command import workers_in_variable
from cputune.envfile.parse import Assignment
from cputune.export.deploy.deployment import WORKERS_VARIABLE
from cputune.hardware.cpulist import MAX_CPUS
from cputune.settings import allocators, runtimes
from cputune.settings.syntax import first_count
from cputune.settings.variables import THREAD_VARIABLES, domain_counts

GNU, INTEL = runtimes.GNU_OPENMP.name, runtimes.INTEL_OPENMP.name
TORCH = runtimes.PYTORCH.name  # it has MKL and oneDNN built in
# Who reads a variable, by the start of its name. The C library reads those not listed.
_READERS = {
    "DNNL_": (runtimes.ONEDNN.name, TORCH, "TensorFlow"),
    "GOMP_CPU_": (GNU, INTEL),
    "GOMP_": (GNU,),
    "KMP_": (INTEL,),
    "MKL_": (runtimes.MKL.name, TORCH),
    "OMP_": (GNU, INTEL),
    "ONEDNN_": (runtimes.ONEDNN.name, TORCH, "TensorFlow"),
    "OPENBLAS_": (runtimes.OPENBLAS.name,),
    "TF_": ("TensorFlow",),
}


@dataclass(frozen=True, slots=True)
class Case:
    settings: Mapping[str, Assignment]
    host: Host
    program: Program
    measured_cpus: float | None = None
    """For a file that is an unedited export, the CPUs that its sweep had."""

    @property
    def capacity(self) -> float:
        """The file's own limit or mask; without either, this machine's."""
        limits = [self._own_limit] if self._own_limit else []
        if self.host.is_described or not limits:
            limits.append(self.host.machine.capacity)
        return min(*limits, MAX_CPUS)

    @property
    def _own_limit(self) -> float:
        return min(filter(None, (self.program.cpus, len(self.program.mask))), default=0)

    @property
    def cpus_in_words(self) -> str:
        machine, count = self.host.machine, self.capacity
        cpus = f"{count:g} {'CPU' if count == 1 else 'CPUs'}"
        if self._own_limit == count:
            return f"the file's limit of {cpus}"
        if self.host.is_described:
            return f"the target's {cpus}"
        if self._own_limit == math.inf:
            return "an unknown number of CPUs"
        return f"the quota of {cpus}" if count < len(machine.cpus) else f"this machine's {cpus}"

    @property
    def limit(self) -> str:
        """The CPU limit in words, to follow "more threads than" in a finding."""
        return f"{self.cpus_in_words} can run"

    @property
    def as_measured(self) -> bool:
        """Whether a sweep chose these counts for the CPUs that they will have."""
        if self.measured_cpus is None:
            return False
        own = (self.program.image or self.program.cpus) and not self.host.is_described
        return bool(own) or self.capacity >= self.measured_cpus

    @property
    def can_pin(self) -> bool:
        return self.host.machine.can_pin or self.program.image

    @property
    def workers(self) -> Workers | None:
        """From the strongest source that its server reads. An unknown server may read any."""
        program = self.program
        if workers := program.workers or workers_in_variable(program):
            return workers
        own = [name for each, name in OWN_WORKER_VARIABLES.items() if program.server in (each, "")]
        for name in (*own, WORKERS_VARIABLE):
            if count := number(self.value(name)):
                return Workers(int(count), name, self.settings[name].borrowed)
        return None

    def value(self, name: str) -> str:
        return self.settings[name].value.strip().lower() if name in self.settings else ""

    def shown(self, name: str) -> str:
        """As written, which is never another variable's value."""
        return f"{name}={self.settings[name].written.strip()}"

    def intended(self, *names: str) -> bool:
        """Whether a sweep exported them together, so that their interplay was measured."""
        whole_file = self.measured_cpus is not None
        return whole_file or all(name in self.program.measured for name in names)

    def most_threads(self, name: str) -> int:
        if name == "MKL_DOMAIN_NUM_THREADS":
            return max(domain_counts(self.value(name)).values(), default=0)
        return first_count(self.value(name) or "0") if name in THREAD_VARIABLES else 0

    @property
    def preloads(self) -> list[str]:
        preload = self.settings.get("LD_PRELOAD")
        return allocators.preloaded(preload.value) if preload else []

    @property
    def openmp(self) -> set[str]:
        return runtimes.runtimes_in(self.host.loaded) & {GNU, INTEL}

    @property
    def mkl_avoids_intel(self) -> bool:
        """Whether Intel's OpenMP is installed only for MKL, which is told to use another layer."""
        elsewhere = self.value("MKL_THREADING_LAYER") in ("gnu", "tbb", "sequential")
        used = INTEL in self.openmp | runtimes.runtimes_in(self.preloads)
        return elsewhere and runtimes.MKL.name in self.host.installed and not used

    def readers(self, name: str) -> list[str]:
        """The runtimes here that read `name`. A loaded OpenMP rules out the other kind."""
        present = self.host.installed - ({GNU, INTEL} - self.openmp if self.openmp else set())
        return [runtime for runtime in known_readers(name) if runtime in present]


def known_readers(name: str) -> list[str]:
    by_prefix = next((who for start, who in _READERS.items() if name.startswith(start)), ())
    counts = [r.name for r in runtimes.RUNTIMES.values() if name in r.thread_variables]
    return list(dict.fromkeys([*by_prefix, *counts]))
