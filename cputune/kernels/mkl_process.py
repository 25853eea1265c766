"""MKL's choices that hold for a whole process: made by the first layer, checked for the rest."""

import ctypes
import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from cputune.errors import UnsupportedError
from cputune.kernels import libraries, openmp
from cputune.kernels.backends import THREADING_LAYERS, check_threading_layer
from cputune.kernels.spec import Spec
from cputune.settings.runtimes import GNU_OPENMP, MKL

# From mkl_service.h.
LAYER_CODES = {"intel": 0, "sequential": 1, "gnu": 3, "tbb": 4}
LP64, ILP64 = 0, 1
# Each cap's code, and how MKL names the processor when it runs that code.
ISAS = {
    "sse41": (0, r"SSE4\.2"),
    "avx": (1, r"AVX\)"),
    "avx2": (2, r"AVX2\)"),
    "avx512": (4, r"AVX-512"),
}
# The library that each layer needs. MKL ends the process if it cannot find it.
POOL_LIBRARIES = {"intel": "libiomp5.so", "gnu": "libgomp.so.1", "tbb": "libtbb.so.12"}
TBB_MAX_CONCURRENCY = "_ZN3tbb6detail2r115max_concurrencyEPKNS0_2d115task_arena_baseE"


class _Version(ctypes.Structure):
    _fields_ = (
        ("numbers", ctypes.c_int * 3),
        ("status", ctypes.c_char_p),
        ("build", ctypes.c_char_p),
        ("processor", ctypes.c_char_p),
        ("platform", ctypes.c_char_p),
    )


@dataclass(frozen=True, slots=True)
class Mkl:
    """The loaded library, and what it says about itself."""

    library: ctypes.CDLL
    layer: str
    omp: openmp.OpenMP | None
    processor: str

    def threads(self) -> dict[str, int]:
        """The threads that a call from this thread would get."""
        count = self.library.MKL_Get_Max_Threads()
        if self.omp:
            count = min(count, self.omp.library.omp_get_thread_limit())
        elif self.layer == "tbb":
            count = min(count, _load_pool("tbb")[TBB_MAX_CONCURRENCY](None))
        return {MKL.name: count}

    def check(self, spec: Spec) -> None:
        if spec.runtime not in (None, self.layer):
            raise UnsupportedError(
                f"MKL already runs on its {self.layer} threading layer, and has one per process; "
                f"ask for runtime={spec.runtime} in the first layer of a new process."
            )
        _check_pairing(self.layer, self.omp, named=bool(spec.runtime))
        settings = {name: getattr(spec, name) for name in ("threads", "wait", "dynamic")}
        check_threading_layer({"runtime": self.layer, **settings})
        if self.omp:
            self.omp.check_alive()
            self.omp.check_wait(spec.wait)
        if spec.dynamic not in (None, bool(self.library.MKL_Get_Dynamic())):
            raise UnsupportedError(
                f"MKL already runs with dynamic={not spec.dynamic} in this process; "
                f"ask for dynamic={spec.dynamic} in the first layer of a new process."
            )
        if spec.isa and not re.search(ISAS[spec.isa][1], self.processor):
            raise UnsupportedError(
                f'MKL runs its code for "{self.processor}", not for isa={spec.isa}: it takes a cap '
                "only before its first call, on an Intel CPU with those instructions."
            )


def _load_pool(layer: str) -> ctypes.CDLL:
    name = POOL_LIBRARIES[layer]
    return libraries.load(libraries.in_folders(name) or name, ctypes.RTLD_GLOBAL)


def _check_pairing(layer: str, omp: openmp.OpenMP | None, named: bool) -> None:
    """The intel layer on top of GNU OpenMP computes wrong sums; the reverse is only mislabelled."""
    if omp and omp.runtime not in THREADING_LAYERS[layer] and (named or layer == "intel"):
        raise UnsupportedError(
            f"{omp.runtime.name} is already loaded, as by PyTorch, and would take the calls of "
            f"MKL's {layer} layer; use another runtime, or make this layer before that import."
        )


def _in_use(path: str) -> bool:
    """Whether another package, such as a NumPy built on MKL, has started it."""
    try:
        ctypes.CDLL(Path(path).name.replace("mkl_rt", "mkl_core"), mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _choose(library: ctypes.CDLL, spec: Spec) -> None:
    omp = openmp.serving()
    inherited = os.environ.get(str(MKL.layer_variable), "").lower()
    usual = "gnu" if omp and omp.runtime is GNU_OPENMP else "intel"
    layer = spec.runtime or (inherited if inherited in LAYER_CODES else usual)
    uses_openmp = layer in ("intel", "gnu")
    if uses_openmp:
        _check_pairing(layer, omp, named=bool(spec.runtime))
    if layer in POOL_LIBRARIES and not (uses_openmp and omp):
        with openmp.starting_with(spec.wait):
            _load_pool(layer)
            openmp.serving()
    library.MKL_Set_Interface_Layer(LP64)
    library.MKL_Set_Threading_Layer(LAYER_CODES[layer])
    if spec.isa:
        library.MKL_Enable_Instructions(ISAS[spec.isa][0])
    if spec.dynamic is not None:
        library.MKL_Set_Dynamic(spec.dynamic)


def _start(spec: Spec) -> Mkl:
    path = str(libraries.find("mkl_rt"))
    in_use, library = _in_use(path), libraries.load(path)
    if not in_use:
        _choose(library, spec)
    library.MKL_Get_Max_Threads()  # loads the layers; from here on the setters only report
    if library.MKL_Set_Interface_Layer(LP64) & ILP64:
        raise UnsupportedError(
            "MKL runs with 64-bit integers in this process; unset MKL_INTERFACE_LAYER."
        )
    layers = {code: name for name, code in LAYER_CODES.items()}
    if not (layer := layers.get(library.MKL_Set_Threading_Layer(LAYER_CODES["sequential"]))):
        raise UnsupportedError("MKL runs on an unknown threading layer; unset MKL_THREADING_LAYER.")
    version = _Version()
    library.MKL_Get_Version(ctypes.byref(version))
    library.cblas_sgemm_pack_get_size.restype = ctypes.c_size_t
    omp = openmp.serving() if layer in ("intel", "gnu") else None
    return Mkl(library, layer, omp, version.processor.decode())


_started: list[Mkl] = []
_lock = threading.Lock()


def mkl_for(spec: Spec) -> Mkl:
    """Raises UnsupportedError if this process's MKL cannot be what `spec` asks."""
    with _lock:
        if not _started:
            _started.append(_start(spec))
        _started[0].check(spec)
        return _started[0]
