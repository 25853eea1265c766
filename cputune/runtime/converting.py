"""Converting a module's call, and testing the result. The exported snippet carries this module."""

import hashlib
import inspect
import itertools
import json
import platform
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cputune.runtime.backends.openvino import _RUNNERS, _quietly, _Shaped
from cputune.runtime.cache import _cached
from cputune.runtime.guarded import _agree, _Uncovered
from cputune.runtime.pytorch.calls import (
    _calibration,
    _call_with,
    _filled,
    _outline,
    _recorded_shapes,
    _take_apart,
    _unscaled,
)
from cputune.runtime.pytorch.copying import _copied
from cputune.runtime.pytorch.export import (
    _allowing_one,
    _generated,
    _holds,
    _traced_shapes,
    _write_compiled,
    _write_onnx,
)
from cputune.runtime.pytorch.reads import _Reads
from cputune.runtime.pytorch.state import _State
from cputune.runtime.pytorch.team import _keep_full_team
from cputune.workloads.models.quantising import _quantised

EXPORTERS = ("torch", "onnx", "onnxscript")
_EXPORTING = threading.RLock()  # PyTorch's exporter keeps global state
_REFUSED: dict[Any, str] = {}  # exports that failed, which another backend need not try again


class _Inductor:
    packages = ()

    def __init__(self, path: Path, chosen: Mapping[str, Any], shapes: Any = None) -> None:
        import torch

        self._runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1)

    def __call__(self, arrays: Sequence[Any]) -> Any:
        import torch

        _keep_full_team()
        outputs = self._runner.run([torch.from_numpy(array) for array in arrays])
        return [output.clone().numpy() for output in outputs]  # one may be a weight or an input


def _arrays(tensors: Sequence[Any]) -> list[Any]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]


def _original_output(module: Any, outline: Any, tensors: Sequence[Any]) -> list[Any]:
    given = [tensor.clone() for tensor in tensors]
    arguments, outputs = _filled(outline, iter(given)), list[Any]()
    before = _outline(arguments, [], True)
    _take_apart(_call_with(module, arguments), outputs)
    after: list[Any] = []
    if _outline(arguments, after, True) != before or not all(
        map(lambda old, new: old.equal(new), tensors, after)
    ):
        raise _Uncovered("it changes its arguments")
    return _arrays(outputs)


def _require_pure(module: Any, outline: Any) -> None:
    """A graph would leave out whatever a call does besides computing its output."""
    import torch

    shapes = _recorded_shapes(outline)
    _original_output(module, outline, _generated(outline, shapes))  # it may fill a cache
    state, random = _State(module), torch.get_rng_state()
    _original_output(module, outline, _generated(outline, shapes, seed=1))
    if not random.equal(torch.get_rng_state()):
        raise _Uncovered("it draws random numbers")
    if not state.is_current() and _State(module, state).digest != state.digest:
        raise _Uncovered("each call changes its attributes or buffers")


def _resized(shapes: Any, changes: Mapping[int, int]) -> Any:
    """`changes` counts the sizes of all tensors in a row."""
    index = itertools.count()
    return tuple(tuple(changes.get(next(index), size) for size in shape) for shape in shapes)


def _tested(module: Any, outline: Any, traced: Any, condition: str, run: Any) -> str:
    """`condition`, with sizes of 1 let in where they work. Raises if other shapes go wrong."""

    def is_right(shapes: Any) -> bool | None:
        """None if the module itself does not take these shapes."""
        tensors = _generated(outline, shapes)
        try:
            expected = _original_output(module, outline, tensors)
        except Exception:
            return None
        try:
            return _agree(expected, run(_arrays(tensors))[:-1], exact=True)
        except Exception:
            return False

    alike = defaultdict(list)  # sizes that are equal mostly have to stay so
    for index, size in enumerate(itertools.chain(*traced)):
        alike[size].append(index)
    others = [traced]
    for size, indices in alike.items():
        larger = (_resized(traced, dict.fromkeys(indices, n)) for n in (size + 1, size - 1))
        others += [shapes for shapes in larger if _holds(condition, shapes)][:1]
        one, wider = _resized(traced, dict.fromkeys(indices, 1)), _allowing_one(condition, indices)
        if size > 1 and _holds(wider, one) and is_right(one):
            condition = wider
    if not _holds(condition, _recorded_shapes(outline)):
        raise _Uncovered("its graph does not hold for the shapes that it is given")
    if any(is_right(shapes) is False for shapes in others):
        raise _Uncovered("the converted model computes other numbers")
    return condition


