"""The choice of a built-in layer, for a dashboard that was given no workload."""

from collections.abc import Callable

import ipywidgets as w

from cputune.errors import InputError
from cputune.kernels.spec import ACTIVATIONS
from cputune.widgets import parts
from cputune.workloads.base import Workload
from cputune.workloads.layers.dense import fc, gemm
from cputune.workloads.layers.rnn import rnn

# For each kind: its label, its sizes with their first values, and what one call is.
_KINDS = {
    "fc": (
        "Fully connected",
        {"batch": 4, "inputs": 1024, "outputs": 1024},
        "One call is a product with a constant weight, a bias and an activation.",
    ),
    "gemm": (
        "Matrix product",
        {"m": 4, "n": 1024, "k": 1024},
        "One call is (m, k) @ (k, n); the right side is a constant weight.",
    ),
    "rnn": (
        "Recurrent",
        {"batch": 4, "hidden": 512, "steps": 20},
        "One call runs every step of a layer that reuses one weight.",
    ),
}


class LayerForm:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.kind = parts.tabs((label, kind) for kind, (label, _, _) in _KINDS.items())
        self.sizes = {
            kind: [
                parts.classed(w.IntText(value, description=name), "ct-size")
                for name, value in sizes.items()
            ]
            for kind, (_, sizes, _) in _KINDS.items()
        }
        self.activation = w.Dropdown(options=ACTIVATIONS, value="relu", tooltip="activation")
        self.activation.layout.width = "78px"
        self._shape, self.remark = parts.line(), parts.html()
        self.widget = parts.field("workload", self.kind, self._shape, self.remark)
        self._inputs = [self.kind, self.activation, *(s for v in self.sizes.values() for s in v)]
        parts.watch(self._inputs, changed)

    def lock(self, locked: bool) -> None:
        for control in self._inputs:
            control.disabled = locked

    def read(self) -> Workload | None:
        """The workload, or None if a size is wrong. The remark says which."""
        kind = self.kind.value
        sizes = self.sizes[kind]
        self._shape.children = [*sizes, self.activation] if kind == "fc" else sizes
        first, second, third = (size.value for size in sizes)
        try:
            workload = (
                fc(first, second, third, self.activation.value)
                if kind == "fc"
                else (gemm if kind == "gemm" else rnn)(first, second, third)
            )
        except InputError as error:
            parts.say(self.remark, str(error), error=True)
            return None
        parts.say(self.remark, _KINDS[kind][2])
        return workload
