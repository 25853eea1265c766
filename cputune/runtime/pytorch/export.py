"""Exporting one call of a module as a graph."""

import itertools
import re
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..arrays import filled
from ..fallback import Fallback, falling_back
from ..hazards import add_hazard_count
from . import private
from .calls import call_with, described_tensors, take_apart

FILE_NAMES = {"onnx": "model.onnx", "pt2": "model.pt2"}
_SELECTIONS = (torch.gather, torch.Tensor.gather, torch.index_select, torch.Tensor.index_select)


class ValueDependent(Fallback):
    """No graph can stand for the module, whatever its shapes."""


def _free_axes(outline: Any) -> list[list[int]]:
    """All axes of each tensor, but for an image's sides: freeing those makes exports very slow."""
    return [
        [
            axis
            for axis, size in enumerate(sizes)
            if axis == 0 or size[0] == "~" or dtype != "float32" or len(sizes) < 4
        ]
        for dtype, sizes in described_tensors(outline)
    ]


class _CountingBadIndices(TorchFunctionMode):  # type: ignore[misc]
    """Counts indices that are out of range, and keeps them in it.

    PyTorch raises an error for them. A backend may return zeros, or end the process.
    """

    def __init__(self) -> None:
        self.count = torch.zeros((), dtype=torch.int64)

    def _kept(self, index: Any, least: Any, size: Any) -> Any:
        if not (isinstance(index, torch.Tensor) and index.dtype in (torch.int64, torch.int32)):
            return index
        inside = index.clamp(least, size - 1)
        self.count = self.count + (inside != index).sum()
        return inside

    def _subscript(self, tensor: Any, given: Any) -> Any:
        indices = list(given) if isinstance(given, tuple) else [given]
        for axis, (index, size) in enumerate(zip(indices, tensor.shape, strict=False)):
            if index is None or index is ... or getattr(index, "dtype", None) is torch.bool:
                break
            indices[axis] = self._kept(index, -size, size)
        return tuple(indices) if isinstance(given, tuple) else indices[0]

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.embedding:
            args = (self._kept(args[0], 0, args[1].shape[0]), *args[1:])
        elif func in _SELECTIONS and len(args) == 3 and args[0].dim():
            args = (*args[:2], self._kept(args[2], 0, args[0].shape[args[1]]))
        elif func is torch.Tensor.__getitem__:
            args = (args[0], self._subscript(*args))
        return func(*args, **(kwargs or {}))


def _zero_padding(_: Any, args: Any, keywords: Any, output: Any) -> Any:
    """A hook for the last layer of an nn.TransformerEncoder that uses nested tensors.

    In inference that encoder drops the padding at the end of each item, and returns zeros for it.
    An export traces its other path, which computes those positions like the rest.
    """
    padding = keywords.get("src_key_padding_mask")
    if padding is None or keywords.get("src_mask") is not None or output.dim() != 3:
        return output
    is_padding = padding != 0
    has_gaps = ((is_padding.cumsum(1) > 0) != is_padding).any()
    return output.masked_fill((is_padding & ~has_gaps)[..., None], 0)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Maps the tensors of a call to those of its output, and last to the count of bad indices."""

    def __init__(self, module: Any, outline: Any) -> None:
        super().__init__()
        self.module, self._outline = module, outline

    def forward(self, *tensors: Any) -> Any:
        outputs: list[Any] = []
        with _CountingBadIndices() as indices:
            take_apart(call_with(self.module, filled(self._outline, iter(tensors))), outputs)
        return *outputs, indices.count.clone().int()


def exported_program(module: Any, outline: Any, example: list[Any]) -> Any:
    """It may change `module`, so give it a copy."""
    for layer in module.modules() if torch.backends.mha.get_fastpath_enabled() else ():
        if isinstance(layer, torch.nn.TransformerEncoder) and layer.use_nested_tensor:
            layer.layers[-1].register_forward_hook(_zero_padding, with_kwargs=True)
    free = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in _free_axes(outline))
    try:
        return torch.export.export(
            _Flat(module, outline).eval(), tuple(example), dynamic_shapes=(free,), strict=False
        )
    except Exception as error:
        if "DataDependent" in type(error).__name__:
            raise ValueDependent("its control flow depends on the values in its tensors") from error
        raise Fallback("torch.export cannot make a graph of it") from error


def _condition(program: Any) -> str:
    """The sizes for which the module takes the path that was traced; see Conversion.condition."""
    names = program.graph_signature.user_inputs
    shapes = [node.meta["val"].shape for node in program.graph.nodes if node.name in names]
    sizes = list(itertools.chain(*shapes))
    guards = re.sub(r"L\['t(\d+)'\]", r"s\1", private.size_guards(sizes))
    # PyTorch assumes that each free size is 2 or more. Whether 1 works too is tested afterwards.
    guards = re.sub(r"(^|and )2 <= (s\d+)(?= and|$)", r"\g<1>1 <= \2", guards)
    return " and ".join([guards or "1", *(f"s{place} > 0" for place in range(len(sizes)))])


def write_graph(program: Any, path: Path) -> str:
    """Write it in the format that the name implies, and return its condition on sizes."""
    with falling_back("PyTorch's exporter cannot write it as a graph"):
        if path.name == FILE_NAMES["pt2"]:
            with path.open("wb") as file:
                torch.export.save(program, file)
            return _condition(program)
        from .translations import count_hidden_rows, fusable_attention, stable_translations

        count_hidden_rows(program)
        own = stable_translations() | fusable_attention(program)
        exported = torch.onnx.export(program, verbose=False, custom_translation_table=own)
        exported.save(path, external_data=True)
        add_hazard_count(path, counts_indices_itself=True)
        return _condition(program)
