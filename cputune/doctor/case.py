"""The settings that the doctor judges, and who on the host reads each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cputune.doctor.host import Host, file_names
from cputune.envfile.parse import Assignment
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
    measured: Collection[str] = ()
    """Variables that a sweep exported together, so that their interplay is intended."""

    def value(self, name: str) -> str:
        return self.settings[name].value.strip().lower() if name in self.settings else ""

    def shown(self, name: str) -> str:
        """As written, which is never another variable's value."""
        return f"{name}={self.settings[name].written.strip()}"

    def intended(self, *names: str) -> bool:
        return all(name in self.measured for name in names)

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
        return runtimes.runtimes_in(file_names(self.host.loaded)) & {GNU, INTEL}

    @property
    def mkl_avoids_intel(self) -> bool:
        """Intel's OpenMP is then installed only because MKL brings it along."""
        elsewhere = self.value("MKL_THREADING_LAYER") in ("gnu", "tbb", "sequential")
        used = INTEL in self.openmp | runtimes.runtimes_in(file_names(self.preloads))
        return elsewhere and runtimes.MKL.name in self.host.installed and not used

    def readers(self, name: str) -> list[str]:
        """The runtimes here that read `name`. A loaded OpenMP rules out the other kind."""
        present = self.host.installed - ({GNU, INTEL} - self.openmp if self.openmp else set())
        return [runtime for runtime in known_readers(name) if runtime in present]


def known_readers(name: str) -> list[str]:
    by_prefix = next((who for start, who in _READERS.items() if name.startswith(start)), ())
    counts = [r.name for r in runtimes.RUNTIMES.values() if name in r.thread_variables]
    return list(dict.fromkeys([*by_prefix, *counts]))
