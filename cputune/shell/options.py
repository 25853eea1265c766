"""Options that several subcommands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Values = list[str] | None


def option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


Objective = Annotated[str | None, option("latency, p99, throughput or cpu.")]
Budget = Annotated[float | None, option("Seconds at most; by default 120, or 300 for a service.")]
Timeout = Annotated[float | None, option("Seconds for set-up, or for one call.")]
Gap = Annotated[float, option("Idle seconds between calls.")]
Tolerance = Annotated[float | None, option("Relative error allowed in the output.")]
Seed = Annotated[int, option("Fixes the order of slices and of the search.")]
Quality = Annotated[str | None, option("A floor for lower precisions, such as cosine:0.999.")]
Activation = Annotated[str | None, option("For fc.")]
Cold = Annotated[bool, option("Layers: keep the weight out of cache.", "--cold")]
Dim = Annotated[Values, option("ONNX: NAME=SIZE sets a dynamic dimension.")]
Inputs = Annotated[Path | None, option("ONNX: an .npz file of real inputs.")]
Setup = Annotated[str | None, option("Functions: the file's set-up function.")]
Metric = Annotated[str | None, option("Commands: a regex for a printed number.")]
AsJson = Annotated[bool, option("Print JSON.", "--json")]
Overwrite = Annotated[bool, option("Replace any file.", "--overwrite")]


def quality(text: str | None) -> Any:
    from cputune.analysis.quality import parsed_floor

    return None if text is None else parsed_floor(text)
