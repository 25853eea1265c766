"""A recurrent layer, which packs its weight once and uses it at every step."""

from collections.abc import Callable
from typing import Any

from cputune.kernels.spec import Array
from cputune.workloads.layers.weighted import Apply, Weighted, checked_size, noise


class Recurrent(Weighted):
    """`state = tanh((state + x[t]) @ w + b)`: each step is one sum and one call of a layer."""

    kind = "rnn"

    def __init__(self, batch: int, hidden: int, steps: int, cold: bool) -> None:
        super().__init__(batch, hidden, hidden, "tanh", True, cold)
        self.steps = steps
        self._describe((batch, hidden, steps))
        self.flops = 2.0 * batch * hidden * hidden * steps
        self._check_memory(batch * hidden * (steps + 2))

    @classmethod
    def from_text(cls, text: str, **extras: Any) -> "Recurrent":
        sizes, given = cls._typed(text, "BATCHxHIDDENxSTEPS", extras, "cold")
        return rnn(*sizes, **given)

    def weights(self) -> "tuple[Array, Array | None]":
        # The spectral radius is about 0.6, so rounding errors fade from step to step.
        weight = noise(1, self.inputs, self.outputs, scale=self.inputs**-0.5)
        return weight, noise(2, self.outputs, scale=0.1)

    def sequence(self) -> Array:
        return noise(3, self.steps, self.batch, self.inputs)

    def bind(self, layer: Apply) -> Callable[[], Array]:
        from numpy import add

        first, *rest = self.sequence()
        state, summed = (noise(0, self.batch, self.outputs) for _ in range(2))

        def call() -> Array:
            layer(first, state)
            for x in rest:
                layer(add(state, x, summed), state)
            return state

        return call

    def reference(self) -> object:
        import numpy as np

        weight, bias = (np.asarray(array, np.float64) for array in self.weights())
        state = np.zeros((self.batch, self.outputs))
        for x in self.sequence():
            state = np.tanh((state + x) @ weight + bias)
        return state

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), "steps": self.steps}


def rnn(batch: int, hidden: int, steps: int, *, cold: bool = False) -> Recurrent:
    """A recurrent layer in float32; one call runs all the steps and gives the last state.

    With `cold`, each call takes the next of more weights than the last-level cache holds.
    """
    return Recurrent(
        checked_size("batch", batch),
        checked_size("hidden", hidden),
        checked_size("steps", steps),
        cold,
    )
