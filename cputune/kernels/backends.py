"""The backends and what each can do. Nothing here loads a numerical library."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from cputune.errors import UnsupportedError
from cputune.kernels import libraries
from cputune.kernels.spec import ACTIVATIONS, Kernel
from cputune.settings import runtimes as known
from cputune.settings.axis import Axis, Configuration
from cputune.settings.runtimes import Runtime
from cputune.settings.space import Grid

THREADING_LAYERS: dict[str, tuple[Runtime, ...]] = {
    "intel": (known.INTEL_OPENMP,),
    "gnu": (known.GNU_OPENMP,),
    "tbb": (known.TBB,),
    "sequential": (),
}


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    title: str
    kernel: str
    """The Kernel class in the module cputune.kernels.`name`."""
    installed: Callable[[], object]
    install: str
    runtimes: Callable[[Configuration, Collection[str]], Sequence[Runtime]]
    settings: tuple[str, ...]
    """The keywords of `linear` that it takes, besides packed and fused."""
    packs: bool = True
    unpacked_isas: tuple[str, ...] = ()
    """Caps under which it is known not to pack."""
    fuses: tuple[str, ...] = ()
    """The activations that it can fuse with the product; "none" stands for the bias alone."""
    check: Callable[[Mapping[str, Any]], None] = lambda settings: None
    """Refuses settings that do not go together."""
    through_variables: bool = False
    """Whether a sweep sets it up through the environment alone."""
    pool_per_layer: bool = False
    variants: Grid = field(default_factory=dict)
    """Its own choices that a default sweep tries on several threads."""

    @property
    def absence(self) -> str:
        return f"{self.title} is not installed; add it with: {self.install}"

    def load(self) -> type[Kernel]:
        kernel: type[Kernel] = getattr(import_module(f"cputune.kernels.{self.name}"), self.kernel)
        return kernel

    def can_fuse(self, activation: str, has_bias: bool) -> bool:
        return activation in self.fuses and (has_bias or activation != "none")

    def resolve(self, asked: Mapping[str, Any], activation: str, has_bias: bool) -> dict[str, Any]:
        """`asked` with packed and fused filled in. Raises UnsupportedError."""
        if not self.installed():
            raise UnsupportedError(self.absence)
        if asked.get("packed") and not self.packs:
            raise UnsupportedError(
                f"{self.title} cannot pack a weight; use packed=False or another backend."
            )
        can_fuse = self.can_fuse(activation, has_bias)
        if asked.get("fused") and not can_fuse:
            if activation == "none" and not has_bias:
                raise UnsupportedError(
                    "a product with no bias and no activation has nothing to fuse; use fused=False."
                )
            step = "a bias" if activation == "none" else activation
            raise UnsupportedError(
                f"{self.title} cannot fuse {step} with the product; "
                "use fused=False or another backend."
            )
        for name in sorted(asked.keys() - {"packed", "fused", *self.settings}):
            raise UnsupportedError(
                f"{self.title} has no {name} setting; leave it out or use another backend."
            )
        self.check(asked)
        packs = self.packs and asked.get("isa") not in self.unpacked_isas
        return {"packed": packs, "fused": can_fuse, **asked}


def _numpy_runtimes(configuration: Configuration, loaded: Collection[str]) -> list[Runtime]:
    """NumPy's BLAS depends on who built it, so only a running process can tell."""
    seen = [r for name, r in known.RUNTIMES.items() if name in loaded and r.family != "other"]
    return seen or [known.ACCELERATE, known.STANDARD_OPENMP]


def _mkl_runtimes(configuration: Configuration, loaded: Collection[str]) -> list[Runtime]:
    variable = str(known.MKL.layer_variable)
    inherited = configuration.get(variable, os.environ.get(variable, "intel"))
    layer = str(configuration.get("runtime", inherited)).lower()
    return [known.MKL, *THREADING_LAYERS.get(layer, THREADING_LAYERS["intel"])]


def _onednn_runtimes(configuration: Configuration, loaded: Collection[str]) -> list[Runtime]:
    """An Intel or LLVM OpenMP that NumPy has loaded takes the calls meant for GNU's."""
    other = known.INTEL_OPENMP.name in loaded or sys.platform == "darwin"
    return [known.ONEDNN, known.INTEL_OPENMP if other else known.GNU_OPENMP]


def check_threading_layer(settings: Mapping[str, Any]) -> None:
    layer = settings.get("runtime")
    if layer == "sequential" and (settings.get("threads") or 1) > 1:
        raise UnsupportedError(
            "MKL's sequential layer has one thread; use threads=1 or another runtime."
        )
    for name in ("wait", "dynamic"):
        if layer in ("tbb", "sequential") and settings.get(name) is not None:
            raise UnsupportedError(
                f"MKL's {layer} layer has no {name} setting; use runtime intel or gnu."
            )


def _check_fixed_team(settings: Mapping[str, Any]) -> None:
    if settings.get("dynamic"):
        raise UnsupportedError(
            "oneDNN leaves part of the output out when it gets fewer threads than it planned for; "
            "use dynamic=False."
        )


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(
            "numpy",
            "NumPy",
            "NumpyKernel",
            lambda: find_spec("numpy"),
            "pip install numpy",
            _numpy_runtimes,
            ("threads",),
            packs=False,
            through_variables=True,
        ),
        Backend(
            "onnxruntime",
            "ONNX Runtime",
            "SessionKernel",
            lambda: find_spec("onnxruntime") and find_spec("onnx"),
            "pip install onnxruntime onnx",
            lambda configuration, loaded: [known.ONNX_RUNTIME],
            ("threads", "cpus", "wait"),
            fuses=("none", "relu", "tanh", "sigmoid"),
            pool_per_layer=True,
        ),
        Backend(
            "mkl",
            "MKL",
            "MklKernel",
            lambda: libraries.find("mkl_rt"),
            'pip install ".[mkl]" in the cputune checkout (Linux on x86-64).',
            _mkl_runtimes,
            ("threads", "cpus", "wait", "runtime", "isa", "dynamic"),
            check=check_threading_layer,
            variants={"runtime": ["gnu", "tbb"]},
        ),
        Backend(
            "onednn",
            "oneDNN",
            "DnnlKernel",
            lambda: libraries.find("dnnl", "3"),
            'pip install ".[onednn]" in the cputune checkout (Linux on x86-64), '
            "or conda install -c conda-forge onednn.",
            _onednn_runtimes,
            ("threads", "cpus", "wait", "isa", "dynamic"),
            check=_check_fixed_team,
            unpacked_isas=("sse41", "avx"),
            fuses=ACTIVATIONS,
        ),
    )
}
BACKEND = Axis("backend", tuple(BACKENDS), "The library that computes the layer.", lesson=6)
DEFAULT_BACKEND = "onnxruntime"
BASELINE_BACKEND = "numpy"
