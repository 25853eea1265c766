"""Choosing which modules to convert, from how they are really called."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from cputune.runtime.arrays import filled
from cputune.runtime.converting import MOST_CALIBRATED, converted
from cputune.runtime.fallback import Fallback
from cputune.runtime.pytorch import calls
from cputune.runtime.pytorch.copying import modules_in, named_modules
from cputune.runtime.pytorch.dropin import evaluating
from cputune.runtime.pytorch.source import ModuleSource
from cputune.runtime.pytorch.tuning import require_own_forward
from cputune.runtime.pytorch.widening import narrow_modules

# Where a module cannot be converted, its parts with this share of all weights are tried.
LEAST_SHARE = 0.15
# Each kind of call is exported by itself, so only the most frequent are.
MOST_OUTLINES = 2
MOST_ATTEMPTS = 6


@dataclass
class Calls:
    """The calls of one module, by their outline without sizes."""

    outlines: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    samples: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """The input arrays of the first calls."""
    problem: str = ""
    """Why some call could not be outlined."""


def _weights(module: Any) -> int:
    return sum(tensor.numel() for tensor in module.parameters())


def _candidates(holder: Any) -> Iterator[tuple[str, Any]]:
    """The outermost modules and their large parts, each before its own parts."""
    for root in modules_in(holder):
        least = LEAST_SHARE * _weights(root)
        for name, module in named_modules(root):
            if module is root or (list(module.children()) and _weights(module) >= least > 0):
                yield name, module


@contextmanager
def _recording(module: Any, seen: Calls) -> Iterator[None]:
    """It replaces `forward`, since some libraries call that and so skip the hooks."""
    original = module.forward
    signature = inspect.signature(original)
    named = calls.namer(signature)

    def forward(*args: Any, **keywords: Any) -> Any:
        try:
            if any(layer.training for layer in module.modules()):
                raise Fallback("it is in training mode; call .eval()")
            if torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()):
                raise Fallback("gradients are on; call it under torch.inference_mode()")
            outline = calls.outline_of(named(args, keywords), tensors := list[Any](), sized=True)
            seen.outlines[kind := calls.unsized(outline)].append(outline)
            if len(seen.samples[kind]) < 2 * MOST_CALIBRATED:
                seen.samples[kind].append(calls.to_arrays(tensor.clone() for tensor in tensors))
        except Fallback as cause:
            seen.problem = seen.problem or str(cause)
        return original(*args, **keywords)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def record(holder: Any, run: Callable[[Any], object]) -> list[Calls]:
    """How `run` calls each candidate."""
    found = []
    with ExitStack() as stack:
        for _, module in list(_candidates(holder)):
            found.append(Calls())
            try:
                require_own_forward(module)
                stack.enter_context(_recording(module, found[-1]))
            except Fallback as cause:
                found[-1].problem = str(cause)
        run(holder)
    return found


def float32_outputs(holder: Any, run: Callable[[Any], object]) -> dict[str, list[int]]:
    """For each class of 16-bit module, the places of its outputs that are float32 all the same."""
    found = {}

    def note(module: Any, _: Any, output: Any) -> None:
        calls.take_apart(output, tensors := list[Any](), strict=False)
        if places := [i for i, tensor in enumerate(tensors) if tensor.dtype is torch.float32]:
            found[type(module).__name__] = places

    with ExitStack() as stack:
        if [
            stack.enter_context(each.register_forward_hook(note)) for each in narrow_modules(holder)
        ]:
            run(holder)
    return found


def _merged(outlines: list[Any]) -> Any:
    """The smallest of these calls that has the fewest sizes of 1, marked where sizes varied."""

    def bulk(outline: Any) -> tuple[bool, int, int]:
        shapes = calls.recorded_shapes(outline)
        sizes = [size for shape in shapes for size in shape]
        return 0 in sizes, sizes.count(1), sum(map(math.prod, shapes))

    example, shapes = min(outlines, key=bulk), set(map(calls.recorded_shapes, outlines))
    marked = []
    for index, (dtype, sizes) in enumerate(calls.described_tensors(example)):
        varied = [len({each[index][axis] for each in shapes}) > 1 for axis in range(len(sizes))]
        texts = (f"~{size}" if varies else size for size, varies in zip(sizes, varied, strict=True))
        marked.append(f"{dtype}[{','.join(texts)}]")
    return filled(example, iter(marked))


class Converter:
    """Converts the outermost modules of a holder that can be converted, into the cache."""

    def __init__(self, holder: Any, recorded: list[Calls]) -> None:
        self._candidates = list(zip(_candidates(holder), recorded, strict=True))
        self._sources: dict[tuple[int, str], ModuleSource] = {}

    def _entry(self, module: Any, name: str, outline: Any, samples: Any, options: Any) -> str:
        with evaluating(module):
            if (key := (id(module), repr(outline))) not in self._sources:
                self._sources[key] = ModuleSource(module, name, outline)
            return str(converted(self._sources[key], options, samples))

    def plan(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The converted outlines by module, their entries, and why other modules have none."""
        outlines, entries, refusals = dict[str, list[Any]](), [], []
        settled, attempts = set[int](), 0
        for (name, module), seen in self._candidates:
            if id(module) in settled or attempts == MOST_ATTEMPTS:
                continue
            problem, frequent = (
                seen.problem,
                sorted(seen.outlines, key=lambda k: -len(seen.outlines[k])),
            )
            for kind in frequent[:MOST_OUTLINES]:
                outline = _merged(seen.outlines[kind])
                try:
                    entries.append(self._entry(module, name, outline, seen.samples[kind], options))
                except Fallback as cause:
                    problem = str(cause)
                    continue
                settled.update(map(id, module.modules()))
                if outline not in outlines.setdefault(name, []):
                    outlines[name].append(outline)
            if problem and id(module) not in settled:
                attempts += bool(frequent)
                refusals.append(f"{name}: {problem}")
        return {"calls": repr(outlines), "entries": entries, "refusals": refusals}
