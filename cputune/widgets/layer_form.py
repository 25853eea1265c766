"""The choice of a built-in layer."""

from collections.abc import Callable

import ipywidgets as w

from cputune.kernels.spec import ACTIVATIONS
from cputune.widgets import parts, typed
from cputune.widgets.source import Source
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


class LayerForm(Source):
    label = "Built-in layer"

    def __init__(self, changed: Callable[[], None]) -> None:
        kinds = [(label, kind) for kind, (label, _, _) in _KINDS.items()]
        self.kind = parts.labelled(w.Dropdown(options=kinds), "layer", shown=False)
        self.sizes = {
            kind: [
                parts.classed(w.Text(str(value), description=name), "ct-labelled", "ct-size")
                for name, value in sizes.items()
            ]
            for kind, (_, sizes, _) in _KINDS.items()
        }
        activation = w.Dropdown(options=ACTIVATIONS, value="relu")
        self.activation = parts.labelled(activation, "activation", shown=False)
        fields = [size for sizes in self.sizes.values() for size in sizes]
        super().__init__([self.kind, *fields, self.activation], changed)

    def make(self) -> Workload:
        kind = self.kind.value
        sizes, self.advice = self.sizes[kind], _KINDS[kind][2]
        shown = [self.kind, *sizes]
        self.widget.children = [*shown, self.activation] if kind == "fc" else shown
        first, second, third = (typed.whole(size.description, size.value) for size in sizes)
        if kind == "fc":
            return fc(first, second, third, self.activation.value)
        return (gemm if kind == "gemm" else rnn)(first, second, third)
