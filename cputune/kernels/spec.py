"""What a layer is asked to be, and what each backend's kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from cputune.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[np.float32]"
Plan: TypeAlias = Callable[[Array, Array, int, int], object]
"""Computes the layer from x into out, for one batch size and in one thread at a time.

It takes x, out and their addresses. Both are aligned, C-ordered float32 of the right
shape, and they do not overlap.
"""

ACTIVATIONS = ("none", "relu", "gelu", "tanh", "sigmoid")
MAX_SIZE = 2**31 - 1
"""BLAS takes sizes as 32-bit integers."""


class CannotPackError(UnsupportedError):
    """A library that packs elsewhere does not for this weight on this CPU."""


def checked_activation(activation: object) -> str:
    name = "none" if activation is None else activation
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise InputError(
            f"activation={activation!r} is not valid; use one of {', '.join(ACTIVATIONS)}."
        )
    return name


@dataclass(frozen=True, slots=True)
class Spec:
    """The settings of one layer. None leaves a choice to the library."""

    activation: str
    packed: bool
    fused: bool
    threads: int | None = None
    cpus: tuple[int, ...] | None = None
    wait: str | None = None
    runtime: str | None = None
    isa: str | None = None
    dynamic: bool | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """What a library says about a layer at one batch size."""

    implementation: str
    fusions: str = "none"
    threads: dict[str, int] = field(default_factory=dict)
    """Pool sizes, by the name of the runtime."""
    pack_s: float | None = None
    facts: dict[str, str] = field(default_factory=dict)


class Kernel(ABC):
    """One layer in one library. It owns `weight` and `bias`: nobody else changes them."""

    def __init__(self, weight: Array, bias: "Array | None", spec: Spec) -> None:
        self.weight, self.bias, self.spec = weight, bias, spec
        self.inputs, self.outputs = weight.shape

    @property
    def epilogue(self) -> list[str]:
        """What follows the product."""
        steps = ("none" if self.bias is None else "bias", self.spec.activation)
        return [step for step in steps if step != "none"]

    @abstractmethod
    def plan(self, rows: int) -> Plan:
        """Get ready for batches of `rows`, at least 1. Never called by two threads at once."""

    def forked(self) -> None:  # noqa: B027
        """Runs in the child of a fork, which has none of the parent's other threads."""

    def calls(self, x: Array, out: Array) -> list[Callable[[], object]]:
        """The bare library calls on these arrays, against which a plan's own cost is measured."""
        return [partial(self.plan(len(x)), x, out, x.ctypes.data, out.ctypes.data)]

    @abstractmethod
    def report(self, rows: int) -> Report:
        """Ask the library what it does. Raises UnsupportedError if that is not the spec."""
