"""One way of calling a PyTorch module, as the source of a conversion."""

import functools
import hashlib
import inspect
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from .. import probes
from ..arrays import filled
from ..cache import cached
from ..conversion import Arrays, Input, Shapes
from ..converting import Graph, Source
from ..fallback import Fallback, falling_back
from ..formulas import Formula
from ..host import quietly
from .calls import (
    call_with,
    described_tensors,
    outline_of,
    own_forward,
    recorded_shapes,
    result_outline,
    take_apart,
    to_arrays,
    unsized,
)
from .copying import copied
from .export import FILE_NAMES, ValueDependent, exported_program, write_graph
from .reads import Reads
from .state import State
from .team import keep_full_team, on_one_thread

# Workers of a server start at once, and their teams of threads then spin against each other:
# ResNet-50's trial calls took ten times as long. A larger model would be too slow on one thread.
SMALL_MODEL_WEIGHTS = 5 * 10**7

_EXPORTING = threading.RLock()  # PyTorch's exporter keeps global state.
_refused: dict[Any, Fallback] = {}  # Exports that failed, which another backend need not repeat.


@contextmanager
def _plain_inference() -> Iterator[None]:
    """No gradients, whatever the caller's mode, and no effect on the caller's random numbers."""
    keep_full_team()
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
        yield


def _arrays_in(output: Any) -> list[Any]:
    take_apart(output, tensors := list[Any]())
    return to_arrays(tensor.clone() for tensor in tensors)  # An output may be a weight.


class ModuleSource(Source):
    packages = ("torch", "onnx", "onnxscript")

    def __init__(self, module: Any, name: str, outline: Any) -> None:
        """Calls the module on generated inputs, to see what its output depends on."""
        self._module, self._name, self._outline = module, name, outline
        dtypes = (dtype for dtype, _ in described_tensors(outline))
        self.inputs = tuple(map(Input, dtypes, recorded_shapes(outline)))
        self.is_steady = "~" not in repr(outline)
        # PyTorch fixes a size of 1 in a graph, so a batch of 1 is first traced as one of 2.
        widened = tuple((2, *shape[1:]) if shape[:1] == (1,) else shape for shape in self.shapes)
        self._traced = list(dict.fromkeys([widened, self.shapes]))
        is_small = sum(weight.numel() for weight in module.parameters()) < SMALL_MODEL_WEIGHTS
        with on_one_thread() if is_small else nullcontext():
            reads = self._make_trial_calls()
        self.state = State(module, reads)
        self.state.require_safe()
        self.frameworks = reads.framework_settings({torch.Tensor, *map(type, module.modules())})
        call = unsized(outline), described_tensors(outline)
        self.key = hashlib.sha256(repr((self.state.digest, name, call)).encode()).hexdigest()

    def _make_trial_calls(self) -> Reads:
        with falling_back("it fails on generated inputs, so a conversion cannot be tested"):
            output = self._call(example := self._example(self.shapes))
        self._result = result_outline(output)
        self.remember(example, _arrays_in(output))
        reads = Reads()  # That first call has filled any caches, and is not traced.
        for shapes in self._traced:
            with suppress(Exception):
                self._call(self._example(shapes), reads)
        return reads

    def _example(self, shapes: Shapes, seed: int = 0) -> list[Any]:
        return probes.generated(self.inputs, shapes, "random", seed)

    def _call(self, arrays: Arrays, reads: Reads | None = None) -> Any:
        with _plain_inference():
            given = [torch.tensor(array) for array in arrays]
            arguments, random = filled(self._outline, iter(given)), torch.get_rng_state()
            before = outline_of(arguments, [], sized=True)
            call = functools.partial(call_with, self._module, arguments)
            output, after = reads.during(call) if reads else call(), list[Any]()
            if not random.equal(torch.get_rng_state()):
                raise Fallback("it draws random numbers")
            if outline_of(arguments, after, sized=True) != before or any(
                probes.error([old], [new.numpy()], "float32")
                for old, new in zip(arrays, after, strict=True)
            ):
                raise Fallback("it changes its arguments")
            return output

    def original(self, arrays: Arrays) -> list[Any]:
        return _arrays_in(self._call(arrays))

    def _require_pure(self) -> None:
        """A graph would leave out whatever a call does besides computing its output."""
        self.original(self._example(self.shapes))
        before = self.state.renewed()
        self.original(self._example(self.shapes, seed=1))
        if not before.is_current() and before.renewed().digest != before.digest:
            raise Fallback("each call changes its attributes or buffers")

    def _write(self, shapes: Shapes, name: str, folder: Path) -> None:
        self._require_pure()
        twin = copied(self._module)
        vars(twin).pop("forward", None)
        with _EXPORTING, _plain_inference(), quietly():
            example = list(map(torch.tensor, self._example(shapes)))
            condition = write_graph(exported_program(twin, self._outline, example), folder / name)
        try:
            Formula(condition)
        except ValueError:  # It holds at least for the shapes that were traced.
            sizes = (size for shape in shapes for size in shape)
            condition = " and ".join(f"s{place} == {size}" for place, size in enumerate(sizes))
        (folder / "graph.json").write_text(json.dumps(condition))

    def graphs(self, graph_format: str) -> Iterator[Graph]:
        name = FILE_NAMES[graph_format]
        for shapes in self._traced:
            key = self.key, shapes, name
            try:
                if key in _refused:
                    raise _refused[key]
                folder = cached(key, self.packages, functools.partial(self._write, shapes, name))
            except Fallback as error:
                _refused[key] = type(error)(str(error))
                if shapes == self.shapes or isinstance(error, ValueDependent):
                    raise
            else:
                yield Graph(folder / name, shapes, json.loads((folder / "graph.json").read_text()))

    def described_call(self) -> dict[str, Any]:
        parameters = inspect.signature(own_forward(self._module)).parameters
        arguments, names = dict[str, Any](), []
        defaults = {
            n: p.default
            for n, p in parameters.items()
            if type(p.default) in (bool, int, float, type(None))
        }
        for name, parameter in parameters.items():
            value = self._outline.get(name, ())
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= dict(value)
            elif parameter.kind is parameter.VAR_POSITIONAL:
                names += (extra := [f"{name}{index}" for index in range(len(value))])
                arguments |= dict(zip(extra, value, strict=True))
            else:
                names.append(name)
                arguments |= {name: value} if name in self._outline else {}
        described = {"arguments": repr(arguments), "result": repr(self._result)}
        return {"name": self._name, "parameters": names, "defaults": defaults, **described}
