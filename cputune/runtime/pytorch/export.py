"""Exporting a module's call as a graph. The exported snippet carries this module."""

import contextlib
import io
import itertools
import json
import math
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from cputune.runtime.backends.openvino import _variables
from cputune.runtime.guarded import _Uncovered
from cputune.runtime.pytorch.calls import (
    _call_with,
    _described_tensors,
    _filled,
    _recorded_shapes,
    _take_apart,
)
from cputune.runtime.pytorch.narrowing import _narrow_rows
from cputune.runtime.pytorch.translations import _stable_translations
from cputune.workloads.torch.attention import _count_hidden_rows, _fusable_attention


def _generated(outline: Any, shapes: Any, seed: int = 0) -> list[Any]:
    """Tensors for a call. Whole numbers are often indices or masks, where 0 and 1 are valid."""
    import torch

    generator, tensors = torch.Generator().manual_seed(seed), []
    for (dtype, _), shape in zip(_described_tensors(outline), shapes, strict=True):
        if dtype == "float32":
            tensors.append(torch.randn(shape, generator=generator, dtype=torch.float32))
            continue
        tensor = torch.randint(2, shape, generator=generator)
        if shape:  # so that no mask hides a whole row, whichever way it is meant
            tensor[..., -1], tensor[..., 0] = 0, 1
        tensors.append(tensor.to(getattr(torch, dtype)))
    return tensors


def _free_axes(outline: Any) -> list[list[int]]:
    """All axes of each tensor, but for an image's sides: freeing those makes exports very slow."""
    return [
        [
            axis
            for axis, size in enumerate(sizes)
            if axis == 0 or size[0] == "~" or dtype != "float32" or len(sizes) < 4
        ]
        for dtype, sizes in _described_tensors(outline)
    ]


def _traced_shapes(outline: Any, widen: bool) -> tuple[tuple[int, ...], ...]:
    """PyTorch fixes a size of 1 in the graph, so a batch of 1 is traced as one of 2."""
    shapes = _recorded_shapes(outline)
    return tuple((2, *shape[1:]) if widen and shape[:1] == (1,) else shape for shape in shapes)


def _noting_indices(strays: list[Any]) -> Any:
    """Counts indices that are out of range, and keeps them in it.

    PyTorch raises for them. OpenVINO would return zeros, and inductor would end the process.
    """
    import torch
    from torch.overrides import TorchFunctionMode

    def kept(index: Any, least: Any, size: Any) -> Any:
        if not (isinstance(index, torch.Tensor) and index.dtype in (torch.int64, torch.int32)):
            return index
        inside = index.clamp(least, size - 1)
        strays.append((inside != index).sum())
        return inside

    def subscript(tensor: Any, given: Any) -> Any:
        indices = list(given) if isinstance(given, tuple) else [given]
        for axis, (index, size) in enumerate(zip(indices, tensor.shape, strict=False)):
            if index is None or index is ... or getattr(index, "dtype", None) is torch.bool:
                break
            indices[axis] = kept(index, -size, size)
        return tuple(indices) if isinstance(given, tuple) else indices[0]

    selections = (torch.gather, torch.Tensor.gather, torch.index_select, torch.Tensor.index_select)

    class Noting(TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.nn.functional.embedding:
                args = (kept(args[0], 0, args[1].shape[0]), *args[1:])
            elif func in selections and len(args) == 3 and args[0].dim():
                args = (*args[:2], kept(args[2], 0, args[0].shape[args[1]]))
            elif func is torch.Tensor.__getitem__:
                args = (args[0], subscript(*args))
            return func(*args, **(kwargs or {}))

    return Noting()


def _program(module: Any, outline: Any, widen: bool) -> Any:
    """A graph from the call's tensors to the output's, and last the count of stray indices."""
    import torch

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *tensors: Any) -> Any:
            strays, outputs = [torch.zeros((), dtype=torch.int64)], list[Any]()
            with _noting_indices(strays):
                _take_apart(_call_with(self.module, _filled(outline, iter(tensors))), outputs)
            return *outputs, sum(strays[1:], strays[0]).clone().int()

    example = tuple(_generated(outline, _traced_shapes(outline, widen)))
    free = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in _free_axes(outline))
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # where it fails, it prints its graph
            program = torch.export.export(
                Flat().eval(), example, dynamic_shapes=(free,), strict=False
            )
    except Exception as error:
        if "DataDependent" in type(error).__name__:
            raise _Uncovered("its control flow depends on the values in its tensors") from error
        raise _Uncovered("torch.export cannot make a graph of it") from error
    _narrow_rows(program)
    return program


