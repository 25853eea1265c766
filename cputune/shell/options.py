"""Options that several subcommands share."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

Values = list[str] | None


def option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


Objective = Annotated[str | None, option("latency, p99, throughput or cpu.")]
Quality = Annotated[str | None, option("A floor for lower precisions, such as cosine:0.999.")]
AsJson = Annotated[bool, option("Print JSON.", "--json")]
Overwrite = Annotated[bool, option("Replace any file.", "--overwrite")]


def parameter(name: str, kind: object, declared: object, default: object = None) -> Parameter:
    """An option that is not written in a subcommand's signature."""
    annotation = Annotated[kind, declared]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


MEASURING = (
    parameter(
        "budget", float | None, option("Seconds at most; by default 120, or 300 for a service.")
    ),
    parameter("timeout", float | None, option("Seconds for set-up, or for one call.")),
    parameter("gap", float, option("Idle seconds between calls."), 0),
    parameter("tolerance", float | None, option("Relative error allowed in the output.")),
    parameter("seed", int, option("Fixes the order of slices and of the search."), 0),
)
OF_PROGRAMS = (
    parameter("dim", Values, option("ONNX: NAME=SIZE sets a dynamic dimension.")),
    parameter("inputs", Path | None, option("ONNX: an .npz file of real inputs.")),
    parameter("setup", str | None, option("Functions: the file's set-up function.")),
    parameter("metric", str | None, option("Commands: a regex for a printed number.")),
)
OF_WORKLOADS = (
    parameter("activation", str | None, option("For fc.")),
    parameter("cold", bool, option("Layers: keep the weight out of cache.", "--cold"), False),
    *OF_PROGRAMS,
)


def with_groups(command: Callable[..., None], **groups: Sequence[Parameter]) -> Callable[..., None]:
    """`command` with a group of options in place of each keyword, which gets them as a dict."""
    own = signature(command).parameters
    parameters = [each for name in own for each in groups.get(name, [own[name]])]

    def grouped(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = {each.name: given.pop(each.name) for each in group}
        command(**given)

    grouped.__doc__ = command.__doc__
    grouped.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    grouped.__annotations__ = {each.name: each.annotation for each in parameters}
    return grouped


def quality(text: str | None) -> Any:
    from cputune.analysis.quality import parsed_floor

    return None if text is None else parsed_floor(text)
