"""Leaving out the rows that nothing reads.

A classifier reads one token of its last layer. Backends would still compute all the others.
"""

from typing import Any

import torch

from .private import schema_of


def _rows(node: Any, axis: int) -> str:
    """As text, since comparing symbolic sizes would add conditions to the graph."""
    shape = getattr(node.meta["val"], "shape", ())
    return str(shape[axis]) if len(shape) >= -axis else "1"


def _row_inputs(node: Any, axis: int) -> list[Any]:
    """The inputs from each row of which `node` makes that row of its output; none if rows mix.

    `axis` counts from the end, as broadcasting does.
    """
    aten, target, inputs = torch.ops.aten, node.target, node.all_input_nodes
    if target in (aten.linear.default, aten.layer_norm.default):
        mixed = 1 if target is aten.linear.default else len(node.args[1])
        if -axis <= mixed or node.args[0] in node.args[1:]:
            return []
        inputs = inputs[:1]
    elif target not in (aten.dropout.default, aten.slice.Tensor) and (
        torch.Tag.pointwise not in getattr(target, "tags", ()) or schema_of(target).is_mutable
    ):
        return []
    whole = [each for each in inputs if _rows(each, axis) != "1"]  # the others are broadcast
    return whole if all(_rows(each, axis) == _rows(node, axis) for each in whole) else []


def narrow_rows(program: Any) -> None:
    """Moves each `x[:, index]` ahead of the layers that treat every row by itself."""
    aten, graph = torch.ops.aten, program.graph
    for pick in graph.find_nodes(op="call_function", target=aten.select.int):
        source, dimension, index = pick.args
        rank = source.meta["val"].dim()
        axis, reads, queue = dimension % rank - rank, {pick: [source]}, [source]
        for node in queue:
            is_unread = node not in reads and all(node in reads.get(u, ()) for u in node.users)
            if is_unread and (inputs := _row_inputs(node, axis)):
                reads[node] = inputs
                queue += inputs
        if isinstance(index, int) and any(node.target is aten.linear.default for node in reads):
            for node, inputs in reads.items():
                for whole in (each for each in inputs if each not in reads):
                    with graph.inserting_before(node):
                        row = graph.call_function(aten.select.int, (whole, axis, index))
                        row = graph.call_function(aten.unsqueeze.default, (row, axis))
                    node.replace_input_with(whole, row)
            pick.update_arg(2, 0)
    program.graph_module.recompile()
