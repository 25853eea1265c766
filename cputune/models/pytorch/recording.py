"""Choosing which modules to convert, from how they are really called."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from cputune.models.backends import is_calibrated
from cputune.models.samples import Scale
from cputune.runtime.guarded import _Uncovered
from cputune.runtime.pytorch.calls import (
    _described_tensors,
    _filled,
    _namer,
    _outline,
    _recorded_shapes,
    _unsized,
)
from cputune.runtime.pytorch.copying import _search
from cputune.runtime.pytorch.dropin import _install, _name_of
from cputune.settings.launch import Options

# Where a module cannot be converted, its parts with this share of all weights are tried.
LEAST_SHARE = 0.15
# Each kind of call is exported by itself, so only the most frequent are.
MOST_OUTLINES = 2
MOST_ATTEMPTS = 6


@dataclass
class Seen:
    """The calls of one module."""

    outlines: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    scales: dict[tuple[str, int], Scale] = field(default_factory=lambda: defaultdict(Scale))
    """By the key of the outlines, and the tensor's place in them."""
    problem: str = ""


@dataclass
class Plan:
    calls: dict[str, list[Any]] = field(default_factory=dict)
    """The outlines to convert, by module."""
    refusals: list[str] = field(default_factory=list)
    """Why modules that were called are not among them, the outermost first."""


def _weights(module: Any) -> int:
    return sum(tensor.numel() for tensor in module.parameters())


def _candidates(holder: Any) -> Iterator[tuple[str, Any]]:
    """By name, each before its parts."""
    for root in _search(holder)[0]:
        least = LEAST_SHARE * _weights(root)
        for path, module in root.named_modules():
            if not path or (module._modules and _weights(module) >= least > 0):
                yield _name_of(root, path), module


@contextmanager
def _noting(module: Any, seen: Seen, scaled: bool) -> Iterator[None]:
    """In `forward` itself, since some libraries call that and so skip the hooks."""
    import torch

    if "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule):
        seen.problem = "it is scripted or compiled, or its forward method has been replaced"
        yield
        return
    original = module.forward
    signature = inspect.signature(original)
    named = _namer(signature)

    def forward(*args: Any, **keywords: Any) -> Any:
        try:
            if any(layer.training for layer in module.modules()):
                raise _Uncovered("it is in training mode; call .eval()")
            if torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()):
                raise _Uncovered("gradients are on; call it under torch.inference_mode()")
            tensors: list[Any] = []
            outline = _outline(named(args, keywords), tensors, sized=True)
            seen.outlines[kind := _unsized(outline)].append(outline)
            for index, tensor in enumerate(tensors if scaled else ()):
                # Through a copy, as NumPy would ask for write access.
                seen.scales[kind, index].add(tensor.clone().numpy(force=True))
        except _Uncovered as error:
            seen.problem = seen.problem or str(error)
        return original(*args, **keywords)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def record(holder: Any, run: Callable[[], object], scaled: bool = False) -> list[Seen]:
    """How `run` calls each candidate and, if `scaled`, on what scale its inputs are."""
    found = []
    with ExitStack() as stack:
        for _, module in list(_candidates(holder)):
            found.append(Seen())
            stack.enter_context(_noting(module, found[-1], scaled))
        run()
    return found


def _merged(seen: Seen, kind: str, scaled: bool) -> Any:
    """The smallest of these calls that has the fewest sizes of 1, marked where sizes varied."""

    def bulk(outline: Any) -> tuple[bool, int, int]:
        shapes = _recorded_shapes(outline)
        sizes = [size for shape in shapes for size in shape]
        return 0 in sizes, sizes.count(1), sum(map(math.prod, shapes))

    outlines = seen.outlines[kind]
    example, shapes = min(outlines, key=bulk), set(map(_recorded_shapes, outlines))
    marked = []
    for index, (dtype, sizes) in enumerate(_described_tensors(example)):
        varied = [len({each[index][axis] for each in shapes}) > 1 for axis in range(len(sizes))]
        texts = (f"~{size}" if varies else size for size, varies in zip(sizes, varied, strict=True))
        scale = seen.scales[kind, index].rounded() if scaled else ()
        marked.append(" ".join([f"{dtype}[{','.join(texts)}]", *map(str, scale)]))
    return _filled(example, iter(marked))


def choose(holder: Any, recorded: list[Seen], chosen: Options) -> Plan:
    """Converts the outermost modules that can be, into the cache. `holder` ends unchanged."""
    plan, settled, attempts = Plan(), set[int](), 0
    for (name, module), seen in zip(list(_candidates(holder)), recorded, strict=True):
        if id(module) in settled or attempts == MOST_ATTEMPTS:
            continue
        frequent = sorted(seen.outlines, key=lambda kind: -len(seen.outlines[kind]))[:MOST_OUTLINES]
        problem, usable = seen.problem, []
        for kind in frequent:
            outline = _merged(seen, kind, is_calibrated(chosen))
            try:
                _install(module, [outline], chosen)
                del module.forward
                usable.append(outline)
            except _Uncovered as error:
                problem = str(error)
        if usable:
            known = plan.calls.setdefault(name, [])
            known += [outline for outline in usable if outline not in known]
            settled.update(map(id, module.modules()))
        elif problem:
            attempts += bool(frequent)
            plan.refusals.append(f"{name}: {problem}")
    return plan
