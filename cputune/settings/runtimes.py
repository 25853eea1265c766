"""The native thread pools, and the variables that each obeys."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Variables = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Runtime:
    name: str
    library: str = ""
    """A pattern for the file names of its shared libraries."""
    family: Literal["blas", "omp", "other"] = "other"
    thread_variables: tuple[str, ...] = ()
    """Highest precedence first."""
    modules: tuple[str, ...] = ()
    """Python modules whose import makes it read its variables, once and for good."""
    wait: Mapping[str, Variables] = field(default_factory=dict)
    dynamic_variable: str | None = None
    isa_variable: str | None = None
    layer_variable: str | None = None
    """The variable behind the `runtime` axis."""
    bind: Callable[[Sequence[int]], Variables] | None = None
    """Variables that pin thread i to CPU i. Without them, the process mask has to do."""
    unbind: Variables = field(default_factory=dict)
    prefixes: tuple[str, ...] = ()
    """How the names of its other variables start."""
    package: str = ""
    """The Python package that shows it, if it has no shared library."""
    needs_full_team: bool = False
    """oneDNN leaves part of its output out if OpenMP grants fewer threads than it planned for."""


def _places(cpus: Sequence[int]) -> Variables:
    # Not GOMP_CPU_AFFINITY, which escapes the process mask.
    return {"OMP_PROC_BIND": "close", "OMP_PLACES": ",".join(f"{{{cpu}}}" for cpu in cpus)}


def _proclist(cpus: Sequence[int]) -> Variables:
    return {"KMP_AFFINITY": f"granularity=fine,proclist=[{','.join(map(str, cpus))}],explicit"}


_BLAS_MODULES = ("numpy", "scipy")
_OPENMP_MODULES = ("torch", "sklearn", "xgboost", "lightgbm", "faiss", "cputune.kernels.onednn")
_MKL_MODULES = (*_BLAS_MODULES, "torch", "cputune.kernels.mkl")
_POLICY = {"spin": {"OMP_WAIT_POLICY": "ACTIVE"}, "sleep": {"OMP_WAIT_POLICY": "PASSIVE"}}

OPENBLAS = Runtime(
    "OpenBLAS",
    r"lib(scipy_)?openblas",
    "blas",
    ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    _BLAS_MODULES,
    # The base-2 logarithm of the cycles to spin for; 4 and 30 are its limits.
    wait={"spin": {"OPENBLAS_THREAD_TIMEOUT": "30"}, "sleep": {"OPENBLAS_THREAD_TIMEOUT": "4"}},
)
OPENBLAS_OPENMP = Runtime("OpenBLAS on OpenMP", "", "omp", ("OMP_NUM_THREADS",), _BLAS_MODULES)
MKL = Runtime(
    "MKL",
    r"libmkl_rt",
    "blas",
    ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    _MKL_MODULES,
    dynamic_variable="MKL_DYNAMIC",
    isa_variable="MKL_ENABLE_INSTRUCTIONS",
    layer_variable="MKL_THREADING_LAYER",
    prefixes=("MKL_",),
)
BLIS = Runtime("BLIS", r"libblis", "blas", ("BLIS_NUM_THREADS", "OMP_NUM_THREADS"), _BLAS_MODULES)
ACCELERATE = Runtime("Accelerate", r"Accelerate", "blas", ("VECLIB_MAXIMUM_THREADS",), ("numpy",))
GNU_OPENMP = Runtime(
    "GNU OpenMP",
    r"libgomp",
    "omp",
    ("OMP_NUM_THREADS",),
    (*_OPENMP_MODULES, "cputune.kernels.mkl"),
    wait=_POLICY,
    dynamic_variable="OMP_DYNAMIC",
    bind=_places,
    unbind={"OMP_PROC_BIND": "false"},
    prefixes=("OMP_", "GOMP_"),
)
INTEL_OPENMP = Runtime(
    "Intel or LLVM OpenMP",
    r"libi?omp5?[.-]",
    "omp",
    ("OMP_NUM_THREADS",),
    (*_OPENMP_MODULES, "cputune.kernels.mkl"),
    wait={
        "spin": {**_POLICY["spin"], "KMP_BLOCKTIME": "infinite"},
        "sleep": {**_POLICY["sleep"], "KMP_BLOCKTIME": "0"},
    },
    dynamic_variable="OMP_DYNAMIC",
    bind=_proclist,
    unbind={"KMP_AFFINITY": "none"},
    prefixes=("OMP_", "GOMP_", "KMP_"),
)
TBB = Runtime("TBB", r"libtbb\.")
ONEDNN = Runtime(
    "oneDNN",
    r"libdnnl",
    modules=("cputune.kernels.onednn",),
    isa_variable="ONEDNN_MAX_CPU_ISA",
    needs_full_team=True,
)
PYTORCH = Runtime(
    "PyTorch",
    r"libtorch_cpu",
    "omp",
    ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    ("torch",),
    prefixes=("MKL_",),
    needs_full_team=True,
)
# It reads its variable whenever a session is made, so no import comes too early.
ONNX_RUNTIME = Runtime(
    "ONNX Runtime", r"(lib)?onnxruntime", thread_variables=("ORT_INTRA_OP_NUM_THREADS",)
)
# It reads no variable: its threads are set through its own properties.
OPENVINO_RUNTIME = Runtime("OpenVINO", r"libopenvino_intel_cpu_plugin")
# For programs in which no known pool shows: the variables that the OpenMP standard defines.
STANDARD_OPENMP = Runtime(
    "OpenMP",
    "",
    "omp",
    ("OMP_NUM_THREADS",),
    wait=_POLICY,
    dynamic_variable="OMP_DYNAMIC",
    prefixes=("OMP_", "GOMP_", "KMP_", "MKL_"),
)

RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        OPENBLAS,
        OPENBLAS_OPENMP,
        MKL,
        BLIS,
        ACCELERATE,
        GNU_OPENMP,
        INTEL_OPENMP,
        TBB,
        ONEDNN,
        PYTORCH,
        ONNX_RUNTIME,
        OPENVINO_RUNTIME,
        STANDARD_OPENMP,
        Runtime("TensorFlow", r"libtensorflow", "other", ("TF_NUM_INTRAOP_THREADS",)),
        Runtime(
            "NumExpr", r"interpreter\.cpython", "other", ("NUMEXPR_NUM_THREADS",), ("numexpr",)
        ),
        Runtime(
            "Numba", r"(workqueue|omppool|tbbpool)\.", "other", ("NUMBA_NUM_THREADS",), ("numba",)
        ),
        Runtime("Polars", r"_?polars", "other", ("POLARS_MAX_THREADS",), ("polars",)),
        # Rayon is linked into its users. It reads its variable when it is first used.
        Runtime("Rayon", r"(tokenizers|_tiktoken)\.", "other", ("RAYON_NUM_THREADS",)),
        Runtime("OpenCV", r"cv2\.|libopencv_core", "other", ("OPENCV_FOR_THREADS_NUM",), ("cv2",)),
        # It counts the CPUs for joblib's n_jobs=-1, and for LightGBM's scikit-learn classes.
        Runtime("loky", "", "other", ("LOKY_MAX_CPU_COUNT",), package="joblib"),
    )
}


def is_ignored(variable: str, loaded: Collection[str]) -> bool:
    """Whether only runtimes other than the `loaded` ones read it."""
    readers = {
        name
        for name, runtime in RUNTIMES.items()
        if variable in runtime.thread_variables or variable.startswith(runtime.prefixes)
    }
    return bool(readers) and readers.isdisjoint(loaded)


def runtimes_in(paths: Iterable[str]) -> set[str]:
    """The names of the runtimes among shared libraries, given by path or by file name."""
    return {
        runtime.name
        for file_name in set(map(os.path.basename, paths))
        for runtime in RUNTIMES.values()
        if runtime.library and re.match(runtime.library, file_name)
    }