def _shape_rule(program: Any) -> dict[str, Any]:
    """The condition on the inputs' sizes under which the module takes the path that was traced."""
    names = program.graph_signature.user_inputs
    shapes = [node.meta["val"].shape for node in program.graph.nodes if node.name in names]
    sizes = list(itertools.chain(*shapes))
    free = [index for index, size in enumerate(sizes) if not isinstance(size, int)]
    if not free:
        condition = " and ".join(f"L['t{index}'] == {size}" for index, size in enumerate(sizes))
    else:
        condition = sizes[free[0]].node.shape_env.produce_guards_expression(
            sizes, ignore_static=False
        )
    return {"condition": condition or "True"}


def _allowing_one(condition: str, indices: Any) -> str:
    """PyTorch takes each free size to be 2 or more, and never looks at what happens at 1."""
    for index in indices:
        condition = re.sub(rf"(^|and )2 <= (L\['t{index}'\])", r"\g<1>1 <= \2", condition)
    return condition


def _holds(condition: str, shapes: Any) -> bool:
    import torch

    sizes = {f"t{index}": size for index, size in enumerate(itertools.chain(*shapes))}
    try:
        # The text is PyTorch's own, and never comes from a result file.
        return all(sizes.values()) and bool(
            eval(condition, {"L": sizes, "math": math, "torch": torch})
        )
    except ArithmeticError:
        return False


def _write_onnx(module: Any, outline: Any, widen: bool, folder: Path) -> None:
    import torch

    program = _program(module, outline, widen)
    _count_hidden_rows(program)
    own = _stable_translations() | _fusable_attention(program)
    try:
        exported = torch.onnx.export(
            program, dynamo=True, verbose=False, custom_translation_table=own
        )
        exported.save(folder / "model.onnx", external_data=True)
    except ImportError:
        raise
    except Exception as error:
        raise _Uncovered("PyTorch's exporter cannot write it as ONNX") from error
    dimensions = [
        [name if (name := str(size)).isidentifier() else "" for size in value.shape]
        for value in exported.model.graph.inputs
    ]
    (folder / "graph.json").write_text(
        json.dumps({**_shape_rule(program), "dimensions": dimensions})
    )


def _write_compiled(module: Any, outline: Any, widen: bool, folder: Path) -> None:
    import torch

    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        _variables(TORCHINDUCTOR_CACHE_DIR=scratch),
    ):
        import torch._inductor

        program = _program(module, outline, widen)
        settings = {"freezing": True, "cpp.dynamic_threads": True}
        settings["aot_inductor.precompile_headers"] = False  # which would stay in /tmp
        try:
            with torch._inductor.utils.fresh_cache(dir=scratch):
                package = torch._inductor.aoti_compile_and_package(
                    program, package_path=f"{scratch}/model.pt2", inductor_configs=settings
                )
        except Exception as error:
            raise _Uncovered("inductor cannot compile it") from error
        # PyTorch's own loader would unpack it in /tmp for each process, and leave it if killed.
        with zipfile.ZipFile(package) as archive:
            for name in archive.namelist():
                if name.endswith((".wrapper.so", ".wrapper.json", ".wrapper.cpp")):
                    (folder / f"model{Path(name).suffix}").write_bytes(archive.read(name))
    (folder / "graph.json").write_text(json.dumps(_shape_rule(program)))