def _plain_copy(module: Any) -> Any:
    twin = _copied(module)
    vars(twin).pop("forward", None)
    return twin


def _probed(module: Any, outline: Any) -> tuple[_Reads, str]:
    """What a call on generated inputs reads, and a digest of its output."""
    import torch

    twin, reads, outputs = _plain_copy(module), _Reads(), list[Any]()
    with _EXPORTING, torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
        arguments = _filled(outline, iter(_generated(outline, _recorded_shapes(outline))))
        bound = inspect.BoundArguments(inspect.signature(twin.forward), arguments)
        try:
            output = reads.during(twin.forward, *bound.args, **bound.kwargs)
        except Exception as error:
            raise _Uncovered(
                "it fails on generated inputs, so a conversion cannot be tested"
            ) from error
    _take_apart(output, outputs)
    total = hashlib.sha256()
    for tensor in outputs:
        total.update(tensor.detach().double().contiguous().numpy().tobytes())
    return reads, total.hexdigest()


def _widenings(outline: Any) -> Iterator[bool]:
    if _traced_shapes(outline, True) != _recorded_shapes(outline):
        yield True
    yield False


def _converted(
    module: Any, digest: str, outline: Any, chosen: Mapping[str, Any]
) -> tuple[Any, str]:
    """The backend's model for a call, and the condition on its sizes. It leaves `module` alone."""
    import torch

    backend = chosen["backend"]
    compiles = backend == "inductor"
    runner = _Inductor if compiles else _RUNNERS[backend]
    key = (digest, _unscaled(outline), _processor() if compiles else "onnx")

    def graph(widen: bool) -> tuple[Path, dict[str, Any]]:
        def make(folder: Path) -> None:
            write = _write_compiled if compiles else _write_onnx
            if (key, widen) in _REFUSED:
                raise _Uncovered(_REFUSED[key, widen])
            try:
                with _quietly():
                    write(_plain_copy(module), outline, widen, folder)
            except _Uncovered as error:
                _REFUSED[key, widen] = str(error)
                raise

        folder = _cached((key, widen), EXPORTERS, make)
        path = folder / ("model.so" if compiles else "model.onnx")
        return path, json.loads((folder / "graph.json").read_text())

    def test(folder: Path) -> None:
        twin = _plain_copy(module)
        _require_pure(twin, outline)
        for widen in _widenings(outline):
            try:
                path, about = graph(widen)
                run = _opened(lambda: runner(path, {"threads": torch.get_num_threads()}))  # noqa: B023
                traced = _traced_shapes(outline, widen)
                condition = _tested(twin, outline, traced, about["condition"], run)
            except _Uncovered as error:
                if not widen or "control flow" in str(error):
                    raise
            else:
                (folder / "tested.json").write_text(json.dumps([widen, condition]))
                return

    with _EXPORTING, torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
        folder = _cached((key, backend), (*EXPORTERS, *runner.packages), test)
        widen, condition = json.loads((folder / "tested.json").read_text())
        path, about = graph(widen)
        if chosen.get("precision") == "int8":
            chosen = {**chosen, "calibration": _calibration(outline)}
            path = _quantised(path, path.parent.name, backend, chosen["calibration"])
    shapes = _recorded_shapes(outline)
    if "batch" in chosen:
        shapes = tuple((chosen["batch"], *shape[1:]) if shape else () for shape in shapes)
    is_steady = "~" not in repr(outline) and not compiles and _holds(condition, shapes)
    told = {"threads": torch.get_num_threads(), **chosen, "dimensions": about.get("dimensions")}
    model = _Shaped(runner, path, told, shapes if is_steady else None)
    _opened(lambda: model.open(shapes))
    return model, condition


def _opened(load: Any) -> Any:
    try:
        return load()
    except (_Uncovered, ImportError):
        raise
    except Exception as error:
        raise _Uncovered("the backend cannot load its graph") from error


def _processor() -> str:
    """Compiled code uses every instruction that this CPU has."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    flags = (line for line in lines if line.startswith(("flags", "Features")))
    return next(flags, platform.machine())
