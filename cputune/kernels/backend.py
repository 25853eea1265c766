"""What a library can do for a layer. Describing one loads nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from cputune.errors import UnsupportedError
from cputune.kernels.spec import Kernel
from cputune.settings.axes import FUSED, PACKED
from cputune.settings.axis import Configuration
from cputune.settings.runtimes import Runtime
from cputune.settings.space import Grid


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    title: str
    kernel: str
    """Its Kernel class, as "module:Class". Only a process that computes imports it."""
    installed: Callable[[], object] = lambda: True
    install: str = ""
    runtimes: Callable[[Configuration, Collection[str]], Sequence[Runtime]] = lambda *_: ()
    settings: tuple[str, ...] = ()
    """The keywords of `linear` that it takes, besides packed and fused."""
    packs: bool = False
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
    fault: str = ""
    """Why another package's backend could not be loaded."""

    @property
    def absence(self) -> str:
        return self.fault or f"{self.title} is not installed; add it with: {self.install}"

    def load(self) -> type[Kernel]:
        module, _, name = self.kernel.partition(":")
        kernel: type[Kernel] = getattr(import_module(module), name)
        return kernel

    def can_fuse(self, activation: str, has_bias: bool) -> bool:
        return activation in self.fuses and (has_bias or activation != "none")

    def resolve(self, asked: Mapping[str, Any], activation: str, has_bias: bool) -> dict[str, Any]:
        """`asked` with packed and fused filled in. Raises UnsupportedError."""
        if not self.installed():
            raise UnsupportedError(self.absence)
        if asked.get(PACKED.name) and not self.packs:
            raise UnsupportedError(
                f"{self.title} cannot pack a weight; use packed=False or another backend."
            )
        can_fuse = self.can_fuse(activation, has_bias)
        if asked.get(FUSED.name) and not can_fuse:
            if activation == "none" and not has_bias:
                raise UnsupportedError(
                    "a product with no bias and no activation has nothing to fuse; use fused=False."
                )
            step = "a bias" if activation == "none" else activation
            raise UnsupportedError(
                f"{self.title} cannot fuse {step} with the product; "
                "use fused=False or another backend."
            )
        for name in sorted(asked.keys() - {PACKED.name, FUSED.name, *self.settings}):
            raise UnsupportedError(
                f"{self.title} has no {name} setting; leave it out or use another backend."
            )
        self.check(asked)
        packs = self.packs and asked.get("isa") not in self.unpacked_isas
        return {PACKED.name: packs, FUSED.name: can_fuse, **asked}
