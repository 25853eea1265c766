"""A matrix product, and a fully connected layer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cputune.kernels.spec import Array, checked_activation
from cputune.workloads.layers.weighted import Apply, Weighted, checked_size, noise


class Layer(Weighted):
    """One call of one layer."""

    def _describe(self, sizes: tuple[int, ...], shown: str = "", keywords: str = "") -> None:
        super()._describe(sizes, shown, keywords)
        self.flops = 2.0 * self.batch * self.inputs * self.outputs
        self._check_memory(self.batch * (self.inputs + self.outputs))

    def weights(self) -> "tuple[Array, Array | None]":
        # The scale keeps outputs near 1, where no activation is flat.
        weight = noise(1, self.inputs, self.outputs, scale=3 / self.inputs**0.5)
        return weight, noise(2, self.outputs) if self.has_bias else None

    def input(self) -> Array:
        return noise(3, self.batch, self.inputs)

    def bind(self, layer: Apply) -> Callable[[], Array]:
        return partial(layer, self.input(), noise(0, self.batch, self.outputs))

    def reference(self) -> object:
        import numpy as np

        from cputune.kernels.numpy import plain

        weight, bias = self.weights()
        exact: Any = weight.astype(np.float64)
        out = np.empty((self.batch, self.outputs))
        return plain(exact, bias, self.activation)(self.input().astype(np.float64), out)


class Gemm(Layer):
    kind = "gemm"

    def __init__(self, m: int, n: int, k: int, cold: bool) -> None:
        super().__init__(m, k, n, "none", False, cold)
        self._describe((m, n, k))

    @classmethod
    def from_text(cls, text: str, **extras: Any) -> "Gemm":
        sizes, given = cls._typed(text, "MxNxK", extras, "cold")
        return gemm(*sizes, **given)


class FullyConnected(Layer):
    kind = "fc"

    def __init__(self, batch: int, inputs: int, outputs: int, activation: str, cold: bool) -> None:
        super().__init__(batch, inputs, outputs, activation, True, cold)
        sizes = (batch, inputs, outputs)
        self._describe(sizes, f" {activation}", f', activation="{activation}"')

    @classmethod
    def from_text(cls, text: str, **extras: Any) -> "FullyConnected":
        sizes, given = cls._typed(text, "BATCHxINPUTSxOUTPUTS", extras, "cold", "activation")
        return fc(*sizes, **given)


def gemm(m: int, n: int, k: int, *, cold: bool = False) -> Gemm:
    """The float32 product `(m, k) @ (k, n)`, whose right side is a constant weight.

    With `cold`, calls cycle through more weights than the last-level cache holds.
    """
    return Gemm(checked_size("m", m), checked_size("n", n), checked_size("k", k), cold)


def fc(
    batch: int, inputs: int, outputs: int, activation: str | None = "relu", *, cold: bool = False
) -> FullyConnected:
    """A fully connected layer in float32: product, bias and activation.

    With `cold`, calls cycle through more weights than the last-level cache holds.
    """
    return FullyConnected(
        checked_size("batch", batch),
        checked_size("inputs", inputs),
        checked_size("outputs", outputs),
        checked_activation(activation),
        cold,
    )
